"""A tracing compiler for plain NumPy code."""

from traceonce import _numpy  # noqa: F401
from traceonce._api.control import cond, scan, while_loop
from traceonce._api.effects import check, numpy_function, print
from traceonce._api.forward import (
    ForwardAccumulator,
    UnconnectedGradients,
    jvp,
    laplacian,
    stop_gradient,
)
from traceonce._api.function import function
from traceonce._api.maps import map_fn, vectorized_map, vmap
from traceonce._api.primitive import Primitive
from traceonce._errors import CheckError, TraceError

__all__ = [
    "CheckError",
    "ForwardAccumulator",
    "Primitive",
    "TraceError",
    "UnconnectedGradients",
    "check",
    "cond",
    "function",
    "jvp",
    "laplacian",
    "map_fn",
    "numpy_function",
    "print",
    "scan",
    "stop_gradient",
    "vectorized_map",
    "vmap",
    "while_loop",
]
