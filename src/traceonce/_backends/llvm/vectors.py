"""Vector loads and stores that may be masked, strided or gathered, and helpers across lanes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from traceonce._backends.llvm.builder import BOOL, I32, I64, VOID, Type, Value
from traceonce._records import record

LINE_BYTES = 64


@record
class Lanes:
    """The lanes of a vector loop's iteration, of which only some may be active."""

    count: int = 1
    active: Value | None = None
    """If just the first few are in use, how many: at least one."""
    mask: Value | None = None

    @property
    def is_irregular(self) -> bool:
        """Whether any lanes may be the active ones, or none."""
        return self.mask is not None and self.active is None

    @staticmethod
    def limited(count: int, wanted: Value) -> Lanes:
        """`count` lanes, of which at most the first `wanted` are active."""
        active = wanted.minimum(count)
        return Lanes(count, active, wanted.code.vector(range(count), I32) < active.cast(I32))

    def only_active(self, condition: Value) -> Value:
        return (
            condition if self.mask is None or condition.type.lanes == 1 else condition & self.mask
        )


@record
class VectorAccess:
    """One element for each lane: `stride` apart from `first`, and moved by `offsets` if given."""

    element: Type
    lanes: Lanes
    first: Value
    stride: Value
    offsets: Value | None = None

    def _is_adjacent(self, direction: int) -> bool:
        is_possible = self.lanes.mask is None or (
            direction == 1 and self.first.code.module.target.can_mask(self.element.bits)
        )
        return self.offsets is None and self.stride.name == str(direction) and is_possible

    def _alternates(self, *, needs_mask: bool) -> bool:
        """Whether every other element is wanted, as it is for one part of complex numbers."""
        is_possible = not needs_mask or self.first.code.module.target.can_mask(self.element.bits)
        is_vector = self.offsets is None and self.lanes.count > 1
        return is_vector and self.stride.name == "2" and is_possible

    def _even_mask(self) -> Value:
        """The lanes' places among twice as many adjacent elements."""
        every = self.first.code.constant(1, BOOL.with_lanes(self.lanes.count))
        return interleave(every if self.lanes.mask is None else self.lanes.mask, every.like(0))

    def _load_adjacent(self, count: int, mask: Value | None) -> Value:
        code, vector = self.first.code, self.element.with_lanes(count)
        if mask is None:
            return self.first.load(vector)
        alignment, nothing = code.constant(self.element.bits // 8, I32), code.constant(0, vector)
        name = f"llvm.masked.load.{vector.suffix}.p0"
        return code.call(name, vector, self.first, alignment, mask, nothing)

    def _store_adjacent(self, value: Value, mask: Value | None) -> None:
        if mask is None:
            self.first.store(value)
            return
        code, name = self.first.code, f"llvm.masked.store.{value.type.suffix}.p0"
        code.call(name, VOID, value, self.first, code.constant(self.element.bits // 8, I32), mask)

    def load(self) -> Value:
        code, (count, mask) = self.first.code, (self.lanes.count, self.lanes.mask)
        vector = self.element.with_lanes(count)
        alignment, nothing = code.constant(self.element.bits // 8, I32), code.constant(0, vector)
        if self._is_adjacent(1):
            return self._load_adjacent(count, mask)
        if self._alternates(needs_mask=mask is not None):
            if mask is not None:
                return self._load_adjacent(2 * count, self._even_mask()).shuffle(
                    range(0, 2 * count, 2)
                )
            # The halves overlap by one, so that nothing beyond the last lane is read.
            rest = self.first.at(self.element, count - 1).load(vector)
            picks = [at + (at >= count) for at in range(0, 2 * count, 2)]
            return self.first.load(vector).shuffle(picks, rest)
        if self._is_adjacent(-1):
            return _reverse(self.first.at(self.element, 1 - count).load(vector))
        if self.offsets is not None or self.lanes.is_irregular:
            offsets = self._offsets()
            if mask is not None and not self.lanes.is_irregular:
                # Reading the first lane again is quicker than a gather that is masked.
                offsets, mask = mask.select(offsets, offsets.lane(0)), None
            addresses = self.first.at(self.element, offsets)
            mask = code.constant(1, BOOL.with_lanes(count)) if mask is None else mask
            name = f"llvm.masked.gather.{vector.suffix}.{addresses.type.suffix}"
            return code.call(name, vector, addresses, alignment, mask, nothing)
        loaded = nothing
        for lane in range(count):
            position = code.constant(lane, I64)
            if self.lanes.active is not None and lane:
                position = position.minimum(self.lanes.active - 1)
            loaded = loaded.with_lane(lane, self._address(position).load(self.element))
        return loaded

    def store(self, value: Value, combine: Callable[[Value, Value], Value] | None = None) -> None:
        """Write the lanes in order. `combine` takes what is in memory and each lane's value."""
        code, (count, mask) = self.first.code, (self.lanes.count, self.lanes.mask)
        if self._is_adjacent(1) or self._alternates(needs_mask=True):
            value = (combine(self.load(), value) if combine else value).splat(count)
            if not self._is_adjacent(1):
                value, mask = interleave(value, value), self._even_mask()
            self._store_adjacent(value, mask)
            return
        if self._is_adjacent(-1) and not combine:
            self.first.at(self.element, 1 - count).store(_reverse(value.splat(count)))
            return

        def store_lane(lane: Value) -> None:
            address, new = self._address(lane), value.lane(lane)
            address.store(combine(address.load(self.element), new) if combine else new)

        lanes = [code.constant(lane, I64) for lane in range(count)]
        if self.lanes.is_irregular:
            self._store_active(value, combine)
        elif self.lanes.active is not None:
            with code.loop(0, self.lanes.active) as position:
                store_lane(position)
        elif combine and self._may_collide():
            # In a run of equal positions, each lane would wait for the store of the one before.
            offsets, first = self._offsets(), self._address(lanes[0])
            for is_spread in code.cases(offsets.differs(offsets.lane(0)).any()):
                if is_spread:
                    for lane in lanes:
                        store_lane(lane)
                else:
                    first.store(reduce(combine, map(value.lane, lanes), first.load(self.element)))
        else:
            for lane in lanes:
                store_lane(lane)

    def _may_collide(self) -> bool:
        """Whether all lanes may meet in one float. Processors forward integers quickly enough."""
        is_looked_up = self.offsets is not None and self.stride.name == "0"
        return is_looked_up and self.element.kind == "float"

    def _store_active(self, value: Value, combine: Callable[[Value, Value], Value] | None) -> None:
        """Store one lane for each set bit of the mask."""
        code, bits = self.first.code, Type("uint", self.lanes.count)
        values, offsets = (code.variable(x.splat(bits.bits)) for x in (value, self._offsets()))
        left = code.variable(code.emit(bits, f"bitcast {self.lanes.mask} to {bits}"))
        with code.when(left.get().differs(0)), code.forever() as done:
            lane = _trailing_zeros(left.get())
            new = values.address.at(self.element, lane).load(self.element)
            address = self.first.at(self.element, offsets.address.at(I64, lane).load(I64))
            address.store(combine(address.load(self.element), new) if combine else new)
            left.set(left.get() & left.get() - 1)
            code.jump_if(left.get().equals(0), done)

    def _offsets(self) -> Value:
        steps = self.first.code.vector(range(self.lanes.count), I64) * self.stride
        return steps if self.offsets is None else steps + self.offsets

    def _address(self, lane: Value) -> Value:
        address = self.first.at(self.element, lane * self.stride)
        return (
            address if self.offsets is None else address.at(self.element, self.offsets.lane(lane))
        )


def _reverse(vector: Value) -> Value:
    return vector.shuffle(range(vector.type.lanes - 1, -1, -1))


def interleave(even: Value, odd: Value) -> Value:
    count = even.type.lanes
    return even.shuffle([at // 2 + at % 2 * count for at in range(2 * count)], odd)


def prefetch(address: Value, level: int = 1) -> None:
    """Start to bring a line into the L1 or the L2 cache. Any address will do."""
    hints = (address.code.constant(hint, I32) for hint in (0, 4 - level, 1))
    address.code.call("llvm.prefetch.p0", VOID, address, *hints)


def fold(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine all the lanes, by halves."""
    while (half := vector.type.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def first_true(condition: Value) -> Value | int:
    """The position of the first lane in which a condition holds."""
    code, bits = condition.code, Type("uint", condition.type.lanes)
    if condition.type.lanes == 1:
        return 0
    return _trailing_zeros(code.emit(bits, f"bitcast {condition} to {bits}"))


def count_true(condition: Value) -> Value:
    """In how many lanes a condition holds."""
    code, bits = condition.code, Type("uint", condition.type.lanes)
    return code.intrinsic("ctpop", code.emit(bits, f"bitcast {condition} to {bits}").cast(I64))


def rank_of_true(condition: Value) -> Value:
    """For each lane, in how many earlier ones a condition holds."""
    ones, count = condition.cast(I32), condition.type.lanes
    total = ones
    for shift in (1 << power for power in range(count.bit_length() - 1)):
        total += ones.like(0).shuffle(range(count - shift, 2 * count - shift), total)
    return total - ones


def _trailing_zeros(bits: Value) -> Value:
    code, type = bits.code, bits.type
    return code.call(f"llvm.cttz.{type.suffix}", type, bits, code.constant(0, BOOL)).cast(I64)
