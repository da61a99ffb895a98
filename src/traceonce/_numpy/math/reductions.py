"""Reductions and running totals, as functions, as methods and as the methods of ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of, supported_dtype
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, constant, from_size
from traceonce._ir.graph.node import Node, not_for_strings
from traceonce._ir.graph.types import BOOL, FLOAT32, FLOAT64, INT64, DType
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.complex_numbers import real_dtype, squared_size
from traceonce._ir.ops.control import cond, scan
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import Cumulate, neutral, reduce
from traceonce._ir.ops.shaping import (
    broadcast,
    concatenate,
    full,
    iota,
    move_axis,
    reshape,
    slice_axis,
    transpose,
    with_item,
)
from traceonce._numpy.math.elementwise import is_nan
from traceonce._numpy.registry import implements
from traceonce._numpy.ufuncs import FORMULAS, ufunc_method
from traceonce._numpy.values import (
    MISSING,
    at_least,
    axes_of,
    axis_of,
    cast,
    error,
    mask_for,
    new_array,
    node_and_axis,
    require,
    result,
    result_or_out,
)

COMBINERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "multiply",
    np.maximum: "maximum",
    np.minimum: "minimum",
    np.logical_or: "add",
    np.logical_and: "multiply",
}
"""The ufuncs that have ops of their own. Any other reduces by a loop."""
_SKIPPING_NANS: dict[np.ufunc, np.ufunc] = {np.fmax: np.maximum, np.fmin: np.minimum}
_SEARCHED = 4096
"""The length of the blocks in which a long vector is searched for its extreme."""


@functools.cache
def _total_dtype(ufunc: np.ufunc, source: DType, wanted: DType | None) -> DType:
    return supported_dtype(ufunc.reduce(np.ones(1, source), dtype=wanted).dtype)


def _operand(ufunc: np.ufunc, array: Any, dtype: Any, out: Any) -> Node:
    """The array, in the dtype that NumPy would reduce it in."""
    node = node_of(array)
    if node.is_string:
        raise not_for_strings(f"a reduction by {ufunc.__name__}")
    if dtype is None and out is not None and ufunc in (np.add, np.multiply):
        dtype = np.promote_types(node.dtype, out.dtype)
    return convert(
        node, _total_dtype(ufunc, node.dtype, None if dtype is None else np.dtype(dtype))
    )


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return () if not rank and axis in (0, -1) else axes_of(axis, rank)


def _kept(total: Node, axes: tuple[int, ...], keepdims: Any) -> Node:
    """A reduced array, without its reduced axes unless `keepdims` is set."""
    if keepdims is not MISSING and keepdims:
        return total
    return reshape(total, (size for axis, size in enumerate(total.shape) if axis not in axes))


@ufunc_method("reduce")
def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    node = _operand(ufunc, array, dtype, out)
    axes = _axes(axis, node.rank)
    start = None if initial is MISSING or initial is None else cast(initial, node.dtype)
    mask = None if where is True or where is MISSING else mask_for(where, node.shape)
    if mask is not None and start is None and ufunc.identity is None:
        message = f"reduction operation '{ufunc.__name__}' does not have an identity"
        raise error(ValueError, f"{message}, so to use a where mask one has to specify 'initial'")
    if ufunc in _SKIPPING_NANS and node.dtype.kind != "c":
        total = _combine_numbers(ufunc, node, axes, start, mask)
    else:
        total = (_combine if ufunc in COMBINERS else _fold)(ufunc, node, axes, start, mask)
    return result_or_out(_kept(total, axes, keepdims), out, [array])


def _combine(
    ufunc: np.ufunc, node: Node, axes: tuple[int, ...], start: Node | None, mask: Node | None
) -> Node:
    """Reduce by a ufunc in `COMBINERS`, as one `Reduce`."""
    combine = COMBINERS[ufunc]
    if mask is not None:
        node = ops.where(mask, node, neutral(combine, node.dtype))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
    is_filled = at_least(sizes.product(node.shape[axis] for axis in axes), 1)

    def reduced() -> list[Node]:
        return [reduce(node, combine, axes, keepdims=True)]

    def nothing() -> list[Node]:
        return [full(shape, neutral(combine, node.dtype), node.dtype)]

    if start is None or ufunc.identity is not None or is_filled is True:
        (total,) = reduced()
    else:  # The op raises for an empty axis.
        (total,) = nothing() if is_filled is False else cond(is_filled, reduced, nothing)
    return total if start is None else ops.Elementwise(combine)(start, total)


def _combine_numbers(
    ufunc: np.ufunc, node: Node, axes: tuple[int, ...], start: Node | None, mask: Node | None
) -> Node:
    """Reduce by `fmax` or `fmin`, which give NaN only where there is nothing else."""
    plain = _SKIPPING_NANS[ufunc]
    if node.dtype.kind != "f":
        return _combine(plain, node, axes, start, mask)
    far = constant(neutral(COMBINERS[plain], node.dtype), node.dtype)
    numbers = ops.where(is_nan(node), far, node)
    total = _combine(plain, numbers, axes, None if start is None else far, mask)
    total = ops.where(_combine(np.logical_or, ~is_nan(node), axes, None, mask), total, np.nan)
    return total if start is None else FORMULAS[ufunc](start, total)


def _fold(
    ufunc: np.ufunc, node: Node, axes: tuple[int, ...], start: Node | None, mask: Node | None
) -> Node:
    """Reduce by any other ufunc, as a scan."""
    if len(axes) > 1:
        ufunc.reduce(np.ones((1, 1), node.dtype), (0, 1))  # Raises if the order would matter.
    others = [axis for axis in range(node.rank) if axis not in axes]
    count, rest = sizes.product(node.shape[a] for a in axes), [node.shape[a] for a in others]
    rows = [
        reshape(transpose(each, [*axes, *others]), (count, *rest))
        for each in ([node] if mask is None else [node, mask])
    ]
    if start is None and ufunc.identity is not None:
        start = constant(np.array(ufunc.identity).astype(node.dtype))
    if start is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        first = as_size(require(from_size(0), at_least(count, 1), ValueError, message))
        start = reshape(slice_axis(rows[0], 0, first, 1), rest)
        count = sizes.maximum(count - 1, 0)
        rows = [slice_axis(rows[0], 0, 1, count)]

    def step(carries: list[Node], row: list[Node]) -> list[Node]:
        total = FORMULAS[ufunc](carries[0], row[0])
        return [total if mask is None else ops.where(row[1], total, carries[0])]

    (total,) = scan(step, [broadcast(start, rest)], rows, count)
    return reshape(total, (1 if axis in axes else size for axis, size in enumerate(node.shape)))


@ufunc_method("accumulate")
def _accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    node = _operand(ufunc, array, dtype, out)
    if not node.rank:
        raise error(TypeError, "cannot accumulate on a scalar")
    axis = axis_of(axis, node.rank)
    if ufunc in COMBINERS:
        return result_or_out(Cumulate(COMBINERS[ufunc], axis)(node), out, [array])

    def step(carries: list[Node], row: list[Node]) -> list[Node]:
        total = ops.where(carries[0], FORMULAS[ufunc](carries[1], row[0]), row[0])
        return [constant(True), total, total]

    rows = move_axis(node, axis, 0)
    start = [constant(False), full(rows.shape[1:], 1, node.dtype)]
    return result_or_out(
        move_axis(scan(step, start, [rows], rows.shape[0])[2], 0, axis), out, [array]
    )


def _total(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Any:
        return _reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return function


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Any:
        return _reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return function


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        node, axis = node_and_axis(node_of(a), axis)
        return _accumulate(ufunc, new_array(node, [a]), axis, dtype, out)

    return function


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        x: Any,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise error(ValueError, "For arrays with more than one dimension `axis` is required.")
        node, axis = node_and_axis(_operand(ufunc, x, dtype, out), axis)
        totals = Cumulate(COMBINERS[ufunc], axis)(node)
        first = full(with_item(node.shape, axis, 1), ufunc.identity, node.dtype)
        return result_or_out(
            concatenate([first, totals], axis) if include_initial else totals, out, [x]
        )

    return function


def _first_extreme(node: Node, combine: str, axis: int) -> Node:
    """Where the extreme first occurs along an axis, which is kept with size 1."""
    length = node.shape[axis]
    if node.rank == 1 and isinstance(length, int) and length >= 16 * _SEARCHED:
        # The extremes of blocks show which one to read again. The last overlaps the one before.
        whole, last = length // _SEARCHED, length - _SEARCHED
        blocks = reshape(slice_axis(node, 0, 0, whole * _SEARCHED), (whole, _SEARCHED))
        parts = blocks, reshape(slice_axis(node, 0, last, _SEARCHED), (1, _SEARCHED))
        extremes = concatenate([reduce(part, combine, [1]) for part in parts], 0)
        start = reshape(ops.minimum(_first_extreme(extremes, combine, 0) * _SEARCHED, last), ())
        return start + _first_extreme(Gather((0,))(node, start + iota((_SEARCHED,), 0)), combine, 0)
    # The extreme is NaN if any element is, and then the first NaN counts.
    found = ops.equal(node, reduce(node, combine, [axis], keepdims=True)) | is_nan(node)
    candidates = ops.where(found, iota(node.shape, axis), neutral("minimum", INT64))
    return reduce(candidates, "minimum", [axis], keepdims=True)


def _position(combine: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        node, line = node_and_axis(node_of(a), axis)
        first = _kept(_first_extreme(node, combine, line), (line,), keepdims)
        if first.rank and (axis is None or not np.ndim(a)):
            first = reshape(first, (1,) * np.ndim(a))
        return result_or_out(first, out)

    return function


implements(np.sum, method="sum")(_total(np.add))
implements(np.prod, method="prod")(_total(np.multiply))
implements(np.max, np.amax, method="max")(_extreme(np.maximum))
implements(np.min, np.amin, method="min")(_extreme(np.minimum))
implements(np.any, method="any")(_extreme(np.logical_or))
implements(np.all, method="all")(_extreme(np.logical_and))
implements(np.cumsum, method="cumsum")(_running(np.add))
implements(np.cumprod, method="cumprod")(_running(np.multiply))
implements(np.cumulative_sum)(_cumulative(np.add))
implements(np.cumulative_prod)(_cumulative(np.multiply))
implements(np.argmax, method="argmax")(_position("maximum"))
implements(np.argmin, method="argmin")(_position("minimum"))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, None, keepdims), np.min(a, axis, None, keepdims), out=out)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(result(convert(node_of(a), BOOL)), axis, keepdims=keepdims)


def _average(node: Node, axes: tuple[int, ...], where: Any, ddof: Any = 0) -> Node:
    """The sum divided by the count minus `ddof`, with the axes kept."""
    if where is True or where is MISSING:
        count = from_size(sizes.product(node.shape[axis] for axis in axes))
    else:
        mask = mask_for(where, node.shape)
        node = ops.where(mask, node, 0)
        count = reduce(convert(mask, INT64), "add", axes, keepdims=True)
    dtype = FLOAT32 if node.dtype == FLOAT32 else FLOAT64
    count = convert(count, dtype)
    if type(ddof) is not int or ddof:
        count = ops.maximum(count - cast(ddof, dtype), 0)
    total = reduce(node, "add", axes, keepdims=True)
    if node.dtype.kind == "c":
        return total / convert(count, node.dtype)
    return convert(convert(total, dtype) / count, node.dtype)


def _mean_dtype(node: Node, dtype: Any) -> DType:
    if dtype is not None:
        return supported_dtype(dtype)
    return node.dtype if node.dtype.kind in "fc" else FLOAT64


@implements(np.mean, method="mean")
def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    node = node_of(a)
    axes, final = axes_of(axis, node.rank), _mean_dtype(node, dtype)
    working = FLOAT32 if dtype is None and final == np.float16 else final
    mean = convert(_average(convert(node, working), axes, where), final)
    return result_or_out(_kept(mean, axes, keepdims), out, [a])


def _variance_rule(finish: Callable[[Node], Node]) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = MISSING,
        correction: Any = MISSING,
    ) -> Any:
        if correction is not MISSING and ddof != 0:
            raise error(ValueError, "ddof and correction can't be provided simultaneously.")
        node = node_of(a)
        axes, final = axes_of(axis, node.rank), _mean_dtype(node, dtype)
        if mean is MISSING or mean is None:
            mean = result(_average(convert(node, final), axes, where))
        deviations = node_of(np.subtract(result(node), mean))
        squares = convert(squared_size(deviations), real_dtype(final) if dtype is None else final)
        variance = _average(squares, axes, where, ddof if correction is MISSING else correction)
        return result_or_out(_kept(finish(variance), axes, keepdims), out, [a])

    return function


implements(np.var, method="var")(_variance_rule(lambda variance: variance))
implements(np.std, method="std")(
    _variance_rule(lambda variance: convert(node_of(np.sqrt(result(variance))), variance.dtype))
)
