"""`sample_posterior` and `sample_chain`."""

from __future__ import annotations

import functools
import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from traceonce import TensorSpec, extend, numpy_function, vectorized_map
from traceonce.extend import Objective, executor_map, is_tracing
from traceonce.prob._mcmc.chains import METHODS, Chains, Samples, Settings, joined
from traceonce.prob._mcmc.fit import ConvergenceWarning, DivergenceWarning, Fit
from traceonce.prob._mcmc.metric import KINDS
from traceonce.prob._mcmc.multistart import scout_count
from traceonce.prob._mcmc.starts import START_ATTEMPTS, random_position, values_for_each
from traceonce.prob._mcmc.stuck import stuck_note
from traceonce.prob._mcmc.summary import divergence_note
from traceonce.prob._mcmc.target import FunctionTarget, ModelTarget, SamplingTarget, no_density
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.unconstrained import describe
from traceonce.prob._staging import key_from

_DEEPEST_TREE = 30
_STATISTICS = {
    "lp": float,
    "acceptance_rate": float,
    "diverging": bool,
    "energy": float,
    "n_steps": np.int64,
    "tree_depth": np.int64,
    "step_size": float,
}


def sample_posterior(
    model: JointDistribution,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    seed: Any = None,
    *,
    initial_state: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    method: str = "nuts",
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    num_leapfrog_steps: int | None = None,
    step_size: float | None = None,
    mass_matrix: str = "auto",
    adapt: bool = True,
    progress_bar: bool | None = None,
    executor: Any = None,
) -> Fit:
    """Draw the latent variables of a pinned model, with the chains on threads.

    Chains start at random, except for the variables in `initial_state`: a dict, or a list of one
    for each chain. `method` is "nuts", or "hmc" with `num_leapfrog_steps`. Unless `adapt` is false,
    the warm-up tunes `step_size` to `target_accept` and learns a `mass_matrix`: "diagonal",
    "dense", or "auto" for a dense one where that pays. By default a terminal or a notebook gets a
    progress bar. An `executor`, from `concurrent.futures` or Dask, gets one task for each chain,
    and gives the same draws.
    """
    settings = _settings(
        method, warmup, draws, max_tree_depth, num_leapfrog_steps, step_size, target_accept,
        mass_matrix, adapt,
    )  # fmt: skip
    job = _Job(settings, expect_count(chains, "chains", 1), progress_bar, executor)
    key, description = key_from(seed), describe(model)
    target, given = ModelTarget(model), values_for_each(initial_state, description, job.chains)
    is_complete = all(values.keys() >= description.latents.keys() for values in given)

    def start(chain: int, random: Any) -> Any:
        return target.with_values(given[chain], random) if given[chain] else random

    attempts = 1 if is_complete else START_ATTEMPTS
    samples = job.samples(target, key, description.size, start, attempts)
    return Fit(target, samples, settings, description.observed, key)


def sample_chain(
    target_log_prob_fn: Callable[..., Any],
    initial_state: Any,
    bijectors: Any = None,
    method: str = "nuts",
    *,
    per_chain: bool = False,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    seed: Any = None,
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    num_leapfrog_steps: int | None = None,
    step_size: float | None = None,
    mass_matrix: str = "auto",
    adapt: bool = True,
    progress_bar: bool | None = None,
    executor: Any = None,
) -> Fit:
    """Draw from any log density, with the keywords of `sample_posterior`.

    `initial_state` is an array or a nest of them, and every chain starts there. With `per_chain`,
    each array has a row for each chain. The function takes one state, or an argument for each of
    its parts. `bijectors` is like the state, and maps unconstrained numbers to parts with bounds.
    """
    settings = _settings(
        method, warmup, draws, max_tree_depth, num_leapfrog_steps, step_size, target_accept,
        mass_matrix, adapt,
    )  # fmt: skip
    if not callable(target_log_prob_fn):
        found = type(target_log_prob_fn).__name__
        raise TypeError(f"target_log_prob_fn must be a function, not a {found}")
    job = _Job(settings, expect_count(chains, "chains", 1), progress_bar, executor)
    key, target = key_from(seed), FunctionTarget.of(target_log_prob_fn, initial_state, bijectors)
    if per_chain:
        target, *others = target.rows(job.chains)
        starts = [each.start() for each in (target, *others)]
    else:
        starts = [target.start()] * job.chains
    samples = job.samples(target, key, len(starts[0]), lambda chain, _: starts[chain], 1)
    return Fit(target, samples, settings, {}, key)


def _settings(
    method: Any,
    warmup: Any,
    draws: Any,
    max_tree_depth: Any,
    num_leapfrog_steps: Any,
    step_size: Any,
    target_accept: Any,
    mass_matrix: Any,
    adapt: Any,
) -> Settings:
    for name, value, choices in (("method", method, METHODS), ("mass_matrix", mass_matrix, KINDS)):
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    if method == "hmc":
        steps = 16 if num_leapfrog_steps is None else num_leapfrog_steps
        limit = expect_count(steps, "num_leapfrog_steps", 1)
    elif num_leapfrog_steps is not None:
        raise ValueError("num_leapfrog_steps is for method='hmc'. NUTS takes max_tree_depth")
    elif (limit := expect_count(max_tree_depth, "max_tree_depth", 1)) > _DEEPEST_TREE:
        raise ValueError(f"max_tree_depth must be at most {_DEEPEST_TREE}, not {limit}")
    return Settings(
        method,
        expect_count(warmup, "warmup", 0),
        expect_count(draws, "draws", 1),
        limit,
        _positive(0.25 if step_size is None else step_size, "step_size", math.inf),
        _positive(target_accept, "target_accept", 1),
        mass_matrix,
        bool(adapt),
    )


def expect_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def _positive(value: Any, name: str, bound: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < bound:
        raise ValueError(f"{name} must be above 0 and below {bound}, not {value}")
    return float(value)


class _NoStart(Exception):
    """A chain has found no finite density. `position` is the first that it tried."""

    position: np.ndarray


class _Job(NamedTuple):
    """All of a run that is not data."""

    settings: Settings
    chains: int
    progress_bar: bool | None
    executor: Any

    def samples(
        self,
        target: SamplingTarget,
        key: Any,
        size: int,
        start: Callable[[int, Any], Any],
        attempts: int,
    ) -> Samples:
        """`start` makes a chain's start from a random position.

        In a trace, the chains run in a callback. That cannot trace, so it gets all starts ahead.
        """
        density = target.density(size)
        if not is_tracing():
            rngs = self._start_rngs(key)
            try:
                return self._run(
                    density,
                    key,
                    lambda at, n: start(at, random_position(rngs[at], size, n)),
                    attempts,
                )
            except _NoStart as failure:
                position = failure.position
            raise target.no_start(density, position, attempts)
        spec = TensorSpec((self.chains, attempts, size), float)
        random = numpy_function(functools.partial(self._random_starts, attempts, size), [key], spec)
        starts = [
            vectorized_map(functools.partial(start, at), random[at]) for at in range(self.chains)
        ]
        shape = self.chains, self.settings.draws
        statistics = {name: TensorSpec(shape, dtype) for name, dtype in _STATISTICS.items()}
        result = TensorSpec((*shape, size), float), statistics
        return Samples(*density.pass_to(self._run_from, (key, starts), result))

    def _keys(self, key: Any) -> np.ndarray:
        """A chain's key does not depend on how many others there are."""
        return np.random.PCG64(np.asarray(key)).random_raw((self.chains, 2))

    def _start_rngs(self, key: Any) -> list[np.random.Generator]:
        return [np.random.default_rng([*own, 1]) for own in self._keys(key)]

    def _random_starts(self, attempts: int, size: int, key: Any) -> np.ndarray:
        return np.array(
            [
                [random_position(rng, size, n) for n in range(attempts)]
                for rng in self._start_rngs(key)
            ]
        )

    def _run_from(self, density: Objective, key: Any, starts: list[np.ndarray]) -> tuple[Any, ...]:
        try:
            return tuple(self._run(density, key, lambda at, n: starts[at][n], len(starts[0])))
        except _NoStart as failure:
            advice = "Outside to.function, the sampler says which variable is at fault"
            raise ValueError(f"{failure}. {advice}") from None

    def _started(
        self, density: Objective, key: Any, start: Callable[[int, int], Any], attempts: int
    ) -> Chains:
        """Chains whose scouts all start at a finite density and gradient."""
        scouts = min(scout_count(self.settings.warmup) if self.settings.adapt else 1, attempts)
        starts = np.array([[start(at, n) for n in range(scouts)] for at in range(self.chains)])
        firsts = starts[:, 0].copy()
        work = Chains(density, self.settings, starts, self._keys(key))
        for attempt in range(scouts, attempts + 1):
            are_finite = work.are_finite_at_start()
            stuck = np.flatnonzero(~are_finite.any(1))
            if not len(stuck):
                best = starts[np.arange(self.chains), are_finite.argmax(1), None]
                return replace(work, starts=np.where(are_finite[..., None], starts, best))
            if attempt < attempts:
                starts[stuck, 0] = [start(chain, attempt) for chain in stuck.tolist()]
        failure = _NoStart(no_density(attempts))
        failure.position = firsts[stuck[0]]
        raise failure

    def _run(
        self, density: Objective, key: Any, start: Callable[[int, int], Any], attempts: int
    ) -> Samples:
        work, count = self._started(density, key, start, attempts), self.chains
        length = self.settings.warmup + self.settings.draws
        with extend.progress_bar(count * length, self.progress_bar, "Sampling", "draw") as advance:
            if self.executor is None:
                samples = work.run(advance)
            else:
                parts = executor_map(
                    self.executor, work.run_one, range(count), lambda _: advance and advance(length)
                )
                samples = joined(parts, axis=0)
        if note := stuck_note(samples, self.settings):
            warnings.warn(note, ConvergenceWarning, 4)
        if (diverging := samples.statistics["diverging"]).any():
            warnings.warn(divergence_note(diverging, self.settings), DivergenceWarning, 4)
        return samples
