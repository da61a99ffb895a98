"""Recognises what a loop only accumulates, so that parts of it can be combined afterwards."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.types import INT64
from traceonce._schedule.nests.builder import are_distinct
from traceonce._schedule.nests.inequalities import coefficient
from traceonce._schedule.nests.statements import (
    Block,
    Branch,
    Carry,
    Fold,
    Loop,
    Nest,
    Reduction,
    Scalar,
    Selection,
    Statement,
    Store,
    blocks_of,
    replace,
    uses,
    walk,
)

_COMBINERS = (
    "add",
    "maximum",
    "minimum",
    "greater",
    "lesser",
    "bitwise_or",
    "bitwise_and",
    "bitwise_xor",
)
"""`greater` and `lesser` are Python's `max` and `min`, which pass over a NaN."""
_CHOICES = ("where", "merge")


class Users:
    """The statements and carries that read each scalar in a loop."""

    def __init__(self, loop: Loop) -> None:
        self._users: dict[Scalar, list[Statement | Carry]] = collections.defaultdict(list)
        for statement in walk([loop]):
            for used in uses(statement):
                self._users[used].append(statement)
            for carry in statement.carries if isinstance(statement, Loop) else ():
                self._users[carry.next].append(carry)
                self._users[carry.initial].append(carry)

    def of(self, scalar: Scalar) -> list[Statement | Carry]:
        return self._users[scalar]

    def derived(self, start: Scalar, end: Statement | Carry) -> set[Scalar] | None:
        """All that is computed from `start` on its way to `end`, if it has no other effect."""
        found, pending = {start}, [start]
        while pending:
            for user in self.of(pending.pop()):
                if user is end:
                    continue
                if isinstance(user, Carry) and user.inside.depth > _depth_of(end):
                    new = {user.inside, user.final} - found
                elif isinstance(user, Scalar):
                    new = {user} - found
                else:
                    return None
                found |= new
                pending += new
        return found


def _depth_of(end: Statement | Carry) -> int:
    return end.inside.depth if isinstance(end, Carry) else 0


def find_reductions(nest: Nest, loop: Loop) -> list[Reduction] | Carry:
    """A reduction for each of a loop's carries, or else a carry that is not one."""
    users, found, others = Users(loop), list[Reduction](), []
    for carry in loop.carries:
        chain = users.derived(carry.inside, carry) or set()
        combine = next((x for x in _COMBINERS if _folds(chain, carry.inside, carry.next, x)), None)
        if combine is None:
            others.append(carry)
        else:
            found.append(Fold(carry, combine, _needs_check(chain, combine)))
    for carry in list(others):
        if carry in others and (keyed := _keyed_selection(carry, others, users)) is not None:
            found.append(
                keyed._replace(carries=(_add_iteration(nest, loop, carry), *keyed.carries))
            )
            others = [each for each in others if each not in keyed.carries]
    for carry in others:
        chain = users.derived(carry.inside, carry) or set()
        if not chain or not all(
            x.kind in _CHOICES and x.operands[0] not in chain for x in chain - {carry.inside}
        ):
            return carry
        found.append(Selection((_add_iteration(nest, loop, carry, chain), carry), None, False))
    return found


def _needs_check(chain: set[Scalar], combine: str) -> bool:
    if combine not in ("greater", "lesser"):
        return any(each.kind == "checked" for each in chain)
    terms = {x for each in chain if each.kind == "less" for x in each.operands} - chain
    return any(each.dtype.kind == "f" and each.kind != "absolute" for each in terms)


def _folds(chain: set[Scalar], start: Scalar, end: Scalar, combine: str) -> bool:
    """Whether each value in a chain is its start combined with something that is not in it."""
    if start.dtype.name == "float16":  # Its sums saturate, so their order matters too much.
        return False
    totals = {
        each for each in chain if not (each.kind == "less" and combine in ("greater", "lesser"))
    }

    def is_total(scalar: Scalar) -> bool:
        kind, operands = scalar.kind, scalar.operands
        flags = [each in totals for each in operands]
        if kind in ("carried", "final"):
            return totals.issuperset(uses(scalar))
        if kind in _CHOICES:
            if operands[0] not in chain:
                return flags[1] and flags[2]
            compared = operands[:0:-1] if combine == "greater" else operands[1:]
            is_swapped = scalar.dtype.kind != "f" and flags[1] and not flags[2]
            is_usual = flags[2] and not flags[1]
            return (
                (is_usual or is_swapped)
                and operands[0] not in totals
                and operands[0].operands == compared
            )
        if sum(each in chain for each in uses(scalar)) != 1 or totals.isdisjoint(uses(scalar)):
            return False
        if kind in ("size", "checked"):
            (total,) = totals.intersection(uses(scalar))
            return combine == "add" and coefficient(scalar.detail, total) == 1
        if kind in ("subtract", "multiply_add"):
            return combine == "add" and flags[0 if kind == "subtract" else 2]
        return kind == combine

    kinds = {each.kind for each in totals}
    wraps_and_raises = kinds & {"size", "checked"} and kinds & {"add", "subtract"}
    # Adding a number and then taking it away is meant to round, and is no sum.
    added, taken = (
        {x for y in totals if y.kind == kind for x in y.operands} for kind in ("add", "subtract")
    )
    rounds = start.dtype.kind == "f" and bool(added & taken - totals)
    return (
        end in totals and not (wraps_and_raises or rounds) and all(map(is_total, totals - {start}))
    )


def _keyed_selection(best: Carry, carries: Sequence[Carry], users: Users) -> Selection | None:
    """The carries that change together whenever a key beats `best`, as in an argmax."""
    if (update := update_of(best, users)) is None:
        return None
    key, conditions, chain = update
    tests = {user for each in chain for user in users.of(each)} - chain - {best}
    test = tests.pop() if len(tests) == 1 else None
    if not isinstance(test, Scalar) or (test, True) not in conditions:
        return None
    if test.kind not in ("less", "less_equal") or {*test.operands} != {key, best.inside}:
        return None
    group, chains = [best], set(chain)
    for other in carries:
        found = None if other is best else update_of(other, users)
        if found is not None and found[1] == conditions:
            if any({*users.of(each)} - found[2] - {other} for each in found[2]):
                return None
            group.append(other)
            chains |= found[2]
    tested = {test}
    while more := {u for each in tested for u in users.of(each)} - tested - chains:
        if not all(isinstance(x, Scalar) and _conjuncts(x, True) <= conditions for x in more):
            return None
        tested |= more  # type: ignore[arg-type]
    if any(not tested.isdisjoint(each.operands[1:]) for each in chains):
        return None
    prefers = "minimum" if test.operands[0] is key else "maximum"
    return Selection(tuple(group), prefers, test.kind == "less")


def update_of(
    carry: Carry, users: Users
) -> tuple[Scalar, frozenset[tuple[Scalar, bool]], set[Scalar]] | None:
    """A carry's one new value, the conditions under which it takes that, and the choices made."""
    value, conditions, chain = carry.next, frozenset[tuple[Scalar, bool]](), {carry.inside}
    while value.kind in _CHOICES and carry.inside in value.operands[1:]:
        condition, if_true, if_false = value.operands
        chain.add(value)
        conditions |= _conjuncts(condition, if_false is carry.inside)
        value = if_true if if_false is carry.inside else if_false
    return (value, conditions, chain) if conditions and value not in chain else None


def _conjuncts(condition: Scalar, truth: bool) -> frozenset[tuple[Scalar, bool]]:
    kind, operands = condition.kind, condition.operands
    is_and = kind in _CHOICES and (operands[2] is operands[0] or operands[2].number is False)
    if truth and (kind == "bitwise_and" or is_and):
        return _conjuncts(operands[0], True) | _conjuncts(operands[1], True)
    return frozenset([(condition, truth)])


def _add_iteration(nest: Nest, loop: Loop, carry: Carry, chain: set[Scalar] | None = None) -> Carry:
    """A new carry, for the last iteration that gave `carry` a new value."""
    when = Carry(nest.literal(-1, INT64), loop.counter.depth)
    lists: list[Block] = [loop.body]
    for statement in walk(loop.body):
        lists += blocks_of(statement)
        if isinstance(statement, Branch):
            lists.append(statement.merges)  # type: ignore[arg-type]

    @functools.cache
    def mirrored(value: Scalar) -> Scalar:
        if value is carry.inside:
            return when.inside
        if value.kind not in _CHOICES or not (
            value in chain if chain else carry.inside in value.operands
        ):
            return loop.counter
        operands = (value.operands[0], *map(mirrored, value.operands[1:]))
        home = next(each for each in lists if value in each)
        home.insert(
            home.index(value), twin := Scalar(value.kind, INT64, operands, None, value.depth)
        )
        return twin

    when.next = mirrored(carry.next)
    loop.carries.append(when)
    return when


def convert_to_sums(nest: Nest, statements: Sequence[Statement]) -> bool:
    """Turn the root's accesses of an array into stores that add, if that is all that they do."""
    users, loop = Users(nest.root), nest.root
    blocks = [inner for each in walk([loop]) for inner in blocks_of(each)]
    loads, waiting = [], {}
    for statement in statements:
        if isinstance(statement, Scalar):
            if statement.detail.at in waiting:
                return False
            waiting[statement.detail.at] = statement
            continue
        assert isinstance(statement, Store)
        load = waiting.pop(statement.access.at, None)
        if load is None or not all(are_distinct(x, statement.access.at) for x in waiting):
            return False
        chain = users.derived(load, statement) or set()
        is_plain = all(x.kind not in ("size", "checked") for x in chain)
        is_beside = any(load in block and statement in block for block in blocks)
        if not (is_plain and is_beside and _folds(chain, load, statement.value, "add")):
            return False
        if not chain.isdisjoint(sizes.symbols(*statement.access.at)):
            return False
        loads.append(load)
    if waiting:
        return False
    replace(walk([loop]), {load: nest.additive_identity(load.dtype) for load in loads})
    for statement in statements:
        if isinstance(statement, Store):
            statement.is_sum = True
    return True
