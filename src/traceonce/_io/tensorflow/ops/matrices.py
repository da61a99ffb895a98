"""Products, linear algebra and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import as_scalar, counting
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Int, Ints, Shape, Size, Tensor, Tensors
from traceonce._io.tensorflow.format.tensors import DType


def _adjoint(x: Tensor, flag: bool = True) -> Tensor:
    return np.conjugate(x).mT if flag else x


@converts("MatMul")
def _product(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    if (a.ndim, b.ndim) != (2, 2):
        raise ValueError(f"MatMul takes two matrices, not {a.ndim} and {b.ndim} axes")
    return (a.T if transpose_a else a) @ (b.T if transpose_b else b)


@converts("BatchMatMul BatchMatMulV2")
def _products(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return _adjoint(a, adj_x) @ _adjoint(b, adj_y)


@converts("BatchMatMulV3")
def _wider_products(
    a: Tensor, b: Tensor, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Tensor:
    return _products(a.astype(Tout), b.astype(Tout), adj_x=adj_x, adj_y=adj_y)


@converts("Einsum")
def _einsum(operands: Tensors, *, equation: str) -> Tensor:
    return np.einsum(equation, *operands)


@converts("Cross")
def _cross(a: Tensor, b: Tensor) -> Tensor:
    return np.cross(a, b)


def _offsets(rows: Any, columns: Any) -> Tensor:
    """How far each element of a matrix lies to the right of the diagonal."""
    return counting(columns) - counting(rows)[:, None]


@converts("MatrixBandPart")
def _band(x: Tensor, below: Size, above: Size) -> Tensor:
    offsets = _offsets(*x.shape[-2:])
    is_kept = ((below < 0) | (offsets >= -below)) & ((above < 0) | (offsets <= above))
    return np.where(is_kept, x, as_scalar(0, x.dtype))


def _one_diagonal(offsets: Ints) -> int:
    if len(set(offsets)) != 1:
        raise LoadError("a band of several diagonals is not supported")
    return offsets[0]


@converts("MatrixDiagPartV2 MatrixDiagPartV3")
def _diagonal(x: Tensor, offset: Ints, padding: Tensor) -> Tensor:
    return np.diagonal(x, _one_diagonal(offset), -2, -1)


@converts("MatrixSetDiagV2 MatrixSetDiagV3")
def _with_diagonal(x: Tensor, diagonal: Tensor, offset: Ints) -> Tensor:
    shift, x = _one_diagonal(offset), x.copy()
    steps = counting(diagonal.shape[-1])
    x[..., steps + max(-shift, 0), steps + max(shift, 0)] = diagonal
    return x


@converts("MatrixDiagV2 MatrixDiagV3")
def _from_diagonal(
    diagonal: Tensor, offset: Ints, rows: Int, columns: Int, padding: Tensor
) -> Tensor:
    shift, length = _one_diagonal(offset), diagonal.shape[-1]
    shape = [length + abs(shift)] * 2
    if max(rows, columns) >= 0:
        least = length + max(-shift, 0), length + max(shift, 0)
        shape = [
            own if own >= 0 else size for own, size in zip((rows, columns), least, strict=True)
        ]
    blank = np.broadcast_to(padding, (*diagonal.shape[:-1], *shape))
    return _with_diagonal(blank, diagonal, offset)


@converts("Cholesky")
def _cholesky(x: Tensor) -> Tensor:
    return np.linalg.cholesky(x)


@converts("MatrixInverse")
def _inverse(x: Tensor, *, adjoint: bool = False) -> Tensor:
    return np.linalg.inv(_adjoint(x, adjoint))


@converts("MatrixSolve")
def _solve(a: Tensor, b: Tensor, *, adjoint: bool = False) -> Tensor:
    return np.linalg.solve(_adjoint(a, adjoint), b)


@converts("MatrixTriangularSolve")
def _solve_triangle(a: Tensor, b: Tensor, *, lower: bool = True, adjoint: bool = False) -> Tensor:
    return _solve(np.tril(a) if lower else np.triu(a), b, adjoint=adjoint)


@converts("MatrixDeterminant")
def _determinant(x: Tensor) -> Tensor:
    return np.linalg.det(x)


@converts("LogMatrixDeterminant", outputs="sign log_abs_determinant")
def _log_determinant(x: Tensor) -> tuple[Tensor, Tensor]:
    sign, logarithm = np.linalg.slogdet(x)
    return sign, logarithm.astype(x.dtype)


def _fourier(name: str, rank: int) -> Callable[..., Any]:
    return lambda x: getattr(np.fft, name)(x, axes=range(-rank, 0))


def _real_fourier(name: str, rank: int) -> Callable[..., Any]:
    def convert(x: Tensor, lengths: Shape) -> Tensor:
        return getattr(np.fft, name)(x, lengths, range(-rank, 0))

    return convert


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    converts(f"FFT{_suffix}")(_fourier("fftn", _rank))
    converts(f"IFFT{_suffix}")(_fourier("ifftn", _rank))
    converts(f"RFFT{_suffix}")(_real_fourier("rfftn", _rank))
    converts(f"IRFFT{_suffix}")(_real_fourier("irfftn", _rank))
