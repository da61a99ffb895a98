"""The densities of `scipy.stats.dirichlet` and `multinomial`, frozen or not."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._ir.graph.types import FLOAT32, FLOAT64
from traceonce._numpy.composing import arange, checked, conformed
from traceonce._numpy.registry import is_at_least, unsupported
from traceonce._numpy.values import as_array, error
from traceonce._scipy.special.functions import real, wide
from traceonce._scipy.stats.multivariate import Frozen, register, squeezed
from traceonce._scipy.stats.vectors import log_dirichlet, log_multinomial


class FrozenDirichlet(Frozen):
    """Stands for `dirichlet(alpha)`. The first axis of a point holds its components."""

    def __init__(self, alpha: Any) -> None:
        alpha = real(alpha)
        if alpha.ndim != 1:
            raise error(ValueError, "Parameter vector 'a' must be one dimensional")
        self.alpha = checked(
            alpha, ~(alpha <= 0), ValueError, "All parameters must be greater than 0"
        )

    def _completed(self, x: Any) -> Any:
        """The points, with their last component if it was left out."""
        count, given = self.alpha.shape[0], x.shape[0]
        message = "Vector 'x' must have as many entries as 'a', or one fewer"
        x = checked(x, (given == count) | (given + 1 == count), ValueError, message)
        return np.concatenate([x, 1 - x.sum(0, keepdims=True)])[arange(count)]

    def logpdf(self, x: Any) -> Any:
        x = real(x)
        if x.ndim not in (1, 2):
            raise unsupported("scipy.stats.dirichlet of points that are not a vector or a matrix")
        x, alpha = self._completed(x), self.alpha[(..., *[None] * (x.ndim - 1))]
        faults = {
            "Each entry in 'x' must be between zero and one": (x < 0) | (x > 1),
            "Each entry in 'x' must be greater than zero if its alpha is less than one": (
                (x == 0) & (alpha < 1)
            ),
            "The input vector 'x' must lie within the normal simplex": abs(x.sum(0) - 1.0) > 1e-9,
        }
        value = log_dirichlet(x.T, self.alpha)
        for message, is_faulty in faults.items():
            value = checked(value, ~is_faulty, ValueError, message)
        return squeezed(as_array(value))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


class FrozenMultinomial(Frozen):
    """Stands for `multinomial(n, p)`. The last axis of `p` and of a point holds the classes."""

    def __init__(self, n: Any, p: Any) -> None:
        if not (p := real(p)).ndim:
            raise unsupported("scipy.stats.multinomial of a number for `p`")
        tolerance = 10 * float(np.finfo(np.result_type(p.dtype, FLOAT32)).eps)
        self.n, self.p = real(n).astype(int), p.astype(FLOAT64)
        is_off = abs(1 - self.p.sum(-1)) > tolerance
        if not is_at_least("scipy", 1, 18):  # Until then, the last class took what was left.
            is_last = arange(p.shape[-1]) == p.shape[-1] - 1
            rest = 1 - np.where(is_last, 0, self.p).sum(-1, keepdims=True)
            self.p, is_off = np.where(as_array(is_off)[..., None] & is_last, rest, self.p), False
        self.npcond = is_off | (self.n < 0) | ((self.p < 0) | (self.p > 1)).any(-1)

    def logpmf(self, x: Any) -> Any:
        if not (x := real(x)).ndim:
            raise error(ValueError, "x must be an array.")
        shape = (*x.shape[:-1], self.p.shape[-1])
        x = conformed(x, shape, "Size of each quantile should be size of p")
        counts = x.astype(int)
        is_outside = ((counts != x) | (counts < 0)).any(-1) | (counts.sum(-1) != self.n)
        value = np.where(is_outside, -np.inf, log_multinomial(counts, self.p))
        return np.where(self.npcond, np.nan, value)

    def pmf(self, x: Any) -> Any:
        return np.exp(self.logpmf(x))


def _copy_of_multinomial(frozen: Any) -> FrozenMultinomial:
    """SciPy has checked `p` already, with the tolerance of the dtype that it had then."""
    copy = FrozenMultinomial(frozen.n, frozen.p)
    copy.p, copy.npcond = wide(frozen.p), as_array(frozen.npcond)
    return copy


register(
    "dirichlet", FrozenDirichlet, "pdf", [[1, 1]], lambda frozen: FrozenDirichlet(frozen.alpha)
)
register("multinomial", FrozenMultinomial, "pmf", [1, [1]], _copy_of_multinomial)
