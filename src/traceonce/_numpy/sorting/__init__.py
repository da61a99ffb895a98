"""Sorting, searching and set routines."""

from traceonce._numpy.sorting import sets, sort  # noqa: F401
