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
    "_graph": "_ir.graph",
    "_loading": "_io.loading",
    "_ops": "_ir.ops",
    "_ops.host": "_ir.ops.effects.host",
    "_ops.invoke": "_ir.ops.effects.invoke",
    "_ops.listed": "_ir.ops.effects.listed",
    "_ops.state": "_ir.ops.effects.state",
    "_runtime": "_backends.cpu.runtime",
    "_saving": "_io.tonce",
    "_special": "_scipy.special.ops",
    "_tensorflow": "_io.tensorflow",
    "_tracing": "_frontend.tracer",
}
_PATHS = {f"traceonce.{old}": f"traceonce.{new}" for old, new in _MOVED.items()}


def _new_path(name: str) -> str | None:
    """Where a module is now, if it or a package around it has moved."""
    if name in _PATHS or not name:
        return _PATHS.get(name)
    package, _, module = name.rpartition(".")
    moved = _new_path(package)
    return moved and f"{moved}.{module}"


class _Importer:
    """Imports an old path as a module that has the names of the new one."""

    def find_spec(self, name: str, *ignored: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _new_path(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = importlib.import_module(
            str(_new_path(module.__name__))
        ).__getattribute__


sys.meta_path.append(_Importer())
