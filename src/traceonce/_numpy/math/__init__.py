"""Mathematical functions."""

from traceonce._numpy.math import (  # noqa: F401
    bits,
    complex_numbers,
    differences,
    einsum,
    elementwise,
    nans,
    products,
    reductions,
    signals,
)
