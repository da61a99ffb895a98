"""The factorisations and solvers of `numpy.linalg`. Like NumPy's, they work in double precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from traceonce._frontend.tracer.tracer import node_of, refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT32, FLOAT64
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import complex_dtype
from traceonce._ir.ops.linalg import functions
from traceonce._ir.ops.linalg.factorizations import QR
from traceonce._ir.ops.linalg.matrices import identity_like, mirrored
from traceonce._ir.ops.linalg.spectral import Eigh
from traceonce._ir.ops.shaping import reshape, slice_axis
from traceonce._numpy.composing import max_size
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import (
    MISSING,
    as_array,
    at_least,
    error,
    python_int,
    require,
    result,
    same_size,
)

_EPSILON = float(np.finfo(FLOAT64).eps)


@functools.cache
def _result_class(function: Callable[..., Any]) -> Any:
    """The named tuple that a function of `numpy.linalg` returns, which has no public name."""
    return type(function([[1.0]]))


def _doubles(*values: Any) -> tuple[Callable[[Node], Any], list[Node]]:
    """A function that gives a result NumPy's dtype, and the operands in double precision."""
    nodes = [node_of(value) for value in values]
    if any(node.dtype == np.float16 for node in nodes):
        raise error(TypeError, "array type float16 is unsupported in linalg")
    is_single = all(node.dtype.char in "fF" for node in nodes)

    def finish(node: Node) -> Any:
        single = complex_dtype(FLOAT32) if node.dtype.kind == "c" else FLOAT32
        return result(ew.convert(node, single) if is_single else node, values)

    working = np.result_type(FLOAT64, *(node.dtype for node in nodes))
    return finish, [ew.convert(node, working) for node in nodes]


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    finish, (matrix, right) = _doubles(a, b)
    return finish(checked.solve(checked.square(matrix), right))


@implements(np.linalg.inv)
def _inv(a: Any) -> Any:
    finish, (matrix,) = _doubles(a)
    matrix = checked.square(matrix)
    return finish(checked.solve(matrix, identity_like(matrix)))


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    for done, axis in enumerate(axes or ()):
        a = np.moveaxis(a, axis - sum(each < axis for each in axes[:done]), -1)
    shape = node_of(a).shape[b.ndim - a.ndim :]
    order, message = sizes.product(shape), "tensorsolve needs as many equations as unknowns"
    is_square = same_size(sizes.product(node_of(a).shape), order * order)
    matrix = reshape(require(node_of(a), is_square, LinAlgError, message), (order, order))
    return result(reshape(node_of(_solve(result(matrix), b.ravel())), shape))


@implements(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise error(ValueError, "Invalid ind argument.")
    first, rest = a.shape[:ind], a.shape[ind:]
    order = python_int(sizes.product(node_of(a).shape[ind:]))
    return _inv(a.reshape(order, -1)).reshape(rest + first)


@implements(np.linalg.det)
def _det(a: Any) -> Any:
    finish, (matrix,) = _doubles(a)
    return finish(checked.numbers(functions.determinant(checked.square(matrix))))


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    finish, (matrix,) = _doubles(a)
    found = functions.log_determinant(checked.square(matrix))
    return _result_class(np.linalg.slogdet)(*(finish(checked.numbers(each)) for each in found))


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    finish, (matrix,) = _doubles(a)
    return finish(checked.cholesky(checked.square(matrix), lower=not upper))


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "e", "economic", "f", "full"):
        raise unsupported(f"the mode {mode!r} of numpy.linalg.qr")
    if mode not in ("reduced", "complete", "r"):
        raise error(ValueError, f"Unrecognized mode {mode!r}")
    finish, (matrix,) = _doubles(a)
    r, *q = map(finish, results(QR("none" if mode == "r" else mode)(checked.matrices(matrix))))
    return _result_class(np.linalg.qr)(q[0], r) if q else r


def _spectrum(a: Any, half: str, *, vectors: bool) -> list[Any]:
    if half.upper() not in ("L", "U"):
        raise error(ValueError, "UPLO argument must be 'L' or 'U'")
    finish, (matrix,) = _doubles(a)
    op = Eigh(vectors, lower=half.upper() == "L")
    return [finish(each) for each in checked.eigh(op, checked.square(matrix))]


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return _result_class(np.linalg.eigh)(*_spectrum(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _spectrum(a, UPLO, vectors=False)[0]


def refuse_real(a: Any, what: str) -> None:
    """Refuse a real matrix, for which NumPy chooses the result's dtype by the values."""
    if node_of(a).dtype.kind != "c":
        raise refusal(
            f"the {what} of a real matrix are real or complex as its values decide, and a dtype "
            "must be known when tracing. Pass `a + 0j`, or use eigh if the matrix is symmetric"
        )


def _any_spectrum(a: Any, *, vectors: bool) -> list[Any]:
    if np.linalg.eigvals([[1.0]]).dtype.kind != "c":  # Later versions of NumPy always give complex.
        refuse_real(a, "eigenvalues")
    finish, (matrix,) = _doubles(a)
    return [finish(each) for each in checked.eig(checked.square(matrix), with_vectors=vectors)]


@implements(np.linalg.eig)
def _eig(a: Any) -> Any:
    return _result_class(np.linalg.eig)(*_any_spectrum(a, vectors=True))


@implements(np.linalg.eigvals)
def _eigvals(a: Any) -> Any:
    return _any_spectrum(a, vectors=False)[0]


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(abs(_eigvalsh(a)))[..., ::-1]
    finish, (matrix,) = _doubles(a)
    options = {"complete": bool(full_matrices), "with_vectors": bool(compute_uv)}
    found = [finish(each) for each in checked.svd(checked.matrices(matrix), **options)]
    return _result_class(np.linalg.svd)(*found) if compute_uv else found[0]


def _hermitian_svd(a: Any) -> Any:
    values, vectors = _eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return _result_class(np.linalg.svd)(
        u, abs(values), (u.conj() * np.copysign(1.0, values)[..., None, :]).mT
    )


@implements(np.linalg.svdvals)
def _svdvals(x: Any, /) -> Any:
    return _svd(x, compute_uv=False)


def _longer_side(matrix: Any) -> Any:
    return max_size(*matrix.shape[-2:])


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise error(ValueError, "`tol` and `rtol` can't be both set.")
    A = as_array(A)
    if A.ndim < 2:
        return python_int(as_size(node_of(np.any(A != 0).astype(np.int64))))
    values = _svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = _longer_side(A) * np.finfo(values.dtype).eps if rtol is None else as_array(rtol)
        tol = values.max(-1, initial=0) * rtol
    return np.count_nonzero(values > as_array(tol)[..., None], axis=-1)


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = MISSING) -> Any:
    if rcond is not None and rtol is not MISSING:
        raise error(ValueError, "`rtol` and `rcond` can't be both set.")
    finish, (matrix,) = _doubles(a)
    matrix = mirrored(checked.square(matrix), lower=True) if hermitian else checked.matrices(matrix)
    cutoff = rtol if rcond is None else rcond
    is_given = cutoff is not MISSING and cutoff is not None
    if not is_given:
        cutoff = (
            1e-15 if rtol is MISSING else _longer_side(as_array(a)) * np.finfo(node_of(a).dtype).eps
        )
    return finish(checked.pseudo_inverse(matrix, cutoff, may_truncate=is_given)[0])


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    finish, (matrix, right) = _doubles(a, b)
    cutoff = _longer_side(result(checked.matrices(matrix))) * _EPSILON if rcond is None else rcond
    x, residuals, rank, values = checked.least_squares(
        matrix, right, cutoff, may_truncate=rcond is not None
    )
    residuals = residuals_if_unique(residuals, rank, matrix)
    return finish(x), finish(residuals), result(rank).astype(np.int32), finish(values)


def residuals_if_unique(residuals: Node, rank: Node, matrix: Node) -> Node:
    """The residuals if the matrix is tall and of full rank, and otherwise an empty array."""
    rows, columns = matrix.shape
    if (is_tall := at_least(rows, columns + 1)) is False:
        return slice_axis(residuals, 0, 0, 0)
    count = ew.where(ew.equal(rank, from_size(columns)) & is_tall, from_size(residuals.shape[0]), 0)
    return slice_axis(residuals, 0, 0, as_size(ew.Extent()(count)))
