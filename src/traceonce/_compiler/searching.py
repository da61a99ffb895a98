"""Binary search for many keys at once, with no branch that depends on one of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from traceonce._compiler.dtypes import memory_type
from traceonce._compiler.frames import Frame
from traceonce._compiler.ir import I64, Type, Value
from traceonce._compiler.lanes import Lanes, Places
from traceonce._compiler.routines import routine
from traceonce._compiler.scopes import Scope
from traceonce._graph import sizes
from traceonce._graph.node import Node
from traceonce._ops.searching import Search

_GROUP = 32
"""How many keys go down the table together. Their loads overlap, which hides the wait for each."""
_WORK = 16 * 40


class _Table:
    """A sorted vector that is not empty."""

    def __init__(self, address: Value, element: Type, size: Value, after_equal: bool) -> None:
        self._address, self._element, self._size = address, element, size
        self._after_equal = after_equal

    def _precedes(self, positions: Value, keys: Value) -> Value:
        lanes = Lanes(positions.type.lanes)
        if lanes.count == 1:
            entries = self._address.at(self._element, positions).load(self._element)
        else:
            still = self._size.like(0)
            entries = Places(self._element, lanes, self._address, still, positions).load()
        return entries <= keys if self._after_equal else entries < keys

    def misses(self, keys: Value, low: Value, high: Value) -> Value:
        """For each key, whether its place is outside `low..high`."""
        is_early = (low > 0) & ~self._precedes((low - 1).maximum(0), keys)
        return is_early | (high < self._size) & self._precedes(high.minimum(self._size - 1), keys)

    def places(self, keys: Value, low: Value, high: Value) -> Value:
        """The place of each key that is not NaN, within `low..high`. `low` is below `high`."""
        code = keys.code
        first, span = code.variable(low.spread(keys.type.lanes)), code.variable(high - low)
        with code.forever() as done:
            code.jump_if(span.get() <= 1, done)
            half = span.get() >> 1
            middle = first.get() + half
            first.set(self._precedes(middle, keys).choose(middle, first.get()))
            span.set(span.get() - half)
        return first.get() + self._precedes(first.get(), keys).cast(I64)

    def place_of_nan(self) -> Value:
        if self._after_equal:
            return self._size
        infinity = self._size.code.constant(math.inf, self._element)
        after = _Table(self._address, self._element, self._size, after_equal=True)
        return after.places(infinity, self._size.like(0), self._size)

    def search(self, keys: Value, results: Value, start: Value, stop: Value, group: int) -> None:
        """Keys often come in order, so each group first tries the stretch after the last one's."""
        code, size, one = keys.code, self._size, self._size.like(1)
        low, high = code.variable(size.like(0)), code.variable(size)
        with code.loop(start, stop, group) as at:
            lanes = Lanes.limited(group, stop - at) if group > 1 else Lanes()
            source, target = keys.at(self._element, at), results.at(I64, at)
            if group == 1:
                some = source.load(self._element)
            else:
                some = Places(self._element, lanes, source, one).load()
                with code.when(lanes.only_active(self.misses(some, low.get(), high.get())).any()):
                    low.set(0)
                    high.set(size)
            found = code.variable(self.places(some, low.get(), high.get()))
            if self._element.kind == "float":
                with code.when((is_nan := some.differs(some)).any(), rarely=True):
                    found.set(is_nan.choose(self.place_of_nan(), found.get()))
            if group == 1:
                target.store(found.get())
            else:
                Places(I64, lanes, target, one).store(found.get())
                first, last = found.get().lane(0), found.get().lane(group - 1)
                low.set(last.minimum(size - 1))
                high.set((last + 2 * (last - first).maximum(0) + 1).minimum(size))


@routine(Search)
def _search(scope: Scope, node: Node, op: Search, results: Sequence[Value]) -> None:
    tables, keys = node.inputs
    element, width = memory_type(keys.dtype), keys.shape[-1]
    group = 1 if isinstance(width, int) and width < 4 else _GROUP
    shared = [
        *map(scope.whole, node.inputs),
        results[0],
        *map(scope.size, (tables.shape[-1], width)),
    ]

    def search_range(frame: Frame, begin: Value, end: Value) -> None:
        code, (entries, sought, found, size, count) = frame.code, map(frame.bring, shared)
        with code.when(begin < end), code.loop(begin // count, (end - 1) // count + 1) as row:
            start, stop = begin.maximum(row * count), end.minimum((row + 1) * count)
            for has_entries in code.cases(size > 0):
                if has_entries:
                    table = _Table(entries.at(element, row * size), element, size, op.after_equal)
                    table.search(sought, found, start, stop, group)
                else:
                    with code.loop(start, stop) as at:
                        found.at(I64, at).store(size)

    total = scope.size(sizes.product(keys.shape))
    scope.frame.distribute(scope.frame.task(search_range), total, total.like(_WORK), group)
