"""Finds a mode whatever the scales of the parameters, and tells whether it is one.

Rounds of L-BFGS alternate with measuring the curvature, by differences of gradients. Each round
works in coordinates that the last curvature has made standard normal, and so do the differences
and every tolerance.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from traceonce.prob._approximations.density import Density
from traceonce.prob._approximations.lbfgs import Iterate, ascend

_ROUNDS, _STEPS = 15, 200
_DIFFERENCE = 1e-3
"""The step of a finite difference, in standard deviations."""
_PROBES = 16
_EXACT, _CLOSE = 1e-7, 1e-2
"""Distances to the mode, in standard deviations. Kinks and rounding can forbid the first."""
_LEAST_FALL, _MOST_FALL = 1e-3, 1e3
"""One standard deviation from its mode, a normal's log density has fallen by 0.5."""
_NEAR_EDGE, _AT_EDGE, _UNDERFLOW = 8.0, 20.0, 300.0
"""Coordinates of bounded variables. They are roughly the logarithm of the gap to the bound."""
_INSIDE = (-4.0, -2.0, 0.0, 1.0, 2.0, 4.0, 6.0, 8.0, 12.0, 16.0)


class Gaussian(NamedTuple):
    """The distribution of `mean + factor @ z`. A vector stands for a diagonal factor."""

    mean: np.ndarray
    factor: np.ndarray

    def at(self, z: np.ndarray) -> Any:
        return self.mean + (z * self.factor if self.factor.ndim == 1 else z @ self.factor.T)

    def pulled_back(self, gradient: np.ndarray) -> Any:
        """A gradient by the position as one by `z`."""
        return gradient * self.factor if self.factor.ndim == 1 else gradient @ self.factor


class Outcome(enum.IntEnum):
    """From best to worst."""

    MODE = enum.auto()
    ON_EDGE = enum.auto()
    UNBOUNDED = enum.auto()
    LEVEL = enum.auto()
    DEGENERATE = enum.auto()
    UNFINISHED = enum.auto()


class Search(NamedTuple):
    normal: Gaussian
    """Where the search ended, and the curvature there."""
    value: float
    outcome: Outcome
    culprits: np.ndarray
    """For each coordinate, whether it is to blame for the outcome."""


def search(density: Density, start: np.ndarray, is_bounded: np.ndarray, is_dense: bool) -> Search:
    """Climb from a start that has a finite density."""
    unit = np.eye(len(start)) if is_dense else np.ones(len(start))
    normal, value = Gaussian(start, unit), -np.inf
    for _ in range(_ROUNDS):
        before, position = value, normal.at(_climbed(density, normal).position)
        point = Iterate(position, *density(position))
        if (inside := _pulled_in(density, point, is_bounded)) is not point:
            point, normal = inside, normal._replace(factor=unit)
        position, value, gradient = point
        normal = _standardized(density, normal._replace(mean=position))
        if np.abs(normal.pulled_back(gradient)).max() < _EXACT or not value > before + 1e-10:
            break
    return Search(normal, value, *_judged(density, point, normal, is_bounded))


def _climbed(density: Density, normal: Gaussian) -> Iterate:
    def standard(z: np.ndarray) -> tuple[Any, np.ndarray]:
        value, gradient = density(normal.at(z))
        return value, normal.pulled_back(gradient)

    return ascend(standard, np.zeros(len(normal.mean)), _STEPS, _EXACT / 10)


def _pulled_in(density: Density, point: Iterate, is_bounded: np.ndarray) -> Iterate:
    """A higher point further from the bounds, if there is one.

    Without a Jacobian the density levels off towards a bound. A climb that has strayed there, as a
    scale does while the means are far off, feels no slope to bring it back.
    """
    for at in np.flatnonzero(_on_edge(density, point, is_bounded)):
        trials = np.tile(point.position, (len(_INSIDE), 1))
        trials[:, at] = np.sign(point.position[at]) * np.array(_INSIDE)
        values, gradients = density(trials)
        if values[best := values.argmax()] > point.value + _EXACT:
            point = Iterate(trials[best], values[best], gradients[best])
    return point


def _hessian_products(density: Density, normal: Gaussian, directions: np.ndarray) -> Any:
    """The negative Hessian by `z`, times each direction."""
    behind, ahead = (density(normal.at(sign * _DIFFERENCE * directions))[1] for sign in (-1, 1))
    return normal.pulled_back(behind - ahead) / (2 * _DIFFERENCE)


def _standardized(density: Density, normal: Gaussian) -> Gaussian:
    """The normal with the curvature at its mean, or with its magnitude where the sign is wrong."""
    size, is_dense = len(normal.mean), normal.factor.ndim == 2
    directions = (
        np.eye(size) if is_dense else np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, size))
    )
    for _ in range(12):
        products = _hessian_products(density, normal, directions)
        if (is_lost := ~np.isfinite(products).all(1)).any():
            change = np.where(is_lost, 0.01, 1.0) if is_dense else 0.01
            normal = normal._replace(factor=normal.factor * change)
            continue
        curvatures = (
            np.abs(np.diag(products)) if is_dense else np.sqrt(np.mean(products**2, axis=0))
        )
        if is_dense and curvatures.max() < 1e4:  # Beyond that, the steps were too long to trust.
            curvatures, axes = np.linalg.eigh((products + products.T) / 2)
            factor = normal.factor @ (axes * _scales(curvatures)) @ axes.T
        else:
            factor = normal.factor * _scales(curvatures)
        normal = normal._replace(factor=factor)
        if np.abs(np.log(_scales(curvatures))).max() < 0.5:
            break
    return normal


def _scales(curvatures: np.ndarray) -> Any:
    return np.clip(np.abs(curvatures), 1e-6, 1e12) ** -0.5


def _judged(
    density: Density, point: Iterate, normal: Gaussian, is_bounded: np.ndarray
) -> tuple[Outcome, np.ndarray]:
    position, _, gradient = point
    # At a true mode so far out, the slope is rounding. One that lasts can lead to underflow.
    is_steep = (abs(gradient) > 0.2) | (abs(position) > _UNDERFLOW) & (abs(gradient) > _LEAST_FALL)
    if (is_rising := is_bounded & (abs(position) > _AT_EDGE) & is_steep).any():
        return Outcome.UNBOUNDED, is_rising
    on_edge = _on_edge(density, point, is_bounded)
    slopes = np.where(on_edge, 0.0, np.abs(normal.pulled_back(gradient)))
    is_still = slopes.max() < _CLOSE and not _is_at_wall(density, point, normal)
    if on_edge.any() and is_still:
        return Outcome.ON_EDGE, on_edge
    falls = _falls(density, point, normal)
    if (falls < _LEAST_FALL).any() and (is_still or np.abs(position).max() > 1e30):
        return Outcome.LEVEL, falls < _LEAST_FALL
    if not is_still:
        return Outcome.UNFINISHED, ~(slopes < slopes.max() / 2)
    return Outcome.DEGENERATE if (falls > _MOST_FALL).any() else Outcome.MODE, falls > _MOST_FALL


def _on_edge(density: Density, point: Iterate, is_bounded: np.ndarray) -> np.ndarray:
    """For each coordinate, whether it is far out and loses nothing by going further."""
    position, value, gradient = point
    on_edge: np.ndarray = is_bounded & (abs(position) > _NEAR_EDGE) & (abs(gradient) < _LEAST_FALL)
    for at in np.flatnonzero(on_edge):
        further = position.copy()
        further[at] += np.sign(position[at])
        on_edge[at] = density(further)[0] > value - _LEAST_FALL
    return on_edge


def _is_at_wall(density: Density, point: Iterate, normal: Gaussian) -> bool:
    """Whether the density ends just uphill. That shrinks the scales, and so hides the slope."""
    uphill = np.sign(normal.pulled_back(point.gradient))
    ahead, behind = density(normal.at(np.stack([uphill, -uphill])))[0]
    return bool(ahead == -np.inf and behind > point.value - 0.1)


def _falls(density: Density, point: Iterate, normal: Gaussian) -> Any:
    """For each coordinate, the fall in one standard deviation, on the higher side."""

    def along(moves: np.ndarray) -> Any:
        return point.value - np.stack([density(normal.at(sign * moves))[0] for sign in (-1, 1)])

    falls = np.full(len(point.position), 0.5)
    if normal.factor.ndim == 2:
        # Each row moves one coordinate, and the others follow as best they can.
        moves = normal.factor / np.linalg.norm(normal.factor, axis=1, keepdims=True)
        near, far = along(moves), along(100 * moves)
        # A kink makes the deviation far too small, so that both sides look level.
        is_kink = (near.max(0) < 0.1) & (far.min(0) > _LEAST_FALL)
        falls = np.where(is_kink, falls, near.min(0))
    # Separated classes have a cone of ever higher points, which those lines can miss.
    if density(np.outer([2, 1e30], point.position))[0].min() > point.value - _LEAST_FALL:
        falls[point.position != 0] = 0
    return falls
