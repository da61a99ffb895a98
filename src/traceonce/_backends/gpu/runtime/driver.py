"""What the backend needs of CUDA or OpenCL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from traceonce._backends.gpu.c.dialects import Dialect
from traceonce._ir.graph.types import Array, DType

Block: TypeAlias = Any
"""A driver's own object for some device memory, which is freed along with the object."""


class BlasProduct(NamedTuple):
    """A batch of matrix products in C order. A stride of 0 uses one matrix for them all."""

    dtype: DType
    batch: int
    rows: int
    inner: int
    columns: int
    strides: tuple[int, int]
    """The elements from one left matrix to the next, and the same for the right ones."""
    is_transposed: tuple[bool, bool]
    """For each side, whether memory holds the transposes of its matrices."""


class Driver(Protocol):
    """One device, with one queue that runs its work in order.

    Any thread may call it, though only one at a time. It raises `MemoryError` if the device is
    full, and `DeviceError` for every other failure. No count of bytes or of groups is ever 0.
    """

    description: str
    dialect: Dialect
    memory_size: int
    has_float64: bool
    has_blas: bool
    """Whether `multiply` can be used."""

    def expect_others(self) -> None:
        """Have the next work wait for other libraries, if they may have written to our arrays."""

    def allocate(self, nbytes: int) -> Block: ...

    def upload(self, target: Block, source: Array) -> None:
        """Copy a contiguous array. It may be changed or freed as soon as this returns."""

    def download(self, target: Array, source: Block) -> None:
        """Fill a contiguous array, after all earlier work."""

    def copy(self, target: Block, to: int, source: Block, start: int, nbytes: int) -> None: ...

    def clear(self, target: Block, start: int, nbytes: int) -> None:
        """Set some bytes to zero."""

    def compile(self, text: str, names: Sequence[str]) -> list[Any]:
        """An object for each of the named kernels of a module."""

    def launch(self, kernel: Any, groups: int, arguments: Sequence[Block | int | None]) -> None:
        """Queue work groups of `GROUP_SIZE` threads. An int is an i64, and None a null pointer."""

    def multiply(self, product: BlasProduct, result: Block, left: Block, right: Block) -> None:
        """Queue the vendor's matrix product, in float32 or float64. No size is 0."""

    def is_busy(self) -> bool:
        """Whether any work is still in the queue. This never blocks, and raises for failed work."""
