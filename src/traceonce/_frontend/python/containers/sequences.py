"""What a `for` goes over, as a count and a function from a position to an item."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import active_capture, current_capture
from traceonce._frontend.capture.reads import CONTAINERS
from traceonce._frontend.control.stage import in_order
from traceonce._frontend.python import arrays, blends, iteration, members
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.entries import position_in
from traceonce._frontend.python.session import is_at_hand, is_known, real, session
from traceonce._frontend.tracer.nests import LEAF
from traceonce._frontend.tracer.protocols import Stacked, StandIn, snapshot
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_one_string,
    kind_of,
    node_of,
    refusal,
    wrap,
)
from traceonce._ir.graph.sizes import Shape, product
from traceonce._ir.ops.elementwise import Require
from traceonce._numpy import registry
from traceonce._numpy.composing import checked, counting, least, most
from traceonce._numpy.indexing.take_put import Flat
from traceonce._numpy.python.strings import byte_count
from traceonce._numpy.values import error, python_int, size_of

ENDLESS = 2**62
_MOST_UNLIKE = 64
"""Up to this many items of unlike types are gone through one by one."""
_FEW_ARRAYS, _LARGE_ARRAY = 16, 4096
"""So are few arrays or large ones, such as a network's weights, which stacking would copy."""


class Rounds:
    """`item` takes a position that may be traced. `watched` is what it reads.

    The count is a function where a round might change it.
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


def _progression(start: Any, step: Any) -> Callable[[Any], Any]:
    """In sizes, since a position is known to be too small for its product to overflow early."""

    def item(position: Any) -> Any:
        first, count, stride = map(size_of, (start, position, step))
        return python_int(first + count * stride)

    return item


class TracedRange(Rounds, Stacked):
    """A `range` with traced ends."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop = start, stop
        session().has_stand_ins = True
        self.step = checked(step, step != 0, ValueError, "range() arg 3 must not be zero")
        if type(step) is int and step > 0:
            count = (stop - start + step - 1) // step
        else:
            count = -((start - stop) // self.step)
        super().__init__(most(count, 0), _progression(start, step))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def stacked(self) -> Any:
        return self.start + counting(self.count) * self.step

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


def is_choosable(items: Any, key: Any) -> bool:
    """Whether to index a plain sequence by the key's value, since it could not become arrays."""
    ends = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    if not all(map(is_known, ends)):
        return False
    return not items or not all(columns.is_number_type(item.__class__) for item in items)


def look_up(table: Any, key: Any, name: str = "a list") -> Any:
    """An item or a slice of a plain sequence, at a traced position."""
    reads = current_capture().reads
    is_outer, table = reads.origin(table) is not None, reads.items(table)
    if is_choosable(table, key) or (type(key) is slice and type(table) is not list):
        return table[key]
    if type(table) is range:
        return TracedRange(table.start, table.stop, table.step)[key]
    if not table:
        raise error(IndexError, f"{type(table).__name__} index out of range")
    is_outer = is_outer or any(map(reads.is_outer, table))
    if isinstance(table[0], list) and type(table) is list and not is_outer:
        return lists.take_over(table, name)[key]  # Its rows may be written to.
    types = frozenset().union(*map(blends.types_of, table := iteration.read(table)))
    if len(types) > 1 and session().guesses and len(table) <= _MOST_UNLIKE:
        raise refusal("these items differ in type, which one loop over them would lose")
    shape, nodes = columns.of_items(table, name, lists.table_of)
    shapes = [form.shape for form, _ in shape.columns if form.kind is Kind.ARRAY]
    if session().guesses and shapes and (len(table) <= _FEW_ARRAYS or any(map(_is_large, shapes))):
        raise refusal("stacking these arrays to pick one would cost more than unrolling the loop")
    copy = lists.TracedList((shape, nodes), name)
    copy.is_read_only = True
    return blends.blend(copy[key], [types])


def _is_large(shape: Shape) -> bool:
    is_large = python_int(product(shape)) > _LARGE_ARRAY
    return is_at_hand(is_large) and bool(is_large)


def real_key(key: Any) -> Any:
    """A key for a dict, with the value of each traced number in it."""
    if type(key) is tuple:
        return tuple(map(real_key, key))
    is_number = type(key) is Tracer and kind_of(key) is not Kind.ARRAY
    return real(key, "using it as a key") if is_number else key


def rounds_of(iterable: Any) -> Rounds | None:
    """None for what can only be gone through by Python."""
    kind = type(iterable := snapshot(iterable))
    if issubclass(kind, Rounds):
        return iterable  # type: ignore[no-any-return]
    if kind is range:
        return Rounds(len(iterable), _progression(iterable.start, iterable.step))
    if kind is Tracer:
        if not node_of(iterable).rank:
            raise error(TypeError, f"{iterable!r} is not iterable")
        return Rounds(iterable.shape[0], iterable.__getitem__)
    if kind is Flat:
        return Rounds(iterable.base.size, iterable.__getitem__, (iterable.base,))
    if issubclass(kind, StandIn) and (numbers := iterable._items()) is not None:
        return Rounds(numbers.shape[0], lambda position: numbers[position].item())
    if kind is np.ndarray and iterable.ndim and iterable.dtype.kind in "biufc":
        return Rounds(len(iterable), functools.partial(_row, iterable))
    if kind in (list, tuple) or issubclass(kind, lists.ListView):
        return Rounds(lambda: length_of(iterable), functools.partial(_item, iterable), (iterable,))
    return None


def length_of(value: Any) -> Any:
    """Python's `len`."""
    value = lists.current(value)
    if isinstance(value, lists.ListView):
        return value.length
    if isinstance(value, Rounds):
        return value.count
    if isinstance(value, StandIn):
        return value._length()
    if is_one_string(value):
        return byte_count(value)
    if isinstance(value, Tracer):
        return value.shape[0] if node_of(value).rank else len(value)
    if method := members.special(value, "__len__"):
        return method()
    if (capture := active_capture()) and capture.reads.is_outer(value):
        capture.reads.length(value) if issubclass(type(value), CONTAINERS) else iteration.read(
            value
        )
    return len(value)


def numbers_in(items: Any) -> Any:
    """A sequence of numbers as a vector, unless it is a plain one or holds something else."""
    if isinstance(items, lists.ListView):
        shape, (node, *_) = items.table()
        return wrap(node, Kind.ARRAY) if shape.item == LEAF and node.rank == 1 else None
    if isinstance(items, TracedRange):
        return items.stacked()
    if isinstance(items, StandIn):
        return items._items()
    return items if isinstance(items, Tracer) and node_of(items).rank == 1 else None


def _row(array: Any, position: Any) -> Any:
    return (arrays.boxed(array) if isinstance(position, Tracer) else array)[position]


def _item(items: Any, position: Any) -> Any:
    items = lists.current(items)
    return (
        items[position]
        if type(position) is int or lists.is_traced(items)
        else look_up(items, position)
    )


def _zip(*parts: Rounds, strict: bool = False) -> Rounds:
    counts = [part.count for part in parts]
    for count in counts[1:] if strict else ():
        _require(count == counts[0], "zip() arguments have different lengths")

    def shortest() -> Any:
        return least(*[each.count for each in parts if each.count is not ENDLESS] or [ENDLESS])

    return _combined(shortest, lambda at: tuple(part.item(at) for part in parts), parts)


def _require(condition: Any, message: str) -> None:
    if isinstance(condition, Tracer):
        in_order(Require(ValueError, message), node_of(condition))
    elif not condition:
        raise error(ValueError, message)


def _enumerate(part: Rounds, start: Any = 0) -> Rounds:
    first = python_int(size_of(start))
    return _combined(lambda: part.count, lambda at: (first + at, part.item(at)), [part])


def _reversed(part: Rounds) -> Rounds:
    count = part.count
    return _combined(count, lambda at: part.item(count - 1 - at), [part])


def _pairwise(part: Rounds) -> Rounds:
    return _combined(most(part.count - 1, 0), lambda at: (part.item(at), part.item(at + 1)), [part])


def _product(*parts: Rounds, repeat: int = 1) -> Rounds:
    parts *= repeat

    def item(position: Any) -> tuple[Any, ...]:
        items = []
        for part in reversed(parts[1:]):
            position, own = divmod(position, part.count)
            items.append(part.item(own))
        return (parts[0].item(position), *reversed(items))

    return _combined(functools.reduce(operator.mul, (part.count for part in parts)), item, parts)


def _pairs(part: Rounds) -> Rounds:
    first, second = registry.call(np.triu_indices, (part.count, 1), {})

    def item(position: Any) -> tuple[Any, Any]:
        return part.item(first[position].item()), part.item(second[position].item())

    return _combined(length_of(first), item, [part])


def _combinations(items: Any, r: Any) -> Any:
    """Pairs can be rolled. The items are read before the first round."""
    is_fixed = isinstance(items, range | Rounds) or (isinstance(items, Tracer) and items.ndim == 1)
    if type(r) is not int or r != 2 or not is_fixed or (length_of(items) <= 4) is True:
        return itertools.combinations(items, r)
    return _pairs(rounds_of(items.copy() if isinstance(items, Tracer) else items))  # type: ignore[arg-type]


def _ndenumerate(arr: Any) -> Any:
    if not isinstance(arr, Tracer) or not arr.ndim:
        return np.ndenumerate(arr)
    array: Any = arr
    places = _ndindex(arr.shape)
    return _combined(places.count, lambda at: (index := places.item(at), array[index]), [places])


def _combined(count: Any, item: Callable[[Any], Any], parts: Any) -> Rounds:
    return Rounds(count, item, tuple(x for part in parts for x in (*part.watched, part.item)))


def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return combiner(itertools.product)(*map(range_, sizes))  # type: ignore[misc]


def _count(start: Any = 0, step: Any = 1) -> Any:
    if not all(isinstance(each, int) and kind_of(each) is Kind.PYTHON for each in (start, step)):
        return itertools.count(start, step)
    return Rounds(ENDLESS, _progression(start, step))


_COMBINERS: dict[Any, Callable[..., Rounds]] = {
    builtins.zip: _zip,
    builtins.enumerate: _enumerate,
    builtins.reversed: _reversed,
    itertools.pairwise: _pairwise,
    itertools.product: _product,
}


_SOURCES: dict[Any, Callable[..., Any]] = {
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    itertools.count: _count,
    itertools.combinations: _combinations,
}


def combiner(function: Any) -> Callable[..., Any] | None:
    """What stands for `zip` or one of its kin, where its result goes straight into a loop."""
    if not isinstance(function, type) or function not in _COMBINERS:
        return _SOURCES.get(function) if isinstance(function, type) else None

    def combine(*args: Any, **kwargs: Any) -> Any:
        count = 1 if function is enumerate else len(args)
        parts = list(map(rounds_of, args[:count]))
        is_copied = function is itertools.product  # It reads its inputs before the first round.
        if (
            not parts
            or None in parts
            or (is_copied and any(isinstance(x, np.ndarray | list) for x in args))
        ):
            return function(*args, **kwargs)
        return _COMBINERS[function](*parts, *args[count:], **kwargs)

    return combine
