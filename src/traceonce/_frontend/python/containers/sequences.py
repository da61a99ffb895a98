"""Sequences as a count and a function from a traced position to an item, as a loop needs them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import CONTAINERS
from traceonce._frontend.capture.context import active_capture, current_capture
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.entries import position_in
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values import arrays, members, reading, union_types
from traceonce._frontend.python.values.constants import concretize, is_cheaply_known, is_known
from traceonce._frontend.tracer.nests import LEAF
from traceonce._frontend.tracer.protocols import Proxy, Stackable, snapshot
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_string_scalar,
    kind_of,
    node_of,
    refusal,
    wrap,
)
from traceonce._ir.graph.sizes import Shape, product
from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.indexing.take_put import FlatIterator
from traceonce._numpy.python.strings import byte_count
from traceonce._numpy.values import error, python_int, size_of

_MOST_UNLIKE = 64
"""Up to this many items of unlike types are gone through one by one."""
_FEW_ARRAYS, _LARGE_ARRAY = 8, 4096
"""A loop over few arrays or large ones, such as weights, is unrolled: stacking would copy them."""


class IterationSpace:
    """What a `for` goes over: `item(position)` for each position below `count`.

    The position may be traced. The count is given as a function if an iteration might change it.
    `watched` has the objects that `item` reads.
    """

    def __init__(
        self, count: Any, item: Callable[[Any], Any], watched: tuple[Any, ...] = ()
    ) -> None:
        self._count, self.item, self.watched = count, item, watched

    @property
    def count(self) -> Any:
        return self._count() if callable(self._count) else self._count

    def __bool__(self) -> bool:
        return bool(self.count > 0)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.count))


def progression(start: Any, step: Any) -> Callable[[Any], Any]:
    """The function `start + position * step`.

    It computes in sizes, since a position is known to be too small for the product to overflow.
    """

    def item(position: Any) -> Any:
        first, count, stride = map(size_of, (start, position, step))
        return python_int(first + count * stride)

    return item


class TracedRange(IterationSpace, Stackable):
    """A `range` with traced ends."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop = start, stop
        current_conversion().has_proxies = True
        self.step = checked(step, step != 0, ValueError, "range() arg 3 must not be zero")
        if type(step) is int and step > 0:
            count = (stop - start + step - 1) // step
        else:
            count = -((start - stop) // self.step)
        super().__init__(max_size(count, 0), progression(start, step))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def stacked(self) -> Any:
        return self.start + arange(self.count) * self.step

    def plain(self) -> range:
        return range(self.start, self.stop, self.step)

    def __len__(self) -> int:
        return len(self.plain())

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self.item(position_in(key, self.count, "range object"))
        if key == slice(None, None, -1):
            return TracedRange(self.item(self.count - 1), self.start - self.step, -self.step)
        return self.plain()[key]

    def holds(self, value: Any) -> Any:
        position, rest = divmod(value - self.start, self.step)
        return (rest == 0) & (position >= 0) & (position < self.count)


def range_(*args: Any) -> Any:
    args = tuple(map(snapshot, args))
    if not any(isinstance(each, Tracer) for each in args) or len(args) > 3:
        return range(*args)
    ends = [python_int(size_of(each)) for each in args]
    return TracedRange(*([0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]))


def is_indexed_by_value(items: Any, key: Any) -> bool:
    """Whether to index a plain sequence by the key's value, since it could not become arrays."""
    ends = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    if not all(map(is_known, ends)):
        return False
    return not items or not all(columns.is_number_type(item.__class__) for item in items)


def traced_lookup(table: Any, key: Any, name: str = "a list") -> Any:
    """An item or a slice of a plain sequence, at a traced position."""
    reads = current_capture().reads
    is_outer, table = reads.origin(table) is not None, reads.items(table)
    if is_indexed_by_value(table, key) or (type(key) is slice and type(table) is not list):
        return table[key]
    if type(table) is range:
        return TracedRange(table.start, table.stop, table.step)[key]
    if not table:
        raise error(IndexError, f"{type(table).__name__} index out of range")
    is_outer = is_outer or any(map(reads.is_outer, table))
    if isinstance(table[0], list) and type(table) is list and not is_outer:
        return lists.make_traced(table, name)[key]  # Its rows may be written to.
    types = frozenset().union(*map(union_types.types_of, table := reading.read_all(table)))
    if len(types) > 1 and staging_stack().can_fall_back and len(table) <= _MOST_UNLIKE:
        raise refusal("these items differ in type, which one loop over them would lose")
    item_type, nodes = columns.of_items(table, name, lists.table_of)
    shapes = [aval.shape for aval, _ in item_type.columns if aval.kind is Kind.ARRAY]
    if (
        staging_stack().can_fall_back
        and shapes
        and (len(table) <= _FEW_ARRAYS or any(map(_is_large, shapes)))
    ):
        raise refusal("stacking these arrays to pick one would cost more than unrolling the loop")
    copy = lists.TracedList((item_type, nodes), name)
    copy.is_read_only = True
    return union_types.note_union(copy[key], [types])


def _is_large(shape: Shape) -> bool:
    is_large = python_int(product(shape)) > _LARGE_ARRAY
    return is_cheaply_known(is_large) and bool(is_large)


def concrete_key(key: Any) -> Any:
    """A key for a dict, with the value of each traced number in it."""
    if type(key) is tuple:
        return tuple(map(concrete_key, key))
    is_number = type(key) is Tracer and kind_of(key) is not Kind.ARRAY
    return concretize(key, "using it as a key") if is_number else key


def iteration_space(iterable: Any) -> IterationSpace | None:
    """The iteration space of a sequence, or None if only Python can iterate over it."""
    kind = type(iterable := snapshot(iterable))
    if issubclass(kind, IterationSpace):
        return iterable  # type: ignore[no-any-return]
    if kind is range:
        return IterationSpace(len(iterable), progression(iterable.start, iterable.step))
    if kind is Tracer:
        if not node_of(iterable).rank:
            raise error(TypeError, f"{iterable!r} is not iterable")
        return IterationSpace(iterable.shape[0], iterable.__getitem__)
    if kind is FlatIterator:
        return IterationSpace(iterable.base.size, iterable.__getitem__, (iterable.base,))
    if issubclass(kind, Proxy) and (numbers := iterable._items()) is not None:
        return IterationSpace(numbers.shape[0], lambda position: numbers[position].item())
    if kind is np.ndarray and iterable.ndim and iterable.dtype.kind in "biufc":
        return IterationSpace(len(iterable), functools.partial(_row, iterable))
    if kind in (list, tuple) or issubclass(kind, lists.ListView):
        return IterationSpace(
            lambda: length_of(iterable), functools.partial(_item, iterable), (iterable,)
        )
    return None


def length_of(value: Any) -> Any:
    """Python's `len`."""
    value = lists.current(value)
    if isinstance(value, lists.ListView):
        return value.length
    if isinstance(value, IterationSpace):
        return value.count
    if isinstance(value, Proxy):
        return value._length()
    if is_string_scalar(value):
        return byte_count(value)
    if isinstance(value, Tracer):
        return value.shape[0] if node_of(value).rank else len(value)
    if method := members.special_method(value, "__len__"):
        return method()
    if (capture := active_capture()) and capture.reads.is_outer(value):
        if issubclass(type(value), CONTAINERS):
            capture.reads.length(value)
        else:
            reading.read_all(value)
    return len(value)


def as_vector(items: Any) -> Any:
    """A traced sequence of numbers as a vector. None for any other value."""
    if isinstance(items, lists.ListView):
        item_type, (node, *_) = items.table()
        return wrap(node, Kind.ARRAY) if item_type.structure == LEAF and node.rank == 1 else None
    if isinstance(items, TracedRange):
        return items.stacked()
    if isinstance(items, Proxy):
        return items._items()
    return items if isinstance(items, Tracer) and node_of(items).rank == 1 else None


def _row(array: Any, position: Any) -> Any:
    return (arrays.protected_copy(array) if isinstance(position, Tracer) else array)[position]


def _item(items: Any, position: Any) -> Any:
    items = lists.current(items)
    return (
        items[position]
        if type(position) is int or lists.is_traced(items)
        else traced_lookup(items, position)
    )
