"""Set routines, all by sorting. The sizes of their results depend on the data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.strings import as_bytes, is_text
from traceonce._numpy.composing import can_hold_nan, filled, flat_copy, max_size, merge_axes
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, axis_of, new_array

_FEW_MEMBERS = 16
"""Up to this many members, comparing with each is quicker than a search."""
_TABLE_BYTES = 8
"""The most that a table of flags may take for each element."""


def _run_starts(ordered: Any, *, equal_nan: bool) -> Any:
    """For sorted values or rows, whether each differs from the one before."""
    starts = filled(ordered.shape[0], True, bool)
    differs = ordered[1:] != ordered[:-1]
    if ordered.ndim > 1:
        differs = differs.any(tuple(range(1, ordered.ndim)))
    elif equal_nan and can_hold_nan(ordered):
        differs &= ~np.isnan(ordered[:-1])
    starts[1:] = differs
    return starts


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Sorted values are one of the orders that `sorted=False` allows."""
    array = as_array(ar)
    items = flat_copy(array) if axis is None else np.moveaxis(array, axis, 0)
    if items.ndim > 1:
        keys = merge_axes(items, tuple(range(1, items.ndim))).T[::-1]
        order = np.lexsort(
            np.pad(keys, ((max_size(1 - keys.shape[0], 0), 0), (0, 0)))
        )  # At least one.
    else:
        order = np.argsort(items, stable=return_index)
    is_order_needed = items.ndim > 1 or return_index or return_inverse
    ordered = items[order] if is_order_needed else np.sort(items)
    starts = _run_starts(ordered, equal_nan=equal_nan)
    found = [np.moveaxis(ordered[starts], 0, 0 if axis is None else axis_of(axis, array.ndim))]
    if return_index:
        found.append(order[starts])
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = starts.cumsum() - 1
        found.append(inverse.reshape(array.shape) if axis is None else inverse)
    if return_counts:
        found.append(np.diff(np.flatnonzero(starts), append=items.shape[0]))
    return tuple(found) if len(found) > 1 else found[0]


def _named_parts(own: Callable[..., Any], *wanted: bool) -> Callable[..., Any]:
    return lambda x: type(own([0]))(*_unique(x, *wanted, equal_nan=False))


implements(np.unique_all)(_named_parts(np.unique_all, True, True, True))
implements(np.unique_inverse)(_named_parts(np.unique_inverse, False, True))
implements(np.unique_counts)(_named_parts(np.unique_counts, False, False, True))
implements(np.unique_values)(functools.partial(_unique, equal_nan=False))


def _found_by_search(values: Any, members: Any) -> Any:
    table = np.sort(members)
    places = np.searchsorted(table, values)
    return (np.pad(table, (0, 1))[places] == values) & (places < table.size)


def _among_integers(values: Any, members: Any) -> Any:
    """`isin` for integers: by a table of flags if the members lie close together."""
    # Distances wrap around, so that whatever is below the least member is far beyond the greatest.
    lowest = members.astype(np.int64).min(initial=2**63 - 1)
    sought, marked = ((x.astype(np.int64) - lowest).astype(np.uint64) for x in (values, members))
    reach = marked.max(initial=0)

    def by_table() -> list[Node]:
        table = filled(reach + 2, False, bool)
        table[marked] = True
        return [node_of(table[np.minimum(sought, reach + 1)])]

    is_dense = reach < _TABLE_BYTES * (values.size + members.size)
    found = cond(node_of(is_dense), by_table, lambda: [node_of(_found_by_search(values, members))])
    return new_array(found[0])


def _numbered(strings: Node) -> Any:
    """An integer for each string, equal just where the strings are. Bytes and str may be mixed."""
    ranks = _unique(new_array(as_bytes(strings)), return_inverse=True)[1]
    return 2 * ranks + new_array(is_text(strings))


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """`assume_unique` and `kind` choose among NumPy's algorithms, which have one answer."""
    values, members = as_array(element), flat_copy(test_elements)
    np.isin(np.ones(1, values.dtype), np.ones(1, members.dtype), kind=kind)  # Checks the keyword.
    if type(members.size) is int and members.size <= _FEW_MEMBERS:
        found = (values[..., None] == members).any(-1)
    elif values.dtype.hasobject:
        ranks = _numbered(node_of(np.concatenate([members, flat_copy(values)])))
        found = _isin(ranks[members.size :], ranks[: members.size]).reshape(values.shape)
    elif values.ndim and np.result_type(values, members).kind in "iu":
        found = _among_integers(values, members)
    else:
        found = _found_by_search(values, members)
    return as_array(~found if invert else found)


def _members(array: Any, assume_unique: bool) -> Any:
    return flat_copy(array) if assume_unique else _unique(array)


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([flat_copy(ar1), flat_copy(ar2)]))


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    members = _members(ar1, assume_unique)
    return members[_isin(members, ar2, invert=True)]


@implements(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = np.sort(np.concatenate([_members(each, assume_unique) for each in (ar1, ar2)]))
    starts = _run_starts(both, equal_nan=False)
    return both[starts & np.roll(starts, -1)]


@implements(np.intersect1d)
def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    sets = [_members(each, assume_unique) for each in (ar1, ar2)]
    both = np.concatenate(sets)
    order = np.argsort(both, stable=True)
    ordered = both[order] if return_indices else np.sort(both)
    pairs = np.flatnonzero(ordered[1:] == ordered[:-1])
    if not return_indices:
        return ordered[pairs]
    places = order[pairs], order[pairs + 1] - sets[0].size
    if assume_unique:
        return ordered[pairs], *places
    sources = (_unique(each, return_index=True)[1] for each in (ar1, ar2))
    return ordered[pairs], *(source[at] for source, at in zip(sources, places, strict=True))
