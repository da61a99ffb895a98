"""NumPy's order of real numbers, in which NaN is last and -0.0 equals 0.0."""

from __future__ import annotations

import math

from traceonce._backends.gpu.c import dtypes
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.reductions import neutral

PRECEDES = "FUNCTION bool $PRECEDES($T x, $T y) { return $X < $Y || ($Y != $Y && $X == $X); }"
"""A template's helper. It takes elements as they are stored, so a sort never changes their bits."""


def order_words(dtype: DType) -> dict[str, str]:
    """The words of `PRECEDES`, and `$LAST`, which precedes nothing."""
    last = math.nan if dtype.kind == "f" else neutral("minimum", dtype)
    return {
        "T": dtypes.memory_type(dtype),
        "PRECEDES": f"precedes_{dtype.name}",
        "X": dtypes.from_memory("x", dtype),
        "Y": dtypes.from_memory("y", dtype),
        "LAST": dtypes.to_memory(dtypes.literal(last, dtype), dtype),
    }
