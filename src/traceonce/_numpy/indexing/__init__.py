"""Indexing routines."""

from traceonce._numpy.indexing import selecting, subscripts, take_put  # noqa: F401
