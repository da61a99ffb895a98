"""`scipy.linalg`."""

from traceonce._scipy.linalg import solves, special_matrices, spectra  # noqa: F401
