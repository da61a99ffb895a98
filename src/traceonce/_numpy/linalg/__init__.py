"""`numpy.linalg`."""

from traceonce._numpy.linalg import decompositions, norms, products  # noqa: F401
