"""Emits a nest's straight-line statements, on scalars or on the lanes of a vector loop."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.llvm import arithmetic, dtypes
from traceonce._backends.llvm.builder import F64, I64, U64, Type, Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess, fold
from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64, DType
from traceonce._schedule.nests.lanes import Pattern, Varying, pattern_of, split_offset
from traceonce._schedule.nests.statements import (
    Access,
    Array,
    Fold,
    Loop,
    Reduction,
    Scalar,
    Store,
    scalars_in,
)

_NEARLY_OVERFLOWS = 2.0**63 * (1 - 2.0**-40)


class ValueWriter:
    """Holds the generated value of each scalar and the address of each array, in one function."""

    def __init__(self, frame: Frame, values: dict[Scalar | Array, Value], give_up: str) -> None:
        self.frame, self.code, self.values = frame, frame.code, values
        self._give_up = give_up
        self.along: Loop | None = None
        """The open vector loop. Unless it is refilled, its counter holds the first lane's."""
        self.lanes = Lanes()
        self.inline = True
        """Whether to inline expensive functions."""

    @property
    def varying(self) -> Varying:
        return self.along.vectors.varying if self.along and self.along.vectors else ()

    def get(self, item: Scalar | Array) -> Value:
        value = self.frame.capture(self.values[item])
        is_first_lane = self.along and item is self.along.counter and value.type.lanes == 1
        return value + self._iota() if is_first_lane else value

    def _iota(self) -> Value:
        return self.code.vector(range(self.lanes.count), I64)

    def give_up_if(self, condition: Value) -> None:
        self.code.jump_if(self.lanes.only_active(condition).any(), self._give_up, rarely=True)

    def size(self, size: Size, *, checked: bool = False) -> Value:
        """A size's value. Outer terms are added first, so that their sums can leave the loops."""
        plus = self.checked_sum if checked else operator.add
        times = self._checked_product if checked else operator.mul

        def depth(item: tuple[sizes.Monomial, int]) -> float:
            symbols = scalars_in(sizes.from_terms([item]))
            return max((each.depth for each in symbols), default=float("inf"))

        products = []
        for term, count in sorted(sizes.terms(size).items(), key=depth):
            if checked and not -(2**63) <= count < 2**63:
                self.code.jump(self._give_up)
            factors = [self._factor(each, checked=checked) for each in term]
            factors[:0] = [self.code.constant(count, I64)] * (count != 1 or not term)
            products.append(functools.reduce(times, factors))
        return functools.reduce(plus, products or [self.code.constant(0, I64)])

    def _factor(self, factor: sizes.Factor, *, checked: bool) -> Value:
        if isinstance(factor, Scalar):
            return self.get(factor)
        assert isinstance(factor, sizes.Call)
        values = [self.size(argument, checked=checked) for argument in factor.arguments]
        if factor.name == "broadcast":
            return functools.reduce(lambda size, other: size.equals(1).select(other, size), values)
        if factor.name != "floordiv":
            return functools.reduce(
                Value.maximum if factor.name == "max" else Value.minimum, values
            )
        (dividend, divisor), known = values, factor.arguments[1]
        if isinstance(known, int) and known > 0 and known.bit_count() == 1:
            return dividend >> known.bit_length() - 1
        if checked and not sizes.is_nonnegative(known - 1):
            self.give_up_if(divisor.equals(0) | divisor.equals(-1) & dividend.equals(-(2**63)))
        return arithmetic.apply("floor_divide", INT64, dividend, divisor)

    def checked_sum(self, left: Value, right: Value) -> Value:
        total = left + right
        self.give_up_if((left ^ total) & (right ^ total) < 0)
        return total

    def _checked_product(self, left: Value, right: Value) -> Value:
        if left.type.lanes == right.type.lanes == 1:
            product, overflowed = self.code.checked("smul", left, right)
            self.give_up_if(overflowed)
            return product
        estimate = self.code.intrinsic("fabs", left.cast(F64) * right.cast(F64))
        self.give_up_if(estimate > _NEARLY_OVERFLOWS)
        return left * right

    def compute(self, scalar: Scalar) -> Value:
        kind, dtype = scalar.kind, scalar.dtype
        if kind in ("literal", "zero"):
            return self.code.constant(
                scalar.number if kind == "literal" else 0, dtypes.register_type(dtype)
            )
        if kind in ("size", "checked"):
            return self.size(scalar.detail, checked=kind == "checked")
        if kind in ("load", "input"):
            return dtypes.from_memory(self._load(scalar.detail), dtype)
        operands = [*map(self.get, scalar.operands)]
        if kind == "wrap":
            (position, lap) = operands
            return (position < 0).select(
                position + lap, (position < lap).select(position, position - lap)
            )
        if kind == "lookup":
            return self._look_up(operands[0], self.size(scalar.detail))
        inline = self.inline and bool(scalar.depth)
        return arithmetic.elementwise(
            kind, dtype, scalar.operands[0].dtype, operands, inline=inline
        )

    def _look_up(self, position: Value, size: Value) -> Value:
        """Negative positions are rare, so the others pay for one comparison only."""
        found = self.code.variable(position.splat(size.type.lanes))
        is_outside = self.lanes.only_active(position.cast(U64) >= size.cast(U64))
        with self.code.when(is_outside.any(), rarely=True):
            found.set((position < 0).select(position + size, position))
            self.give_up_if(found.get().cast(U64) >= size.cast(U64))
        return found.get()

    def _accesses(self, access: Access) -> Iterator[VectorAccess]:
        """The lanes' places. If they are mostly adjacent, this yields both cases."""
        array, element = access.array, dtypes.memory_type(access.array.dtype)
        if self.along is None:
            first, stride, rest = access.offset, sizes.from_terms([]), sizes.from_terms([])
            pattern = Pattern.UNIFORM
        else:
            first, stride, rest = split_offset(access, self.along, self.varying)
            pattern = pattern_of(access, self.along, self.varying)
        shift = sizes.terms(first).get((), 0)
        start, step = self.size(first - shift), self.size(stride)
        if self.along is not None and stride != 0:
            start += self.frame.capture(self.values[self.along.counter]) * step
        offsets = None if rest == 0 else self.size(rest)
        if array in self.varying:  # Each element is followed by the other lanes' copies of it.
            count = self.lanes.count
            start, shift, step = start * count, shift * count, self.size(stride * count + 1)
            offsets = None if offsets is None else offsets * count
        base = self.get(array).at(element, start).at(element, shift)
        lanes = Lanes() if pattern is Pattern.UNIFORM else self.lanes
        whole = VectorAccess(element, lanes, base, step, offsets)
        if pattern is not Pattern.MOSTLY_ADJACENT:
            yield whole
            return
        assert offsets is not None
        apart = offsets + self._iota() * (step - 1)
        for is_broken in self.code.cases(lanes.only_active(apart.differs(apart.lane(0))).any()):
            adjacent = base.at(element, apart.lane(0))
            yield whole if is_broken else VectorAccess(element, lanes, adjacent, step.like(1))

    def _load(self, access: Access) -> Value:
        loaded = None
        for place in self._accesses(access):
            value = place.load()
            if loaded is None:
                loaded = self.code.variable(value)
            else:
                loaded.set(value)
        assert loaded is not None
        return loaded.get()

    def store(self, store: Store) -> None:
        dtype, value = store.value.dtype, self.get(store.value)

        def add(*stored: Value) -> Value:
            values = (dtypes.from_memory(each, dtype) for each in stored)
            return dtypes.to_memory(arithmetic.apply("add", dtype, *values), dtype)

        for place in self._accesses(store.access):
            if place.lanes.count < self.lanes.count and store.is_sum:
                value = value.splat(self.lanes.count)
                if self.lanes.mask is not None:
                    value = self.lanes.mask.select(value, self.additive_identity(dtype))
                value = fold(value, functools.partial(arithmetic.apply, "add", dtype))
            elif place.lanes.count < self.lanes.count:
                place = dataclasses.replace(place, lanes=self.lanes)
            place.store(dtypes.to_memory(value, dtype), add if store.is_sum else None)

    def additive_identity(self, dtype: DType) -> Value:
        """What can be added to any value without changing it."""
        return self.code.constant(-0.0, dtypes.register_type(dtype))

    def start(self, reduction: Reduction, state: Sequence[Value]) -> list[Value]:
        """What one part of a reduction starts from, given its state so far."""
        if isinstance(reduction, Fold) and reduction.combine in ("add", "bitwise_xor"):
            return [self.additive_identity(reduction.carry.inside.dtype)]
        return list(state)

    def combine(
        self, reduction: Reduction, one: Sequence[Value], other: Sequence[Value]
    ) -> list[Value]:
        """The state of a reduction, from those of two parts."""
        if isinstance(reduction, Fold):
            (left,), (right,), dtype = one, other, reduction.carry.inside.dtype
            if reduction.combine in ("greater", "lesser"):
                if reduction.is_checked:  # Python keeps the first of the two, which is not known.
                    bits = Type("int", left.type.bits)
                    self.give_up_if(
                        left.equals(right) & left.bitcast(bits).differs(right.bitcast(bits))
                    )
                is_greater = reduction.combine == "greater"
                return [right.maximum(left) if is_greater else right.minimum(left)]
            if reduction.is_checked:
                return [self.checked_sum(left, right)]
            return [arithmetic.apply(reduction.combine, dtype, left, right)]
        wins = other[0] < one[0] if reduction.keeps_first else other[0] > one[0]
        if reduction.prefers is not None:
            is_better = other[1] > one[1] if reduction.prefers == "maximum" else other[1] < one[1]
            wins = is_better | wins & other[1].equals(one[1])
        return [wins.select(new, old) for old, new in zip(one, other, strict=True)]
