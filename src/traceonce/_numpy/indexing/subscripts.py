"""`x[key]` and `x[key] = value`. Basic indexing is a view, and advanced indexing a gather."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    kind_of,
    node_of,
    view_of,
    views_between,
    write,
)
from traceonce._frontend.tracer.views import Picked, Reshaped, Sliced, Stepped, View
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, constant, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import BOOL, INT64
from traceonce._ir.ops.elementwise import absolute, convert, not_equal, where
from traceonce._ir.ops.indexing import Gather, Scatter, nonzero
from traceonce._ir.ops.shaping import Iota, broadcast_together, conform, reshape, transpose
from traceonce._numpy.registry import special_method
from traceonce._numpy.values import (
    as_array,
    broadcast_assigned,
    cast,
    error,
    layout_for,
    new_array,
    require,
    result,
    same_size,
    size_of,
    writable,
)

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class AdvancedIndex(NamedTuple):
    """The advanced part of a key: integer arrays and masks."""

    merged: Shape
    """The shape of the indexed array, once the axes under each mask are merged into one."""
    axes: tuple[int, ...]
    keys: tuple[Node, ...]
    place: int
    """How many of the other axes come before the selected ones in the result."""

    def positions(self) -> list[Node]:
        """An array of positions for each indexed axis, broadcast together."""
        nodes = [nonzero(key) if key.dtype == BOOL else key for key in self.keys]
        message = "shape mismatch: indexing arrays could not be broadcast together"
        for axis in itertools.zip_longest(*(node.shape[::-1] for node in nodes), fillvalue=1):
            for first, second in itertools.combinations(dict.fromkeys(axis), 2):
                if 1 not in (first, second):
                    ways = [same_size(first, second), same_size(first, 1), same_size(second, 1)]
                    unknown = [way for way in ways if isinstance(way, Node)]
                    fits = bool(unknown) and functools.reduce(operator.or_, unknown)
                    nodes = [require(node, fits, IndexError, message) for node in nodes]
        return broadcast_together(*nodes)

    def _order(self, rank: int) -> list[int]:
        """The result's axes, as axes of a `Gather`."""
        count = rank - (len(self.merged) - len(self.axes))
        return [*range(count, count + self.place), *range(count), *range(count + self.place, rank)]

    def read(self, array: Node) -> Node:
        selected = Gather(self.axes)(reshape(array, self.merged), *self.positions())
        return transpose(selected, self._order(selected.rank))

    def update(self, array: Node, value: Node, combine: str = "set") -> Node:
        merged = reshape(array, self.merged)
        after = len(self.merged) - self.axes[0] - 1
        is_masked = len(self.keys) == 1 and self.keys[0].dtype == BOOL
        if is_masked and combine == "set" and value.rank <= after and self.place == self.axes[0]:
            # Every selected place gets the same value, so there is no need to find them.
            mask = reshape(self.keys[0], (1,) * self.place + self.keys[0].shape + (1,) * after)
            return reshape(
                where(mask, broadcast_assigned(value, merged.shape), merged), array.shape
            )
        positions = self.positions()
        shape = Gather(self.axes).selection(merged, positions).shape
        order = self._order(len(shape))
        value = broadcast_assigned(value, tuple(shape[axis] for axis in order))
        value = transpose(value, map(order.index, range(len(order))))
        return reshape(Scatter(self.axes, combine)(merged, value, *positions), array.shape)


class ParsedIndex(NamedTuple):
    """A key, as views for its basic part and a selection for any advanced part."""

    views: list[View]
    selection: AdvancedIndex | None
    is_view: bool

    def view(self, array: Tracer) -> Tracer:
        return functools.reduce(view_of, self.views, array)


def parse(shape: Shape, key: Any) -> ParsedIndex:
    """Parse a key for an array of this shape, and raise as NumPy would if it is invalid."""
    given = list(map(snapshot, key if isinstance(key, tuple) else (key,)))
    items = [_item(item) for item in given]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        message = f"too many indices for array: array is {len(shape)}-dimensional"
        raise error(IndexError, f"{message}, but {len(shape) - spare} were indexed")
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise error(IndexError, "an index can only have a single ellipsis ('...')")
    is_advanced = any(isinstance(n, Node) and (n.rank or n.dtype == BOOL) for n in items)
    indexed = [at for at, item in enumerate(items) if isinstance(item, Node | int)]
    is_adjacent = not indexed or indexed[-1] - indexed[0] < len(indexed)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare

    windows: list[tuple[Size, int, Size]] = []
    kept: list[Size] = []
    merged: list[Size] = []
    keys: dict[int, Node] = {}
    stepped: list[View] = []
    # With a traced position among them, the others are picked too, so that no part is cut out.
    is_picked = is_advanced or any(isinstance(item, Node) for item in items)
    for item in items:
        spanned = shape[len(windows) : len(windows) + _axes_used(item)]
        if isinstance(item, int) and not is_picked:
            windows.append((_position(item, spanned[0], len(windows)), 1, 1))
            continue
        if isinstance(item, slice) and _is_data(item.step):
            stepped.append(Stepped(len(windows), positions := _stepping(item, spanned[0])))
            windows.append((0, 1, spanned[0]))
            spanned = positions.shape
        elif isinstance(item, slice):
            windows.append(window(item, spanned[0]))
            spanned = (windows[-1][2],)
        elif item is not None:
            windows += [(0, 1, size) for size in spanned]
            if isinstance(item, int) and not is_advanced:
                _position(item, spanned[0], len(windows) - 1)  # It raises if that is known to fail.
            node = item if isinstance(item, Node) else constant(item, INT64)
            keys[len(merged)] = _flat_mask(node, spanned) if node.dtype == BOOL else node
        kept += spanned
        merged.append(sizes.product(spanned))

    starts, steps, counts = zip(*windows, strict=True) if windows else ((), (), ())
    views: list[View] = [Sliced(starts, steps, counts), *stepped]
    if is_advanced:
        place = min(keys) if is_adjacent else 0
        return ParsedIndex(
            views, AdvancedIndex(tuple(merged), (*keys,), (*keys.values(),), place), False
        )
    if tuple(merged) != counts:
        views.append(Reshaped(tuple(merged)))
    if keys:
        views.append(Picked((*keys,), (*keys.values(),)))
    # An array without axes is an integer, except that it makes the result a copy.
    is_copy = any(isinstance(item, np.ndarray) for item in given)
    return ParsedIndex(views, None, not is_copy and (bool(ellipses) or len(merged) > len(keys)))


def _item(item: Any) -> Any:
    """One part of a key, as None, Ellipsis, a slice, an int, or a node of int64s or bools."""
    if item is None or item is Ellipsis or type(item) in (slice, int):
        return item
    if not isinstance(item, Tracer | bool | np.ndarray) and hasattr(item, "__index__"):
        return operator.index(item)
    if isinstance(item, str | bytes | complex):
        raise error(IndexError, _INVALID)
    node = node_of(item)
    if node.dtype.kind in "fc" and not (isinstance(item, list | tuple) and 0 in node.shape):
        raise error(IndexError, _INVALID)
    return node if node.dtype == BOOL else convert(node, INT64)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.rank if isinstance(item, Node) and item.dtype == BOOL else 1


def _position(index: int, size: Size, axis: int) -> Size:
    if isinstance(size, int) and not -size <= index < size:
        raise error(IndexError, f"index {index} is out of bounds for axis {axis} with size {size}")
    return index if index >= 0 else size + index


def _flat_mask(mask: Node, shape: Shape) -> Node:
    message = (
        "boolean index did not match indexed array: "
        "size of axis is {} but size of corresponding boolean axis is {}"
    )
    for size, own in zip(shape, mask.shape, strict=True):
        if size != own:
            details = from_size(size), from_size(own)
            mask = require(mask, same_size(size, own), IndexError, message, *details)
    return reshape(conform(mask, shape, "a boolean index"), (sizes.product(shape),))


def window(item: slice, size: Size) -> tuple[Size, int, Size]:
    """The start, step and length of a slice. The start may be anywhere if the length is 0."""
    step = 1 if item.step is None else max(-(2**62), min(operator.index(item.step), 2**62))
    if step == 0:
        raise error(ValueError, "slice step cannot be zero")
    start, stop = (None if end is None else size_of(end) for end in (item.start, item.stop))
    if isinstance(size, int) and all(isinstance(end, int | None) for end in (start, stop)):
        known = range(size)[start:stop:step]  # type: ignore[index]
        return (known.start if known else 0), step, len(known)
    if start is None and stop is None and abs(step) == 1:
        return (0 if step > 0 else size - 1), step, size
    # Each end is clamped on its outer side alone. Beyond the other, the length comes out as 0.
    if step > 0:
        first = 0 if start is None else sizes.maximum(_from_start(start, size), 0)
        span = (size if stop is None else sizes.minimum(_from_start(stop, size), size)) - first
    else:
        first = size - 1 if start is None else sizes.minimum(_from_start(start, size, -1), size - 1)
        span = first - (-1 if stop is None else sizes.maximum(_from_start(stop, size, -1), -1))
    return first, step, sizes.maximum((span + abs(step) - 1) // abs(step), 0)


def _is_data(step: Any) -> bool:
    """Whether a slice's step is known only at run time."""
    return isinstance(step, Tracer) and not recording().evaluator.is_concrete(node_of(step))


def _stepping(item: slice, size: Size) -> Node:
    """The positions that a slice takes, when not even the sign of its step is known."""
    step = from_size(size_of(item.step))
    step = require(step, not_equal(step, 0), ValueError, "slice step cannot be zero")
    ahead, back = (window(slice(item.start, item.stop, way), size) for way in (1, -1))
    first, span = (where(step > 0, from_size(ahead[at]), from_size(back[at])) for at in (0, 2))
    count = sizes.maximum(-(-as_size(span) // as_size(absolute(step))), 0)
    return first + Iota(count)() * step


def _from_start(end: Size, size: Size, lowest: int = 0) -> Size:
    """An end of a slice, counted from the start. Values up to `lowest` all mean the same."""
    if isinstance(end, int):
        end = max(-(2**62), min(end, 2**62))
    if sizes.is_nonnegative(end) or sizes.is_nonnegative(end + 2 + lowest - size):
        return end  # If `n - 2` is negative, it is before the start whichever way it is counted.
    if sizes.is_nonnegative(-end - 1):
        return end + size
    node = from_size(end)
    return as_size(where(node < 0, node + from_size(size), node))


@special_method("__getitem__")
def get_item(self: Any, key: Any) -> Any:
    if kind_of(self) is Kind.PYTHON:
        raise error(TypeError, f"'{self.__class__.__name__}' object is not subscriptable")
    array = as_array(self)
    index = parse(node_of(array).shape, key)
    view = index.view(array)
    if index.is_view:
        return view
    if index.selection is None:
        is_array = isinstance(key, tuple) and any(item is Ellipsis for item in key)
        return (new_array if is_array else result)(node_of(view), [view])
    order = "F" if index.selection.place else "K"
    return new_array(index.selection.read(node_of(view)), layout_for(order, view))


@special_method("__setitem__")
def set_item(self: Any, key: Any, value: Any) -> None:
    array = node_of(writable(self))
    index = parse(array.shape, key)
    if index.selection is None and _is_same_view(value, self, index.views):
        return  # The second half of `x[i] += y`.
    value = np.array(value, object) if is_string(value) else value  # It keeps trailing zeros.
    is_basic = not index.selection or not any(each.rank for each in index.selection.keys)
    view, new = index.view(self), cast(value, array.dtype, is_element=is_basic)
    old = node_of(view)
    if isinstance(value, list | tuple) and new.rank > old.rank and not index.selection:
        raise error(ValueError, "setting an array element with a sequence.")
    write(
        view,
        index.selection.update(old, new) if index.selection else broadcast_assigned(new, old.shape),
    )


def _is_same_view(value: Any, array: Tracer, views: Sequence[View]) -> bool:
    return isinstance(value, Tracer) and views_between(value, array) == views
