"""Everything of ours that a pickle can hold, each under a name that is for ever.

Public classes and functions are found from `__all__`. Add a row when a private one starts to appear
in pickles, and never change a name. The fields of a listed class are part of the promise.
"""

from __future__ import annotations

import copyreg
import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from traceonce._api.control_flow.maps import _vmap
from traceonce._api.custom_rules.decorators import _Gradient, _Jvp
from traceonce._api.custom_rules.primitive import _PrimitiveRef
from traceonce._api.custom_rules.rule_tracing import apply_with_rule
from traceonce._api.derivatives.forward import _laplacian
from traceonce._api.derivatives.jacobians import _jacobian
from traceonce._api.derivatives.reverse import _grad, _value_and_grad
from traceonce._api.effects import _PythonCall
from traceonce._api.profiler import KernelProfile, Profile
from traceonce._backends.cpu.runtime import subroutines
from traceonce._errors import GraphError, NeedsValue, Raised, Unsupported
from traceonce._frontend.tracer.nests import ChosenOption, Structure, UnstackedList
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.function import ConcreteFunction, Function, _find_function
from traceonce._function.loaded import LoadedFunction, restore
from traceonce._function.options import FunctionOptions
from traceonce._function.pickling import PickledCallable
from traceonce._function.stats import Stats
from traceonce._function.traces import (
    CopiedLeaf,
    DataPattern,
    ExportedFunction,
    FunctionTrace,
    ResultWidth,
    StaticLeaf,
)
from traceonce._function.transient import run_or_loop, run_staged
from traceonce._io import pickles
from traceonce._io.pickled_graphs import rebuild_graph, reduce_graph
from traceonce._io.tensorflow.module import TensorFlowModule
from traceonce._io.tonce.restored import RestoredDict, RestoredModule, Signature, Signatures
from traceonce._io.tonce.stand_ins import Placeholder, stand_in
from traceonce._ir.graph.graph import Graph
from traceonce._numpy.supported import Supported
from traceonce._old_paths import after_import
from traceonce._state.call_log import open_call_logs
from traceonce._state.device_array import DeviceScalar, placed
from traceonce._state.variable import _rebuild

Names = dict[str, Any]

_CORE: Names = {
    "rebuild_variable": _rebuild,
    "rebuild_device_array": placed,
    "DeviceScalar": DeviceScalar,
    "rebuild_graph": rebuild_graph,
    "rebuild_subroutine": subroutines._unpickled,
    # Functions with their code.
    "Function": Function,
    "ConcreteFunction": ConcreteFunction,
    "find_function": _find_function,
    "FunctionOptions": FunctionOptions,
    "PickledCallable": PickledCallable,
    # Functions with their traces.
    "LoadedFunction": LoadedFunction,
    "load_function": restore,
    "ExportedFunction": ExportedFunction,
    "FunctionTrace": FunctionTrace,
    "DataPattern": DataPattern,
    "StaticLeaf": StaticLeaf,
    "CopiedLeaf": CopiedLeaf,
    "ResultWidth": ResultWidth,
    "ValueKind": Kind,
    "Structure": Structure,
    "UnstackedList": UnstackedList,
    "ChosenOption": ChosenOption,
    "PrimitiveRef": _PrimitiveRef,
    "PythonCall": _PythonCall,
    "PythonCall_begin": _PythonCall._begin,
    # The rest of what `load` returns.
    "LoadedDict": RestoredDict,
    "LoadedModule": RestoredModule,
    "TensorFlowModule": TensorFlowModule,
    "Signature": Signature,
    "Signatures": Signatures,
    "Placeholder": Placeholder,
    "stand_in": stand_in,
    # What the closures that `grad` and its kin return refer to. cloudpickle takes those by value.
    "grad_body": _grad,
    "value_and_grad_body": _value_and_grad,
    "jacobian_body": _jacobian,
    "laplacian_body": _laplacian,
    "vmap_body": _vmap,
    "CustomGradient": _Gradient,
    "CustomJvp": _Jvp,
    "apply_with_rule": apply_with_rule,
    "run_staged": run_staged,
    "run_or_loop": run_or_loop,
    "active_recording": active_recording,
    "open_call_logs": open_call_logs,
    # Reports and errors.
    "Profile": Profile,
    "KernelProfile": KernelProfile,
    "Stats": Stats,
    "Supported": Supported,
    "GraphError": GraphError,
    "Unsupported": Unsupported,
    "NeedsValue": NeedsValue,
    "Raised": Raised,
}


def _data() -> Names:
    from traceonce.data import _streams
    from traceonce.data._dataset import _Pipeline
    from traceonce.data._elements import Table, stack
    from traceonce.data._mapping import BatchFunction, ElementFunction

    return {
        "Plan": _Pipeline,
        "Table": Table,
        "ElementFunction": ElementFunction,
        "BatchFunction": BatchFunction,
        # cloudpickle writes a bound method as its instance and its function.
        "Plan_fetch": _Pipeline.fetch,
        "Table_rows": Table.rows,
        "ElementFunction_accepts": ElementFunction.accepts,
        "ElementFunction_mapped": ElementFunction.mapped,
        "stack": stack,
        "filtered": _streams.filtered,
        "generated": _streams.generated,
        "grouped": _streams.grouped,
        "mapped": _streams.mapped,
        "mapped_in_batches": _streams.mapped_in_batches,
        "prefetched": _streams.prefetched,
        "repeated": _streams.repeated,
        "shuffled": _streams.shuffled,
        "sliced": _streams.sliced,
    }


def _nn() -> Names:
    from traceonce.nn.optimizers import _Targets

    return {"Targets": _Targets}


def _prob() -> Names:
    from traceonce.prob._approximations.fit import Approximation
    from traceonce.prob._bijectors.scalar import Between
    from traceonce.prob._bijectors.structured import Correlation
    from traceonce.prob._distributions import supports
    from traceonce.prob._mcmc.chains import Settings
    from traceonce.prob._mcmc.kernel_chain import KernelResults, StatesAndTrace
    from traceonce.prob._mcmc.summary import Summary
    from traceonce.prob._mcmc.target import ModelTarget
    from traceonce.prob._models.arguments import Columns
    from traceonce.prob._models.joint import _unpickled
    from traceonce.prob._models.missing import Masked
    from traceonce.prob._models.structured import struct_tuple

    return {
        "rebuild_model": _unpickled,
        "Columns": Columns,
        "KernelResults": KernelResults,
        "StatesAndTrace": StatesAndTrace,
        "struct_tuple": struct_tuple,
        "Approximation": Approximation,
        "Masked": Masked,
        "ModelTarget": ModelTarget,
        "Settings": Settings,
        "Summary": Summary,
        "Arrays": supports.Arrays,
        "Between": Between,
        "Clipped": supports.Clipped,
        "Compositions": supports.Compositions,
        "Correlation": Correlation,
        "Correlations": supports.Correlations,
        "CorrelationFactors": supports.CorrelationFactors,
        "ExtendedInterval": supports.ExtendedInterval,
        "Image": supports.Image,
        "Integers": supports.Integers,
        "Interval": supports.Interval,
        "Points": supports.Points,
        "Simplex": supports.Simplex,
    }


_PRIVATE: dict[str, Callable[[], Names]] = {"data": _data, "nn": _nn, "prob": _prob}
"""The private names of each library, which is imported only when the user asks for it."""


def register_all(namespace: Names, libraries: tuple[str, ...]) -> None:
    """Register the names of the package itself now, and each library's when it is imported."""
    _register(namespace, "", _CORE)
    copyreg.pickle(Graph, reduce_graph)
    copyreg.pickle(PickledCallable, _reduce_callable)
    for library in libraries:
        after_import(f"traceonce.{library}", functools.partial(_register_library, library))


def _register_library(library: str, module: ModuleType) -> None:
    _register(vars(module), f"{library}:", _PRIVATE.get(library, dict)())


def _register(namespace: Names, prefix: str, private: Names) -> None:
    for name in namespace["__all__"]:
        value = namespace[name]
        if not isinstance(value, type | FunctionType) or "._" not in value.__module__:
            continue  # It is no definition, or its own module is public.
        if name != value.__name__ and value is namespace.get(value.__name__):
            continue  # It is an alias.
        if isinstance(value, type):
            pickles.register(prefix + name, value)
            for method in _own_methods(value):
                method.__module__ = namespace["__name__"]
        else:
            value.__module__, value.__qualname__ = namespace["__name__"], name
    for name, value in private.items():
        pickles.register(prefix + name, value)


def _own_methods(cls: type) -> list[FunctionType]:
    """The functions that `pickle` would look for as `Class.name`, in the class's module."""
    functions = {
        name: member.__func__ if isinstance(member, staticmethod) else member
        for name, member in vars(cls).items()
    }
    return [
        each
        for name, each in functions.items()
        if isinstance(each, FunctionType) and each.__qualname__ == f"{cls.__name__}.{name}"
    ]


def _reduce_callable(packed: PickledCallable) -> Any:
    """The classes of ours that the code refers to are among its shared objects."""
    return pickles.reduce(packed._replace(shared=list(map(pickles.reference_to, packed.shared))))
