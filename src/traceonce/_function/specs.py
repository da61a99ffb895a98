"""Descriptions of arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from traceonce._ir.graph.types import ELEMENTS, DType, as_dtype, dtype_name


class TensorSpec:
    """The shape and dtype of an array.

    A size is an int, None for any size, or a name. Sizes of one name are equal.
    For strings the dtype is `bytes`, `str` or "string", each of which takes both kinds.
    """

    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(
        self,
        shape: Iterable[int | str | None],
        dtype: DTypeLike = np.float32,
        name: str | None = None,
    ) -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise TypeError(
                f"a shape is a sequence of sizes, such as (None, 3) or ('n',), not {shape!r}"
            )
        self._shape, self._name = tuple(map(_size, shape)), name
        given = as_dtype(dtype)
        if dtype_name(given) not in ELEMENTS:
            raise TypeError(f"the dtype {given} is not one of {', '.join(ELEMENTS)}")
        self._dtype = ELEMENTS[dtype_name(given)]

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def name(self) -> str | None:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorSpec, (self.shape, self.dtype, self.name)

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"TensorSpec({self.shape}, {dtype_name(self.dtype)}{name})"


def _size(size: Any) -> int | str | None:
    if size is None or (isinstance(size, str) and size):
        return size
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a size is an int, None or a name, not {size!r}")
    if not 0 <= operator.index(size) < 2**63:
        raise ValueError(f"a size cannot be {size}. Write None for a size that may be anything")
    return operator.index(size)
