"""The primitives, each with its rules side by side. Importing this registers all of them."""

from traceonce._ops import (
    complex_numbers,
    contraction,
    control,
    convolution,
    counters,
    custom,
    elementwise,
    fourier,
    host,
    indexing,
    linalg,
    reductions,
    shaping,
    state,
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
    "fourier",
    "host",
    "indexing",
    "linalg",
    "reductions",
    "shaping",
    "state",
    "unbroadcast",
    "windows",
]
