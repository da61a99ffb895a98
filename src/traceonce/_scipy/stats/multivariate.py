"""The density of `scipy.stats.multivariate_normal`, and what multivariate distributions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import Surrogate, stop_gradient
from traceonce._ir.ops.linalg.functions import PseudoInverse
from traceonce._ir.ops.linalg.matrices import mirrored
from traceonce._numpy.composing import arange, checked, conformed, decide_rare, filled
from traceonce._numpy.linalg.checked import require_that
from traceonce._numpy.registry import implements, invoke, unsupported, when_imported
from traceonce._numpy.values import error, result
from traceonce._scipy.linalg.operands import finite
from traceonce._scipy.linalg.solves import solve_triangular
from traceonce._scipy.special.functions import wide

_LOG_TWO_PI = math.log(2 * math.pi)
_CUTOFF = 1e6 * float(np.finfo(np.float64).eps)
"""SciPy takes an eigenvalue to be 0 up to this fraction of the largest."""


class Frozen:
    """The base of what stands for a frozen distribution. Its other methods need Python."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"`{name}` of a frozen distribution with traced parameters")


class FrozenMultivariateNormal(Frozen):
    """Stands for `multivariate_normal(mean, cov)`."""

    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        if hasattr(type(cov), "whiten"):
            raise unsupported("a scipy.stats.Covariance")
        self.allow_singular = bool(allow_singular)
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
        density = self._on_its_support if self.allow_singular else self._by_cholesky
        return squeezed(density(x - self.mean))

    def _by_cholesky(self, offsets: Any) -> Any:
        factor = np.linalg.cholesky(self.cov)
        # Rounding can give a singular matrix a factor. No pivot is below the least eigenvalue.
        is_singular = factor.diagonal() ** 2 <= _CUTOFF * self.cov.diagonal().max()
        message = "When `allow_singular is False`, the input matrix must be positive definite."
        factor = result(require_that(node_of(factor), node_of(~is_singular.any()), message))
        whitened = solve_triangular(
            factor, offsets.reshape(-1, self.dim).T, lower=True, check_finite=False
        )
        squares = (whitened * whitened).sum(axis=0).reshape(offsets.shape[:-1])
        return -0.5 * squares - (np.log(factor.diagonal()).sum() + self.dim * (_LOG_TWO_PI / 2))

    def _on_its_support(self, offsets: Any) -> Any:
        """The density within the range of `cov`, with the derivatives at a constant rank.

        The eigenvectors are held constant, since they have none at repeated eigenvalues.
        """
        cov = mirrored(finite(node_of(self.cov)), lower=True)
        values, basis = np.linalg.eigh(result(stop_gradient(cov)))
        cutoff = _CUTOFF * abs(values).max()
        message = "The input matrix must be symmetric positive semidefinite."
        values = checked(values, values >= -cutoff, ValueError, message)
        is_kept, identity = values > cutoff, arange(self.dim)[:, None] == arange(self.dim)

        def diagonal(elements: Any) -> Node:
            return node_of(np.where(identity & is_kept, elements, 0))

        rotated = Surrogate()(diagonal(values), node_of(basis.T @ result(cov) @ basis))
        inverse = result(PseudoInverse()(diagonal(1 / values), rotated))
        # With ones for the eigenvalues that are 0, the determinant is the product of the others.
        inside = inverse @ result(rotated)
        completed = inside @ result(rotated) @ inside + (identity - inside)
        logarithm = np.log(np.where(is_kept, values, 1)).sum()
        logarithm = result(
            Surrogate()(node_of(logarithm), node_of(np.linalg.slogdet(completed)[1]))
        )

        offsets = offsets @ basis
        squares = ((offsets @ inverse) * offsets).sum(-1)
        distance = np.sqrt((np.where(is_kept, 0, offsets) ** 2).sum(-1))
        is_inside = is_kept.all() | (distance < 1e3 * cutoff)
        return np.where(
            is_inside, -0.5 * (squares + logarithm + is_kept.sum() * _LOG_TWO_PI), -np.inf
        )

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


def squeezed(values: Any) -> Any:
    """The values without their axes of size 1, as SciPy returns them."""
    for axis in reversed(range(values.ndim)):
        is_single, values = decide_rare(
            values.shape[axis] == 1, values, "the density at a single point"
        )
        values = values.squeeze(axis) if is_single else values
    return values[()]


def register(
    name: str,
    stand_in: type[Frozen],
    density: str,
    example: list[Any],
    copy: Callable[[Any], Frozen],
) -> None:
    """Register a distribution, and its density and the logarithm of that, frozen or not.

    `example` holds parameters to freeze it with, since the class that results has no public name.
    `copy` makes the stand-in for an instance of that class.
    """

    def direct(method: str, /, x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(invoke(f"scipy.stats.{name}", stand_in, args, kwargs), method)(x)

    def of_frozen(method: str, frozen: Any, /, x: Any) -> Any:
        return getattr(copy(frozen), method)(x)

    def register_frozen(distribution: Any) -> None:
        frozen = type(distribution(*example))
        for method in methods:
            if (function := getattr(frozen, method, None)) is not None:
                implements(function)(functools.partial(of_frozen, method))

    methods = (density, f"log{density}")
    implements(f"scipy.stats.{name}")(stand_in)
    for method in methods:
        implements(f"scipy.stats.{name}.{method}")(functools.partial(direct, method))
    when_imported(f"scipy.stats.{name}", register_frozen)


register(
    "multivariate_normal",
    FrozenMultivariateNormal,
    "pdf",
    [],
    lambda frozen: FrozenMultivariateNormal(frozen.mean, frozen.cov, frozen.allow_singular),
)
