"""`GradientTape` and `ForwardAccumulator`: derivatives of a block of code, in and out of traces."""

from __future__ import annotations

import enum
from typing import Any, Self

from traceonce._api.derivatives.primals import with_variables
from traceonce._api.derivatives.replay import Derivative, logged_tangents, replay
from traceonce._api.derivatives.tape import Tape
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import flatten
from traceonce._ir.graph.source_info import located, user_line
from traceonce._state.variable import Variable


class UnconnectedGradients(enum.StrEnum):
    """What stands for the derivative of a value that does not depend on the variables."""

    NONE = "none"
    ZERO = "zero"

    @classmethod
    def _missing_(cls, value: object) -> None:
        message = f'unconnected_gradients must be "none" or "zero", not {value!r}'
        raise ValueError(located(message, user_line()))


def _wants_zeros(unconnected_gradients: str) -> bool:
    return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO


def _differentiate(
    derivative: Derivative, tape: Tape, target: Any, sources: Any, *arguments: Any
) -> Any:
    """Call a method of the tape: directly in a trace, and otherwise on a replay of its log."""
    if tape.log:
        return replay(derivative, tape, target, sources, *arguments)
    return derivative(tape, target, sources, *arguments)


class GradientTape:
    """Gives derivatives by the values that it watches. Use it as a context manager.

    It watches the trainable variables that its block uses, unless `watch_accessed_variables` is
    false. Unless it is `persistent`, it answers once. Tapes and accumulators nest in any order.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._is_used = persistent, False
        self._tape = Tape(watches_trainable=watch_accessed_variables, is_persistent=persistent)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if old := state.get("_observer"):  # A tape that release 0.1.0 pickled starts afresh.
            GradientTape.__init__(self, state["_persistent"], old._follows_trainable)
        else:
            vars(self).update(state)

    def __enter__(self) -> Self:
        self._tape.open()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._tape.close(has_failed=error is not None)

    def watch(self, tensor: Any) -> None:
        """Follow the uses of a value, or of each in a nest, from here on."""
        self._tape.watch(with_variables(tensor), "the watched value")

    def watched_variables(self) -> list[Variable]:
        """Those that it follows and that its block used, in the order of first use."""
        return [each for each in self._tape.watched_variables() if isinstance(each, Variable)]

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of all of `target`, weighted by `output_gradients`.

        A module among the sources stands for the list of its trainable variables.
        """
        wants_zeros = _wants_zeros(unconnected_gradients)
        return self._answer(Tape.gradient, target, sources, output_gradients, wants_zeros)

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: str = UnconnectedGradients.NONE
    ) -> Any:
        """The derivative of each element of `target` by each of the sources, in that order."""
        return self._answer(Tape.jacobian, target, sources, _wants_zeros(unconnected_gradients))

    def _answer(self, derivative: Derivative, target: Any, sources: Any, *arguments: Any) -> Any:
        if self._is_used and not self._persistent:
            message = (
                "this GradientTape has answered once. Make it with persistent=True to ask again"
            )
            raise RuntimeError(located(message, user_line()))
        self._is_used = True
        leaves, structure = flatten(target)
        if not leaves:
            raise TypeError(located(f"the target is {structure}, not an array", user_line()))
        sources = with_variables(sources)
        self._tape.checked_sources(sources, "sources")
        return _differentiate(derivative, self._tape, target, sources, *arguments)


class ForwardAccumulator:
    """Follows how values change when `primals` move along `tangents`, a nest of the same form.

    Use it as a context manager. Accumulators nest to any depth. Outside `to.function`, the primals
    are variables, modules, or arrays from `to.watch`.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._primals, self._tangents = with_variables(primals), tangents
        self._tape: Tape | None = None

    def __enter__(self) -> Self:
        tape = self._tape or Tape()
        tape.open()
        try:
            if self._tape is None:
                self._start(tape)
        except BaseException:
            tape.close(has_failed=True)
            raise
        self._tape = tape
        return self

    def _start(self, tape: Tape) -> None:
        """Watch the primals, and take the tangents as they are now."""
        leaves = flatten(self._primals)[0]
        if len(set(map(id, leaves))) < len(leaves):
            message = "one value occurs twice among the primals. Give it once, with one tangent"
            raise ValueError(located(message, user_line()))
        tape.watch(self._primals, "primals")
        if tape.log:
            self._tangents = logged_tangents(self._primals, self._tangents)
        else:
            tape.direction(self._primals, self._tangents)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        assert self._tape is not None
        self._tape.close(has_failed=error is not None)

    def jvp(self, primals: Any, unconnected_gradients: str = UnconnectedGradients.NONE) -> Any:
        """The tangent of each value in a nest. It may be asked for after the block has ended."""
        wants_zeros = _wants_zeros(unconnected_gradients)
        if (tape := self._tape) is None:
            message = "this ForwardAccumulator has followed nothing. Enter it with `with` first"
            raise TraceError(located(message, user_line()))
        tape.require_same_trace()
        return _differentiate(Tape.jvp, tape, primals, self._primals, self._tangents, wants_zeros)
