"""Joining and repeating arrays."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, supported_dtype
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.reductions import Cumulate, reduce
from traceonce._ir.ops.shaping import (
    broadcast,
    concatenate,
    full,
    move_axis,
    reshape,
    slice_axis,
    with_rank,
)
from traceonce._numpy.registry import implements
from traceonce._numpy.values import (
    as_array,
    axis_of,
    broadcast_to,
    cast,
    check_cast,
    common_dtype,
    error,
    extent,
    flat,
    new_array,
    node_and_axis,
    require,
    result_or_out,
    shape_of,
    size_of,
    sizes_of,
)


@implements(np.concatenate)
def _concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = list(arrays)
    if not arrays:
        raise error(ValueError, "need at least one array to concatenate")
    if out is not None and dtype is not None:
        raise error(TypeError, "concatenate() only takes `out` or `dtype` as an argument")
    dtype = dtype if out is None else out.dtype
    common = common_dtype(*arrays) if dtype is None else supported_dtype(dtype)
    nodes = [cast(a, common) if kind_of(a) is Kind.PYTHON else node_of(a) for a in arrays]
    for each in {node.dtype for node in nodes}:
        check_cast(each, common, casting)
    if axis is None:
        nodes, axis = [flat(node) for node in nodes], 0
    if not nodes[0].rank:
        raise error(ValueError, "zero-dimensional arrays cannot be concatenated")
    if len({node.rank for node in nodes}) > 1:
        raise error(ValueError, "all the input arrays must have same number of dimensions")
    joined = concatenate([convert(node, common) for node in nodes], axis_of(axis, nodes[0].rank))
    return result_or_out(joined, out, arrays)


@implements(np.stack)
def _stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    layers = [np.expand_dims(as_array(each), axis) for each in arrays]
    return _concatenate(layers, axis, out, dtype=dtype, casting=casting)


def _stacking(widen: Callable[[Any], Any], axis: int) -> Callable[..., Any]:
    def function(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        arrays = [widen(as_array(each)) for each in tup]
        return _concatenate(arrays, min(axis, arrays[0].ndim - 1), dtype=dtype, casting=casting)

    return function


implements(np.vstack)(_stacking(np.atleast_2d, 0))
implements(np.hstack)(_stacking(np.atleast_1d, 1))
implements(np.dstack)(_stacking(np.atleast_3d, 2))
implements(np.column_stack)(_stacking(lambda a: np.atleast_2d(a).T if a.ndim < 2 else a, 1))


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([as_array(arr), as_array(values)], axis)


def _repeated(node: Node, axis: int, count: Size, *, each: bool) -> Node:
    """Repeat each element along an axis, or else the whole run of them."""
    if count == 1:
        return node
    shape, at = node.shape, axis + each
    spread = broadcast(
        reshape(node, (*shape[:at], 1, *shape[at:])), (*shape[:at], count, *shape[at:])
    )
    return reshape(spread, (*shape[:axis], shape[axis] * count, *shape[axis + 1 :]))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts: Shape = shape_of(reps)
    node = with_rank(node_of(A), len(counts))
    for axis, count in enumerate(counts, node.rank - len(counts)):
        node = _repeated(node, axis, count, each=False)
    return new_array(node)


@implements(np.repeat, method="repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    node, axis = node_and_axis(node_of(a), axis)
    counts = node_of(repeats)
    if not counts.rank:
        return new_array(_repeated(node, axis, extent(size_of(repeats)), each=True))
    if isinstance(repeats, np.ndarray):
        check_cast(counts.dtype, INT64, "safe")
    counts = broadcast_to(cast(repeats, INT64), (node.shape[axis],))
    counts = require(counts, counts >= 0, ValueError, "repeats may not contain negative values.")
    total = extent(as_size(reduce(counts, "add", [0])))
    # Mark where each element's run ends: the marks up to a place count the elements before it.
    ends = Cumulate("add", 0)(counts)
    marks = Scatter((0,), "add")(full((total + 1,), 0, INT64), full(ends.shape, 1, INT64), ends)
    sources = slice_axis(Cumulate("add", 0)(marks), 0, 0, total)
    return new_array(move_axis(Gather((axis,))(node, sources), 0, axis))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    node = node_of(a)
    if axis is None:
        return new_array(reshape(node_of(_roll(new_array(flat(node)), shift, 0)), node.shape))
    shifts = sizes_of(shift)
    totals: dict[int, Size] = collections.defaultdict(int)
    for at, line in np.broadcast(range(len(shifts)), axis):
        totals[axis_of(line, node.rank)] += shifts[at]
    return new_array(_rolled(node, sorted(totals.items())), [a])


def _rolled(node: Node, shifts: list[tuple[int, Size]]) -> Node:
    """Cutting before joining lets each block be copied once, however many axes roll."""
    if not shifts:
        return node
    (axis, shift), size = shifts[0], node.shape[shifts[0][0]]
    tail = shift % sizes.maximum(size, 1)
    runs = [(0, size)] if tail == 0 else [(size - tail, tail), (0, size - tail)]
    return concatenate([_rolled(slice_axis(node, axis, *run), shifts[1:]) for run in runs], axis)
