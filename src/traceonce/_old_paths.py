"""Keeps pickles from earlier releases readable, though the modules that they name have moved.

A pickle imports a module and takes a name from it. An import hook supplies each old module that has
gone, and gives one that has only lost some names a `__getattr__` for those.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "_api.control": "_api.control_flow.branches_and_loops",
    "_api.custom": "_api.custom_rules.decorators",
    "_api.custom_call": "_api.custom_rules.rule_tracing",
    "_api.debugging": "_function.dispatch.eager",
    "_api.forward": "_api.derivatives.forward",
    "_api.forward:ForwardAccumulator": "_api.derivatives.gradient_tape:ForwardAccumulator",
    "_api.forward:UnconnectedGradients": "_api.derivatives.gradient_tape:UnconnectedGradients",
    "_api.function": "_function.function",
    "_api.function:Options": "_function.options:FunctionOptions",
    "_api.function:_found_or_blank": "_function.function:_find_function",
    "_api.gradient_tape": "_api.derivatives.gradient_tape",
    "_api.jacobians": "_api.derivatives.jacobians",
    "_api.maps": "_api.control_flow.maps",
    "_api.observers": "_api.derivatives.tape",
    "_api.observers:Eager": "_api.derivatives.tape:Tape",
    "_api.pickling": "_function.pickling",
    "_api.pickling:Packed": "_function.pickling:PickledCallable",
    "_api.portable": "_function.loaded",
    "_api.portable:Portable": "_function.traces:ExportedFunction",
    "_api.portable:Restored": "_function.loaded:LoadedFunction",
    "_api.primitive": "_api.custom_rules.primitive",
    "_api.primitive:_Identity": "_api.custom_rules.primitive:_PrimitiveRef",
    "_api.profiles": "_api.profiler",
    "_api.reverse": "_api.derivatives.reverse",
    "_api.specs": "_function.specs",
    "_api.stats": "_function.stats",
    "_api.traces": "_function.traces",
    "_api.traces:Data": "_function.traces:DataPattern",
    "_api.traces:Made": "_function.traces:CopiedLeaf",
    "_api.traces:Static": "_function.traces:StaticLeaf",
    "_api.traces:Width": "_function.traces:ResultWidth",
    "_api.transient": "_function.transient",
    "_graph": "_ir.graph",
    "_graph.failures": "_ir.graph.source_info",
    "_graph.failures:Failure": "_ir.graph.failures:Failure",
    "_graph.failures:Requirement": "_ir.graph.failures:Requirement",
    "_graph.leaves": "_ir.graph.core_ops",
    "_loading": "_io.loading",
    "_ops": "_ir.ops",
    "_ops.bits": "_ir.ops.bitcast",
    "_ops.counters": "_ir.ops.prng",
    "_ops.host": "_ir.ops.effects.callbacks",
    "_ops.linalg.factors": "_ir.ops.linalg.factorizations",
    "_ops.linalg.functions:Surrogate": "_ir.ops.elementwise:Surrogate",
    "_ops.linalg.spectra": "_ir.ops.linalg.spectral",
    "_ops.listed": "_ir.ops.effects.host_calls",
    "_ops.state": "_ir.ops.effects.state",
    "_runtime.threads": "_backends.cpu.runtime.threads",
    "_saving": "_io.tonce",
    "_special": "_scipy.special.ops",
    "_special.function": "_scipy.special.ops.base",
    "_state.history": "_state.call_log",
    "_state.history:Span": "_state.call_log:CallLog",
    "_state.history:open_spans": "_state.call_log:open_call_logs",
    "_tensorflow.objects": "_io.tensorflow.module",
    "_tracing": "_frontend.tracer",
    "data._dataset:_Plan": "data._dataset:_Pipeline",
    "prob._base": "prob._distributions.base",
    "prob._bijectors": "prob._bijectors.base",
    "prob._chains": "prob._mcmc.chains",
    "prob._composite": "prob._distributions.composite",
    "prob._continuous": "prob._distributions.continuous",
    "prob._diagnostics": "prob._mcmc.diagnostics",
    "prob._discrete": "prob._distributions.discrete",
    "prob._fit": "prob._mcmc.fit",
    "prob._improper": "prob._distributions.improper",
    "prob._joint": "prob._models.joint",
    "prob._multivariate": "prob._distributions.multivariate",
    "prob._sampling": "prob._mcmc.sampling",
    "prob._scalar_bijectors": "prob._bijectors.scalar",
    "prob._structured_bijectors": "prob._bijectors.structured",
    "prob._summary": "prob._mcmc.summary",
    "prob._supports": "prob._distributions.supports",
    "prob._target": "prob._mcmc.target",
    "random._source": "random._state",
}
"""From a path in a release to the path now, both below `traceonce`. The most specific row wins.

A row moves a package, a module, or with "module:Name" on both sides one name. Only what a pickle
can hold needs one, and `tests/io/tonce/test_kept_pickles.py` says when a row is missing.
"""

_PREFIX = "traceonce."
_CALLBACKS: dict[str, Callable[[ModuleType], None]] = {}


def new_path(module: str, name: str) -> tuple[str, str]:
    """The module that now has what a release had under this name, and its name there."""
    path = module.removeprefix(_PREFIX)
    if moved := MOVED.get(f"{path}:{name}"):
        path, name = moved.split(":")
    elif old := next((each for each in reversed(_lineage(path)) if each in MOVED), None):
        path = MOVED[old] + path.removeprefix(old)
    return _PREFIX + path, name


def after_import(module: str, callback: Callable[[ModuleType], None]) -> None:
    """Call back once one of our modules has been imported, without importing it."""
    _CALLBACKS[module] = callback
    if module in sys.modules:
        callback(sys.modules[module])


def _lineage(path: str) -> list[str]:
    """The packages around a module, outermost first, and then the module."""
    return list(itertools.accumulate(path.split("."), "{}.{}".format))


@functools.cache
def _listed_paths() -> set[str]:
    return {each for old in MOVED for each in _lineage(old.partition(":")[0])}


def _is_old(module: str) -> bool:
    """Whether a pickle may ask for this module, or for one inside it, by an old path."""
    if not module.startswith(_PREFIX):
        return False
    path = module.removeprefix(_PREFIX)
    return path in _listed_paths() or any(each in MOVED for each in _lineage(path))


def _has_moved(module: str) -> bool:
    """Whether an old module that is gone has a row, or a namesake in its package's new place."""
    is_listed = module.removeprefix(_PREFIX) in _listed_paths()
    with contextlib.suppress(ModuleNotFoundError):
        return is_listed or bool(importlib.util.find_spec(new_path(module, "")[0]))
    return False


def _forward_names(module: ModuleType) -> None:
    def find(name: str) -> Any:
        home, new_name = new_path(module.__name__, name)
        if not name.startswith("__") and (home, new_name) != (module.__name__, name):
            with contextlib.suppress(ModuleNotFoundError):
                return getattr(importlib.import_module(home), new_name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module).setdefault("__getattr__", find)


class _Finder:
    """Leaves the search to Python's own finders, and wraps the loader that they give."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _CALLBACKS and not _is_old(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                break
        else:
            if not _is_old(name) or not _has_moved(name):
                return None
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Runs a module by its real loader, if it still has one, and then finishes it."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._real and self._real.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if self._real and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._real
            self._real.exec_module(module)
        if _is_old(module.__name__):
            _forward_names(module)
        if callback := _CALLBACKS.get(module.__name__):
            callback(module)


sys.meta_path.insert(0, _Finder())
for _name in filter(_is_old, list(sys.modules)):
    _forward_names(sys.modules[_name])
