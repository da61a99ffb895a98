"""The normal that maximises the evidence lower bound (ELBO), averaged over one fixed set of draws.

Fixed draws make it an ordinary optimisation, with a test of convergence and no step size to tune
(Giordano, Ingram and Broderick, "Black box variational inference with a deterministic objective").
"""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce.prob._approximations.density import Density
from traceonce.prob._approximations.lbfgs import ascend
from traceonce.prob._approximations.mode import Gaussian

_ROUNDS, _STEPS = 20, 30
_PAIRS, _PAIRS_PER_PARAMETER = 250, 5
_EXACT, _CLOSE = 1e-4, 2e-2
"""Slopes of the ELBO, in standard deviations. With kinks the first cannot be reached."""


def maximize_elbo(
    density: Density, normal: Gaussian, rng: np.random.Generator
) -> tuple[Gaussian, np.ndarray]:
    """The best normal of the start's kind, and for each coordinate whether it has not settled."""
    size, is_dense = len(normal.mean), normal.factor.ndim == 2
    noise = _matched_noise(rng, size, is_dense)
    if is_dense:
        normal = normal._replace(factor=np.linalg.qr(normal.factor.T).R.T)
    normal, value = _narrowed(density, normal, noise), -np.inf
    for _ in range(_ROUNDS):
        elbo = _Elbo(density, normal, noise)
        point = ascend(elbo, np.zeros(elbo.size), _STEPS, _EXACT / 10)
        normal, before = elbo.normal_at(point.position), value
        value, gradient = _Elbo(density, normal, noise)(np.zeros(elbo.size))
        if not np.abs(gradient).max() > _EXACT or not value > before + 1e-8:
            break
    return normal, ~(np.abs(gradient[: 2 * size]).reshape(2, size) < _CLOSE).all(0)


def _matched_noise(rng: np.random.Generator, size: int, is_dense: bool) -> np.ndarray:
    """Draws with exactly the first three moments of a standard normal, which then fits exactly."""
    half = rng.standard_normal((max(_PAIRS, _PAIRS_PER_PARAMETER * size * is_dense), size))
    half = np.linalg.qr(half)[0] if size <= len(half) else half
    half /= np.sqrt(np.mean(half**2, axis=0))
    return np.concatenate([half, -half])


def _narrowed(density: Density, normal: Gaussian, noise: np.ndarray) -> Gaussian:
    """Halve the spread for as long as that helps, or some draw has no density."""
    best = density(normal.at(noise))[0].mean()
    for _ in range(100):
        narrower = normal._replace(factor=normal.factor / 2)
        value = density(narrower.at(noise))[0].mean()
        if best > value - len(normal.mean) * np.log(2):
            break
        normal, best = narrower, value
    return normal


class _Elbo:
    """A function of a change to a normal, in that normal's own standard coordinates.

    The change is a shift, the logarithms of scales, and for a dense factor what is below them.
    """

    def __init__(self, density: Density, normal: Gaussian, noise: np.ndarray) -> None:
        self._density, self._normal, self._noise = density, normal, noise
        self._count, self._is_dense = len(normal.mean), normal.factor.ndim == 2
        self._below = np.tril_indices(self._count * self._is_dense, -1)
        self.size = 2 * self._count + len(self._below[0])

    def normal_at(self, change: np.ndarray) -> Gaussian:
        shift, log_scales, below = np.split(change, [self._count, 2 * self._count])
        if not self._is_dense:
            return Gaussian(self._normal.at(shift), self._normal.factor * np.exp(log_scales))
        triangle = np.diag(np.exp(log_scales))
        triangle[self._below] = below
        return Gaussian(self._normal.at(shift), self._normal.factor @ triangle)

    def __call__(self, change: np.ndarray) -> tuple[Any, np.ndarray]:
        normal, noise = self.normal_at(change), self._noise
        values, gradients = self._density(normal.at(noise))
        slopes = self._normal.pulled_back(gradients)
        by_scales = np.mean(slopes * noise, axis=0) * np.exp(change[self._count : 2 * self._count])
        by_below = (slopes.T @ noise / len(noise))[self._below] if self._is_dense else []
        entropy = np.log(np.abs(np.diag(normal.factor) if self._is_dense else normal.factor)).sum()
        gradient = np.concatenate([slopes.mean(0), by_scales + 1, by_below])
        value = values.mean() + entropy
        return value if np.isfinite(value) and np.isfinite(gradient).all() else -np.inf, gradient
