"""`find_map`, `fit_laplace` and `fit_variational`."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce import TraceError
from traceonce.extend import error, is_tracing
from traceonce.prob._approximations.density import Density
from traceonce.prob._approximations.fit import ApproximateFit, Approximation
from traceonce.prob._approximations.mode import Gaussian, Outcome, Search, search
from traceonce.prob._approximations.variational import maximize_elbo
from traceonce.prob._mcmc.chains import Samples
from traceonce.prob._mcmc.fit import ConvergenceWarning
from traceonce.prob._mcmc.sampling import expect_count
from traceonce.prob._mcmc.starts import START_ATTEMPTS, initial_values, random_position
from traceonce.prob._mcmc.target import ModelTarget
from traceonce.prob._models import unconstrained
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._staging import key_from

_STARTS = 4
_MAX_FOR_ALL_STARTS, _MAX_FULL_RANK, _MAX_HESSIAN = 50, 200, 500
"""Numbers of parameters. Up to the first, a search goes on after it has found one mode."""
_FAMILIES = {"meanfield": "Mean-field", "fullrank": "Full-rank"}

_TROUBLES = {
    Outcome.ON_EDGE: "The mode is on the edge of the support of {}.",
    Outcome.LEVEL: (
        "The posterior has no single mode: its density stays level or keeps rising along {}. "
        "The data do not pin that down, so give it a proper prior."
    ),
    Outcome.UNBOUNDED: (
        "The posterior has no mode: its density grows without bound towards the edge of the "
        "support of {}. Write the model in non-centred form, give that variable a prior that "
        "vanishes there, or use sample_posterior."
    ),
    Outcome.DEGENERATE: (
        "The density has next to no curvature in {} at its highest point, which may be one of "
        "many. Give that a narrower prior, or use sample_posterior."
    ),
    Outcome.UNFINISHED: (
        "The search for a mode has not converged in {}. The density may have a jump there, or no "
        "mode at all. Try an initial_state, or use sample_posterior."
    ),
}


def find_map(
    model: JointDistribution, *, initial_state: Mapping[str, Any] | None = None, seed: Any = 0
) -> dict[str, Any]:
    """The mode of a pinned model, by name, with its Deterministics.

    It is that of the density on the variables' own scale, with no Jacobian. Without an
    `initial_state` it is the highest from a few starts. `ValueError` says that there is none.
    """
    problem = _Problem(model, _ValuesTarget, initial_state, seed, "find_map")
    found = problem.mode(is_dense=problem.size <= _MAX_HESSIAN)
    problem.report(found)
    values = ModelTarget(model).values(found.normal.mean)
    return {name: value[()] for name, value in values.items()}


def fit_laplace(
    model: JointDistribution,
    draws: int = 1000,
    seed: Any = None,
    *,
    initial_state: Mapping[str, Any] | None = None,
) -> ApproximateFit:
    """Draws from the normal with the posterior's mode and curvature, on the unconstrained scale."""
    count = expect_count(draws, "draws", 1)
    problem = _Problem(model, ModelTarget, initial_state, seed, "fit_laplace")
    found = problem.mode(is_dense=True)
    if found.outcome is Outcome.ON_EDGE:  # With the Jacobian, only an improper density does that.
        found = found._replace(outcome=Outcome.LEVEL)
    trouble = problem.report(found)
    return problem.fit(found.normal, count, Approximation("Laplace approximation", trouble))


def fit_variational(
    model: JointDistribution,
    draws: int = 1000,
    seed: Any = None,
    family: str = "auto",
    *,
    initial_state: Mapping[str, Any] | None = None,
) -> ApproximateFit:
    """Draws from the normal that is closest to the posterior, on the unconstrained scale.

    `family` is "full_rank", or "mean_field" for no correlations, which makes the spreads of
    correlated variables too small. "auto" is the first for up to 200 parameters.
    """
    count, kind = expect_count(draws, "draws", 1), str(family).replace("_", "").replace("-", "")
    if kind not in ("auto", *_FAMILIES):
        raise ValueError(f"family must be 'auto', 'full_rank' or 'mean_field', not {family!r}")
    problem = _Problem(model, ModelTarget, initial_state, seed, "fit_variational")
    if kind == "auto":
        kind = "fullrank" if problem.size <= _MAX_FULL_RANK else "meanfield"
    with np.errstate(all="ignore"):
        start = problem.first_guess(is_dense=kind == "fullrank")
        normal, is_unsettled = maximize_elbo(problem.density, start, problem.rng)
    trouble = None
    if is_unsettled.any():
        trouble = (
            f"The variational fit has not converged in {problem.names(is_unsettled)}. The "
            "posterior may be improper, or have no density in places. Use sample_posterior."
        )
        warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
    return problem.fit(normal, count, Approximation(f"{_FAMILIES[kind]} variational fit", trouble))


@dataclass(eq=False)
class _ValuesTarget(ModelTarget):
    """The density of the variables' values, which has another mode than that of positions."""

    def _log_density(self, position: Any) -> Any:
        return unconstrained.log_density(self.model, position, has_jacobian=False)


class _Problem:
    """A model's density, and what the three fits do with it."""

    def __init__(
        self, model: Any, kind: type[ModelTarget], initial_state: Any, seed: Any, caller: str
    ) -> None:
        if is_tracing():
            raise error(TraceError, f"{caller} cannot be traced. Call it outside to.function")
        self._description, self._given = (
            unconstrained.describe(model),
            initial_values(initial_state),
        )
        self._target, self.size = kind(model), self._description.size
        self._objective = self._target.density(self.size)
        self.density = Density(self._objective)
        self.rng = np.random.default_rng(np.asarray(key_from(seed)))
        owners = self._description.owners
        self._owners = np.repeat(list(owners), list(owners.values()))

    def _starts(self) -> Iterator[np.ndarray]:
        """Those with a finite density. At the first, zero, a predictor's scale does no harm."""
        failures = []
        for attempt in range(START_ATTEMPTS):
            position = random_position(self.rng, self.size, attempt) * bool(attempt)
            position = self._target.with_values(self._given, position) if self._given else position
            if self.density(position)[0] > -np.inf:
                yield position
            else:
                failures.append(position)
            if self._given.keys() >= self._description.latents.keys():
                break
        if len(failures) > attempt:
            typical = failures[min(attempt, 1)]
            raise self._target.no_start(self._objective, typical, len(failures))

    def mode(self, *, is_dense: bool) -> Search:
        is_bounded, found = np.isin(self._owners, self._description.bounded), []
        for start in itertools.islice(self._starts(), _STARTS):
            with np.errstate(all="ignore"):
                found.append(search(self.density, start, is_bounded, is_dense))
            is_enough = self._given or self.size > _MAX_FOR_ALL_STARTS
            if is_enough and found[-1].outcome <= Outcome.ON_EDGE:
                break
        best = min(found, key=lambda each: (max(each.outcome, Outcome.ON_EDGE), -each.value))
        # One search may see that a height is no mode where another has not.
        level = [x for x in found if x.outcome is Outcome.LEVEL and x.value > best.value - 1e-6]
        return level[0] if level and best.outcome is not Outcome.ON_EDGE else best

    def first_guess(self, *, is_dense: bool) -> Gaussian:
        """The Laplace approximation. A hierarchical model often has none, and still has a fit."""
        found = self.mode(is_dense=is_dense or self.size <= _MAX_FULL_RANK)
        mean, factor = found.normal
        if found.outcome is not Outcome.MODE:
            mean, factor = next(self._starts()), np.ones(self.size)
        if is_dense:
            return Gaussian(mean, factor if factor.ndim == 2 else np.diag(factor))
        if factor.ndim == 2:  # The best scales are those of each coordinate given all the others.
            factor = 1 / np.linalg.norm(np.linalg.inv(factor), axis=0)
        return Gaussian(mean, factor)

    def names(self, coordinates: np.ndarray) -> str:
        return ", ".join(map(repr, dict.fromkeys(self._owners[coordinates].tolist())))

    def report(self, found: Search) -> str | None:
        """Raise or warn, unless it is a mode. Gives the warning."""
        if found.outcome is Outcome.MODE:
            return None
        trouble = _TROUBLES[found.outcome].format(self.names(found.culprits))
        if found.outcome in (Outcome.LEVEL, Outcome.UNBOUNDED):
            raise ValueError(trouble)
        warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
        return trouble

    def fit(self, normal: Gaussian, count: int, method: Approximation) -> ApproximateFit:
        noise, factor = self.rng.standard_normal((count, self.size)), normal.factor
        with np.errstate(all="ignore"):
            positions = normal.at(noise)
            volume = np.linalg.slogdet(factor)[1] if factor.ndim == 2 else np.log(factor).sum()
        own = -np.sum(noise**2 + np.log(2 * np.pi), axis=1) / 2 - volume
        lp = self.density(positions)[0]
        samples = Samples(positions[None], {"lp": lp[None], "log_weight": (lp - own)[None]})
        return ApproximateFit(self._target, samples, method, self._description.observed, self.rng)
