"""Searches for positions: a branchless binary search for many keys at once, and `nonzero`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from traceonce._backends import manifest
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import BOOL, I64, U8, U64, Type, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.indexing import Nonzero
from traceonce._ir.ops.searching import Search

_GROUP = 8
"""How many keys go down the table together. Their loads overlap, which hides the wait for each.

They are scalars, since a vector gather took three times as long.
"""
_WORK = 16 * 20


class _SortedTable:
    """A sorted vector that is not empty."""

    def __init__(self, address: Value, element: Type, size: Value, after_equal: bool) -> None:
        self._address, self._element, self._size = address, element, size
        self._after_equal = after_equal

    def _precedes(self, position: Value, key: Value) -> Value:
        entry = self._address.at(self._element, position).load(self._element)
        return entry <= key if self._after_equal else entry < key

    def _misses(self, key: Value, low: Value, high: Value) -> Value:
        """Whether a key's place is outside `low..high`."""
        is_early = (low > 0) & ~self._precedes((low - 1).maximum(0), key)
        return is_early | (high < self._size) & self._precedes(high.minimum(self._size - 1), key)

    def places(self, keys: Sequence[Value], low: Value, high: Value) -> list[Value]:
        """The place of each key that is not NaN, within `low..high`. `low` is below `high`."""
        code = low.code
        firsts, span = [code.variable(low) for _ in keys], code.variable(high - low)
        with code.forever() as done:
            code.jump_if(span.get() <= 1, done)
            half = span.get() >> 1
            for first, key in zip(firsts, keys, strict=True):
                middle = first.get() + half
                first.set(self._precedes(middle, key).select(middle, first.get()))
            span.set(span.get() - half)
        ends = zip((first.get() for first in firsts), keys, strict=True)
        return [end + self._precedes(end, key).cast(I64) for end, key in ends]

    def _place_of_nan(self) -> Value:
        if self._after_equal:
            return self._size
        infinity = self._size.code.constant(math.inf, self._element)
        after = _SortedTable(self._address, self._element, self._size, after_equal=True)
        return after.places([infinity], self._size.like(0), self._size)[0]

    def search(self, keys: Value, results: Value, start: Value, stop: Value, group: int) -> None:
        """Keys often come in order, so each group first tries the stretch after the last one's."""
        code, size, element = keys.code, self._size, self._element
        low, high = code.variable(size.like(0)), code.variable(size)
        with code.loop(start, stop, group) as at:
            positions = [(at + offset).minimum(stop - 1) for offset in range(group)]
            some = [keys.at(element, position).load(element) for position in positions]
            extremes = (functools.reduce(pick, some) for pick in (Value.minimum, Value.maximum))
            is_lost = _any(self._misses(key, low.get(), high.get()) for key in extremes)
            has_nan = _any(key.differs(key) for key in some)
            with code.when(is_lost | has_nan):
                low.set(0)
                high.set(size)
            found = self.places(some, low.get(), high.get())
            for position, place in zip(positions, found, strict=True):
                results.at(I64, position).store(place)
            low.set(found[-1].minimum(size - 1))
            high.set((found[-1] + 2 * (found[-1] - found[0]).maximum(0) + 1).minimum(size))
            if element.kind == "float":
                with code.when(has_nan, rarely=True):
                    last = self._place_of_nan()
                    for position, key, place in zip(positions, some, found, strict=True):
                        results.at(I64, position).store(key.differs(key).select(last, place))


def _any(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


@routine(Search)
def _search(scope: GraphScope, node: Node, op: Search, results: Sequence[Value]) -> None:
    tables, keys = node.inputs
    element, width = memory_type(keys.dtype), keys.shape[-1]
    group = max(min(width, _GROUP), 1) if isinstance(width, int) else _GROUP
    shared = [
        *map(scope.address, node.inputs),
        results[0],
        *map(scope.size, (tables.shape[-1], width)),
    ]

    def search_range(frame: Frame, begin: Value, end: Value) -> None:
        code, (entries, sought, found, size, count) = frame.code, map(frame.capture, shared)
        with code.when(begin < end), code.loop(begin // count, (end - 1) // count + 1) as row:
            start, stop = begin.maximum(row * count), end.minimum((row + 1) * count)
            for has_entries in code.cases(size > 0):
                if has_entries:
                    table = _SortedTable(
                        entries.at(element, row * size), element, size, op.after_equal
                    )
                    table.search(sought, found, start, stop, group)
                else:
                    with code.loop(start, stop) as at:
                        found.at(I64, at).store(size)

    total = scope.size(sizes.product(keys.shape))
    scope.frame.run_by_cost(scope.frame.task(search_range), total, total.like(_WORK), group)


@routine(Nonzero)
def _nonzero(scope: GraphScope, node: Node, op: Nonzero, results: Sequence[Value]) -> None:
    code, mask, count = scope.code, scope.address(node.inputs[0]), scope.size(op.count)
    found, length = code.variable(count.like(0)), scope.size(node.inputs[0].shape[0])

    def append(first: Value, flags: Value) -> None:
        """Write the position of each set bit, so that the time goes with their number."""
        end = found.get() + code.intrinsic("ctpop", flags).cast(I64)
        scope.fail_if(end > count, manifest.OWN, [op.count])
        for is_full in code.cases(flags.equals(-1)):
            if is_full:
                with code.loop(0, U64.bits, 8) as at:
                    run = first + at + code.vector(range(8), I64)
                    results[0].at(I64, found.get() + at).store(run)
                continue
            left = code.variable(flags)
            with code.loop(found.get(), end) as at:
                lowest = code.call("llvm.cttz.i64", U64, left.get(), code.constant(1, BOOL))
                results[0].at(I64, at).store(first + lowest.cast(I64))
                left.set(left.get() & left.get() - 1)
        found.set(end)

    whole = length & -U64.bits
    with code.loop(0, whole, U64.bits) as first:
        is_set = mask.at(U8, first).load(U8.with_lanes(U64.bits)).differs(0)
        append(first, code.emit(U64, f"bitcast {is_set} to {U64}"))
    rest = code.variable(code.constant(0, U64))
    with code.loop(whole, length) as at:
        is_set = mask.at(U8, at).load(U8).differs(0).cast(U64)
        rest.set(rest.get() | is_set << (at - whole).cast(U64))
    append(whole, rest.get())
    scope.fail_if(found.get() < count, manifest.OWN, [op.count])
