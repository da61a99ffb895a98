"""A tracing compiler for plain NumPy code."""

from traceonce import _numpy  # noqa: F401
from traceonce._api.control import cond, scan, while_loop
from traceonce._api.custom import custom_gradient, custom_jvp
from traceonce._api.effects import check, numpy_function, print
from traceonce._api.flattening import flatten
from traceonce._api.forward import (
    ForwardAccumulator,
    UnconnectedGradients,
    jvp,
    laplacian,
    stop_gradient,
)
from traceonce._api.function import function
from traceonce._api.gradient_tape import GradientTape
from traceonce._api.jacobians import hessian, jacobian
from traceonce._api.maps import map_fn, vectorized_map, vmap
from traceonce._api.primitive import Primitive
from traceonce._api.reverse import grad, value_and_grad, vjp
from traceonce._errors import CheckError, TraceError

__all__ = [
    "CheckError",
    "ForwardAccumulator",
    "GradientTape",
    "Primitive",
    "TraceError",
    "UnconnectedGradients",
    "check",
    "cond",
    "custom_gradient",
    "custom_jvp",
    "flatten",
    "function",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "laplacian",
    "map_fn",
    "numpy_function",
    "print",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vectorized_map",
    "vjp",
    "vmap",
    "while_loop",
]
