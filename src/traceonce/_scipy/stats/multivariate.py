"""The density of `scipy.stats.multivariate_normal`, through a Cholesky factor."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, conformed, decide_rare, filled
from traceonce._numpy.registry import implements, unsupported, when_imported
from traceonce._numpy.values import error
from traceonce._scipy.linalg.solves import solve_triangular
from traceonce._scipy.special.functions import wide


class FrozenMultivariateNormal:
    """Stands for `multivariate_normal(mean, cov)`. A singular `cov` always raises."""

    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        if hasattr(type(cov), "whiten"):
            raise unsupported("a scipy.stats.Covariance")
        cov = wide(1 if cov is None else cov)
        if mean is None:
            mean = filled(cov.shape[0] if cov.ndim > 1 else 1, 0, np.float64)
        self.mean = np.atleast_1d(wide(mean))
        if self.mean.ndim != 1:
            raise error(ValueError, "Array 'mean' must be a vector")
        self.dim = self.mean.shape[0]
        if cov.ndim < 2:
            cov = np.where(arange(self.dim)[:, None] == arange(self.dim), cov, 0)
        self.cov = conformed(
            cov, (self.dim, self.dim), "Array 'cov' must be square, and fit 'mean'"
        )

    def logpdf(self, x: Any) -> Any:
        x = np.atleast_1d(wide(x))
        if x.ndim == 1:
            are_scalars, x = decide_rare(self.dim == 1, x, "a multivariate normal of one variable")
            x = x[:, None] if are_scalars else x
        factor = np.linalg.cholesky(self.cov)
        offsets = x - self.mean
        whitened = solve_triangular(
            factor, offsets.reshape(-1, self.dim).T, lower=True, check_finite=False
        )
        squares = (whitened * whitened).sum(axis=0).reshape(offsets.shape[:-1])
        constant = np.log(factor.diagonal()).sum() + self.dim * (math.log(2 * math.pi) / 2)
        return _squeezed(-0.5 * squares - constant)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


def _squeezed(values: Any) -> Any:
    """The values without their axes of size 1, as SciPy returns them."""
    for axis in reversed(range(values.ndim)):
        is_single, values = decide_rare(
            values.shape[axis] == 1, values, "the density at a single point"
        )
        values = values.squeeze(axis) if is_single else values
    return values[()]


def _density(method: str, /, x: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(FrozenMultivariateNormal(*args, **kwargs), method)(x)


def _frozen_density(method: str, frozen: Any, /, x: Any) -> Any:
    return getattr(FrozenMultivariateNormal(frozen.mean, frozen.cov), method)(x)


def _register_frozen(multivariate_normal: Any) -> None:
    """Register the methods of the frozen class, which has no public name."""
    frozen = type(multivariate_normal())
    for method in ("pdf", "logpdf"):
        if (function := getattr(frozen, method, None)) is not None:
            implements(function)(functools.partial(_frozen_density, method))


implements("scipy.stats.multivariate_normal")(FrozenMultivariateNormal)
for _method in ("pdf", "logpdf"):
    implements(f"scipy.stats.multivariate_normal.{_method}")(functools.partial(_density, _method))
when_imported("scipy.stats.multivariate_normal", _register_frozen)
