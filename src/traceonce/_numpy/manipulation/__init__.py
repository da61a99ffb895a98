"""Array manipulation routines."""

from traceonce._numpy.manipulation import editing, joining, padding, shaping  # noqa: F401
