"""`if`, conditional expressions, `and`, `or` and `not`, on conditions that may be traced."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.reads import CONTAINERS
from traceonce._frontend.capture.slots import UNBOUND, Slot
from traceonce._frontend.control.branch import join
from traceonce._frontend.control.stage import staging
from traceonce._frontend.control.values import truth
from traceonce._frontend.python import blends, iteration, members
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import DEAD, OneOf, Partial
from traceonce._frontend.python.session import is_at_hand, is_constant, is_known, real, session
from traceonce._frontend.python.statements import exits, layouts
from traceonce._frontend.python.statements.blocks import Again, Block, Context, Statement
from traceonce._frontend.python.statements.exits import (
    BROKE,
    CONTINUED,
    ENDED,
    RETURNED,
    Exit,
    Unreachable,
)
from traceonce._frontend.python.statements.layouts import NOTHING, Layout
from traceonce._frontend.python.syntax.liveness import Site
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap

_NOWHERE = Site()
_CODE, _VALUE = (Slot(None, key, "the result") for key in ("code", "value"))


def decide(value: Any) -> Any:
    """Python's `bool(value)`, which is traced unless it is the same in every call."""
    kind = type(value)
    if kind is bool:
        return value
    if kind is Partial:
        return select(value.is_present, lambda: decide(value.value), lambda: False)
    if kind is OneOf:
        return decide(value.mapped(bool))
    if isinstance(value := lists.current(value), lists.ListView):
        return decide(value.length > 0)
    if isinstance(value, Holder) and active_recording():
        value = wrap(node_of(value), Kind.ARRAY)
    if not isinstance(value, Tracer):
        return _truth_of(value)
    if not session().converts:
        return bool(value)
    flag = wrap(truth(value), Kind.PYTHON)
    if (outcome := session().assumed.get(node_of(flag))) is not None:
        return outcome
    return real(flag, "`if`") if is_constant(flag) else flag


def _truth_of(value: Any) -> Any:
    if value is None or (capture := active_capture()) is None:
        return bool(value)
    if method := members.special(value, "__bool__") or members.special(value, "__len__"):
        return decide(method())
    if capture.reads.is_outer(value) and issubclass(type(value), CONTAINERS):
        capture.reads.length(value)
    elif capture.reads.is_outer(value) and hasattr(type(value), "__len__"):
        iteration.read(value)
    return bool(value)


def tested(value: Any) -> Any:
    """A value whose truth Python itself is about to take."""
    if type(value) is not Tracer:
        decide(value)
    return value


def not_(value: Any) -> Any:
    flag = decide(value)
    return not flag if type(flag) is bool else wrap(~node_of(flag), Kind.PYTHON)


def if_(test: Any, body: Block | None, orelse: Block | None = None, site: Site = _NOWHERE) -> Any:
    return choose(test, body, orelse, Context(site, (body, orelse)))


def choose(
    test: Any,
    body: Block | None,
    orelse: Block | None,
    context: Context,
    *,
    is_peeling: bool = False,
) -> Exit | None:
    """`is_peeling` says that the choice is whether a loop has any iterations."""
    choice = decide(test)
    if type(choice) is not bool:
        branch = _Branch(choice, (body, orelse), context, is_peeling)
        if not branch.is_guess or branch.heap.can_restore:
            try:
                return branch.stage(branch.attempt, node_of(choice))
            except Unsupported:
                if not branch.is_guess:
                    raise
        choice = real(choice, "`if`")
    block = body if choice else orelse
    return block and block()


def proceed(signal: Exit | None, rest: Block, site: Site) -> Exit | None:
    return rest() if signal is None else go_on(signal, rest, Context(site, (rest,)), CONTINUED)


def go_on(signal: Exit, rest: Block, context: Context, unless: int) -> Exit | None:
    """Run `rest`, unless an exit has got as far as the given way."""
    if type(leaves := signal.reaches(unless)) is bool:
        return signal if leaves else rest()
    left = signal.given(*range(unless, RETURNED + 1))
    return choose(not_(leaves), rest, lambda: left, context)


def after_loop(signal: Exit | None, orelse: Block | None, site: Site) -> Exit | None:
    """A `break` ends here, and skips the loop's `else`."""
    if signal is None or BROKE not in signal.ways:
        return proceed(signal, orelse, site) if orelse else signal
    stopped = signal.given(BROKE, RETURNED) if orelse else signal
    ways = frozenset(way if way == RETURNED else ENDED for way in stopped.ways)
    beyond = exits.exit_of(stopped.reaches(RETURNED) * RETURNED, ways, stopped.value)
    if orelse is None:
        return beyond
    return if_(not_(signal.reaches(BROKE)), orelse, lambda: beyond, site)  # type: ignore[no-any-return]


def result(signal: Exit | None) -> Any:
    """What a function returns. It is None where it has run to its end."""
    if signal is None or RETURNED not in signal.ways:
        return None
    return select(signal.reaches(RETURNED), lambda: signal.value, lambda: None)


def select(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    choice = decide(test)
    if type(choice) is bool:
        return if_true() if choice else if_false()
    body, orelse = (functools.partial(_returning, each) for each in (if_true, if_false))
    return if_(choice, body, orelse).value


def _returning(expression: Callable[[], Any]) -> Exit:
    return exits.certain(RETURNED, expression())


def and_(value: Any, *others: Callable[[], Any]) -> Any:
    return select(value, lambda: and_(others[0](), *others[1:]), lambda: value) if others else value


def or_(value: Any, *others: Callable[[], Any]) -> Any:
    present = value.value if isinstance(value, Partial) else value
    return (
        select(value, lambda: present, lambda: or_(others[0](), *others[1:])) if others else value
    )


def all_hold(value: Any, *others: Callable[[], Any]) -> Any:
    flag = decide(value)
    return (
        select(flag, lambda: all_hold(others[0](), *others[1:]), lambda: False) if others else flag
    )


def any_holds(value: Any, *others: Callable[[], Any]) -> Any:
    flag = decide(value)
    return (
        select(flag, lambda: True, lambda: any_holds(others[0](), *others[1:])) if others else flag
    )


def chain(
    left: Any, compare: Callable[[Any, Any], Any], operand: Callable[[], Any], *rest: Any
) -> Any:
    """`a < b < c`. After the first operand come each comparison and its right operand."""
    outcome = compare(left, right := operand())
    return and_(outcome, lambda: chain(right, *rest)) if rest else outcome


class _Side:
    """One block, traced apart."""

    def __init__(self, branch: _Branch, block: Block | None) -> None:
        self._heap = branch.heap
        self.changes: dict[Slot, Any] = {}
        self.preparations: dict[Slot, Callable[[], Any]] = {}
        with staging() as self.stage:
            self.exit = branch.run(block, can_guess=branch.is_guess)
            if self.exit is not None:
                self.changes = branch.changes()
        self._heap.restore()
        self._dead = self.exit.dead(branch.site) if self.exit else frozenset()
        self._variables = branch.variables

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Everything is as the block left it."""
        with self.stage.resumed():
            try:
                for slot, value in self.changes.items():
                    slot.set(value)
                yield
            finally:
                for slot in self.changes:
                    slot.set(self._heap.saved[slot])
                if any(value is UNBOUND for value in self.changes.values()):
                    self._heap.restore_opaque()  # A key that is put back goes to the end.

    def value(self, slot: Slot) -> Any:
        if self.exit is None or self._variables.get(slot) in self._dead:
            return DEAD
        if slot.holder is None:
            return getattr(self.exit, slot.key)
        return self.changes.get(slot, self._heap.saved[slot])


class _Branch(Statement):
    def __init__(
        self, choice: Any, blocks: tuple[Any, Any], context: Context, is_peeling: bool
    ) -> None:
        roots = (*context.functions, *blocks)
        super().__init__(Context(context.site, roots), is_guess=is_known(choice))
        self._choice, self._blocks = node_of(choice), blocks
        self._is_peeling = is_peeling
        self._is_exact = is_at_hand(choice)
        """If so, a guard on the condition is better than a result whose type is a blend."""

    def attempt(self) -> Exit:
        sides = first, second = [_Side(self, block) for block in self._blocks]
        self._prepare_lists(first, second)
        plan = self._layouts(sides, [*(first.changes | second.changes), _CODE, _VALUE])
        if not self._is_exact:
            self._stretch_totals(plan, first, second)
            self._stretch_totals(plan, second, first)
        packs = []
        for side in sides:
            packs.append(out := layouts.packed())
            with side.resumed():
                for slot, layout in plan.items():
                    layout.pack(side.value(slot), slot.label, out)
                side.stage.returns(out.leaves)
        if self._is_exact:
            self._require_one_type(first, second, packs)
        joined = join(self._choice, first.stage, second.stage, out.names, is_loose=True)
        for at in first.stage.values.keys() & second.stage.values.keys():
            stages = [x.stage for x, y in zip(sides, packs, strict=True) if at not in y.blanks]
            blends.blend(
                joined[at], (blends.types_of(x.leaves[at], x.values[at].node) for x in stages)
            )
        leaves = iter(joined)
        copies: dict[int, Any] = {}
        values = {slot: layout.unpack(leaves, slot.label, copies) for slot, layout in plan.items()}
        code, value = values.pop(_CODE), values.pop(_VALUE)
        for slot, each in values.items():
            self.assign(slot, each)
        for out in packs:
            layouts.link(out.sources, copies)
        if not (ways := frozenset().union(*(side.exit.ways for side in sides if side.exit))):
            raise Unreachable
        return exits.exit_of(code, ways, value)

    def _stretch_totals(self, plan: dict[Slot, Layout], side: _Side, other: _Side) -> None:
        """A Python number may start a sum of arrays, or any variable of a loop."""
        with side.resumed():
            for slot, layout in plan.items():
                if self._is_peeling or self.variables.get(slot) in self.site.updated:
                    start, total = other.value(slot), side.value(slot)
                    plan[slot] = layouts.stretching(layout, start, total, side.stage.scope)

    def _prepare_lists(self, first: _Side, second: _Side) -> None:
        preparations = {}
        for side, other in ((first, second), (second, first)):
            with side.resumed():
                for slot, now in side.changes.items():
                    if not _grow_alike(slot, now, other.value(slot)):
                        preparations[slot] = self.preparation(slot, now)
        if needed := [each for each in preparations.values() if each]:
            if self._is_exact:
                raise Unsupported("a list depends on the condition")
            raise Again(*needed)

    def _layouts(self, sides: list[_Side], slots: list[Slot]) -> dict[Slot, Layout]:
        """A container is read as each side left it, so the sides take turns until both fit."""
        plan: dict[Slot, Layout] = dict.fromkeys(slots, NOTHING)
        earlier: list[Layout] = []
        while earlier != (earlier := list(plan.values())):
            for side in sides:
                with side.resumed():
                    for slot, layout in plan.items():
                        plan[slot] = layout.widen(side.value(slot), slot.label, self.heap.objects)
        return plan

    def _require_one_type(self, first: _Side, second: _Side, packs: list[layouts.Packed]) -> None:
        blanks = {position for out in packs for position in out.blanks}
        for position in first.stage.values.keys() - blanks:
            one, other = (side.stage.values[position].form for side in (first, second))
            if one[:3] != other[:3]:
                raise Unsupported("a type or a shape depends on the condition")
        if any(out.blends for out in packs):
            raise Unsupported("the kind of a value depends on the condition")


def _grow_alike(slot: Slot, one: Any, other: Any) -> bool:
    """Whether a list is plain and of one length after both sides, so that its items pair up."""
    if type(slot.holder) is not list or any(type(x) is lists.TracedList for x in one[:1]):
        return False
    return other is DEAD or len(one) == len(other)
