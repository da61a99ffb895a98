"""`if`, conditional expressions, `and`, `or` and `not`, on conditions that may be traced."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.classify import CONTAINERS
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.control.branch import join
from traceonce._frontend.control.stage import staging
from traceonce._frontend.control.values import truth
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import DEAD, OneOf, TracedOptional
from traceonce._frontend.python.staging import exits, layouts
from traceonce._frontend.python.staging.blocks import (
    Block,
    Restart,
    StagedStatement,
    StatementContext,
)
from traceonce._frontend.python.staging.exits import (
    BROKE,
    CONTINUED,
    ENDED,
    RETURNED,
    Exit,
    Unreachable,
)
from traceonce._frontend.python.staging.layouts import EMPTY, ValueLayout
from traceonce._frontend.python.state.conversion import current_conversion, trace_local
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.python.values import members, reading, union_types
from traceonce._frontend.python.values.constants import (
    concretize,
    is_cheaply_known,
    is_constant,
    is_known,
)
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._ir.graph.node import Node

_NOWHERE = StatementSite()
_CODE, _VALUE = (ObjectSlot(None, key, "the result") for key in ("code", "value"))


assumptions = trace_local(dict[Node, bool])
"""The outcome of each condition that a `try` around the running code has branched on."""


def to_bool(value: Any) -> Any:
    """Python's `bool(value)`, which is traced unless it is the same in every call."""
    kind = type(value)
    if kind is bool:
        return value
    if kind is TracedOptional:
        return select(value.is_present, lambda: to_bool(value.value), lambda: False)
    if kind is OneOf:
        return to_bool(value.mapped(bool))
    if isinstance(value := lists.current(value), lists.ListView):
        return to_bool(value.length > 0)
    if isinstance(value, BaseVariable) and active_recording():
        value = wrap(node_of(value), Kind.ARRAY)
    if not isinstance(value, Tracer):
        return _truth_of(value)
    if not current_conversion().autograph:
        return bool(value)
    flag = wrap(truth(value), Kind.PYTHON)
    if (outcome := assumptions().get(node_of(flag))) is not None:
        return outcome
    return concretize(flag, "`if`") if is_constant(flag) else flag


def _truth_of(value: Any) -> Any:
    if value is None or (capture := active_capture()) is None:
        return bool(value)
    if method := members.special_method(value, "__bool__") or members.special_method(
        value, "__len__"
    ):
        return to_bool(method())
    if capture.reads.is_outer(value) and issubclass(type(value), CONTAINERS):
        capture.reads.length(value)
    elif capture.reads.is_outer(value) and hasattr(type(value), "__len__"):
        reading.read_all(value)
    return bool(value)


def truth_tested(value: Any) -> Any:
    """Guard a value whose truth Python itself is about to take, and return it."""
    if type(value) is not Tracer:
        to_bool(value)
    return value


def not_(value: Any) -> Any:
    flag = to_bool(value)
    return not flag if type(flag) is bool else wrap(~node_of(flag), Kind.PYTHON)


def if_(
    test: Any, body: Block | None, orelse: Block | None = None, site: StatementSite = _NOWHERE
) -> Any:
    return branch_on(test, body, orelse, StatementContext(site, (body, orelse)))


def branch_on(
    test: Any,
    body: Block | None,
    orelse: Block | None,
    context: StatementContext,
    *,
    is_peeling: bool = False,
) -> Exit | None:
    """Stage a branch, or run one block if the test is constant or staging has to fall back.

    `is_peeling` says that the test is whether a loop has any iterations.
    """
    choice = to_bool(test)
    if type(choice) is not bool:
        branch = _Branch(choice, (body, orelse), context, is_peeling)
        if not branch.can_fall_back or branch.checkpoint.can_restore:
            try:
                return branch.stage(branch.attempt, node_of(choice))
            except Unsupported:
                if not branch.can_fall_back:
                    raise
        choice = concretize(choice, "`if`")
    block = body if choice else orelse
    return block and block()


def unless_exited(exit_: Exit | None, rest: Block, site: StatementSite) -> Exit | None:
    """Run the statements that follow one which may have exited."""
    return (
        rest()
        if exit_ is None
        else run_unless(exit_, rest, StatementContext(site, (rest,)), CONTINUED)
    )


def run_unless(exit_: Exit, rest: Block, context: StatementContext, unless: int) -> Exit | None:
    """Run `rest`, in the runs whose exit is not of the kind `unless` or a further one."""
    if type(leaves := exit_.reaches(unless)) is bool:
        return exit_ if leaves else rest()
    left = exit_.given(*range(unless, RETURNED + 1))
    return branch_on(not_(leaves), rest, lambda: left, context)


def after_loop(exit_: Exit | None, orelse: Block | None, site: StatementSite) -> Exit | None:
    """Absorb a loop's `break`, and run its `else` in the runs that did not exit."""
    if exit_ is None or BROKE not in exit_.ways:
        return unless_exited(exit_, orelse, site) if orelse else exit_
    stopped = exit_.given(BROKE, RETURNED) if orelse else exit_
    ways = frozenset(way if way == RETURNED else ENDED for way in stopped.ways)
    beyond = exits.exit_of(stopped.reaches(RETURNED) * RETURNED, ways, stopped.value)
    if orelse is None:
        return beyond
    return if_(not_(exit_.reaches(BROKE)), orelse, lambda: beyond, site)  # type: ignore[no-any-return]


def return_value(exit_: Exit | None) -> Any:
    """What a function returns, which is None in the runs that reach its end."""
    if exit_ is None or RETURNED not in exit_.ways:
        return None
    return select(exit_.reaches(RETURNED), lambda: exit_.value, lambda: None)


def select(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if test else if_false()`."""
    choice = to_bool(test)
    if type(choice) is bool:
        return if_true() if choice else if_false()
    body, orelse = (functools.partial(_returning, each) for each in (if_true, if_false))
    return if_(choice, body, orelse).value


def _returning(expression: Callable[[], Any]) -> Exit:
    return exits.static_exit(RETURNED, expression())


def and_(value: Any, *others: Callable[[], Any]) -> Any:
    return select(value, lambda: and_(others[0](), *others[1:]), lambda: value) if others else value


def or_(value: Any, *others: Callable[[], Any]) -> Any:
    present = value.value if isinstance(value, TracedOptional) else value
    return (
        select(value, lambda: present, lambda: or_(others[0](), *others[1:])) if others else value
    )


def all_true(value: Any, *others: Callable[[], Any]) -> Any:
    """`and`, where only the truth of the result matters."""
    flag = to_bool(value)
    return (
        select(flag, lambda: all_true(others[0](), *others[1:]), lambda: False) if others else flag
    )


def any_true(value: Any, *others: Callable[[], Any]) -> Any:
    """`or`, where only the truth of the result matters."""
    flag = to_bool(value)
    return (
        select(flag, lambda: True, lambda: any_true(others[0](), *others[1:])) if others else flag
    )


def compare_chain(
    left: Any, compare: Callable[[Any, Any], Any], operand: Callable[[], Any], *rest: Any
) -> Any:
    """`a < b < c`. After the first operand come each comparison and its right operand."""
    outcome = compare(left, right := operand())
    return and_(outcome, lambda: compare_chain(right, *rest)) if rest else outcome


class _Arm:
    """One block of a branch, traced into a sub-graph, with its changes recorded and undone."""

    def __init__(self, branch: _Branch, block: Block | None) -> None:
        self._checkpoint = branch.checkpoint
        self.changes: dict[ObjectSlot, Any] = {}
        self.preparations: dict[ObjectSlot, Callable[[], Any]] = {}
        with staging() as self.stage:
            self.exit = branch.run(block, can_fall_back=branch.can_fall_back)
            if self.exit is not None:
                self.changes = branch.changes()
        self._checkpoint.restore()
        self._dead = self.exit.dead(branch.site) if self.exit else frozenset()
        self._variables = branch.variables

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Reopen the sub-graph, and put Python's objects as the block left them."""
        with self.stage.resumed():
            try:
                for slot, value in self.changes.items():
                    slot.set(value)
                yield
            finally:
                for slot in self.changes:
                    slot.set(self._checkpoint.saved[slot])
                if any(value is UNBOUND for value in self.changes.values()):
                    self._checkpoint.restore_opaque()  # A key that is put back goes to the end.

    def value(self, slot: ObjectSlot) -> Any:
        if self.exit is None or self._variables.get(slot) in self._dead:
            return DEAD
        if slot.holder is None:
            return getattr(self.exit, slot.key)
        return self.changes.get(slot, self._checkpoint.saved[slot])


class _Branch(StagedStatement):
    """Traces both arms of an `if`, and joins the values that either has changed."""

    def __init__(
        self, choice: Any, blocks: tuple[Any, Any], context: StatementContext, is_peeling: bool
    ) -> None:
        roots = (*context.functions, *blocks)
        super().__init__(StatementContext(context.site, roots), can_fall_back=is_known(choice))
        self._choice, self._blocks = node_of(choice), blocks
        self._is_peeling = is_peeling
        self._is_exact = is_cheaply_known(choice)
        """If so, a guard on the condition is better than a result of a union type."""

    def attempt(self) -> Exit:
        arms = first, second = [_Arm(self, block) for block in self._blocks]
        self._prepare_lists(first, second)
        by_slot = self._layouts(arms, [*(first.changes | second.changes), _CODE, _VALUE])
        if not self._is_exact:
            self._hold_totals_as_arrays(by_slot, first, second)
            self._hold_totals_as_arrays(by_slot, second, first)
        packs = []
        for arm in arms:
            packs.append(out := layouts.flat_values())
            with arm.resumed():
                for slot, layout in by_slot.items():
                    layout.pack(arm.value(slot), slot.label, out)
                arm.stage.returns(out.leaves)
        if self._is_exact:
            self._require_one_type(first, second, packs)
        joined = join(self._choice, first.stage, second.stage, out.names, is_loose=True)
        for at in first.stage.values.keys() & second.stage.values.keys():
            stages = [x.stage for x, y in zip(arms, packs, strict=True) if at not in y.padding]
            union_types.note_union(
                joined[at], (union_types.types_of(x.leaves[at], x.values[at].node) for x in stages)
            )
        leaves = iter(joined)
        copies: dict[int, Any] = {}
        values = {
            slot: layout.unpack(leaves, slot.label, copies) for slot, layout in by_slot.items()
        }
        code, value = values.pop(_CODE), values.pop(_VALUE)
        for slot, each in values.items():
            self.assign(slot, each)
        for out in packs:
            layouts.track_copies(out.sources, copies)
        if not (ways := frozenset().union(*(arm.exit.ways for arm in arms if arm.exit))):
            raise Unreachable
        return exits.exit_of(code, ways, value)

    def _hold_totals_as_arrays(
        self, by_slot: dict[ObjectSlot, ValueLayout], arm: _Arm, other: _Arm
    ) -> None:
        """Let a Python number start a sum of arrays, or any variable of a peeled loop."""
        with arm.resumed():
            for slot, layout in by_slot.items():
                if self._is_peeling or self.variables.get(slot) in self.site.updated:
                    start, total = other.value(slot), arm.value(slot)
                    by_slot[slot] = layouts.with_numbers_as_arrays(
                        layout, start, total, arm.stage.scope
                    )

    def _prepare_lists(self, first: _Arm, second: _Arm) -> None:
        preparations = {}
        for arm, other in ((first, second), (second, first)):
            with arm.resumed():
                for slot, now in arm.changes.items():
                    if not _grow_alike(slot, now, other.value(slot)):
                        preparations[slot] = self.preparation(slot, now)
        if needed := [each for each in preparations.values() if each]:
            if self._is_exact:
                raise Unsupported("a list depends on the condition")
            raise Restart(*needed)

    def _layouts(self, arms: list[_Arm], slots: list[ObjectSlot]) -> dict[ObjectSlot, ValueLayout]:
        """A layout for each slot that fits both arms, which widen it in turn until it is stable."""
        by_slot: dict[ObjectSlot, ValueLayout] = dict.fromkeys(slots, EMPTY)
        earlier: list[ValueLayout] = []
        while earlier != (earlier := list(by_slot.values())):
            for arm in arms:
                with arm.resumed():
                    for slot, layout in by_slot.items():
                        by_slot[slot] = layout.widen(
                            arm.value(slot), slot.label, self.checkpoint.objects
                        )
        return by_slot

    def _require_one_type(self, first: _Arm, second: _Arm, packs: list[layouts.FlatValues]) -> None:
        padding = {position for out in packs for position in out.padding}
        for position in first.stage.values.keys() - padding:
            one, other = (arm.stage.values[position].aval for arm in (first, second))
            if one[:3] != other[:3]:
                raise Unsupported("a type or a shape depends on the condition")
        if any(out.proxied for out in packs):
            raise Unsupported("the kind of a value depends on the condition")


def _grow_alike(slot: ObjectSlot, one: Any, other: Any) -> bool:
    """Whether a list is plain and of one length after both arms, so that its items pair up."""
    if type(slot.holder) is not list or any(type(x) is lists.TracedList for x in one[:1]):
        return False
    return other is DEAD or len(one) == len(other)
