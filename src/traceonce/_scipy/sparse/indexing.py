"""Parts of a sparse matrix: its rows, columns, elements and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._numpy.composing import arange
from traceonce._numpy.values import as_array
from traceonce._scipy.partial_values import refusing
from traceonce._scipy.sparse import formats
from traceonce._scipy.sparse.dense import dense_like
from traceonce._scipy.sparse.matrix import SparseMatrix, scipy_sparse, unsupported
from traceonce._scipy.sparse.specimens import result_type
from traceonce._scipy.sparse.unboxing import rule

_ALL = slice(None)
_OTHER_INDEX = "this index of a sparse matrix"


def _is_all(key: Any) -> bool:
    return type(key) is slice and key.start is None and key.stop is None and key.step is None


def _positions(key: Any, size: Any) -> Any:
    """What a key picks from an axis. NumPy's indexing checks it, and resolves negative ones."""
    if type(key) is not slice:
        if key is None or key is ... or isinstance(key, bool | np.bool_ | SparseMatrix):
            raise unsupported(_OTHER_INDEX)
        key = as_array(key)
        if key.dtype.kind not in "iub" or key.ndim > (1 if key.dtype.kind == "b" else 2):
            raise unsupported(_OTHER_INDEX)
    return formats.known(node_of(arange(size)[key]))


def _take(matrix: SparseMatrix, positions: Any, axis: int) -> SparseMatrix:
    """Some rows or columns. SciPy would leave the entries in their order along the other axis."""
    format, source = ("csr", "csc")[axis], matrix._format
    matrix = formats.as_format(matrix, format)
    values, indices, _ = formats.compressed_arrays(matrix)
    ends = formats.running_counts(matrix, positions)
    _, at = formats.entries_in(matrix, positions, ends)
    shape = formats.by_major(format, positions.shape[0], matrix._shape[1 - axis])
    index = formats.known(node_of(indices[at])), ends
    taken = matrix._with(
        values=values[at],
        index=tuple(formats.as_indices(x, indices.dtype, at.shape[0], *shape) for x in index),
        shape=shape,
        is_kept=None if matrix._is_kept is None else matrix._is_kept[at],
    )
    return taken if source == format else formats.as_format(taken, source)._with(is_ordered=False)


def _elements(matrix: SparseMatrix, row: Any, column: Any) -> Any:
    """The elements at some coordinates, which are vectors of one length."""
    major, minor = formats.by_major(matrix._format, row, column)
    values, indices, _ = formats.compressed_arrays(matrix)
    owner, at = formats.entries_in(matrix, major, formats.running_counts(matrix, major))
    terms = np.where(indices[at] == minor[owner], values[at], 0)
    return formats.sums_at(owner, terms, major.shape[0])


def get_item(matrix: SparseMatrix, key: Any) -> Any:
    keys = key if type(key) is tuple else (key, _ALL)
    if matrix._format not in ("csr", "csc") or len(keys) != 2:
        raise unsupported(f"this index of a {matrix._name}")
    row, column = map(_positions, keys, matrix._shape)
    ranks, has_slice = (row.ndim, column.ndim), slice in map(type, keys)
    if ranks == (0, 0):
        return _elements(matrix, row[None], column[None])[0]
    if ranks == (1, 1) and not has_slice:
        row = refusing(row.shape[0] != column.shape[0], row, "broadcasting these sparse indices")
        row = refusing(row.size == 0, row, "picking no elements of a sparse matrix")
        found = _elements(matrix, *np.broadcast_arrays(row, column))
        return dense_like(matrix, found[None]) if "matrix" in matrix._name else found
    if row.ndim == 2 and column.ndim and not has_slice:  # As `np.ix_` gives them.
        is_other = (row.shape[1] != 1) | (column.size != column.shape[-1])
        row, column = refusing(is_other, row, _OTHER_INDEX)[:, 0], column.ravel()
    elif 2 in ranks or (0 in ranks and (not has_slice or "array" in matrix._name)):
        raise unsupported(_OTHER_INDEX)
    picked = matrix
    for axis, positions in sorted(enumerate((row, column)), reverse=matrix._format == "csc"):
        if not _is_all(keys[axis]):
            picked = _take(picked, positions.ravel(), axis)
    small = tuple(
        each if _is_all(each) else slice(2) if type(each) is slice else [0] for each in keys
    )
    type_ = result_type(lambda real: real[small[0], :][:, small[1]], matrix)
    return formats.as_type(picked._copy(), type_)


def _define_triangle(name: str, is_inside: Any) -> None:
    @rule(name)
    def triangle(A: Any, k: Any = 0, format: Any = None) -> Any:
        if type(A) is not SparseMatrix:
            raise unsupported(f"scipy.sparse.{name} of a dense matrix")
        whole = formats.as_type(A, result_type(getattr(scipy_sparse(), name), A))
        values, row, column, kept = formats.entries_of(whole)
        inside = is_inside(column - row, k)
        kept = inside if kept is None else inside & kept
        part = whole._copy(values=np.where(inside, values, 0), is_kept=kept)
        return formats.as_format(part, format)


_define_triangle("tril", np.less_equal)
_define_triangle("triu", np.greater_equal)
