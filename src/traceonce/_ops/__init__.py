"""The primitives, each with its rules side by side. Importing this registers all of them."""

from traceonce._ops import (
    contraction,
    control,
    custom,
    elementwise,
    host,
    indexing,
    reductions,
    shaping,
    unbroadcast,
    windows,
)

__all__ = [
    "contraction",
    "control",
    "custom",
    "elementwise",
    "host",
    "indexing",
    "reductions",
    "shaping",
    "unbroadcast",
    "windows",
]
