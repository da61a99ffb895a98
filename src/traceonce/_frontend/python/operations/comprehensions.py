"""List comprehensions, and generator expressions that a builtin uses up at once, as loops."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.classify import PlainObject
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.loops.unrolling import for_
from traceonce._frontend.python.operations import operators
from traceonce._frontend.python.staging import exits
from traceonce._frontend.python.staging.branches import if_, not_, select
from traceonce._frontend.python.staging.raising import note_raise
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.python.values import arrays

Emit = Callable[[Any], exits.Exit | None]
"""Takes each item that a comprehension yields, and may end its loops."""
Work = Callable[[Emit, Any], exits.Exit | None]
"""The rest of a comprehension, for one item of its first iterable."""

_TO_THE_END, _MAY_STOP = StatementSite(), StatementSite(may_stop=True)


class _TruthSearch:
    """Ends the loops at the first item whose truth is the one wanted."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted

    def __call__(self, item: Any) -> Any:
        is_found = item if self._wanted else not_(item)
        return if_(is_found, lambda: exits.static_exit(exits.RETURNED, None))


class _FirstSearch(_TruthSearch):
    """Ends the loops at the first item of all."""

    def __call__(self, item: Any) -> Any:
        return exits.static_exit(exits.RETURNED, item)


class _Total(PlainObject):
    """Adds up the items."""

    def __init__(self, start: Any) -> None:
        self.sum = start

    def __call__(self, item: Any) -> None:
        self.sum = arrays.trace_result(operators.binary("add", self.sum, lists.current(item)))


class _ListBuilder(PlainObject):
    def __init__(self) -> None:
        self.items: list[Any] = []

    def __call__(self, item: Any) -> None:
        lists.current(self.items).append(item)


def comprehension_loop(emit: Emit, iterable: Any, body: Callable[[Any], Any]) -> exits.Exit | None:
    return for_(iterable, body, _MAY_STOP if isinstance(emit, _TruthSearch) else _TO_THE_END)


def run_comprehension(emit: Emit, iterable: Any, work: Work) -> exits.Exit | None:
    return comprehension_loop(emit, iterable, functools.partial(work, emit))


def list_comprehension(iterable: Any, work: Work) -> list[Any]:
    run_comprehension(emit := _ListBuilder(), iterable, work)
    return emit.items


def _default(*given: Any) -> Any:
    if not given:
        raise note_raise(StopIteration)
    return given[0]


def consume_generator(
    function: Any, iterable: Any, work: Work, /, *args: Any, **kwargs: Any
) -> Any:
    """Call `sum`, `any` or the like on a generator expression, which runs as a loop."""
    if function is builtins.sum:
        run_comprehension(total := _Total(*args or [kwargs.get("start", 0)]), iterable, work)
        return total.sum
    if function is builtins.any or function is builtins.all:
        exit_ = (
            run_comprehension(_TruthSearch(function is builtins.any), iterable, work) or exits.END
        )
        is_found = exit_.reaches(exits.RETURNED)
        return is_found if function is builtins.any else not_(is_found)
    if function is builtins.next:
        first = run_comprehension(_FirstSearch(True), iterable, work) or exits.END
        return select(first.reaches(exits.RETURNED), lambda: first.value, lambda: _default(*args))
    items = lists.current(list_comprehension(iterable, work))
    is_builtin = getattr(function, "__module__", None) in ("builtins", "math")
    return callee(function)(items if is_builtin else (item for item in items), *args, **kwargs)
