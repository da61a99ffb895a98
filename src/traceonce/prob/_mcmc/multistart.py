"""Keeps a chain with a random start out of minor modes, such as an ODE's fit to a wrong period.

A few scouts go through the first windows of the warm-up, and the chain goes on from one of them.
That is the first, unless another has found far more probability. So chains still part between
modes that matter, where R-hat shows it.
"""

from __future__ import annotations

import numpy as np

from traceonce.prob._mcmc.metric import windows

SCOUTING_WINDOWS = 4
_SCOUTS = 6
_MARGIN = 10.0
"""By how much the first scout's log mass may fall short, with 1 more for each parameter."""


def scout_count(warmup: int) -> int:
    return _SCOUTS if len(windows(warmup)) > SCOUTING_WINDOWS else 1


def chosen(log_densities: np.ndarray, scales: np.ndarray, chains: int) -> np.ndarray:
    """A row for each chain, given each scout's last window and the scales that it learned."""
    # Height alone would favour the neck of a funnel.
    late = log_densities[:, log_densities.shape[1] // 2 :]
    log_masses = (late.mean(1) + np.log(scales).sum(1)).reshape(chains, -1)
    least = log_masses.max(1, keepdims=True) - _MARGIN - scales.shape[1]
    rows: np.ndarray = np.argmax(log_masses >= least, 1) + log_masses.shape[1] * np.arange(chains)
    return rows
