"""Array creation routines."""

from traceonce._numpy.creation import constructors, conversions, diagonals, grids, ranges  # noqa: F401
