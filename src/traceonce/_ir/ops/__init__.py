"""The primitives, each with its rules side by side. Importing this registers all of them."""

from traceonce._ir.ops import (  # noqa: F401
    bits,
    buffers,
    complex_numbers,
    contraction,
    control,
    convolution,
    counters,
    custom,
    effects,
    elementwise,
    fourier,
    indexing,
    linalg,
    reductions,
    searching,
    shaping,
    strings,
    unbroadcast,
    windows,
)
