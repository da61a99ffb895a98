"""Independent draws from an approximation, and a check of them by their importance weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from traceonce.prob._mcmc.fit import Fit
from traceonce.prob._mcmc.summary import summarize_independent

_MAX_PARETO_K, _MIN_EFFICIENCY, _GOOD_EFFICIENCY = 0.7, 0.1, 0.5
_LEAST_DRAWS = 100


class Approximation(NamedTuple):
    name: str
    trouble: str | None
    """What the warning said, if there was one."""


class ApproximateFit(Fit):
    """The draws of `fit_laplace` or `fit_variational`, as one chain.

    Its `stats` are `lp` and `log_weight`, which is `lp` less the approximation's own log density.
    """

    @property
    def converged(self) -> bool:
        """Whether the optimisation finished. The approximation may still be poor."""
        return self._settings.trouble is None

    def _summary(self, draws: dict[str, np.ndarray], shown: list[str]) -> str:
        (log_weights,) = self.stats["log_weight"]
        heading = f"{self._settings.name}: {len(log_weights)} independent draws."
        notes = [*filter(None, [self._settings.trouble]), _verdict(log_weights)]
        return summarize_independent({name: draws[name] for name in shown}, heading, notes)

    def __repr__(self) -> str:
        count = self.stats["lp"].size
        return f"<{self._settings.name} of {', '.join(self.draws)}: {count} draws>"


def _verdict(log_weights: np.ndarray) -> str:
    """After Yao et al., "Yes, but did it work? Evaluating variational inference", 2018."""
    advice = "Compare it with sample_posterior."
    if len(log_weights) < _LEAST_DRAWS:
        return "There are too few draws to check the approximation."
    if lost := np.isinf(log_weights).sum():
        return f"The approximation is poor: {lost} of its draws have no density. {advice}"
    weights = np.exp(log_weights - log_weights.max())
    efficiency = weights.mean() ** 2 / np.mean(weights**2)
    found = f"importance weights have an efficiency of {efficiency:.0%}"
    if efficiency < _GOOD_EFFICIENCY:  # The tail of weights that vary little says little.
        found += f" and a Pareto k of {(k := _pareto_k(weights)):.2f}"
        if efficiency < _MIN_EFFICIENCY or not k < _MAX_PARETO_K:
            return f"The approximation is poor: {found}. {advice}"
    return f"The diagnostics show no problem: {found}."


def _pareto_k(weights: np.ndarray) -> float:
    """The shape of the weights' tail, by Zhang and Stephens's estimate (Technometrics, 2009)."""
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    tail = np.sort(weights)[-count - 1 :]
    tail, points = tail[1:] - tail[0], 30 + int(np.sqrt(count))
    with np.errstate(all="ignore"):
        offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
        rates = 1 / tail[-1] + offsets / (3 * tail[count // 4])
        shapes = np.log1p(-rates[:, None] * tail).mean(1)
        scores = count * (np.log(-rates / shapes) - shapes - 1)
        shares = np.exp(scores - scores.max())
        k = np.log1p(-tail * (shares @ rates / shares.sum())).mean()
    return float(np.nan_to_num(k, nan=np.inf, posinf=np.inf))
