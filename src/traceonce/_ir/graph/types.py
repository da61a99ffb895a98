"""The types of nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Shape, Size

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

DTYPES: dict[str, DType] = {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
BOOL, INT64, FLOAT32, FLOAT64 = (DTYPES[name] for name in ("bool", "int64", "float32", "float64"))
COMPLEX128 = DTYPES["complex128"]
STRING: DType = np.dtype(object)
"""Each element is bytes or a str. No op converts a number to one, so no pointer can be forged."""
ELEMENTS = DTYPES | {"string": STRING}
MAX_RANK = 64
UNBOUNDED = 2**62 + 1
"""The leading size of a buffer, which grows as it is written. No real array is this long."""


def as_dtype(given: Any) -> DType:
    """`np.dtype`, with `STRING` for every way to name a string."""
    dtype = STRING if isinstance(given, str) and given == "string" else np.dtype(given)
    return STRING if dtype.kind in "OSUT" else dtype


@functools.lru_cache(maxsize=64)  # NumPy works out the name in Python.
def dtype_name(dtype: DType) -> str:
    """A dtype's key in `ELEMENTS`."""
    return "string" if dtype.hasobject else dtype.name


def is_inexact(dtype: DType) -> bool:
    """Whether a dtype is floating-point or complex, and so has derivatives."""
    return dtype.kind in "fc"


@dataclass(frozen=True, slots=True)
class ArrayType:
    """A dtype from `ELEMENTS` and a shape. NumPy's weak scalars are the tracer's concern."""

    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_buffer(self) -> bool:
        return self.shape[:1] == (UNBOUNDED,)

    def map_sizes(self, function: Callable[[Size], Size]) -> ArrayType:
        return ArrayType(self.dtype, tuple(map(function, self.shape))) if self.shape else self

    def show(self, name: Callable[[Any], str]) -> str:
        shape = ", ".join(
            "*" if size == UNBOUNDED else sizes.show(size, name) for size in self.shape
        )
        return f"{dtype_name(self.dtype)}[{shape}]"

    def __str__(self) -> str:
        return self.show(lambda symbol: f"s{symbol.serial}")


Type: TypeAlias = ArrayType | tuple[ArrayType, ...]
"""An op with several results has a tuple type, and only `Result` nodes may read it."""

SIZE = ArrayType(INT64)
FLAG = ArrayType(BOOL)
