"""NumPy's functions in terms of ops. Importing this teaches traced values all of them."""

from traceonce._numpy import (
    creation,
    einsum,
    elementwise,
    indexing,
    joins,
    operators,
    products,
    reductions,
    selecting,
    shaping,
)

__all__ = [
    "creation",
    "einsum",
    "elementwise",
    "indexing",
    "joins",
    "operators",
    "products",
    "reductions",
    "selecting",
    "shaping",
]
