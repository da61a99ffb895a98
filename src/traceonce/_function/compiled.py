"""The callable that decorated and loaded functions have in common."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from traceonce._frontend.tracer.protocols import Wrapper
from traceonce._frontend.tracer.recording import active_recording
from traceonce._function import dispatch
from traceonce._function.arguments import (
    Values,
)
from traceonce._function.fallback.verdicts import Verdict
from traceonce._function.recovery import Undone


class Compiled(Wrapper):
    """A call tries each trace's generated code."""

    # The dict is left for what `functools.update_wrapper` copies, which is all that guards follow.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_attempts",
        "_front",
        "_name",
        "_signature",
        "_verdicts",
    )

    def __init__(
        self, name: str, signature: inspect.Signature, fn: Callable[..., Any] | None = None
    ) -> None:
        self._name: str = name
        self._signature = signature
        self._attempts: list[Callable[..., Any]] = []
        self._verdicts: list[Verdict] = []
        self._front = dispatch.front(
            name, fn, signature, self._attempts, self._verdicts, self._otherwise
        )

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:
        # Python calls whatever the property gives, with no frame of ours in between.
        __call__ = property(operator.attrgetter("_front"))

    def _otherwise(self, values: tuple[Any, ...], failure: Undone | None) -> Any:
        """Serves the calls that no attempt took as they came, or whose attempt has failed."""
        named = dict(zip(self._signature.parameters, values, strict=True))
        if active_recording():
            return self._inline(named)
        return self._convert_and_call(named, failure)

    def _inline(self, values: Values) -> Any:
        raise NotImplementedError

    def _convert_and_call(self, values: Values, failure: Undone | None = None) -> Any:
        raise NotImplementedError

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Values:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)
