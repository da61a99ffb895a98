"""NumPy's functions in terms of ops. Importing this teaches traced values all of them."""

from traceonce._numpy import (  # noqa: F401
    creation,
    fft,
    functional,
    indexing,
    linalg,
    logic,
    manipulation,
    math,
    polynomial,
    python,
    sorting,
    statistics,
)
