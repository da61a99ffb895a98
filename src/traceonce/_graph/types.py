"""The types of nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from traceonce._graph import sizes
from traceonce._graph.sizes import Shape, Size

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
MAX_RANK = 64


def is_inexact(dtype: DType) -> bool:
    """Whether values of a dtype are rounded, and have derivatives."""
    return dtype.kind in "fc"


@dataclass(frozen=True, slots=True)
class ArrayType:
    """A dtype from `DTYPES` and a shape. NumPy's weak scalars are the tracer's concern."""

    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def map_sizes(self, function: Callable[[Size], Size]) -> ArrayType:
        return ArrayType(self.dtype, tuple(map(function, self.shape)))

    def show(self, name: Callable[[Any], str]) -> str:
        return f"{self.dtype}[{', '.join(sizes.show(size, name) for size in self.shape)}]"

    def __str__(self) -> str:
        return self.show(lambda symbol: f"s{symbol.serial}")


Type: TypeAlias = ArrayType | tuple[ArrayType, ...]
"""An op with several results has a tuple type, and only `Result` nodes may read it."""

SIZE = ArrayType(INT64)
FLAG = ArrayType(BOOL)
