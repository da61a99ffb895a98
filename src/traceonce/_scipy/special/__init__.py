"""`scipy.special`."""

from traceonce._scipy.special import exponentials, functions  # noqa: F401
