"""List comprehensions, and generator expressions that a builtin uses up at once, as loops."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.reach import Transparent
from traceonce._frontend.python import arrays, operators
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.statements import exits
from traceonce._frontend.python.statements.branches import if_, not_, select
from traceonce._frontend.python.statements.loops import for_
from traceonce._frontend.python.statements.raising import raised
from traceonce._frontend.python.syntax.liveness import Site

Emit = Callable[[Any], exits.Exit | None]
Work = Callable[[Emit, Any], exits.Exit | None]

_TO_THE_END, _MAY_STOP = Site(), Site(may_stop=True)


class _Search:
    """Ends the loops at the first item whose truth is the one wanted."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted

    def __call__(self, item: Any) -> Any:
        is_found = item if self._wanted else not_(item)
        return if_(is_found, lambda: exits.certain(exits.RETURNED, None))


class _First(_Search):
    """Ends the loops at the first item of all."""

    def __call__(self, item: Any) -> Any:
        return exits.certain(exits.RETURNED, item)


class _Total(Transparent):
    def __init__(self, start: Any) -> None:
        self.sum = start

    def __call__(self, item: Any) -> None:
        self.sum = arrays.made(operators.binary("add", self.sum, lists.current(item)))


class _Items(Transparent):
    def __init__(self) -> None:
        self.items: list[Any] = []

    def __call__(self, item: Any) -> None:
        lists.current(self.items).append(item)


def each(emit: Emit, iterable: Any, body: Callable[[Any], Any]) -> exits.Exit | None:
    return for_(iterable, body, _MAY_STOP if isinstance(emit, _Search) else _TO_THE_END)


def run(emit: Emit, iterable: Any, work: Work) -> exits.Exit | None:
    return each(emit, iterable, functools.partial(work, emit))


def collect(iterable: Any, work: Work) -> list[Any]:
    run(emit := _Items(), iterable, work)
    return emit.items


def _default(*given: Any) -> Any:
    if not given:
        raise raised(StopIteration)
    return given[0]


def consume(function: Any, iterable: Any, work: Work, /, *args: Any, **kwargs: Any) -> Any:
    if function is builtins.sum:
        run(total := _Total(*args or [kwargs.get("start", 0)]), iterable, work)
        return total.sum
    if function is builtins.any or function is builtins.all:
        signal = run(_Search(function is builtins.any), iterable, work) or exits.END
        is_found = signal.reaches(exits.RETURNED)
        return is_found if function is builtins.any else not_(is_found)
    if function is builtins.next:
        first = run(_First(True), iterable, work) or exits.END
        return select(first.reaches(exits.RETURNED), lambda: first.value, lambda: _default(*args))
    items = lists.current(collect(iterable, work))
    is_builtin = getattr(function, "__module__", None) in ("builtins", "math")
    return callee(function)(items if is_builtin else (item for item in items), *args, **kwargs)
