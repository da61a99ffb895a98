"""SciPy's special functions, distances and distributions. None of this imports SciPy."""

from traceonce._numpy.scipy import distances, exponentials, multivariate, special, stats

__all__ = ["distances", "exponentials", "multivariate", "special", "stats"]
