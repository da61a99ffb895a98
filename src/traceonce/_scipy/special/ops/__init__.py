"""Special functions as ops, each with its exact derivatives and a formula to compute it.

Start at `base.py`, which has the op and the decorator that defines a function. `iteration.py` has
series, continued fractions and root finding, and `coefficients.py` the fitted polynomials. Each
other file is one family of functions. Importing this package registers them all.
"""

from traceonce._scipy.special.ops import (
    bessel,
    gamma,
    gaussian,
    incomplete_beta,
    incomplete_gamma,
    logarithmic,
)

__all__ = ["bessel", "gamma", "gaussian", "incomplete_beta", "incomplete_gamma", "logarithmic"]
