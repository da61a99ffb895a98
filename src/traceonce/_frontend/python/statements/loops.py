"""`for` and `while`. A loop stays one loop where it can, and Python runs it where it cannot.

One that cannot be rolled at first gets another try after a round has run by itself, since that
often gives the variables the types and shapes that they then keep.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.python import iteration
from traceonce._frontend.python.containers.copies import member
from traceonce._frontend.python.containers.sequences import Rounds, rounds_of
from traceonce._frontend.python.session import active_session, is_at_hand, is_known, real, session
from traceonce._frontend.python.statements.blocks import Block, Context
from traceonce._frontend.python.statements.branches import choose, decide, go_on
from traceonce._frontend.python.statements.exits import BROKE, Exit, without_continue
from traceonce._frontend.python.statements.staged_loop import Plan, StagedLoop
from traceonce._frontend.python.syntax.liveness import Site
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.node import active_trace, current_trace

SHORT = 8
"""A loop of up to this many rounds is unrolled, so its arrays fuse and its items may differ."""
_SMALL = 400
"""The code that unrolling the rest of a short loop may add, with all the loops inside it.

A loop that has once exceeded it is not unrolled again, or the copies in a nest would multiply.
"""
_DEEP = 3
"""A loop with so many levels inside it is taken to exceed that from the start."""
_DEEPEST = 24
"""How many rounds a `while` that cannot be rolled may go on for after a traced `break`."""
_MOST_GUARDED = 1000
_TRIES = 2

Body = Callable[[Any], Exit | None]


def for_(iterable: Any, body: Body, site: Site) -> Exit | None:
    with _running() as is_converted:
        items = iteration.iterated(iterable)
        is_copy = type(iterable) is list and type(items) is list and items is not iterable
        earlier = member(iterable, tuple) if is_copy else None
        if is_converted and (rounds := rounds_of(items)) is not None:
            signal = _For(rounds, body, Context(site, (body, *rounds.watched))).run(0, 0)
        else:
            signal = _one_by_one(items, body, Context(site, (body,)))
        if earlier and earlier.has_changed and any(map(operator.is_not, iterable, items)):
            current_capture().inexact("this loop changes the list that it goes over. Use a copy")
        return signal


def while_(test: Callable[[], Any], body: Block, site: Site) -> Exit | None:
    with _running() as is_converted:
        if is_converted:
            return _While(test, body, Context(site, (test, body))).run(0, 0)
        rounds = iter(lambda: bool(decide(test())), False)
        return _one_by_one(rounds, lambda _: body(), Context(site, (body,)))


@contextlib.contextmanager
def _running() -> Iterator[bool]:
    """Around a loop. It gives whether that may be staged."""
    if (current := active_session()) is None:
        yield False
        return
    current.loops += 1
    try:
        yield current.converts
    finally:
        current.loops -= 1


def _spend(began: int) -> None:
    """Count an iteration that Python has run."""
    if current := active_session():
        current.spend()
        current.check_size(began)


def _next_round(signal: Exit | None, block: Block, context: Context) -> Exit | None:
    """One more round, unless the loop has been left."""
    if signal is None:
        return without_continue(block())
    return go_on(signal, lambda: without_continue(block()), context, BROKE)


def _stops(signal: Exit | None) -> Any:
    return signal is not None and signal.reaches(BROKE)


def _one_by_one(iterable: Iterable[Any], body: Body, context: Context) -> Exit | None:
    """After a traced `break`, each further round is a branch, but its item is taken regardless."""
    signal, items, began = None, iter(iterable), _added()
    for item in items:
        _spend(began)
        signal = _next_round(signal, functools.partial(body, item), context)
        if _stops(signal) is not False:
            break
    if type(_stops(signal)) is bool:
        return signal
    is_shared = isinstance(iterable, Iterator) and not context.site.owns_iterable
    for _ in range(0 if is_shared else _MOST_GUARDED):
        with recording().watching_writes() as writes:
            item = next(items, items)
        if writes:
            break
        if item is items:
            return signal
        _spend(began)
        signal = _next_round(signal, functools.partial(body, item), context)
    raise refusal(
        "this loop over an iterator ends on a traced condition, so there is no telling how many "
        "items it takes. Loop over a range, an array or a list"
    )


def _added() -> int:
    trace = active_trace()
    return trace.added if trace else 0


def _code_size() -> int:
    return current_trace().code_size


class _Loop:
    def __init__(self, context: Context) -> None:
        self._context, self._began = context, _added()
        self._failure: Exception | None = None

    def _roll(self, plan: Plan, *, is_guess: bool, may_promote: bool) -> Exit | None:
        """None if the loop is to go on in some other way."""
        rolled = StagedLoop(plan, self._context, is_guess=is_guess, may_promote=may_promote)
        if is_guess and not rolled.heap.can_restore:
            return None
        try:
            signal = rolled.stage(rolled.attempt)
        except Unsupported as error:
            if not rolled.heap.can_restore:
                raise
            self._failure = error
            return None
        self._failure = None
        return signal

    def _is_free(self, rounds: int = 1) -> bool:
        """Whether to let Python run another round, since the loop touches nothing traced."""
        if (current := active_session()) is None:
            return True
        if _added() != self._began or current.free_rounds < rounds or self._has_data:
            return False
        current.free_rounds -= 1
        return True

    @functools.cached_property
    def _has_data(self) -> bool:
        return current_capture().checkpoint(self._context.functions).has_data

    def _check_size(self) -> None:
        try:
            _spend(self._began)
        except Unsupported:
            if self._failure is None:
                raise
            self._failure.add_note("The loop around this is too long to be unrolled instead.")
            raise self._failure from self._failure.__cause__

    def _explain(self) -> None:
        if self._failure is not None:
            why, self._failure = str(self._failure).partition("\n")[0], None
            recording().notes.append(located(f"a loop was unrolled: {why}", user_line()))


class _For(_Loop):
    def __init__(self, rounds: Rounds, body: Body, context: Context) -> None:
        super().__init__(context._replace(functions=(*context.functions, rounds.item)))
        self._rounds, self._body = rounds, body
        function = body.func if isinstance(body, functools.partial) else body
        self._code = getattr(function, "__code__", function)

    def _round(self, position: Any) -> Exit | None:
        return self._body(self._rounds.item(position))

    def _roll_rest(self, done: int, tries: int, count: Any) -> Exit | None:
        plan = Plan(
            lambda at: self._round(at + done),
            count - done,
            watched=self._rounds.watched,
            is_peeled=tries > 0,
        )
        may_promote = tries > 0 or not is_at_hand(count)
        return self._roll(plan, is_guess=is_known(count), may_promote=may_promote)

    def run(self, done: int, tries: int) -> Exit | None:
        count = self._rounds.count
        if type(count) is int:
            return self._counted(done, tries, lambda: self._rounds.count)
        if (signal := self._roll_rest(done, tries, count)) is not None:
            return signal
        if tries == 0:
            return choose(
                count > 0, self._first_round_and_rest, None, self._context, is_peeling=True
            )
        if not is_known(count):
            raise self._failure  # type: ignore[misc]
        return self._counted(done, _TRIES, lambda: _real(self._rounds.count))

    def _first_round_and_rest(self) -> Exit | None:
        first = _next_round(None, lambda: self._round(0), self._context)
        return _next_round(first, lambda: self.run(1, 1), self._context)

    def _counted(self, done: int, tries: int, measure: Callable[[], Any]) -> Exit | None:
        signal, large = None, session().large_loops
        if self._context.site.inner_depth >= _DEEP and not self._rounds.watched:
            large.add(self._code)
        while done < (count := _real(measure())) and _stops(signal) is not True:
            left = 1 if self._context.site.may_stop else count - done
            is_short = count - done == 1 or (count <= SHORT and self._code not in large)
            if not is_short and tries < _TRIES and not self._is_free(left):
                if _stops(signal) is not False:
                    rest = functools.partial(self._rest_after_break, done, tries)
                    return _next_round(signal, rest, self._context)
                if (rolled := self._roll_rest(done, tries, count)) is not None:
                    return rolled
                tries += 1
            before = _code_size()
            signal = _next_round(signal, functools.partial(self._round, done), self._context)
            done += 1
            if (_code_size() - before) * (count - done) > _SMALL:
                large.add(self._code)
            self._check_size()
        self._explain()
        return signal

    def _rest_after_break(self, done: int, tries: int) -> Exit | None:
        rolled = self._roll_rest(done, tries, self._rounds.count)
        return rolled or self._counted(done, _TRIES, lambda: self._rounds.count)


def _real(count: Any) -> int:
    return count if type(count) is int else real(count, "a loop that cannot stay a loop")


class _While(_Loop):
    def __init__(self, test: Callable[[], Any], body: Block, context: Context) -> None:
        super().__init__(context)
        self._test, self._body = test, body

    def run(self, tries: int, depth: int) -> Exit | None:
        """`depth` counts the earlier rounds that this run is conditional on."""
        while (going := decide(self._test())) is not False:
            is_sure = is_known(going)
            if not is_sure or (tries < _TRIES and not (going is True and self._is_free())):
                plan = Plan(lambda _: self._body(), None, self._test, going, is_peeled=tries > 0)
                is_guess, may_promote = is_sure and not depth, tries > 0 or not is_at_hand(going)
                if (
                    rolled := self._roll(plan, is_guess=is_guess, may_promote=may_promote)
                ) is not None:
                    return rolled
                if not is_sure and tries:
                    raise self._failure  # type: ignore[misc]
                tries += 1
            if not is_sure:
                peeled = functools.partial(self._round_and_rest, tries, depth)
                return choose(going, peeled, None, self._context, is_peeling=True)
            if going is not True and not real(going, "a loop that cannot stay a loop"):
                break
            signal = without_continue(self._body())
            if _stops(signal) is not False:
                return self._rest(signal, tries, depth)
            self._check_size()
        self._explain()
        return None

    def _round_and_rest(self, tries: int, depth: int) -> Exit | None:
        return self._rest(without_continue(self._body()), tries, depth)

    def _rest(self, signal: Exit | None, tries: int, depth: int) -> Exit | None:
        if depth == _DEEPEST and self._failure is not None:
            raise self._failure
        return _next_round(signal, lambda: self.run(tries, depth + 1), self._context)
