"""Special functions as ops, each with its exact derivatives and a formula to compute it.

Start at `base.py`, which has the op and the decorator that defines a function. `iteration.py` has
series, continued fractions and root finding, and `coefficients.py` the fitted polynomials. Each
other file is one family of functions. Those that have no formula run through SciPy's own ufuncs:
`ufuncs.py` calls them, and `derivatives.py` and `bessel_derivatives.py` have their rules.
Importing this package registers them all.
"""

from traceonce._scipy.special.ops import (
    bessel,
    bessel_derivatives,
    derivatives,
    gamma,
    gaussian,
    incomplete_beta,
    incomplete_gamma,
    logarithmic,
)

__all__ = [
    "bessel",
    "bessel_derivatives",
    "derivatives",
    "gamma",
    "gaussian",
    "incomplete_beta",
    "incomplete_gamma",
    "logarithmic",
]
