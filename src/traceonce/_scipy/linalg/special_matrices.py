"""The matrices that `scipy.linalg` builds from vectors and blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.shaping import UpdateSlice, broadcast, full, with_rank
from traceonce._numpy.composing import arange
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, common_dtype, new_array


def _by_antidiagonals(head: Any, tail: Any, rows: Any, columns: Any) -> Any:
    """The matrix whose element (i, j) is element i + j of `head` and `tail` joined."""
    stack = np.broadcast_arrays(head[..., :0], tail[..., :0])[0].shape[:-1]
    parts = [np.broadcast_to(each, (*stack, each.shape[-1])) for each in (head, tail)]
    i, j = (arange(each.shape[-1]) for each in (rows, columns))
    return np.concatenate(parts, -1)[..., i[:, None] + j]


@implements("scipy.linalg.toeplitz")
def _toeplitz(c: Any, r: Any = None) -> Any:
    c = np.atleast_1d(as_array(c))
    r = c.conj() if r is None else np.atleast_1d(as_array(r))
    return _by_antidiagonals(c[..., ::-1], r[..., 1:], c, r)[..., ::-1, :].copy()


@implements("scipy.linalg.circulant")
def _circulant(c: Any) -> Any:
    c = np.atleast_1d(as_array(c))
    return _toeplitz(c, np.concatenate([c[..., :1], c[..., :0:-1]], -1))


@implements("scipy.linalg.hankel")
def _hankel(c: Any, r: Any = None) -> Any:
    c = as_array(c).ravel()
    r = np.zeros_like(c) if r is None else as_array(r).ravel()
    return _by_antidiagonals(c, r[1:], c, r)


@implements("scipy.linalg.block_diag")
def _block_diag(*arrs: Any) -> Any:
    arrays = [as_array(each) for each in arrs]
    dtype, rank = common_dtype(*arrays), max(2, *(each.ndim for each in arrays))
    blocks = [with_rank(node_of(each.astype(dtype)), rank) for each in arrays]
    stack = [sizes.broadcast(*(each.shape[axis] for each in blocks)) for axis in range(rank - 2)]
    whole = full(
        (*stack, *(sum(each.shape[axis] for each in blocks) for axis in (-2, -1))), 0, dtype
    )
    row: Size = 0
    column: Size = 0
    for block in blocks:
        place = UpdateSlice((*[0] * len(stack), row, column), (1,) * rank)
        whole = place(whole, broadcast(block, (*stack, *block.shape[-2:])))
        row, column = row + block.shape[-2], column + block.shape[-1]
    return new_array(whole)
