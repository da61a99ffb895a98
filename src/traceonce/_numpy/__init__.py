"""NumPy's functions in terms of ops. Importing this teaches traced values all of them."""

from traceonce._numpy import (
    complex_numbers,
    creation,
    einsum,
    elementwise,
    fourier,
    indexing,
    joins,
    operators,
    products,
    reductions,
    selecting,
    shaping,
)

__all__ = [
    "complex_numbers",
    "creation",
    "einsum",
    "elementwise",
    "fourier",
    "indexing",
    "joins",
    "operators",
    "products",
    "reductions",
    "selecting",
    "shaping",
]
