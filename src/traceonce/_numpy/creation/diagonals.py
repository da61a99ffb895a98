"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of, view_of
from traceonce._frontend.tracer.views import Broadcasted, Diagonal, Sliced
from traceonce._numpy.composing import arange, checked, filled, flat_copy, max_size, min_size
from traceonce._numpy.indexing.take_put import cycled
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, axes_of, error, sizes_of, writable


@implements(np.diagonal, method="diagonal")
def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    array = as_array(a)
    if array.ndim < 2:
        raise error(ValueError, "diag requires an array of at least two dimensions")
    matrices = np.moveaxis(array, axes_of((axis1, axis2), array.ndim), (-2, -1))
    *stack, rows, columns = matrices.shape
    top, left = max_size(-offset, 0), max_size(offset, 0)
    length = max_size(min_size(rows - top, columns - left), 0)
    starts, shape = sizes_of((*[0] * len(stack), top, left)), sizes_of((*stack, length, length))
    square = view_of(matrices, Sliced(starts, (1,) * array.ndim, shape))
    diagonal = view_of(square, Diagonal((*range(len(stack) + 1), len(stack))))
    return view_of(diagonal, Broadcasted(node_of(diagonal).shape))  # NumPy's is read-only too.


@implements(np.trace, method="trace")
def _trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    array = as_array(v)
    if array.ndim not in (1, 2):
        raise error(ValueError, "Input must be 1- or 2-d.")
    return _diagonal(array, k) if array.ndim == 2 else _diagflat(array, k)


@implements(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    # Choosing by column fuses with whatever uses the matrix, which writing a diagonal would not.
    values = np.pad(flat_copy(v), (max_size(k, 0), max_size(-k, 0)))
    places = arange(values.size)
    return np.where(places[:, None] + k == places, values, filled((), 0, values.dtype))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    array = writable(a)
    if array.ndim < 2:
        raise error(ValueError, "array must be at least 2-d")
    rows, columns = array.shape[0], array.shape[-1]
    if wrap and array.ndim == 2:
        array.flat[arange((rows * columns + columns) // (columns + 1)) * (columns + 1)] = val
        return
    places = arange(min_size(rows, columns))
    for size in array.shape[1:] if array.ndim > 2 else ():
        places = checked(places, size == rows, ValueError, "All dimensions must be of equal length")
    a[(places,) * array.ndim] = cycled(val, places.size, array.dtype)


@implements(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = arange(max_size(N, 0)), arange(max_size(N if M is None else M, 0))
    return (rows[:, None] + k >= columns).astype(dtype)


def _lower(rows: Any, k: Any, columns: Any) -> Any:
    return _tri(rows, columns, k, bool)


def _upper(rows: Any, k: Any, columns: Any) -> Any:
    return ~_tri(rows, columns, k - 1, bool)


def _triangle(mask: Callable[..., Any]) -> Callable[..., Any]:
    def function(m: Any, k: Any = 0) -> Any:
        array = as_array(m)
        if not array.ndim:
            raise error(TypeError, "a triangle needs an array with axes")
        shape = array.shape[-2:]
        return np.where(mask(shape[0], k, shape[-1]), array, filled((), 0, array.dtype))

    return function


def _matrix_shape(arr: Any) -> Any:
    if np.ndim(arr) != 2:
        raise error(ValueError, "input array must be 2-d")
    return np.shape(arr)


def _positions(own: Callable[..., Any], mask: Callable[..., Any]) -> Callable[..., Any]:
    def function(n: Any, k: Any = 0, m: Any = None) -> Any:
        if all(each is None or type(each) is int for each in (n, k, m)):
            return tuple(map(as_array, own(n, k, m)))  # So their number is a constant too.
        return np.nonzero(mask(n, k, m))

    return function


def _positions_in(positions: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arr, k=0: positions(_matrix_shape(arr)[0], k, _matrix_shape(arr)[1])


implements(np.tril)(_triangle(_lower))
implements(np.triu)(_triangle(_upper))
_tril_indices = implements(np.tril_indices)(_positions(np.tril_indices, _lower))
_triu_indices = implements(np.triu_indices)(_positions(np.triu_indices, _upper))
implements(np.tril_indices_from)(_positions_in(_tril_indices))
implements(np.triu_indices_from)(_positions_in(_triu_indices))


@implements(np.mask_indices)
def _mask_indices(n: Any, mask_func: Any, k: Any = 0) -> Any:
    return np.nonzero(mask_func(filled((n, n), 1, int), k))


@implements(np.diag_indices)
def _diag_indices(n: Any, ndim: Any = 2) -> tuple[Any, ...]:
    return (arange(max_size(n, 0)),) * int(ndim)


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> tuple[Any, ...]:
    if arr.ndim < 2:
        raise error(ValueError, "input array must be at least 2-d")
    places = arange(arr.shape[0])
    for size in arr.shape[1:]:
        places = checked(places, size == places.size, ValueError, "All sizes must be equal")
    return (places,) * int(arr.ndim)
