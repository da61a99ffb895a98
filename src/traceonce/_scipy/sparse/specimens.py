"""Asks SciPy for a result's class and dtypes, by the same call on tiny operands.

They depend on the operands' formats in ways that change between its versions. The call also raises
what SciPy would for such types and options.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, supported_dtype
from traceonce._ir.graph.types import DType
from traceonce._scipy.sparse.matrix import CLASSES, SparseMatrix, unsupported

_ORDER = 4
"""The size of a specimen. Less than half of a sparse one is filled, or `kron` would use blocks."""


class SparseType(NamedTuple):
    name: str
    dtype: DType
    index_dtype: DType

    @property
    def format(self) -> str:
        return self.name[:3]

    @classmethod
    def of(cls, real: Any) -> SparseType:
        if (name := type(real).__name__) not in CLASSES:
            raise unsupported(f"a result that is a {name}")
        index = getattr(real, {"coo": "row", "dia": "offsets"}.get(name[:3], "indices"))
        return cls(name, supported_dtype(real.dtype), supported_dtype(index.dtype))


def specimen(value: Any) -> Any:
    """A small real value of the same type."""
    if type(value) is SparseMatrix:
        real = value.__class__(np.eye(_ORDER, dtype=value._values.dtype))
        if value._format == "coo":
            real.coords = tuple(x.astype(value._index[0].dtype) for x in real.coords)
        elif value._format != "dia":
            real.indices = real.indices.astype(value._index[0].dtype)
            real.indptr = real.indptr.astype(value._index[1].dtype)
        return real
    if type(value) is Tracer and kind_of(value) is not Kind.ARRAY:
        return value.__class__(1)
    return np.ones((_ORDER,) * value.ndim, value.dtype) if isinstance(value, np.ndarray) else value


def result_type(function: Any, *operands: Any, **options: Any) -> SparseType:
    """The type of the sparse matrix that a function gives."""
    return SparseType.of(function(*map(specimen, operands), **options))
