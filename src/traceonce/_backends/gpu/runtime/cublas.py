"""Matrix products by NVIDIA's cuBLAS. Its few calls are made through ctypes."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from traceonce._backends.gpu.runtime.driver import BlasProduct
from traceonce._errors import DeviceError
from traceonce._ir.graph.types import FLOAT32, FLOAT64, DType

_ALLOC_FAILED = 3
_GEMMS: dict[DType, tuple[str, Any]] = {
    FLOAT32: ("cublasSgemmStridedBatched_64", ctypes.c_float),
    FLOAT64: ("cublasDgemmStridedBatched_64", ctypes.c_double),
}


class _Matrix(NamedTuple):
    """Matrices as BLAS takes them, in column-major order."""

    address: int
    leading: int
    """The elements from one stored column to the next."""
    stride: int


class _GemmFunction(NamedTuple):
    """The arguments of a strided, batched `c = a @ b`, under their names in BLAS."""

    transposes: tuple[bool, bool]
    m: int
    n: int
    k: int
    a: _Matrix
    b: _Matrix
    c: _Matrix


def column_major(product: BlasProduct, result: int, left: int, right: int) -> _GemmFunction:
    """BLAS reads a matrix in C order as its transpose, so ask for `right.T @ left.T`."""
    rows, inner, columns = product.rows, product.inner, product.columns
    left_is_transposed, right_is_transposed = product.is_transposed
    return _GemmFunction(
        (right_is_transposed, left_is_transposed),
        m=columns,
        n=rows,
        k=inner,
        a=_Matrix(right, inner if right_is_transposed else columns, product.strides[1]),
        b=_Matrix(left, rows if left_is_transposed else inner, product.strides[0]),
        c=_Matrix(result, columns, rows * columns),
    )


class Cublas:
    """A handle on one stream, to be made and used while that stream's context is current.

    It keeps the default math mode, in which float32 is never rounded to TF32.
    """

    def __init__(self, stream: int) -> None:
        """Raises `DeviceError` if cuBLAS is not installed, or does not suit the driver."""
        self._library, self._handle = _load(), c_void_p()
        self._check(self._library.cublasCreate_v2(ctypes.byref(self._handle)))
        self._check(self._library.cublasSetStream_v2(self._handle, stream))

    def multiply(self, product: BlasProduct, result: int, left: int, right: int) -> None:
        name, real = _GEMMS[product.dtype]
        transposes, m, n, k, a, b, c = column_major(product, result, left, right)
        # With a beta of 0 the result's old contents are not read, so a NaN there does no harm.
        alpha, beta = ctypes.byref(real(1)), ctypes.byref(real(0))
        arguments = *transposes, m, n, k, alpha, *a, *b, beta, *c, product.batch
        self._check(getattr(self._library, name)(self._handle, *arguments))

    def _check(self, status: int) -> None:
        if status:
            kind = MemoryError if status == _ALLOC_FAILED else DeviceError
            raise kind(f"cuBLAS: {self._library.cublasGetStatusName(status).decode()}")


def _load() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        gemms = [getattr(library, name) for name, _ in _GEMMS.values()]
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"cuBLAS 12 or later cannot be loaded ({error})") from None
    sizes, operand = [c_int64] * 3, [c_void_p, c_int64, c_int64]
    for gemm in gemms:
        gemm.argtypes = [
            *(c_void_p, c_int, c_int, *sizes),
            *(c_void_p, *operand, *operand),
            *(c_void_p, *operand, c_int64),
        ]
    library.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
    library.cublasGetStatusName.restype = c_char_p
    return library
