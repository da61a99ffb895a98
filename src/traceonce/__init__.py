"""A tracing compiler for plain NumPy code."""

import importlib as _importlib
import typing as _typing

from traceonce import _numpy, _old_paths, _scipy, _solvers  # noqa: F401
from traceonce._api.control_flow.branches_and_loops import cond, scan, while_loop
from traceonce._api.control_flow.maps import map_fn, vectorized_map, vmap
from traceonce._api.custom_rules.decorators import custom_gradient, custom_jvp
from traceonce._api.custom_rules.primitive import Primitive
from traceonce._api.custom_rules.root import custom_root
from traceonce._api.derivatives.checkpoint import checkpoint
from traceonce._api.derivatives.forward import jvp, laplacian, stop_gradient
from traceonce._api.derivatives.gradient_tape import (
    ForwardAccumulator,
    GradientTape,
    UnconnectedGradients,
)
from traceonce._api.derivatives.jacobians import hessian, jacobian
from traceonce._api.derivatives.reverse import grad, value_and_grad, vjp
from traceonce._api.derivatives.tape import watch
from traceonce._api.devices import device_put, devices, release_device_memory
from traceonce._api.effects import check, numpy_function, print
from traceonce._api.flattening import flatten
from traceonce._api.profiler import profile
from traceonce._backends.cpu.runtime.threads import get_num_threads, set_num_threads
from traceonce._errors import (
    ArgumentError,
    CheckError,
    DeviceError,
    FallbackWarning,
    LoadError,
    RetracingWarning,
    SaveError,
    TraceError,
)
from traceonce._function.dispatch.eager import functions_run_eagerly, run_functions_eagerly
from traceonce._function.function import function
from traceonce._function.specs import TensorSpec
from traceonce._function.stats import stats
from traceonce._io.loading import load
from traceonce._io.pickle_names import register_all as _register_for_pickles
from traceonce._io.tonce.files import save
from traceonce._numpy.supported import supported
from traceonce._state.device_array import DeviceArray
from traceonce._state.module import Module
from traceonce._state.variable import Variable

__all__ = [
    "ArgumentError",
    "CheckError",
    "DeviceArray",
    "DeviceError",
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
    "checkpoint",
    "cond",
    "custom_gradient",
    "custom_jvp",
    "custom_root",
    "device_put",
    "devices",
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
    "release_device_memory",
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


_register_for_pickles(globals(), _LIBRARIES)


def __getattr__(name: str) -> _typing.Any:
    if name not in _LIBRARIES:
        raise AttributeError(f"module 'traceonce' has no attribute {name!r}")
    return _importlib.import_module(f"traceonce.{name}")
