"""What a sampler returns."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from traceonce import TraceError
from traceonce.extend import error, is_traced
from traceonce.prob._mcmc import diagnostics
from traceonce.prob._mcmc.chains import Samples
from traceonce.prob._mcmc.inference_data import (
    Groups,
    import_arviz,
    inference_data,
    joined,
    predictive_groups,
)
from traceonce.prob._mcmc.summary import summarize
from traceonce.prob._mcmc.target import ModelTarget, SamplingTarget, named
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.missing import gaps_name
from traceonce.prob._models.predictive import predicted
from traceonce.prob._models.sites import expect_known
from traceonce.prob._models.unconstrained import factors, factors_of_data

_CHANGED = (
    "an array or a variable that the model reads has changed since the fit, so this is not the log "
    "likelihood of what was fitted. Restore it, or fit again"
)


class ConvergenceWarning(UserWarning):
    """A chain is stuck, or an optimisation has not converged or has ended on a support's edge."""


class DivergenceWarning(UserWarning):
    """Some trajectories diverged after the warm-up, so the draws may be biased."""


@dataclasses.dataclass(init=False, repr=False, eq=False)  # A nest, so a function can return it.
class Fit:
    """The draws of `sample_posterior` or `sample_chain`, and what can be learned from them."""

    def __init__(
        self,
        target: SamplingTarget,
        samples: Samples,
        settings: Any,
        observed: dict[str, Any],
        key: Any,
    ) -> None:
        self._model = target if isinstance(target, ModelTarget) else None
        self._positions, self._settings, self._observed = samples.positions, settings, observed
        self.draws: Any = target.values(samples.positions)
        """By name, or shaped like the state. Each array starts with the axes (chains, draws)."""
        self.stats: dict[str, np.ndarray] = samples.statistics
        """For each draw: lp, acceptance_rate, diverging, energy, n_steps, tree_depth, step_size."""
        if self._model is not None:
            self.draws |= self._model.imputed(samples.positions, key)

    @property
    def divergences(self) -> int:
        """How many of the draws came from a trajectory that diverged."""
        return self.stats["diverging"].sum().item() if "diverging" in self.stats else 0

    def r_hat(self) -> Any:
        """Rank-normalised split R-hat, in a nest like `draws`. Above 1.01, the chains disagree."""
        return diagnostics.of_nest(diagnostics.r_hat, self.draws)

    def ess_bulk(self) -> Any:
        """The effective sample size for the centre of each element of the draws."""
        return diagnostics.of_nest(diagnostics.ess_bulk, self.draws)

    def ess_tail(self) -> Any:
        """The effective sample size for the 5% and 95% quantiles of each element of the draws."""
        return diagnostics.of_nest(diagnostics.ess_tail, self.draws)

    def summary(self, var_names: str | Iterable[str] | None = None) -> str:
        """A table with a row for each element, and then whatever the diagnostics find wrong.

        `var_names` chooses the variables of the table. As in ArviZ, "~z" leaves out `z`.
        """
        self._expect_real("summary")
        draws = named(self.draws)
        return self._summary(draws, _chosen(list(draws), var_names))

    def _summary(self, draws: dict[str, np.ndarray], shown: list[str]) -> str:
        return summarize(draws, Samples(self._positions, self.stats), self._settings, shown)

    def posterior_predictive(self, seed: Any = None) -> dict[str, np.ndarray]:
        """For each draw, a fresh value of each pinned variable."""
        return dict(self._of_model("posterior_predictive").predictions(self._positions, seed))

    def predict(
        self, model: JointDistribution, seed: Any = None, *, redraw: str | Iterable[str] = ()
    ) -> dict[str, np.ndarray]:
        """For each draw, all that another model has beside the fit's latent variables.

        That is usually the fitted model with new data. Its Deterministics are computed, and its
        other variables are drawn, as are those in `redraw`, such as the effects of new groups.
        """
        if not isinstance(model, JointDistribution):
            raise TypeError(f"predict takes a model, such as `model(new_x)`, not {model!r}")
        draws, left_out = named(self.draws), _as_names(redraw)
        expect_known(left_out, list(draws), "redraw")
        masks = self._model.model._masks if self._model else {}
        for name, mask in model._masks.items():
            if name not in masks or not mask.equals(masks[name]):
                left_out.append(gaps_name(name))  # They are the gaps of other data.
        latents = self._model.latents() if self._model else draws
        draws = {name: draws[name] for name in latents if name not in left_out}
        found = predicted(model, draws, self._positions.shape[:2], seed)
        # A latent variable that is pinned is held, and a draw from its prior would mislead.
        return {
            name: x for name, x in found.items() if name not in draws or name not in model._pins
        }

    def log_likelihood(self) -> dict[str, np.ndarray]:
        """For each draw, the log density of each observation, by variable or observed `Factor`."""
        target = self._of_model("log_likelihood")
        if doubt := _doubt_about(target.model, factors_of_data(target.model)):
            raise error(ValueError, doubt)
        if doubt := _doubt_about(target.model, factors(target.model)):  # It may capture data.
            warnings.warn(f"{doubt}. Until then it counts as part of the prior", stacklevel=2)
        parts = dict(target.log_likelihoods(self._positions))
        if not is_traced(self._positions) and self._has_other_density(target):
            warnings.warn(_CHANGED, stacklevel=2)
        return parts

    def _has_other_density(self, target: ModelTarget) -> bool:
        """A fit reads its data again, and so sees what has been assigned or written since."""
        position, then = self._positions[0, 0], self.stats["lp"][0, 0]
        if not np.isfinite(then):
            return False
        now = target.density(len(position)).evaluate(position)[0]
        return not np.isclose(now, then, rtol=1e-4, atol=0.01)

    def to_arviz(
        self,
        *,
        dims: Mapping[str, Sequence[str] | str] | None = None,
        coords: Mapping[str, Any] | None = None,
        predictive: bool = True,
        log_likelihood: bool | str = True,
        seed: Any = 0,
    ) -> Any:
        """The draws, statistics, observations, log likelihood and predictive draws, for ArviZ.

        `dims` names the axes of variables, and `coords` labels the entries along those axes.
        With `log_likelihood="joined"`, all observations are in one vector, as `loo` wants them.
        """
        self._expect_real("to_arviz")
        if log_likelihood not in (True, False, "joined"):
            message = "log_likelihood must be True, False or 'joined'"
            raise ValueError(f"{message}, not {log_likelihood!r}")
        import_arviz()
        groups: Groups = {"posterior": named(self.draws), "sample_stats": self.stats}
        if self._model is None:
            return inference_data(groups, dims, coords, {})
        model, groups["observed_data"] = self._model.model, self._observed
        if log_likelihood and (doubt := _doubt_about(model, factors_of_data(model))):
            warnings.warn(f"the log likelihood is left out: {doubt}", stacklevel=2)
        elif log_likelihood:
            parts = self.log_likelihood()
            groups["log_likelihood"] = joined(parts) if log_likelihood == "joined" else parts
        if predictive and self._observed:
            groups |= predictive_groups(self._model, self._positions, seed)
        return inference_data(groups, dims, coords, model._masks)

    def _of_model(self, method: str) -> ModelTarget:
        if self._model is None:
            raise TypeError(f"{method} needs a model, and this fit came from sample_chain")
        return self._model

    def _expect_real(self, method: str) -> None:
        if is_traced(self._positions):
            raise error(TraceError, f"{method} needs real draws. Call it outside to.function")

    def __repr__(self) -> str:
        (chains, count), names = self.stats["lp"].shape, ", ".join(named(self.draws))
        return f"<Fit of {names}: {chains} x {count} draws, {self.divergences} divergent>"


def _as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _chosen(known: list[str], var_names: str | Iterable[str] | None) -> list[str]:
    names = [] if var_names is None else _as_names(var_names)
    wanted = [name for name in names if not name.startswith("~")]
    unwanted = [name[1:] for name in names if name.startswith("~")]
    expect_known(wanted + unwanted, known, "var_names")
    return [name for name in wanted or known if name not in unwanted]


def _doubt_about(model: JointDistribution, names: Iterable[str]) -> str | None:
    """The two readings of the first of these factors that does not say which is meant."""
    declared = factors(model)
    if unsure := [name for name in names if declared[name] is None]:
        return (
            f"the Factor {unsure[0]!r} may be the likelihood of observations, such as censored "
            "ones, or part of the prior. Give it observed=True or observed=False"
        )
    return None
