"""Brings a start down from the walls of a density, before the warm-up.

A random start can have a log density of -1e100. There, rounding hides every change of energy, so
the step size settles where nothing moves, and a mass matrix would be wrong by more than any later
window can mend. Steepest ascent only compares densities, so it works at any height. It ends long
before the mode, which leaves the chains apart and out of the necks of funnels.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from traceonce.prob._mcmc.kernels import Point

_STEEP, _STEEP_FOR_EACH = 1e4, 10.0
"""A step is taken if its slope promises this rise of the log density, and that much more for each
parameter. The neck of a funnel gives about 1 for each."""
_MOST_STEPS = 200


def climbed(at: Callable[[np.ndarray], Point], positions: np.ndarray) -> Point:
    """Each row climbs on its own. `at` gives the log densities and gradients of all rows."""
    point, lengths = at(positions), np.ones((len(positions), 1))
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            steps = lengths * (point.force / np.abs(point.force).max(1, keepdims=True))
            rises = np.sum(steps * point.force, 1, keepdims=True)
        is_steep = rises > _STEEP + _STEEP_FOR_EACH * positions.shape[1]
        if not is_steep.any():
            break
        trial = at(point.position + np.where(is_steep, steps, 0))
        is_higher = (trial.log_density > point.log_density) & np.isfinite(trial.force).all(1)
        for old, new in zip(point, trial, strict=True):
            old[is_higher] = new[is_higher]
        lengths *= np.where(is_higher[:, None], 2, 0.25)
    return point
