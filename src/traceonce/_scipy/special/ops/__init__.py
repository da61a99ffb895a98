"""Special functions as ops, each with its slopes and its formula. Importing this registers them."""

from traceonce._scipy.special.ops import (
    bessel,
    gamma,
    gaussian,
    incomplete_beta,
    incomplete_gamma,
    logarithmic,
)

__all__ = ["bessel", "gamma", "gaussian", "incomplete_beta", "incomplete_gamma", "logarithmic"]
