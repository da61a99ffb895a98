"""What a sampler returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce.extend import tree_map
from traceonce.prob._mcmc import diagnostics
from traceonce.prob._mcmc.chains import Samples, Settings
from traceonce.prob._mcmc.summary import summarize
from traceonce.prob._mcmc.target import ModelTarget, SamplingTarget, named


class DivergenceWarning(UserWarning):
    """Some trajectories diverged after the warm-up, so the draws may be biased."""


class Fit:
    """The draws of `sample_posterior` or `sample_chain`, and what can be learned from them."""

    def __init__(
        self, target: SamplingTarget, samples: Samples, settings: Settings, observed: dict[str, Any]
    ) -> None:
        self._model = target if isinstance(target, ModelTarget) else None
        self._positions, self._settings, self._observed = samples.positions, settings, observed
        self.draws: Any = target.values(samples.positions)
        """By name, or shaped like the state. Each array starts with the axes (chains, draws)."""
        self.stats: dict[str, np.ndarray] = samples.statistics
        """For each draw: lp, acceptance_rate, diverging, energy, n_steps, tree_depth, step_size."""

    @property
    def divergences(self) -> int:
        """How many of the draws came from a trajectory that diverged."""
        return int(self.stats["diverging"].sum())

    def r_hat(self) -> Any:
        """Rank-normalised split R-hat, in a nest like `draws`. Above 1.01, the chains disagree."""
        return tree_map(diagnostics.r_hat, self.draws)

    def ess_bulk(self) -> Any:
        """The effective sample size for the centre of each element of the draws."""
        return tree_map(diagnostics.ess_bulk, self.draws)

    def ess_tail(self) -> Any:
        """The effective sample size for the 5% and 95% quantiles of each element of the draws."""
        return tree_map(diagnostics.ess_tail, self.draws)

    def summary(self) -> str:
        """A table with a row for each element, and then whatever the diagnostics find wrong."""
        return summarize(named(self.draws), self.stats, self._settings)

    def posterior_predictive(self, seed: Any = None) -> dict[str, np.ndarray]:
        """For each draw, a fresh value of each pinned variable."""
        return dict(self._of_model("posterior_predictive").predictions(self._positions, seed))

    def log_likelihood(self) -> dict[str, np.ndarray]:
        """For each draw, the log density of each observation of each pinned variable."""
        return dict(self._of_model("log_likelihood").log_likelihoods(self._positions))

    def to_arviz(self) -> Any:
        """The draws, sample statistics, observations and log likelihood, for ArviZ."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: pip install 'traceonce[arviz]'") from error
        groups = {"posterior": named(self.draws), "sample_stats": self.stats}
        if self._observed:
            groups |= {"observed_data": self._observed, "log_likelihood": self.log_likelihood()}
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**groups) if is_old else arviz.from_dict(groups)

    def _of_model(self, method: str) -> ModelTarget:
        if self._model is None:
            raise TypeError(f"{method} needs a model, and this fit came from sample_chain")
        return self._model

    def __repr__(self) -> str:
        (chains, count), names = self.stats["lp"].shape, ", ".join(named(self.draws))
        return f"<Fit of {names}: {chains} x {count} draws, {self.divergences} divergent>"
