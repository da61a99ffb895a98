"""`numpy.linalg` and `scipy.linalg`. Importing this registers their functions."""

from traceonce._numpy.linalg import (
    norms,
    of_numpy,
    products,
    scipy_solves,
    scipy_spectra,
    special_matrices,
)

__all__ = ["norms", "of_numpy", "products", "scipy_solves", "scipy_spectra", "special_matrices"]
