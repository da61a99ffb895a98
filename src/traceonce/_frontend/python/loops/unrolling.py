"""`for` and `while`: a loop is staged where it can be, and unrolled where it cannot.

If staging fails, one iteration is peeled and staging is tried again, since the first iteration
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
from traceonce._frontend.python.containers.copies import version_of
from traceonce._frontend.python.containers.sequences import IterationSpace, iteration_space
from traceonce._frontend.python.loops.staged_loop import LoopSpec, StagedLoop
from traceonce._frontend.python.staging.blocks import Block, StatementContext
from traceonce._frontend.python.staging.branches import branch_on, run_unless, to_bool
from traceonce._frontend.python.staging.exits import BROKE, Exit, without_continue
from traceonce._frontend.python.state.budget import unroll_budget
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.python.values import reading
from traceonce._frontend.python.values.constants import concretize, is_cheaply_known, is_known
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.node import active_trace, current_trace
from traceonce._ir.graph.source_info import located, user_line

SHORT = 8
"""A loop of up to this many iterations is unrolled, so its arrays fuse and its items may differ."""
_SMALL = 400
"""The code that unrolling the rest of a short loop may add, with all the loops inside it.

A loop that has once exceeded it is not unrolled again, or the copies in a nest would multiply.
"""
_DEEP = 3
"""A loop with so many levels inside it is taken to exceed that from the start."""
_DEEPEST = 24
"""How many iterations a `while` that cannot be staged may go on for after a traced `break`."""
_MOST_GUARDED = 1000
"""How many iterations a `for` over an iterator may go on for after a traced `break`."""
_TRIES = 2
_FREE_ITERATIONS = 5000

Body = Callable[[Any], Exit | None]


class _Unrolling:
    """What the loops of one trace share."""

    def __init__(self) -> None:
        self.depth = 0
        """How many of the user's loops are running."""
        self.free_iterations = _FREE_ITERATIONS
        """How many more iterations Python may run of loops that touch nothing traced."""
        self.large: set[Any] = set()
        """The code of the short loops that have proved too large to unroll."""


_unrolling = trace_local(_Unrolling)


def is_in_loop() -> bool:
    return _unrolling().depth > 0


def for_(iterable: Any, body: Body, site: StatementSite) -> Exit | None:
    with _running() as is_converted:
        items = reading.read_items(iterable)
        is_copy = type(iterable) is list and type(items) is list and items is not iterable
        earlier = version_of(iterable, tuple) if is_copy else None
        if is_converted and (space := iteration_space(items)) is not None:
            exit_ = _ForRunner(space, body, StatementContext(site, (body, *space.watched))).run(
                0, 0
            )
        else:
            exit_ = _unroll_iterator(items, body, StatementContext(site, (body,)))
        if earlier and earlier.has_changed and any(map(operator.is_not, iterable, items)):
            current_capture().prefer_python(
                "this loop changes the list that it goes over. Use a copy"
            )
        return exit_


def while_(test: Callable[[], Any], body: Block, site: StatementSite) -> Exit | None:
    with _running() as is_converted:
        if is_converted:
            return _WhileRunner(test, body, StatementContext(site, (test, body))).run(0, 0)
        space = iter(lambda: bool(to_bool(test())), False)
        return _unroll_iterator(space, lambda _: body(), StatementContext(site, (body,)))


@contextlib.contextmanager
def _running() -> Iterator[bool]:
    """Enclose a loop, and yield whether it may be staged."""
    if (current := active_conversion()) is None:
        yield False
        return
    loops = _unrolling()
    loops.depth += 1
    try:
        yield current.autograph
    finally:
        loops.depth -= 1


def _spend(began: int) -> None:
    """Count an iteration that Python has run."""
    if active_conversion():
        budget = unroll_budget()
        budget.spend()
        budget.check_size(began)


def _next_iteration(exit_: Exit | None, block: Block, context: StatementContext) -> Exit | None:
    """Run one more iteration, in the runs that have not left the loop."""
    if exit_ is None:
        return without_continue(block())
    return run_unless(exit_, lambda: without_continue(block()), context, BROKE)


def _stops(exit_: Exit | None) -> Any:
    return exit_ is not None and exit_.reaches(BROKE)


def _unroll_iterator(iterable: Iterable[Any], body: Body, context: StatementContext) -> Exit | None:
    """Unroll a loop. After a traced `break`, each item is still taken, and used under a branch."""
    exit_, items, began = None, iter(iterable), _added()
    for item in items:
        _spend(began)
        exit_ = _next_iteration(exit_, functools.partial(body, item), context)
        if _stops(exit_) is not False:
            break
    if type(_stops(exit_)) is bool:
        return exit_
    is_shared = isinstance(iterable, Iterator) and not context.site.owns_iterable
    for _ in range(0 if is_shared else _MOST_GUARDED):
        with recording().writes.watching() as writes:
            item = next(items, items)
        if writes:
            break
        if item is items:
            return exit_
        _spend(began)
        exit_ = _next_iteration(exit_, functools.partial(body, item), context)
    raise refusal(
        "this loop over an iterator ends on a traced condition, so there is no telling how many "
        "items it takes. Loop over a range, an array or a list"
    )


def _added() -> int:
    trace = active_trace()
    return trace.added if trace else 0


def _code_size() -> int:
    return current_trace().code_size


class _LoopRunner:
    """Runs one loop, and keeps the reason why staging it last failed."""

    def __init__(self, context: StatementContext) -> None:
        self._context, self._began = context, _added()
        self._failure: Exception | None = None

    def _stage_as_loop(
        self, spec: LoopSpec, *, can_fall_back: bool, may_promote: bool
    ) -> Exit | None:
        """Trace the body once as a graph loop. Returns None if it must be peeled or unrolled."""
        staged = StagedLoop(
            spec, self._context, can_fall_back=can_fall_back, may_promote=may_promote
        )
        if can_fall_back and not staged.checkpoint.can_restore:
            return None
        try:
            exit_ = staged.stage(staged.attempt)
        except Unsupported as error:
            if not staged.checkpoint.can_restore:
                raise
            self._failure = error
            return None
        self._failure = None
        return exit_

    def _is_free(self, needed: int = 1) -> bool:
        """Whether to let Python run another iteration, since the loop touches nothing traced."""
        loops = _unrolling()
        if _added() != self._began or loops.free_iterations < needed or self._has_data:
            return False
        loops.free_iterations -= 1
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
            recording().diagnostics.notes.append(
                located(f"a loop was unrolled: {why}", user_line())
            )


class _ForRunner(_LoopRunner):
    def __init__(self, space: IterationSpace, body: Body, context: StatementContext) -> None:
        super().__init__(context._replace(functions=(*context.functions, space.item)))
        self._space, self._body = space, body
        function = body.func if isinstance(body, functools.partial) else body
        self._code = getattr(function, "__code__", function)

    def _iteration(self, position: Any) -> Exit | None:
        return self._body(self._space.item(position))

    def _stage_rest(self, done: int, tries: int, count: Any) -> Exit | None:
        spec = LoopSpec(
            lambda at: self._iteration(at + done),
            count - done,
            watched=self._space.watched,
            is_peeled=tries > 0,
        )
        may_promote = tries > 0 or not is_cheaply_known(count)
        return self._stage_as_loop(spec, can_fall_back=is_known(count), may_promote=may_promote)

    def run(self, done: int, tries: int) -> Exit | None:
        """Run the iterations from `done` on. Staging has failed `tries` times so far."""
        count = self._space.count
        if type(count) is int:
            return self._counted(done, tries, lambda: self._space.count)
        if (exit_ := self._stage_rest(done, tries, count)) is not None:
            return exit_
        if tries == 0:
            return branch_on(
                count > 0, self._first_iteration_and_rest, None, self._context, is_peeling=True
            )
        if not is_known(count):
            raise self._failure  # type: ignore[misc]
        return self._counted(done, _TRIES, lambda: _real(self._space.count))

    def _first_iteration_and_rest(self) -> Exit | None:
        first = _next_iteration(None, lambda: self._iteration(0), self._context)
        return _next_iteration(first, lambda: self.run(1, 1), self._context)

    def _counted(self, done: int, tries: int, measure: Callable[[], Any]) -> Exit | None:
        """Run a loop whose count is known, which `measure` gives anew before each iteration."""
        exit_, large = None, _unrolling().large
        if self._context.site.inner_depth >= _DEEP and all(map(_holds_ints, self._space.watched)):
            large.add(self._code)
        while done < (count := _real(measure())) and _stops(exit_) is not True:
            left = 1 if self._context.site.may_stop else count - done
            is_short = count - done == 1 or (count <= SHORT and self._code not in large)
            if not is_short and tries < _TRIES and not self._is_free(left):
                if _stops(exit_) is not False:
                    rest = functools.partial(self._rest_after_break, done, tries)
                    return _next_iteration(exit_, rest, self._context)
                if (staged := self._stage_rest(done, tries, count)) is not None:
                    return staged
                tries += 1
            before = _code_size()
            exit_ = _next_iteration(exit_, functools.partial(self._iteration, done), self._context)
            done += 1
            if (_code_size() - before) * (count - done) > _SMALL:
                large.add(self._code)
            self._check_size()
        self._explain()
        return exit_

    def _rest_after_break(self, done: int, tries: int) -> Exit | None:
        staged = self._stage_rest(done, tries, self._space.count)
        return staged or self._counted(done, _TRIES, lambda: self._space.count)


def _holds_ints(items: Any) -> bool:
    """Whether a sequence is as easy to stage as a range. Other items may well differ in kind."""
    return type(items) in (list, tuple) and all(type(item) is int for item in items)


def _real(count: Any) -> int:
    return count if type(count) is int else concretize(count, "a loop that cannot stay a loop")


class _WhileRunner(_LoopRunner):
    def __init__(self, test: Callable[[], Any], body: Block, context: StatementContext) -> None:
        super().__init__(context)
        self._test, self._body = test, body

    def run(self, tries: int, depth: int) -> Exit | None:
        """Run the rest of the loop, under the conditions of `depth` earlier iterations."""
        while (going := to_bool(self._test())) is not False:
            is_sure = is_known(going)
            if not is_sure or (tries < _TRIES and not (going is True and self._is_free())):
                spec = LoopSpec(
                    lambda _: self._body(), None, self._test, going, is_peeled=tries > 0
                )
                can_fall_back, may_promote = (
                    is_sure and not depth,
                    tries > 0 or not is_cheaply_known(going),
                )
                if (
                    staged := self._stage_as_loop(
                        spec, can_fall_back=can_fall_back, may_promote=may_promote
                    )
                ) is not None:
                    return staged
                if not is_sure and tries:
                    raise self._failure  # type: ignore[misc]
                tries += 1
            if not is_sure:
                peeled = functools.partial(self._iteration_and_rest, tries, depth)
                return branch_on(going, peeled, None, self._context, is_peeling=True)
            if going is not True and not concretize(going, "a loop that cannot stay a loop"):
                break
            exit_ = without_continue(self._body())
            if _stops(exit_) is not False:
                return self._rest(exit_, tries, depth)
            self._check_size()
        self._explain()
        return None

    def _iteration_and_rest(self, tries: int, depth: int) -> Exit | None:
        return self._rest(without_continue(self._body()), tries, depth)

    def _rest(self, exit_: Exit | None, tries: int, depth: int) -> Exit | None:
        if depth == _DEEPEST and self._failure is not None:
            raise self._failure
        return _next_iteration(exit_, lambda: self.run(tries, depth + 1), self._context)
