"""`scipy.stats`."""

from traceonce._scipy.stats import methods, multivariate  # noqa: F401
