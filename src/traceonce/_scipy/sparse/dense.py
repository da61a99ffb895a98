"""The proxy for an `np.matrix` that a sparse matrix returns, such as the sums of its rows."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from traceonce._scipy.sparse.matrix import Opaque, SparseMatrix, unsupported


class DenseMatrix(Opaque):
    """An `np.matrix`, with only the arithmetic that is elementwise."""

    def __init__(self, values: Any) -> None:
        self._values = values

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.matrix

    def _parts(self) -> dict[Any, Any]:
        return {"values": self._values}

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        values = parts["values"]
        return cls(values) if getattr(values, "ndim", None) == 2 else values

    def _plain(self) -> Any:
        return self._values

    def _box(self, given: Mapping[Any, Any]) -> Any:
        return self._values.view(np.matrix)

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name not in ("numpy.asarray", "numpy.array", "numpy.ravel"):
            raise unsupported(f"{name} of an np.matrix that has not been through np.asarray")
        first = args[0] if args else None
        if type(first) is not DenseMatrix:
            raise unsupported(f"this call of {name} on an np.matrix")
        return function(first._values, *args[1:], **kwargs)

    @property
    def shape(self) -> Any:
        return self._values.shape

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def A(self) -> Any:
        return self._values

    @property
    def A1(self) -> Any:
        return self._values.ravel()


def elements_of(value: Any) -> Any:
    """An operand of an elementwise operation, in which an `np.matrix` acts as an array."""
    return value._values if type(value) is DenseMatrix else value


def _define_operator(function: Any) -> None:
    def apply(left: Any, right: Any) -> DenseMatrix:
        operands = elements_of(left), elements_of(right)
        kinds = int | float | complex | np.number | np.ndarray
        if not all(isinstance(each, kinds) and np.ndim(each) <= 2 for each in operands):
            raise unsupported("this arithmetic with an np.matrix")
        return DenseMatrix(function(*operands))

    setattr(DenseMatrix, f"__{function.__name__}__", apply)
    setattr(DenseMatrix, f"__r{function.__name__}__", lambda self, other: apply(other, self))
    setattr(DenseMatrix, f"__i{function.__name__}__", DenseMatrix._refuse)


for _function in (operator.add, operator.sub, operator.truediv):
    _define_operator(_function)


def dense_like(matrix: SparseMatrix, values: Any) -> Any:
    """A dense result in the class that goes with a sparse matrix's."""
    return DenseMatrix(values) if matrix._name.endswith("matrix") else values
