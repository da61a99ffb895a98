"""What decorated, concrete and loaded functions have in common."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from traceonce._frontend.tracer.protocols import Inlinable
from traceonce._function.traces import ExportedFunction


class Compiled(Inlinable):
    """An object whose calls go to a generated stub, and which can be saved."""

    # The dict is left for what `functools.update_wrapper` copies, which is all that guards follow.
    __slots__ = ("__dict__", "__weakref__", "_stub")

    _stub: Callable[..., Any]

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:
        # Python calls whatever the property gives, with no frame of ours in between.
        __call__ = property(operator.attrgetter("_stub"))

    def _export(self) -> ExportedFunction:
        raise NotImplementedError


def is_function(value: Any) -> bool:
    """Whether a value is a decorated, concrete or loaded function, or a method that is one."""
    return isinstance(_unbound(value), Compiled)


def export(function: Any) -> ExportedFunction:
    """A function's traces, for what it captures as that is now, with sizes as open as can be."""
    inner: Compiled = _unbound(function)
    return inner._export()


def _unbound(value: Any) -> Any:
    return value.__func__ if isinstance(value, MethodType) else value
