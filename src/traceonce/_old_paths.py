"""Keeps pickles from earlier releases readable, though the modules that they name have moved."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "_api.debugging": "_function.debugging",
    "_api.function": "_function.function",
    "_api.pickling": "_function.pickling",
    "_api.portable": "_function.portable",
    "_api.specs": "_function.specs",
    "_api.stats": "_function.stats",
    "_api.traces": "_function.traces",
    "_tracing": "_frontend.tracer",
    "_tracing.nests": "_frontend.tracer.nests",
    "_tracing.tracer": "_frontend.tracer.tracer",
}
_PATHS = {f"traceonce.{old}": f"traceonce.{new}" for old, new in _MOVED.items()}


class _Importer:
    """Imports an old path as a module that has the names of the new one."""

    def find_spec(self, name: str, *ignored: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = importlib.import_module(
            _PATHS[module.__name__]
        ).__getattribute__


sys.meta_path.append(_Importer())
