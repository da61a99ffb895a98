"""SciPy's functions in terms of ops. None of this imports SciPy."""

from traceonce._scipy import linalg, spatial, special, stats  # noqa: F401
