"""Privatization: a long scatter into few bins fills a copy of them for each block of updates.

Sizes alone fix the blocks, and the copies are merged in order, so the result does not depend on the
number of threads.
"""

from __future__ import annotations

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.elementwise import (
    Elementwise,
    common_shape,
    equal,
    floor_divide,
    maximum,
    where,
)
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import neutral, reduce
from traceonce._ir.ops.shaping import full, iota, shifted
from traceonce._passes.rewriting import number
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.ops import BlockScatter

_MAX_BLOCKS = 64
_LEAST_UPDATES = 2 * GRAIN
_UPDATES_PER_BIN = 16
"""A block has at least so many, which makes clearing and merging its copy a small part of it."""
_FEW_BINS = 4096
_SHARED_BYTES = 128
"""Threads that write closer together than this take cache lines from one another, so small copies
have unused ones between them."""


def privatized(op: Scatter, array: Node, updates: Node, *positions: Node) -> Node:
    """The scatter, by blocks if that pays."""
    shape = common_shape(op, positions)
    if not shape or not _is_worthwhile(op, array, updates):
        return op(array, updates, *positions)
    rows, bins = shape[0], sizes.maximum(sizes.product(array.shape), 1)
    least = sizes.maximum(_LEAST_UPDATES, _UPDATES_PER_BIN * bins)
    parts = sizes.minimum(sizes.product(updates.shape) // least, _MAX_BLOCKS)
    even = sizes.maximum(parts // 2 * 2, 1)  # Two threads then have equal shares.
    block = _named(rows // _named(even) + 1)
    blocks = rows // block + 1
    if blocks == 1:
        return op(array, updates, *positions)
    size = bins * array.dtype.itemsize
    spacing = _named(1 + sizes.minimum(8 * _SHARED_BYTES // size, _SHARED_BYTES // size + 1))
    copies = full((blocks * spacing, *array.shape), neutral(op.combine, array.dtype), array.dtype)
    own = floor_divide(iota(shape, 0), from_size(block)) * from_size(spacing)
    scatter = BlockScatter((0, *shifted(op.axes)), op.combine, block, spacing)
    totals = reduce(scatter(copies, updates, own, *positions), op.combine, [0])
    merged = Elementwise(op.combine)(array, totals)
    if op.combine == "add" and array.dtype.kind == "f":
        return where(equal(totals, 0), array, merged)  # A bin of -0.0 that got nothing stays so.
    return merged


def _named(size: Size) -> Size:
    """A positive size as one symbol, so that the sizes made from it stay short."""
    return size if isinstance(size, int) else as_size(maximum(from_size(size), 1))


def _is_worthwhile(op: Scatter, array: Node, updates: Node) -> bool:
    if op.combine not in ("add", "maximum", "minimum") or array.dtype == np.float16:
        return False
    bins, count = sizes.static_count(array.shape), sizes.static_count(updates.shape)
    if count is not None and count < 2 * max(_LEAST_UPDATES, _UPDATES_PER_BIN * (bins or 0)):
        return False
    if bins is not None and count is not None:
        return True
    # With open sizes there may be few updates, so the bins must take a pass of their own anyway.
    return array.rank == 1 and number(array) is not None and (bins or 0) <= _FEW_BINS
