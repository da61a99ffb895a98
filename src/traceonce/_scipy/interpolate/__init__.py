"""`scipy.interpolate`: piecewise polynomials, B-splines, `interp1d` and regular grids.

An interpolator that is built from traced data is an object of ours, which stands in for SciPy's.
One of SciPy's own is turned into such an object when it is called on traced points. Start at
`interpolator.py`, which has what they share.
"""

from traceonce._scipy.interpolate import (  # noqa: F401
    bsplines,
    collocation,
    cubic,
    grids,
    interp1d,
    piecewise,
)
