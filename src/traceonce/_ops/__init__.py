"""The primitives, each with its rules side by side. Importing this registers all of them."""

from traceonce._ops import (
    complex_numbers,
    contraction,
    control,
    convolution,
    counters,
    custom,
    elementwise,
    host,
    indexing,
    linalg,
    reductions,
    shaping,
    unbroadcast,
    windows,
)

__all__ = [
    "complex_numbers",
    "contraction",
    "control",
    "convolution",
    "counters",
    "custom",
    "elementwise",
    "host",
    "indexing",
    "linalg",
    "reductions",
    "shaping",
    "unbroadcast",
    "windows",
]
