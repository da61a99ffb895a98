"""Proxies for a variable that is None, unbound or one of a few constants, depending on the run."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from traceonce._errors import TraceError
from traceonce._frontend.capture.guards import brief
from traceonce._frontend.capture.slots import UNBOUND, Sentinel
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.python.values.formatting import placeholders
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Scope, current_trace
from traceonce._ir.graph.types import INT64, STRING
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._ir.ops.indexing import Gather

DEAD = Sentinel("never read")
"""A value that is not live on some path, like LLVM's `undef`. Anything may take its place."""
LOST = Sentinel("left behind")
"""What a variable holds if liveness found it dead after a branch or a loop. A read is refused."""

_LOST = (
    "this reads a variable that a traced branch or loop assigned, from a function made before it. "
    "Pass the value to that function instead"
)


class TracedOptional:
    """A value in the runs where `is_present`, and `otherwise` in the others."""

    def __init__(self, is_present: Any, value: Any, otherwise: Sentinel | None, name: str) -> None:
        self.is_present, self.value, self.otherwise, self.name = is_present, value, otherwise, name
        self._checked_in: Scope | None = None
        current_conversion().has_proxies = True

    def unwrap(self) -> Any:
        """The value. A run in which there is none raises here."""
        if not (self._checked_in and self._checked_in.is_visible):
            emit_effect(Require(*self._failure()), node_of(self.is_present))
            self._checked_in = current_trace().scope
        return self.value

    def _failure(self) -> tuple[type[Exception], str]:
        if self.otherwise is UNBOUND:
            text = f"cannot access local variable '{self.name}' where it is not associated"
            return UnboundLocalError, f"{text} with a value"
        if self.otherwise is None:
            return TraceError, (
                f"{self.name} is None in this run and an array or a number in others, so it can "
                "only be tested with `is None`. Use NaN or -1 in the place of None, or raise"
            )
        return TraceError, _LOST

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return bool(self)

    def __bool__(self) -> bool:
        raise refusal(
            f"{self.name} is None in some runs only, and has reached code that is not converted. "
            "Use NaN or -1 in the place of None"
        )

    def __eq__(self, other: object) -> bool:
        return bool(self)

    __hash__ = object.__hash__


class OneOf:
    """The option at a traced position: a string, a function or some other constant."""

    def __init__(self, position: Any, options: tuple[Any, ...], name: str) -> None:
        self.position, self.options, self.name = position, options, name
        current_conversion().has_proxies = True

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """The traced truth of `function(option)`, for the option that is chosen."""
        tests = (self.position == at for at, option in enumerate(self.options) if function(option))
        return functools.reduce(operator.or_, tests, False)

    def as_text(self) -> Any:
        """The choice as a traced string for a message, or None unless all options are strings."""
        if not all(type(option) is str for option in self.options):
            return None
        position = convert(node_of(self.position), INT64)
        return wrap(Gather((0,))(constant(self.options, STRING), position), Kind.SCALAR)

    def refusal(self) -> Exception:
        return refusal(
            f"{self.name} is {' or '.join(map(brief, self.options))}, depending on a traced "
            "condition, so it can only be compared, called or returned. Use `if`, or a number"
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if len(kinds := set(map(type, self.options))) > 1:
            return OneOf
        return kinds.pop()

    def __eq__(self, other: Any) -> Any:
        if type(other) is not OneOf:
            return self.mapped(lambda option: option == other)
        pairs = ((self.position == at) & (other == each) for at, each in enumerate(self.options))
        return functools.reduce(operator.or_, pairs)

    def __ne__(self, other: Any) -> Any:
        return (self == other) ^ True

    def __hash__(self) -> int:
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else self.refusal()

    def __repr__(self) -> str:
        return f"<traced {' or '.join(map(brief, self.options))}>"

    def __format__(self, spec: str = "") -> str:
        if not placeholders().is_in_message:
            raise self.refusal()
        text = self.as_text()
        return repr(self) if text is None else format(text, spec)

    __str__ = __format__


def lost_variable_error() -> Exception:
    return refusal(_LOST)
