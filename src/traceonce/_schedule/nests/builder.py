"""Builds a nest's statements. Equal values are shared and hoisted, and stores are forwarded.

The builder knows the facts that hold at each point. What they do not prove, it checks in the
outermost block that can tell.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Call, Size
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.graph.types import BOOL, INT64, DType
from traceonce._schedule.loops import Index
from traceonce._schedule.nests import inequalities
from traceonce._schedule.nests.statements import (
    Access,
    Array,
    Block,
    Branch,
    Carry,
    Check,
    Loop,
    NotScheduled,
    Scalar,
    Statement,
    Store,
    scalars_in,
)
from traceonce._schedule.terms import Algebra

_MOST_SCALARS = 2500
"""A nest is compiled up to three times over, so a larger one is left as it is."""
_MOST_ITERATIONS = 1 << 46
"""No loop gets this far."""
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")


@dataclass
class _Scope:
    """An open block."""

    loop: Loop | None = None
    """The loop whose body it is."""
    tests_indices: bool = False
    """Whether it is an arm whose condition may be what keeps an index inside its array."""
    block: Block = field(default_factory=list)
    facts: list[Size] = field(default_factory=list)
    known: dict[Hashable, Scalar] = field(default_factory=dict)
    memory: dict[tuple[Array, Index], Scalar] = field(default_factory=dict)
    """The elements whose present values are known."""
    unread: dict[tuple[Array, Index], Store] = field(default_factory=dict)
    """The stores of this block that nothing can have read yet."""


class NestBuilder(Algebra[Scalar]):
    def __init__(self, *, may_copy: bool = False) -> None:
        self.may_copy = may_copy
        """Whether to copy whole arrays where the loop could not be raised otherwise."""
        self.origin: Origin | None = None
        """The user's line for new loops, loads and stores."""
        self._scopes, self._made = [_Scope()], 0

    def copy_or_refuse(self, reason: str) -> None:
        """Raise `NotScheduled` unless the nest may do slow work to get around this reason."""
        if not self.may_copy:
            raise NotScheduled(reason)

    @property
    def block(self) -> Block:
        return self._scopes[-1].block

    @property
    def known(self) -> dict[Hashable, Scalar]:
        """Values that stay valid until the present block ends."""
        return self._scopes[-1].known

    @property
    def facts(self) -> tuple[Size, ...]:
        return self._facts_at(len(self._scopes) - 1)

    def _facts_at(self, depth: int) -> tuple[Size, ...]:
        return tuple(fact for scope in self._scopes[: depth + 1] for fact in scope.facts)

    def _assume(self, claim: Size, depth: int = -1) -> None:
        facts = self._facts_at(depth % len(self._scopes))
        self._scopes[depth].facts += inequalities.consequences(facts, claim)

    def proves(self, size: Size) -> bool:
        return inequalities.proves(self.facts, size)

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    def make(self, kind: str, dtype: DType, *operands: Scalar, detail: Any = None) -> Scalar:
        key = (kind, dtype, operands, detail)
        if found := next((each.known[key] for each in self._scopes if key in each.known), None):
            return found
        needed = [*operands, *(scalars_in(detail) if kind in ("size", "checked", "lookup") else ())]
        depth = max((each.depth for each in needed), default=0)
        depth = self._before_sure_loops(depth) if kind == "lookup" else self._before_loops(depth)
        scalar = self._scopes[depth].known[key] = self._new(kind, dtype, operands, detail, depth)
        return scalar

    def _before_loops(self, depth: int) -> int:
        """The open block that a value moves to, if its operands are at this depth."""
        while depth and depth + 1 < len(self._scopes) and self._scopes[depth + 1].loop is None:
            depth += 1
        return depth

    def _before_sure_loops(self, depth: int) -> int:
        """The open block that a check moves to: out of loops, but never out of a branch's arm."""
        arms = (at for at, scope in enumerate(self._scopes) if scope.loop is None)
        return max(depth, *arms)

    def _new(
        self, kind: str, dtype: DType, operands: tuple[Scalar, ...], detail: Any, depth: int
    ) -> Scalar:
        self._made += 1
        if self._made > _MOST_SCALARS:
            raise NotScheduled("its body is too long")
        self._scopes[depth].block.append(scalar := Scalar(kind, dtype, operands, detail, depth))
        return scalar

    def apply(self, name: str, dtype: DType, *operands: Scalar) -> Scalar:
        if name in _COMPARISONS and operands[0].dtype == INT64:
            gap = operands[1].size - operands[0].size
            if any(each.kind == "counter" for each in scalars_in(gap)) or isinstance(gap, int):
                for truth in (True, False):
                    claims = _compared(name, gap, truth)
                    if claims and all(map(self.proves, claims)):
                        return self.literal(truth, BOOL)
        elif dtype == BOOL and name == "invert" and operands[0].kind == "literal":
            return self.literal(not operands[0].number, BOOL)
        elif dtype == BOOL and name in ("bitwise_and", "bitwise_or"):
            for one, other in (operands, operands[::-1]):
                if one.kind == "literal":
                    return other if bool(one.number) == (name == "bitwise_and") else one
        return super().apply(name, dtype, *operands)

    def simplified(self, size: Size) -> Size:
        """A size in its simplest form here, with each division that moves done as a value."""
        size = inequalities.simplified(self.facts, size)
        for call in sizes.factors(size):
            if isinstance(call, Call) and call.name == "floordiv":
                dividend, divisor = call.arguments
                is_shift = isinstance(divisor, int) and (divisor < 1 or divisor.bit_count() == 1)
                if not is_shift and self._moves(dividend):
                    size = self._without_quotient(size, call, dividend, divisor)
        return size

    def _moves(self, size: Size) -> bool:
        return any(each.depth for each in scalars_in(size))

    def _without_quotient(self, size: Size, call: Call, dividend: Size, divisor: Size) -> Size:
        self.require(divisor - 1)
        operands, quotient = (self.size(dividend), self.size(divisor)), sizes.of(call)
        step = sizes.replace(size, lambda each: 1 if each == call else sizes.of(each))
        step -= sizes.replace(size, lambda each: 0 if each == call else sizes.of(each))
        if step == -divisor and call not in sizes.factors(size + divisor * quotient):
            is_near = self.proves(dividend + divisor) and self.proves(2 * divisor - 1 - dividend)
            remainder = self.apply("wrap" if is_near else "remainder", INT64, *operands).size
            self._assume(remainder)
            self._assume(divisor - 1 - remainder)
            return size + divisor * quotient - dividend + remainder
        if isinstance(divisor, int):  # The prover knows its bounds.
            return size
        value = self.apply("floor_divide", INT64, *operands).size
        return sizes.replace(size, lambda each: value if each == call else sizes.of(each))

    def size(self, size: Size) -> Scalar:
        """A size as a value. The nest gives up if it overflows."""
        if isinstance(size, int) and _fits(size):
            return self.literal(size)
        if isinstance(factor := sizes.as_factor(size), Scalar):
            return factor
        return self.make("size" if self._cannot_overflow(size) else "checked", INT64, detail=size)

    def _cannot_overflow(self, size: Size) -> bool:
        """Whether a size is safe once its extremes have been computed, outside its loops."""
        ranges = {
            counter: _MOST_ITERATIONS if last is None else last
            for counter, last in self._ranges(size).items()
        }
        if not ranges:
            return False
        bounds = [each(size, ranges) for each in (inequalities.lowest, inequalities.highest)]
        if any(
            bound is None or not all(map(_fits, sizes.terms(bound).values())) for bound in bounds
        ):
            return False
        calls = (each for each in sizes.factors(size) if isinstance(each, Call))
        for part in (*bounds, *(argument for call in calls for argument in call.arguments)):
            self.size(part)  # type: ignore[arg-type]
        return True

    def _ranges(self, size: Size) -> dict[Scalar, Size | None]:
        """The last value of each counter in whose loop nothing else in a size changes."""
        ranges: dict[Scalar, Size | None] = {}
        needed = set(scalars_in(size))
        for depth, scope in reversed(list(enumerate(self._scopes))):
            loop = scope.loop
            if any(each.depth >= depth and each.kind != "counter" for each in needed):
                break
            if loop is not None and loop.counter in needed:
                last = last_iteration(loop)
                ranges = {loop.counter: last} | ranges
                needed.update(() if last is None else scalars_in(last))
        return ranges

    def check(self, condition: Scalar) -> None:
        """Give up unless a condition holds. One that is the same throughout is tested at once."""
        if condition.number:
            return
        depth = self._before_sure_loops(condition.depth)
        if self._scopes[depth].known.get((Check, condition)) is None:
            self._scopes[depth].known[Check, condition] = condition
            self._scopes[depth].block.append(Check(condition))
            for claim in self._claims(condition, truth=True):
                self._assume(claim, depth)

    def is_nonnegative(self, size: Size) -> Scalar:
        return self.apply("less_equal", BOOL, self.literal(0), self.size(size))

    def require(self, size: Size) -> None:
        """Give up if a size is negative."""
        if not self.proves(size) and not self._require_ahead([size]):
            self.check(self.is_nonnegative(size))

    def _require_ahead(self, claims: Sequence[Size]) -> bool:
        """Check the claims for all iterations, ahead of their loops, if that is likely to pass."""
        margins: list[tuple[Size, int]] = []
        for claim in claims:
            margin = inequalities.lowest(claim, self._ranges(claim))
            if margin is None:
                return False
            depth = max((each.depth for each in scalars_in(margin)), default=0)
            inside = self._scopes[depth + 1 :]
            if not any(scope.loop for scope in inside) or any(x.tests_indices for x in inside):
                return False
            if inequalities.proves(self._facts_at(depth), -1 - margin):
                return False
            margins.append((margin, depth))
        for margin, depth in margins:
            with self._outside(depth):
                if not self.proves(margin):
                    self.check(self.is_nonnegative(margin))
        return True

    @contextmanager
    def _outside(self, depth: int) -> Iterator[None]:
        """Build in an enclosing block, ahead of the statements that are open in it."""
        scopes, self._scopes = self._scopes, self._scopes[: depth + 1]
        yield
        self._scopes = scopes

    def position(self, index: Scalar, size: Size) -> Size:
        """An index as a position along an axis: affine if it can be, and otherwise looked up."""
        position = _exact(index)
        if self.proves(-1 - position):
            position += size
        claims = [each for each in (position, size - 1 - position) if not self.proves(each)]
        is_data = not self._ranges(position) and self._moves(position)
        if not claims or (not is_data and self._require_ahead(claims)):
            return position
        found = self.make("lookup", INT64, index, detail=size)
        self._assume(size - 1 - found.size, found.depth)
        return found.size

    def load(self, array: Array, index: Index) -> Scalar:
        if (
            array.node is not None
            and not scalars_in(*index, *array.shape)
            and is_inside((), array, index)
        ):
            return self.make("input", array.dtype, detail=Access(array, index))
        for scope in reversed(self._scopes):
            if (array, index) in scope.memory:
                return scope.memory[array, index]
            if scope.loop and array.node is None:  # An earlier iteration may have changed it.
                break
        for scope in self._scopes:
            _forget(scope.unread, array, index)
        depth = self._depth_of_load(array, index)
        access = Access(array, index, self._facts_at(depth), self.origin)
        if array.node is not None and depth and self._scopes[depth].loop is None:
            body = max(at for at, scope in enumerate(self._scopes[:depth]) if scope.loop)
            access = access._replace(is_always_safe=is_inside(self._facts_at(body), array, index))
        value = self._new("load", array.dtype, (), access, depth)
        self._scopes[depth].memory[array, index] = value
        return value

    def _depth_of_load(self, array: Array, index: Index) -> int:
        """An element of an input is loaded ahead of the loops in which it does not move."""
        here = len(self._scopes) - 1
        depth = self._before_loops(max((x.depth for x in scalars_in(*index)), default=0) or 1)
        if array.node is None or depth >= here:
            return here
        return depth if is_inside(self._facts_at(depth), array, index) else here

    def store(self, array: Array, index: Index, value: Scalar) -> None:
        here = self._scopes[-1]
        if (earlier := here.unread.get((array, index))) is not None:
            here.block.remove(earlier)
        for scope in self._scopes:
            _forget(scope.memory, array, index)
        here.memory[array, index] = value
        here.unread[array, index] = Store(Access(array, index, self.facts, self.origin), value)
        self.add(here.unread[array, index])

    @contextmanager
    def loop(
        self, extent: Size | None, initial: Sequence[Scalar] = (), *, is_users: bool = False
    ) -> Iterator[Loop]:
        """Build a loop's body. The caller sets the next value of each carry."""
        depth = len(self._scopes)
        if extent is not None:
            self.size(extent)
        counter = Scalar("counter", INT64, (), None, depth)
        loop = counter.detail = Loop(counter, extent, self.origin, is_users)
        loop.carries = [Carry(each, depth) for each in initial]
        self._scopes.append(_Scope(loop, block=loop.body))
        if extent is not None:
            self._assume(extent - 1 - counter.size)
        yield loop
        self._scopes.pop()
        loop.facts = self.facts
        self.add(loop)

    @contextmanager
    def arm(self, condition: Scalar, *, truth: bool) -> Iterator[Block]:
        """Build the block that runs when a condition has this value."""
        claims = self._claims(condition, truth=truth)
        self._scopes.append(_Scope(tests_indices=_compares_integers(condition)))
        for claim in claims:
            self._assume(claim)
        yield self.block
        self._scopes.pop()

    def branch(
        self, condition: Scalar, arms: Sequence[Block], pairs: Sequence[tuple[Scalar, Scalar]]
    ) -> list[Scalar]:
        """Join two arms, and return the one of each pair of values that the condition chooses."""
        depth = len(self._scopes) - 1
        self.add(branch := Branch(condition, (arms[0], arms[1])))
        merges = {
            pair: Scalar("merge", pair[0].dtype, (condition, *pair), None, depth)
            for pair in pairs
            if pair[0] is not pair[1]
        }
        branch.merges += merges.values()
        return [merges.get(pair, pair[0]) for pair in pairs]

    def _claims(self, condition: Scalar, *, truth: bool) -> list[Size]:
        """Sizes that are not negative if a condition has this value."""
        kind, operands = condition.kind, condition.operands
        if kind == "invert":
            return self._claims(operands[0], truth=not truth)
        if kind == ("bitwise_and" if truth else "bitwise_or"):
            return [claim for each in operands for claim in self._claims(each, truth=truth)]
        if kind in ("where", "merge"):  # As `and` and `or` leave it.
            for taken in (True, False):
                chosen, other = operands[1:] if taken else operands[:0:-1]
                other_value = not taken if other is operands[0] else other.number
                if other_value is not None and bool(other_value) != truth:
                    return self._claims(operands[0], truth=taken) + self._claims(
                        chosen, truth=truth
                    )
        if kind not in _COMPARISONS or operands[0].dtype != INT64:
            return []
        gap = operands[1].size - operands[0].size
        return _compared(kind, gap, truth) or [x - 1 for x in (gap, -gap) if self.proves(x)]

    def any(self, conditions: Sequence[Scalar]) -> Scalar:
        return functools.reduce(functools.partial(self.apply, "bitwise_or", BOOL), conditions)

    def all(self, conditions: Sequence[Scalar]) -> Scalar:
        both = functools.partial(self.apply, "bitwise_and", BOOL)
        return functools.reduce(both, conditions, self.literal(True, BOOL))


def last_iteration(loop: Loop) -> Size | None:
    """The counter's last value, if the loop runs at all."""
    if loop.extent is None:
        return None
    call = sizes.as_factor(loop.extent)
    if isinstance(call, Call) and call.name == "max" and 0 in call.arguments:
        return sizes.maximum(*(each for each in call.arguments if each != 0)) - 1
    return loop.extent - 1


def is_inside(facts: Sequence[Size], array: Array, index: Index) -> bool:
    margins = (x for at, size in zip(index, array.shape, strict=True) for x in (at, size - 1 - at))
    return all(inequalities.proves(facts, margin) for margin in margins)


def are_distinct(first: Index, second: Index) -> bool:
    """Whether two indices differ by a constant."""
    gaps = (one - other for one, other in zip(first, second, strict=True))
    return any(isinstance(gap, int) and gap for gap in gaps)


def _forget(elements: dict[tuple[Array, Index], Any], array: Array, index: Index) -> None:
    for key in [key for key in elements if key[0] is array and not are_distinct(key[1], index)]:
        del elements[key]


def _compared(name: str, gap: Size, truth: bool) -> list[Size]:
    """A comparison as sizes that are not negative. `gap` is its right side less its left."""
    if name in ("equal", "not_equal"):
        return [gap, -gap] if truth == (name == "equal") else []
    margin = gap - (name == "less")
    return [margin if truth else -1 - margin]


def _compares_integers(condition: Scalar, reach: int = 6) -> bool:
    if condition.kind in _COMPARISONS:
        sides = (scalars_in(each.size) for each in condition.operands if each.dtype == INT64)
        return any(each.kind != "load" and each.depth for side in sides for each in side)
    return reach > 0 and any(_compares_integers(each, reach - 1) for each in condition.operands)


def _exact(index: Scalar, reach: int = 6) -> Size:
    """An index as a size. Where that is inside an array, NumPy's wrapping arithmetic agrees."""
    if index.kind not in ("add", "subtract", "multiply") or not reach:
        return index.size
    left, right = (_exact(each, reach - 1) for each in index.operands)
    if index.kind == "multiply":
        return left * right
    return left + right if index.kind == "add" else left - right


def _fits(number: int) -> bool:
    return -(2**63) <= number < 2**63
