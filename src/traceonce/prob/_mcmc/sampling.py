"""`sample_posterior` and `sample_chain`."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from traceonce import TraceError, extend
from traceonce.extend import error, executor_map, is_tracing
from traceonce.prob._mcmc.chains import METHODS, Chains, Settings, joined
from traceonce.prob._mcmc.fit import DivergenceWarning, Fit
from traceonce.prob._mcmc.metric import KINDS
from traceonce.prob._mcmc.summary import divergence_note
from traceonce.prob._mcmc.target import FunctionTarget, ModelTarget, SamplingTarget
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.unconstrained import describe
from traceonce.prob._staging import key_from, operand

_START_ATTEMPTS = 100
_START_RADIUS = 2.0
_DEEPEST_TREE = 30


def sample_posterior(
    model: JointDistribution,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    seed: Any = None,
    *,
    initial_state: Mapping[str, Any] | None = None,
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

    Chains start at random, except for the variables in `initial_state`. `method` is "nuts", or
    "hmc" with `num_leapfrog_steps`. Unless `adapt` is false, the warm-up tunes `step_size` to
    `target_accept` and learns a `mass_matrix`: "diagonal", "dense", or "auto" for a dense one
    where that pays. By default a terminal or a notebook gets a progress bar. An `executor`, from
    `concurrent.futures` or Dask, gets one task for each chain, and gives the same draws.
    """
    settings = _settings(
        method, warmup, draws, max_tree_depth, num_leapfrog_steps, step_size, target_accept,
        mass_matrix, adapt,
    )  # fmt: skip
    keys, description = _keys(seed, chains), describe(model)
    if not isinstance(initial_state, Mapping | None):
        raise TypeError(f"initial_state must be a dict of values by name, not {initial_state!r}")
    target, rngs = ModelTarget(model), [np.random.default_rng([*key, 1]) for key in keys]
    given = {
        name: operand(value, f"the initial value of {name!r}")
        for name, value in (initial_state or {}).items()
    }

    def start(chain: int) -> np.ndarray:
        position = rngs[chain].uniform(-_START_RADIUS, _START_RADIUS, description.size)
        return target.with_values(given, position) if given else position

    attempts = 1 if given.keys() >= description.latents.keys() else _START_ATTEMPTS
    work = _started(target, settings, keys, start, attempts)
    return _fit(target, work, description.observed, progress_bar, executor)


def sample_chain(
    target_log_prob_fn: Callable[..., Any],
    initial_state: Any,
    bijectors: Any = None,
    method: str = "nuts",
    *,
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

    `initial_state` is an array or a nest of them, and every chain starts there. The function takes
    one such state, or an argument for each of its parts. `bijectors` is like the state, and maps
    unconstrained numbers to the parts that have bounds.
    """
    settings = _settings(
        method, warmup, draws, max_tree_depth, num_leapfrog_steps, step_size, target_accept,
        mass_matrix, adapt,
    )  # fmt: skip
    if not callable(target_log_prob_fn):
        found = type(target_log_prob_fn).__name__
        raise TypeError(f"target_log_prob_fn must be a function, not a {found}")
    keys = _keys(seed, chains)
    target = FunctionTarget.of(target_log_prob_fn, initial_state, bijectors)
    position = target.start()
    work = _started(target, settings, keys, lambda chain: position, attempts=1)
    return _fit(target, work, {}, progress_bar, executor)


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
    if is_tracing():
        raise error(
            TraceError, "a sampler cannot run inside a traced function. Call it from plain Python"
        )
    for name, value, choices in (("method", method, METHODS), ("mass_matrix", mass_matrix, KINDS)):
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    if method == "hmc":
        steps = 16 if num_leapfrog_steps is None else num_leapfrog_steps
        limit = _count(steps, "num_leapfrog_steps", 1)
    elif num_leapfrog_steps is not None:
        raise ValueError("num_leapfrog_steps is for method='hmc'. NUTS takes max_tree_depth")
    elif (limit := _count(max_tree_depth, "max_tree_depth", 1)) > _DEEPEST_TREE:
        raise ValueError(f"max_tree_depth must be at most {_DEEPEST_TREE}, not {limit}")
    return Settings(
        method,
        _count(warmup, "warmup", 0),
        _count(draws, "draws", 1),
        limit,
        _positive(0.25 if step_size is None else step_size, "step_size", math.inf),
        _positive(target_accept, "target_accept", 1),
        mass_matrix,
        bool(adapt),
    )


def _count(value: Any, name: str, least: int) -> int:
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


def _keys(seed: Any, chains: Any) -> np.ndarray:
    """A chain's key does not depend on how many others there are."""
    source = np.random.PCG64(np.asarray(key_from(seed)))
    return source.random_raw((_count(chains, "chains", 1), 2))


def _started(
    target: SamplingTarget,
    settings: Settings,
    keys: np.ndarray,
    start: Callable[[int], np.ndarray],
    attempts: int,
) -> Chains:
    """Chains, each at the first of its starts that has a finite density and gradient."""
    starts = np.stack([start(chain) for chain in range(len(keys))])
    work = Chains(target.density(starts.shape[1]), settings, starts, keys)
    for attempt in range(1, attempts + 1):
        stuck = np.flatnonzero(~work.are_finite_at_start())
        if not len(stuck):
            return work
        if attempt < attempts:
            starts[stuck] = [start(chain) for chain in stuck.tolist()]
    tried = f"any of {attempts} random starts" if attempts > 1 else "the initial state"
    problem, position = f"there is no finite density at {tried}", starts[stuck[0]]
    try:
        gradient = work.density.evaluate(position)[1] if np.isfinite(position).all() else position
    except Exception as error:
        error.add_note(f"So {problem}.")
        raise
    advice = ". Give an initial_state that has one" if attempts > 1 else ""
    raise ValueError(f"{problem}: {target.fault(position, gradient)}{advice}")


def _fit(
    target: SamplingTarget, work: Chains, observed: dict[str, Any], progress_bar: Any, executor: Any
) -> Fit:
    settings, count = work.settings, len(work.keys)
    length = settings.warmup + settings.draws
    with extend.progress_bar(count * length, progress_bar, "Sampling", "draw") as advance:
        if executor is None:
            samples = work.run(advance)
        else:
            parts = executor_map(
                executor, work.run_one, range(count), lambda _: advance and advance(length)
            )
            samples = joined(parts, axis=0)
    fit = Fit(target, samples, settings, observed)
    if fit.divergences:
        warnings.warn(divergence_note(fit.stats["diverging"], settings), DivergenceWarning, 3)
    return fit
