"""Choosing, finding and updating elements by condition or by position."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of, write
from traceonce._ir.graph import sizes
from traceonce._ir.graph.leaves import from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import BOOL
from traceonce._ir.ops.complex_numbers import make_complex
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.elementwise import convert, floor_divide, remainder, where
from traceonce._ir.ops.indexing import Gather, Scatter, nonzero
from traceonce._ir.ops.shaping import Iota, broadcast_together, iota, reshape
from traceonce._numpy.indexing.subscripts import parse
from traceonce._numpy.math.reductions import COMBINERS
from traceonce._numpy.registry import implements
from traceonce._numpy.ufuncs import apply, loop_dtypes, ufunc_method
from traceonce._numpy.values import (
    as_array,
    axis_of,
    cast,
    common_dtype,
    deliver,
    error,
    fit,
    flat,
    new_array,
    result,
    writable,
)


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(condition)
    if len(choices) != 2:
        raise error(ValueError, "either both or neither of x and y should be given")
    dtype = common_dtype(*choices)
    # Here a Python int that does not fit wraps around.
    nodes = [convert(node_of(x), dtype) if isinstance(x, int) else cast(x, dtype) for x in choices]
    chosen = where(*broadcast_together(convert(node_of(condition), BOOL), *nodes))
    return new_array(chosen, [condition, *choices])


@implements(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    array = as_array(a)
    ends = {
        np.maximum: min if a_min is None else a_min,
        np.minimum: max if a_max is None else a_max,
    }
    bounds = {ufunc: end for ufunc, end in ends.items() if end is not None}
    dtype = common_dtype(array, *bounds.values())
    clipped = array.astype(dtype)[()]
    for ufunc, end in bounds.items():
        if end.__class__ is int and dtype.kind in "iu":  # A bound beyond the dtype does nothing.
            limits = np.iinfo(dtype)
            limit = limits.min if ufunc is np.maximum else limits.max
            if not isinstance(end, Tracer):
                end = limit if ufunc(np.array(end, object), limit) == limit else end
            elif limit < 2**63:
                end = ufunc(end, limit).item()
        clipped = ufunc(clipped, end)
    if out is None:
        return clipped
    np.copyto(out, clipped)
    return out


@implements(method="clip")
def _clip_method(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return _clip(self, min, max, out)


@implements(np.round, np.around, method="round")
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, decimals = as_array(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if array.dtype.kind == "c":
        sides = (node_of(_round(part, decimals)) for part in (array.real, array.imag))
        return deliver(make_complex(*sides), out, [a], "same_kind")
    if array.dtype.kind in "iu":
        rounded = array if decimals >= 0 else (np.rint(array / scale) * scale).astype(array.dtype)
    elif decimals == 0:
        rounded = np.rint(array)
    else:
        rounded = np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale
    return deliver(node_of(rounded), out, [a], "same_kind")


@implements(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return new_array(nonzero(flat(convert(node_of(a), BOOL))))


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (shape := node_of(a).shape):
        raise error(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    positions = [node_of(_flatnonzero(a))]
    for size in map(from_size, reversed(shape[1:])):
        positions[:1] = floor_divide(positions[0], size), remainder(positions[0], size)
    return tuple(map(new_array, positions))


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(_nonzero(np.atleast_1d(a)), axis=1)[:, : np.ndim(a)]


def _along_axis(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    """The key that takes `indices` along one axis, and every position along the others."""
    shape = node_of(array).shape
    if node_of(indices).dtype.kind not in "iu":
        raise error(IndexError, "`indices` must be an integer array")
    if np.ndim(indices) != len(shape):
        raise error(ValueError, "`indices` and `arr` must have the same number of dimensions")
    axis = axis_of(axis, len(shape))
    return tuple(indices if at == axis else new_array(iota(shape, at)) for at in range(len(shape)))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = (as_array(arr).flatten(), 0) if axis is None else (as_array(arr), axis)
    return array[_along_axis(array, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array, axis = (writable(arr).flatten(), 0) if axis is None else (writable(arr).copy(), axis)
    array[_along_axis(array, indices, axis)] = values
    write(arr, reshape(node_of(array), node_of(arr).shape))


@ufunc_method("outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    left, right = as_array(a), as_array(b)
    return apply(ufunc, left[(..., *[None] * right.ndim)], right, **options)


@ufunc_method("at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, *others: Any) -> None:
    array = node_of(writable(a))
    index = parse(array.shape, indices)
    view, operands = index.view(a), [as_array(each) for each in others]
    if index.selection is None:
        apply(ufunc, view, *operands, out=view, casting="unsafe")
        return
    dtype = loop_dtypes(ufunc, None, "unsafe", array.dtype, *(x.dtype for x in operands))[-1]
    old = node_of(view)
    # A wider loop of the same kind changes a sum or a product only by rounding.
    is_alike = dtype.kind == array.dtype.kind and (dtype.kind == "f" or ufunc.identity is not None)
    if (
        ufunc in (*COMBINERS, np.subtract)
        and (is_alike or dtype == array.dtype)
        and (dtype != BOOL or array.dtype == BOOL)
        and (dtype.kind != "c" or ufunc in (np.add, np.subtract))
    ):
        updates = convert(convert(node_of(operands[0]), dtype), array.dtype)
        updates = -updates if ufunc is np.subtract else updates
        write(view, index.selection.update(old, updates, COMBINERS.get(ufunc, "add")))
        return

    def step(carries: list[Node], row: list[Node]) -> list[Node]:
        current = Gather((0,))(carries[0], row[0])
        new = node_of(apply(ufunc, *map(result, [current, *row[1:]])))
        return [Scatter((0,), "set")(carries[0], convert(new, array.dtype), row[0])]

    places = index.selection.read(reshape(Iota(sizes.product(old.shape))(), old.shape))
    rows = [flat(fit(node, places.shape)) for node in (places, *map(node_of, operands))]
    write(view, reshape(scan(step, [flat(old)], rows, rows[0].shape[0])[0], old.shape))
