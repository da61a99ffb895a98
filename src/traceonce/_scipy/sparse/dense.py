"""The proxy for an `np.matrix` that a sparse matrix returns, as far as turning it into an array."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from traceonce._scipy.sparse.matrix import Opaque, SparseMatrix, unsupported


class DenseMatrix(Opaque):
    """An `np.matrix`, whose arithmetic is refused."""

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
    def A(self) -> Any:
        return self._values

    @property
    def A1(self) -> Any:
        return self._values.ravel()


def dense_like(matrix: SparseMatrix, values: Any) -> Any:
    """A dense result in the class that goes with a sparse matrix's."""
    return DenseMatrix(values) if matrix._name.endswith("matrix") else values
