"""Sparse matrices that are put together from others: by stacking, and by Kronecker products."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.tracer import node_of
from traceonce._numpy.composing import checked, filled
from traceonce._scipy.sparse import arithmetic, construction, formats
from traceonce._scipy.sparse.formats import Entries, entries_of
from traceonce._scipy.sparse.matrix import SparseMatrix, scipy_sparse, unsupported
from traceonce._scipy.sparse.specimens import SparseType, specimen
from traceonce._scipy.sparse.unboxing import as_proxy, is_constant, rule

_NOT_SQUARE = "kronsum takes square matrices"

Grid = Sequence[Sequence[Any]]
"""Rows of blocks, each of which is a matrix or None."""


def _items(blocks: Any) -> list[Any]:
    if not isinstance(blocks, list | tuple) or not blocks:
        raise unsupported("blocks of a sparse matrix that are not in a list")
    return list(map(as_proxy, blocks))


def _kept(entries: Entries) -> Any:
    return filled(entries.values.shape, True, bool) if entries.is_kept is None else entries.is_kept


def _starts(grid: Grid, axis: int) -> list[Any]:
    """Where each row of blocks starts along an axis, and where the last one ends."""
    sizes = []
    for line in zip(*grid, strict=True) if axis else grid:
        first, *others = [block._shape[axis] for block in line if block is not None] or [0]
        size = first
        for other in others:
            size = checked(size, other == first, ValueError, "blocks have incompatible dimensions")
        sizes.append(size)
    return list(itertools.accumulate(sizes, initial=0))


def _assemble(given: Grid, type: SparseType) -> SparseMatrix:
    grid = [[x if x is None else construction.as_sparse(x) for x in line] for line in given]
    tops, lefts = _starts(grid, 0), _starts(grid, 1)
    shape, format = construction.shape_of((tops[-1], lefts[-1])), type.format
    blocks, parts = [x for line in grid for x in line if x is not None], []
    for top, line in zip(tops, grid, strict=False):
        for left, block in zip(lefts, line, strict=False):
            if block is not None:
                values, row, column, _ = own = entries_of(block)
                parts.append((values.astype(type.dtype), row + top, column + left, _kept(own)))
    entries = Entries(*map(np.concatenate, zip(*parts, strict=True)))
    if all(x._is_kept is None and x._format != "dia" for x in blocks):
        entries = entries._replace(is_kept=None)
    if format == "coo":
        is_ordered = all(x._is_ordered is True and x._format != "dia" for x in blocks)
        return formats.from_coordinates(entries, shape, type, is_ordered)
    if format == "dia":
        raise unsupported("converting to the DIA format")
    # If no block needs converting, SciPy copies them as they are, with their duplicates.
    is_copied = all(
        isinstance(x, SparseMatrix) and x._format == format for line in given for x in line
    )
    made = formats.compress(entries, shape, type, merges=not is_copied)
    return made._with(is_ordered=not is_copied)


def _from_grid(make: Any, blocks: Any, format: Any, dtype: Any) -> SparseMatrix:
    grid = list(map(_items, _items(blocks)))
    small = [list(map(specimen, line)) for line in grid]
    return _assemble(grid, SparseType.of(make(small, format=format, dtype=dtype)))


@rule("bmat")
def _bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _from_grid(scipy_sparse().bmat, blocks, format, dtype)


@rule("block_array")
def _block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    return _from_grid(scipy_sparse().block_array, blocks, format, dtype)


def _define_stack(name: str, arrange: Any) -> None:
    @rule(name)
    def stack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
        blocks = _items(blocks)
        if any(np.ndim(each) != 2 for each in map(specimen, blocks)):
            raise unsupported(f"scipy.sparse.{name} of anything but matrices")
        real = getattr(scipy_sparse(), name)(list(map(specimen, blocks)), format, dtype)
        return _assemble(arrange(blocks), SparseType.of(real))


_define_stack("hstack", lambda blocks: [blocks])
_define_stack("vstack", lambda blocks: [[each] for each in blocks])


@rule("block_diag")
def _block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    blocks = _items(mats)
    if any(type(each) is not SparseMatrix for each in blocks):
        raise unsupported("block_diag of a dense matrix")
    real = scipy_sparse().block_diag(list(map(specimen, blocks)), dtype=dtype)
    places = range(len(blocks))
    grid = [[blocks[row] if row == column else None for column in places] for row in places]
    return formats.as_format(_assemble(grid, SparseType.of(real)), format)


def _kronecker(A: Any, B: Any) -> SparseMatrix:
    """The Kronecker product, in the COO format."""
    left, right = (formats.as_format(construction.as_sparse(x), "coo") for x in (A, B))
    type = SparseType.of(scipy_sparse().kron(specimen(A), specimen(B), "coo"))
    ones, others, (height, width) = entries_of(left), entries_of(right), right._shape
    kept = None
    if ones.is_kept is not None or others.is_kept is not None:
        kept = (_kept(ones)[:, None] & _kept(others)).ravel()
    values = arithmetic.unless_dropped((ones.values[:, None] * others.values).ravel(), kept)
    row = ones.row[:, None] * height + others.row
    column = ones.column[:, None] * width + others.column
    shape = left._shape[0] * height, left._shape[1] * width
    is_ordered = left._is_ordered is True and right._is_ordered is True
    entries = Entries(values, row.ravel(), column.ravel(), kept)
    return formats.from_coordinates(entries, shape, type, is_ordered)


@rule("kron")
def _kron(A: Any, B: Any, format: Any = None) -> Any:
    product = _kronecker(A, B)
    if format is None:
        right = construction.as_sparse(B)
        count = formats.known(node_of(_kept(entries_of(right)).sum()))
        is_sparse = 2 * count < right._shape[0] * right._shape[1]
        why = "kron gives the BSR format for so full a matrix. Pass it format='csr'"
        if is_constant(is_sparse) and not is_sparse:
            raise unsupported("kron in the BSR format, which format='csr' would avoid,")
        product = product._with(values=checked(product._values, is_sparse, TraceError, why))
    return formats.as_format(product, format)


@rule("kronsum")
def _kronsum(A: Any, B: Any, format: Any = None) -> Any:
    left, right = map(construction.as_sparse, (A, B))
    type = SparseType.of(scipy_sparse().kronsum(specimen(A), specimen(B)))

    def identity(like: SparseMatrix) -> SparseMatrix:
        rows, columns = like._shape
        ones = checked(filled((1, rows), 1, type.dtype), rows == columns, ValueError, _NOT_SQUARE)
        return SparseMatrix("dia" + type.name[3:], ones, (0,), (rows, rows))

    terms = _kronecker(identity(right), left), _kronecker(right, identity(left))
    total = arithmetic.combine(operator.add, *terms)
    return formats.as_format(formats.as_type(total, type), format)
