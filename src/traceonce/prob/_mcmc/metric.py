"""The mass matrix, and how each chain learns it from windows of its own warm-up.

A window gives draws and the gradients at them. For a normal density the covariance of the
gradients is the inverse of that of the draws, so the geometric mean of the one and the inverse of
the other is exact even if the window has seen little of the density. That lets windows be short.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

KINDS = ("auto", "diagonal", "dense")

_MAX_AUTO_DENSE = 64
"""With more parameters than this, a dense matrix can cost more in each step than it saves."""
_WORTH_MIXING = 10.0
"""The condition number, after scaling, from which a dense matrix repays its cost and its noise."""
_SURELY_WORTH_MIXING, _SHORT_WINDOW = 300.0, 40
"""The same after a window with few draws for each parameter, which must have at least so many."""
_RIDGE = 1e-6
_FIRST_WINDOWS = ((10, 5), (10, 5), (10, 5), (10, 5), (20, 7), (40, 7), (80, 7))
"""Lengths, and depths of trees. While the metric is poor, a long trajectory is wasted."""
_ANY_DEPTH = 64
_LAST_STRETCH = 50


class Metric(NamedTuple):
    """The inverse mass matrix is `F @ F.T`, with `F = diag(scale) @ mixing`.

    `mixing` is symmetric and flattened. Unless `is_mixed` it is the identity, and may be empty.
    """

    scale: Any
    mixing: Any
    is_mixed: Any


def unit_metric(chains: int, size: int) -> Metric:
    return _diagonal(np.ones((chains, size)))


def first_metric(gradients: np.ndarray) -> Metric:
    """Under it, a first step is short however steep the density is."""
    return _diagonal(1 / np.sqrt(1 + np.abs(gradients)))


def _diagonal(scale: np.ndarray) -> Metric:
    return Metric(scale, np.empty((len(scale), 0)), np.zeros(len(scale), bool))


def windows(warmup: int) -> list[tuple[int, int]]:
    """The length and the greatest depth of each. The rest of the warm-up settles the step size."""
    left, early = warmup - min(_LAST_STRETCH, warmup // 2), iter(_FIRST_WINDOWS)
    found: list[tuple[int, int]] = []
    length, depth = next(early)
    while left >= length:
        following = next(early, (2 * length, _ANY_DEPTH))
        found.append((left, _ANY_DEPTH) if left < length + following[0] else (length, depth))
        left, (length, depth) = left - found[-1][0], following
    return found


def learned(kind: str, old: Metric, positions: np.ndarray, forces: np.ndarray) -> Metric:
    """The metric for each chain's window, of shape (chains, draws, size), that ran under `old`."""
    _, count, size = positions.shape
    for chain in np.flatnonzero(old.is_mixed):
        forces[chain] = forces[chain] @ np.linalg.inv(old.mixing[chain].reshape(size, size))
    # Working in the old scale keeps the squares far from overflow.
    draws, gradients = (
        each - _mean(each)[:, None] for each in (positions / old.scale[:, None], forces)
    )
    with np.errstate(all="ignore"):
        spreads = [np.sqrt(_mean(each * each)) for each in (draws, gradients)]
        change = np.sqrt(spreads[0] / spreads[1])
    # A gradient that is constant, as on a plateau, says nothing. Nor does a chain that is stuck.
    change = np.where(np.isfinite(change), change, spreads[0])
    has_moved = (positions[:, -1] != positions[:, 0]) & (change > 0) & np.isfinite(change)
    change = np.where(has_moved, change, 1.0)
    metric = _diagonal(old.scale * change)
    is_affordable = kind == "dense" or (kind == "auto" and size <= _MAX_AUTO_DENSE)
    is_long = count >= 4 * size
    if not is_affordable or size < 2 or not (is_long or count >= max(1.5 * size, _SHORT_WINDOW)):
        return metric
    with np.errstate(all="ignore"):
        covariances = [
            _covariance(draws / change[:, None]),
            _covariance(gradients * change[:, None]),
        ]
    is_sound = has_moved.all(1) & np.isfinite(covariances).all((0, 2, 3))
    variances, axes = _geometric_mean(
        *(np.where(is_sound[:, None, None], each, np.eye(size)) for each in covariances)
    )
    least = _SURELY_WORTH_MIXING if not is_long else 0 if kind == "dense" else _WORTH_MIXING
    is_wanted = variances[:, -1] > least * variances[:, 0]
    is_mixed = is_sound & is_wanted & (variances[:, 0] > 0)
    mixing = _assembled(np.sqrt(np.abs(variances)), axes)
    return Metric(metric.scale, mixing.reshape(-1, size * size), is_mixed)


def _mean(window: np.ndarray) -> np.ndarray:
    """Over the draws. With few parameters, this is several times quicker than `np.mean`."""
    means: np.ndarray = np.einsum("cdp->cp", window) / window.shape[1]
    return means


def _covariance(centred: np.ndarray) -> np.ndarray:
    covariance: np.ndarray = centred.mT @ centred / centred.shape[1]
    return np.asarray(covariance + _RIDGE * np.eye(centred.shape[2]))


def _geometric_mean(
    of_draws: np.ndarray, of_gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and axes of the S with `S @ of_gradients @ S == of_draws`."""
    values, axes = np.linalg.eigh(of_gradients)
    roots = np.sqrt(np.maximum(values, _RIDGE))
    root, inverse_root = _assembled(roots, axes), _assembled(1 / roots, axes)
    values, axes = np.linalg.eigh(root @ of_draws @ root)
    return np.linalg.eigh(inverse_root @ _assembled(np.sqrt(np.abs(values)), axes) @ inverse_root)


def _assembled(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    matrix: np.ndarray = (axes * values[:, None]) @ axes.mT
    return matrix
