"""SciPy's special functions, distances and distributions. None of this imports SciPy."""

from traceonce._numpy.scipy import exponentials, special

__all__ = ["exponentials", "special"]
