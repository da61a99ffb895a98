"""Array creation routines.

`constructors.py` makes arrays from shapes and lists, and `conversions.py` from other arrays.
`ranges.py` and `grids.py` are the numerical ranges, and `diagonals.py` builds matrices.
"""

from traceonce._numpy.creation import constructors, conversions, diagonals, grids, ranges  # noqa: F401
