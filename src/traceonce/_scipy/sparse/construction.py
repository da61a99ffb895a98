"""Sparse matrices made from traced values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.sparse.patterns import DAMAGED
from traceonce._numpy.composing import arange, checked, conformed, filled, max_size, min_size
from traceonce._numpy.values import MISSING, as_array, extent, python_int, size_of
from traceonce._scipy.partial_values import concrete
from traceonce._scipy.sparse import formats
from traceonce._scipy.sparse.formats import Entries
from traceonce._scipy.sparse.matrix import CLASSES, SparseMatrix, scipy_sparse, unsupported
from traceonce._scipy.sparse.specimens import SparseType, result_type
from traceonce._scipy.sparse.unboxing import expect_numbers, is_constant, of_constant, rule

_MOST_DENSE = 1 << 14
_LENGTHS = "the data and the indices of a sparse matrix must have the same length"


def shape_of(shape: Any) -> tuple[Any, Any]:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise unsupported("a sparse array whose shape is not a pair")
    rows, columns = (python_int(extent(size_of(size))) for size in shape)
    return rows, columns


def _offsets_of(offsets: Any) -> tuple[int, ...]:
    if isinstance(offsets, tuple | list):
        found = list(map(operator.index, offsets))
    elif type(offsets) is Tracer:
        found = recording().evaluator.concrete(node_of(offsets), "the offsets of diagonals")
    else:
        found = offsets
    numbers = tuple(map(operator.index, np.atleast_1d(found)))
    if len(set(numbers)) != len(numbers):
        raise ValueError("offset array contains duplicates")
    return numbers


def _vectors(*arrays: Any) -> list[Any]:
    """Values and then indices. A list of ints has the dtype that SciPy would choose for it."""
    vectors = list(map(as_array, arrays))
    if any(x.ndim != 1 for x in vectors) or any(x.dtype.kind not in "iu" for x in vectors[1:]):
        raise unsupported("a sparse matrix made of anything but vectors, with integer indices,")
    return vectors


def _index_specimen(given: Any, traced: Any, *numbers: int) -> Any:
    return np.array(numbers, traced.dtype) if isinstance(given, np.ndarray) else list(numbers)


def _from_triples(kind: Any, data: Any, index: Any, shape: Any, dtype: Any) -> SparseMatrix:
    if len(index) != 2:
        raise unsupported("a sparse array that is not 2-D")
    values, *vectors = _vectors(data, *index)
    small = tuple(_index_specimen(*pair, 0) for pair in zip(index, vectors, strict=True))
    type = SparseType.of(kind((np.ones(1, values.dtype), small), dtype=dtype))
    shape = shape_of(shape if shape is not None else [_extent_of(x) for x in vectors])
    vectors = [conformed(x, values.shape, _LENGTHS) for x in vectors]
    for axis, limit in enumerate(shape):
        inside = (vectors[axis] >= 0) & (vectors[axis] < limit)
        message = f"an axis {axis} index is negative or exceeds the matrix's dimension"
        vectors[axis] = formats.known(node_of(checked(vectors[axis], inside, ValueError, message)))
    values = values.astype(type.dtype, copy=False)
    if type.format != "coo":
        row, column = (x.astype(INT64) for x in vectors)
        return formats.compress(Entries(values, row, column), shape, type)
    index = tuple(formats.as_indices(x, type.index_dtype, *shape) for x in vectors)
    return SparseMatrix(type.name, values, index, shape)


def _extent_of(indices: Any) -> Any:
    return python_int(size_of(formats.known(node_of(indices.max()))) + 1)


def _from_compressed(kind: Any, arrays: Any, shape: Any, dtype: Any) -> SparseMatrix:
    values, indices, pointers = _vectors(*arrays)
    small = _index_specimen(arrays[1], indices, 0), _index_specimen(arrays[2], pointers, 0, 1)
    type = SparseType.of(kind((np.ones(1, values.dtype), *small), dtype=dtype))
    format, count = type.format, values.shape[0]
    if shape is None:
        shape = formats.by_major(format, pointers.shape[0] - 1, _extent_of(indices))
    shape = shape_of(shape)
    major = formats.by_major(format, *shape)[0]
    pointers = conformed(pointers, (major + 1,), "indptr must have one more element than its axis")
    pointers = checked(pointers, (pointers[0] == 0) & (pointers[-1] <= count), *DAMAGED)
    excess = "a sparse matrix is given more values than indptr counts. Slice them off"
    pointers = checked(pointers, pointers[-1] == count, TraceError, excess)
    vectors = conformed(indices, (count,), _LENGTHS), pointers
    index = tuple(formats.as_indices(x, type.index_dtype, count, *shape) for x in vectors)
    return SparseMatrix(type.name, values.astype(type.dtype, copy=False), index, shape)


def _from_dense(kind: Any, dense: Any, dtype: Any) -> SparseMatrix:
    """Every element gets an entry, since a zero has a derivative like any other."""
    if dense.ndim != 2 or kind.__name__.startswith("dia"):
        raise unsupported(f"making a {kind.__name__} of this dense array")
    is_small = isinstance(count := size_of(dense.size), int) and count <= _MOST_DENSE
    if not is_small and (capture := active_capture()):
        capture.prefer_python(
            f"a {kind.__name__} of a large traced array would store all its zeros. "
            "Make it from values and indices, or outside the function"
        )
    type, shape = result_type(kind, dense, dtype=dtype), dense.shape
    stored = dense.T if type.format == "csc" else dense
    (major, minor), places = stored.shape, arange(dense.size)
    within = places % max_size(minor, 1)
    is_compressed = type.format != "coo"
    vectors = (within, arange(major + 1) * minor)
    vectors = vectors if is_compressed else (places // max_size(minor, 1), within)
    index = tuple(formats.as_indices(x, type.index_dtype, dense.size, *shape) for x in vectors)
    values = stored.flatten()
    return SparseMatrix(type.name, values.astype(type.dtype), index, shape, values != 0)


def as_sparse(value: Any) -> SparseMatrix:
    """A matrix of any kind. The zeros of a constant one need no entries."""
    if type(value) is SparseMatrix:
        return value
    if is_constant(dense := as_array(value)) and dense.ndim == 2:
        return of_constant(concrete(dense, "a block of a sparse matrix"))
    return _from_dense(scipy_sparse().coo_array, dense, None)


def _from_bands(kind: Any, data: Any, offsets: Any, shape: Any, dtype: Any) -> SparseMatrix:
    if shape is None:
        raise ValueError("expected a shape argument")
    values, offsets = np.atleast_2d(as_array(data)), _offsets_of(offsets)
    values = values.astype(values.dtype if dtype is None else dtype, copy=False)
    if values.ndim != 2 or values.shape[0] != len(offsets):
        raise ValueError("data must have one row for each offset")
    return SparseMatrix(kind.__name__, values, offsets, shape_of(shape))


def _construct(kind: Any, first: Any, shape: Any, dtype: Any) -> SparseMatrix:
    format = kind.__name__[:3]
    if type(first) is not tuple:
        is_sparse = type(first) is SparseMatrix
        first = first if is_sparse else as_array(first)
        if shape is not None and tuple(shape) != (first._shape if is_sparse else first.shape):
            raise unsupported("giving a sparse matrix another shape")
        if is_sparse:
            return formats.as_type(first, result_type(kind, first, dtype=dtype))
        return _from_dense(kind, first, dtype)
    if len(first) == 3 and format in ("csr", "csc"):
        return _from_compressed(kind, first, shape, dtype)
    if len(first) != 2 or all(isinstance(each, int | np.integer) for each in first):
        raise unsupported(f"this way of making a {kind.__name__}")
    return (_from_bands if format == "dia" else _from_triples)(kind, *first, shape, dtype)


def _define_constructor(name: str) -> None:
    @rule(name)
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Any:
        matrix = _construct(getattr(scipy_sparse(), name), arg1, shape, dtype)
        return matrix._copy() if copy else matrix


for _name in CLASSES:
    _define_constructor(_name)


def _banded(make: Any, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    if np.ndim(offsets) == 0:
        diagonals = [diagonals]
    elif isinstance(diagonals, Tracer):
        diagonals = [as_array(diagonals)[at] for at in range(operator.index(diagonals.shape[0]))]
    if np.ndim(offsets) == 0 and as_array(diagonals[0]).ndim != 1:
        raise unsupported("one diagonal that is not a vector")
    offsets, bands = _offsets_of(offsets), [np.atleast_1d(as_array(x)) for x in diagonals]
    if len(bands) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    if not bands or any(x.ndim != 1 for x in bands):
        raise unsupported("diagonals that are not vectors")
    options = {} if dtype is MISSING else {"dtype": dtype}
    small = [np.ones(1, each.dtype) for each in bands]
    count = len(bands)
    type = SparseType.of(make(small, offsets=range(count), shape=(count, count), **options))
    order = bands[0].shape[0] + abs(offsets[0])
    rows, columns = shape = shape_of((order, order) if shape is None else shape)
    width = max_size(0, *(min_size(rows + k, columns - k) + max(k, 0) for k in offsets))
    values = filled((count, width), 0, type.dtype)
    for at, (offset, band) in enumerate(zip(offsets, bands, strict=True)):
        length = min_size(rows + offset, columns - offset, rows, columns)
        band = checked(band, length >= 0, ValueError, f"Offset {offset} (index {at}) out of bounds")
        values[at, max(offset, 0) : max(offset, 0) + length] = band[:length]
    return formats.as_format(SparseMatrix(type.name, values, offsets, shape), format)


@rule("diags")
def _diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = MISSING
) -> Any:
    return _banded(scipy_sparse().diags, diagonals, offsets, shape, format, dtype)


@rule("diags_array")
def _diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: Any = None,
    dtype: Any = MISSING,
) -> Any:
    return _banded(scipy_sparse().diags_array, diagonals, offsets, shape, format, dtype)


@rule("spdiags")
def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    if m is None and n is None:
        m = n = np.atleast_2d(as_array(data)).shape[1]
    matrix = _from_bands(scipy_sparse().dia_matrix, data, diags, m if n is None else (m, n), None)
    return formats.as_format(matrix, format)


def _ones(name: str, m: Any, n: Any, k: Any, dtype: Any, format: Any) -> Any:
    shape, k = shape_of((m, m if n is None else n)), operator.index(k)
    expect_numbers(dtype := np.dtype(dtype))
    length = min_size(shape[0] + k, shape[1] - k)
    values = filled((1, max_size(min_size(shape[0] + k, shape[1]), 0)), 1, dtype)
    values = checked(values, length >= 0, ValueError, f"Offset {k} (index 0) out of bounds")
    matrix = SparseMatrix(name, values, (k,), shape, is_ordered=k == 0)
    if format in (None, "dia"):
        return matrix
    return formats.as_format(matrix, format)._with(is_kept=None, is_ordered=True)


@rule("eye")
def _eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _ones("dia_matrix", m, n, k, dtype, format)


@rule("eye_array")
def _eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _ones("dia_array", m, n, k, dtype, format)


@rule("identity")
def _identity(n: Any, dtype: Any = "d", format: Any = None) -> Any:
    return _ones("dia_matrix", n, n, 0, dtype, format)
