"""The primitives, each with its rules side by side. Importing this registers all of them."""

from traceonce._ops import (
    contraction,
    control,
    elementwise,
    host,
    indexing,
    reductions,
    shaping,
    unbroadcast,
)

__all__ = [
    "contraction",
    "control",
    "elementwise",
    "host",
    "indexing",
    "reductions",
    "shaping",
    "unbroadcast",
]
