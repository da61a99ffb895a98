"""Python functions in a pickle, even lambdas and closures, apart from the state they use."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Sequence
from types import MethodType
from typing import Any, NamedTuple

from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable
from traceonce._function.compiled import Compiled
from traceonce._user_code import is_ours


class PickledCallable(NamedTuple):
    """A callable, less the objects that the pickle around it must keep shared."""

    data: bytes
    shared: Sequence[Any]

    def unpack(self) -> Any:
        shared = self.shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: Any) -> Any:
                return shared[position]

        return Unpickler(io.BytesIO(self.data)).load()


def pack(fn: Any) -> PickledCallable:
    """Pickle a callable by value. Its `self`, functions, variables and modules are kept aside."""
    import cloudpickle

    owner = [fn.__self__] if isinstance(fn, MethodType) else []
    shared: dict[int, tuple[int, Any]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            if (
                _is_our_class(value)
                or issubclass(type(value), Compiled | BaseVariable | BaseModule)
                or any(value is each for each in owner)
            ):
                return shared.setdefault(id(value), (len(shared), value))[0]
            return None

    Pickler(buffer := io.BytesIO()).dump(fn)
    return PickledCallable(buffer.getvalue(), [value for _, value in shared.values()])


def find(module: str, name: str) -> object:
    """What a module that has been imported holds under a dotted name, or None."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_our_class(value: Any) -> bool:
    """Such a class is left to the outer pickle, which writes it under a stable name."""
    is_candidate = issubclass(type(value), type) and is_ours(value.__module__)
    return is_candidate and find(value.__module__, value.__qualname__) is value
