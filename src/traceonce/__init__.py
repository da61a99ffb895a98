"""A tracing compiler for plain NumPy code."""

import importlib as _importlib
import typing as _typing

from traceonce import _numpy, _old_paths, _scipy  # noqa: F401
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
from traceonce._api.gradient_tape import GradientTape
from traceonce._api.jacobians import hessian, jacobian
from traceonce._api.maps import map_fn, vectorized_map, vmap
from traceonce._api.observers import watch
from traceonce._api.primitive import Primitive
from traceonce._api.profiles import profile
from traceonce._api.reverse import grad, value_and_grad, vjp
from traceonce._backends.cpu.runtime.threads import get_num_threads, set_num_threads
from traceonce._errors import (
    ArgumentError,
    CheckError,
    FallbackWarning,
    LoadError,
    RetracingWarning,
    SaveError,
    TraceError,
)
from traceonce._function.debugging import functions_run_eagerly, run_functions_eagerly
from traceonce._function.function import function
from traceonce._function.specs import TensorSpec
from traceonce._function.stats import stats
from traceonce._io.loading import load
from traceonce._io.tonce.files import save
from traceonce._numpy.supported import supported
from traceonce._state.module import Module
from traceonce._state.variable import Variable

__all__ = [
    "ArgumentError",
    "CheckError",
    "FallbackWarning",
    "ForwardAccumulator",
    "GradientTape",
    "LoadError",
    "Module",
    "Primitive",
    "RetracingWarning",
    "SaveError",
    "TensorSpec",
    "TraceError",
    "UnconnectedGradients",
    "Variable",
    "check",
    "cond",
    "custom_gradient",
    "custom_jvp",
    "flatten",
    "function",
    "functions_run_eagerly",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "laplacian",
    "load",
    "map_fn",
    "numpy_function",
    "print",
    "profile",
    "run_functions_eagerly",
    "save",
    "scan",
    "set_num_threads",
    "stats",
    "stop_gradient",
    "supported",
    "value_and_grad",
    "vectorized_map",
    "vjp",
    "vmap",
    "watch",
    "while_loop",
]

_LIBRARIES = (
    "data",
    "extend",
    "lookup",
    "nn",
    "prob",
    "random",
    "strings",
)
"""Subpackages that are imported on first use, which keeps `import traceonce` fast."""


def __getattr__(name: str) -> _typing.Any:
    if name not in _LIBRARIES:
        raise AttributeError(f"module 'traceonce' has no attribute {name!r}")
    return _importlib.import_module(f"traceonce.{name}")
