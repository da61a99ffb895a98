"""TensorFlow Probability's functions for running and judging chains, on top of `sampling.py`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from traceonce import extend
from traceonce.extend import as_array, error, tree_flatten, tree_map, tree_unflatten
from traceonce.prob._bijectors.base import Chain
from traceonce.prob._bijectors.scalar import Scale
from traceonce.prob._mcmc import diagnostics, sampling
from traceonce.prob._mcmc.kernel_options import TransitionKernel, expect_kernel
from traceonce.prob._mcmc.target import FunctionTarget, bijectors_for_leaves
from traceonce.prob._models.joint import JointDistribution, over_draws
from traceonce.prob._models.unconstrained import latent_names


@dataclass
class KernelResults:
    """What transitions did. No kernel wraps another, so its inner results are itself."""

    is_accepted: Any
    log_accept_ratio: Any
    target_log_prob: Any
    step_size: Any
    leapfrogs_taken: Any
    has_divergence: Any
    reach_max_depth: Any
    energy: Any

    @property
    def inner_results(self) -> KernelResults:
        return self

    accepted_results = inner_results

    @property
    def new_step_size(self) -> Any:
        return self.step_size


class StatesAndTrace(NamedTuple):
    all_states: Any
    trace: Any


def _all_results(state: Any, results: KernelResults) -> KernelResults:
    return results


def sample_chain(
    num_results: int,
    current_state: Any,
    *,
    kernel: TransitionKernel,
    num_burnin_steps: int = 0,
    num_steps_between_results: int = 0,
    trace_fn: Callable[[Any, Any], Any] | None = _all_results,
    parallel_iterations: int = 10,
    seed: Any = None,
    name: str | None = None,
) -> Any:
    """The states, and `trace_fn(state, kernel_results)` of each unless that function is None.

    The shape of the density at `current_state` counts the chains, and starts each of its arrays.
    """
    options = dict(expect_kernel(kernel)._options)
    count = sampling.expect_count(num_results, "num_results", 1)
    stride = sampling.expect_count(num_steps_between_results, "num_steps_between_results", 0) + 1
    burn_in = sampling.expect_count(num_burnin_steps, "num_burnin_steps", 0)
    adaptation = options.pop("warmup", 0)
    if adaptation > burn_in:
        message = "the steps that adapt are not kept, so num_burnin_steps must be at least"
        raise error(ValueError, f"{message} num_adaptation_steps, which is {adaptation}")
    is_list = type(current_state) in (list, tuple)
    whole = FunctionTarget.of(kernel.target_log_prob_fn, current_state, None, unpacks=is_list)
    shape = tuple(map(int, whole.value_shape()))
    chains, (leaves, structure) = math.prod(shape), tree_flatten(whole.state)
    if any(leaf.shape[: len(shape)] != shape for leaf in leaves):
        message = f"the density has shape {shape}, and so each part of the state must start so"
        raise error(ValueError, f"{message}, for that many chains. For one chain, sum the density")
    bijectors = bijectors_for_leaves(options.pop("bijectors", None), whole.state)
    if isinstance(steps := options.pop("step_size"), list | tuple | dict) or np.ndim(steps):
        bijectors = _scaled(bijectors, steps, leaves, shape)
        steps = 1.0
    fit = sampling.sample_chain(
        functools.partial(_of_one_chain, whole, len(shape)),
        tuple(leaf.reshape(chains, *leaf.shape[len(shape) :]) for leaf in leaves),
        bijectors,
        per_chain=True,
        draws=(count - 1) * stride + 2,
        warmup=max(burn_in - 1, 0),
        chains=chains,
        seed=seed,
        step_size=float(steps),
        adapt=bool(adaptation),
        **options,
    )

    def kept(array: Any, first: int = 1) -> Any:
        rows = np.swapaxes(array[:, first::stride][:, :count], 0, 1)
        return rows.reshape((count, *shape, *array.shape[2:]))

    states = tree_unflatten(structure, map(kept, fit.draws))
    if trace_fn is None:
        return states
    # One more draw was made at the start, to tell whether the first that is kept has moved.
    has_moved = (fit._positions[:, 1:] != fit._positions[:, :-1]).any(axis=-1)
    stats = {key: kept(array) for key, array in fit.stats.items()}
    results = _results(stats, kept(has_moved, 0), options.get("max_tree_depth", np.inf))
    if trace_fn is _all_results:
        return StatesAndTrace(states, results)
    return StatesAndTrace(states, extend.stage(_traced, trace_fn, states, results))


def _of_one_chain(whole: FunctionTarget, rank: int, *leaves: Any) -> Any:
    """The density was written for a batch of chains, so it gets a batch of one."""
    batch = (as_array(leaf)[(None,) * rank] if rank else leaf for leaf in leaves)
    return whole.value_at(tree_unflatten(tree_flatten(whole.state)[1], batch))


def _scaled(bijectors: list[Any], steps: Any, leaves: list[Any], shape: tuple[int, ...]) -> Any:
    """A step size for each element is a change of its scale."""
    sizes = tree_flatten(steps)[0]
    sizes = sizes * len(leaves) if len(sizes) == 1 else sizes
    if len(sizes) != len(leaves):
        raise error(ValueError, f"step_size has {len(sizes)} parts, and the state {len(leaves)}")
    scaled = []
    for bijector, size, leaf in zip(bijectors, sizes, leaves, strict=True):
        surplus = max(np.ndim(size) - leaf.ndim + len(shape), 0)  # The chains share their mean.
        scale = Scale(as_array(size).mean(axis=tuple(range(surplus))))
        scaled.append(scale if bijector is None else Chain([bijector, scale]))
    return scaled


def _results(stats: dict[str, Any], has_moved: Any, deepest: Any) -> KernelResults:
    with np.errstate(divide="ignore"):
        log_accept_ratio = np.log(stats["acceptance_rate"])
    return KernelResults(
        has_moved,
        log_accept_ratio,
        stats["lp"],
        stats["step_size"],
        stats["n_steps"],
        stats["diverging"],
        stats["tree_depth"] >= deepest,
        stats["energy"],
    )


def _traced(trace_fn: Callable[[Any, Any], Any], states: Any, results: KernelResults) -> Any:
    leaves, structure = tree_flatten((states, results))

    def one(rows: dict[str, Any]) -> Any:
        return extend.call(trace_fn, *tree_unflatten(structure, rows.values()))

    arrays = {str(at): leaf for at, leaf in enumerate(leaves)}
    return over_draws(results.energy.shape[:1], one, arrays)


def windowed_adaptive_nuts(
    n_draws: int,
    joint_dist: JointDistribution,
    *,
    n_chains: int = 64,
    num_adaptation_steps: int = 500,
    current_state: Any = None,
    init_step_size: float | None = None,
    dual_averaging_kwargs: Mapping[str, Any] | None = None,
    max_tree_depth: int = 10,
    seed: Any = None,
    **pins: Any,
) -> StatesAndTrace:
    """The draws of `prob.sample_posterior` for a model with `pins`, and their statistics."""
    for name in pins.keys() & {"trace_fn", "discard_tuning", "return_final_kernel_results"}:
        message = "it gives the draws after the warm-up, and a dict of their statistics"
        raise error(TypeError, f"windowed_adaptive_nuts takes no {name}: {message}")
    model, tuning = joint_dist.pin(pins), dict(dual_averaging_kwargs or {})
    target_accept = tuning.pop("target_accept_prob", 0.8)
    if tuning:
        message = "dual_averaging_kwargs may hold target_accept_prob"
        raise error(TypeError, f"{message}, and not {', '.join(tuning)}")
    if type(current_state) in (list, tuple):
        names = latent_names(model)
        if len(current_state) != len(names):
            message = f"current_state has {len(current_state)} parts"
            raise error(ValueError, f"{message}, for {', '.join(names)}")
        current_state = dict(zip(names, current_state, strict=True))
    fit = sampling.sample_posterior(
        model, n_draws, num_adaptation_steps, n_chains, seed, initial_state=current_state,
        target_accept=target_accept, max_tree_depth=max_tree_depth, step_size=init_step_size,
    )  # fmt: skip
    draws, stats = tree_map(lambda x: np.swapaxes(x, 0, 1), (fit.draws, fit.stats))
    return StatesAndTrace(
        model._arranged(draws),
        stats | {"accept_ratio": stats["acceptance_rate"], "target_log_prob": stats["lp"]},
    )


def potential_scale_reduction(
    chains_states: Any, independent_chain_ndims: int = 1, split_chains: bool = True
) -> Any:
    """Rank-normalised R-hat, for arrays with the axes (draws, chains) first. It always splits."""
    return _diagnosed(diagnostics.r_hat, chains_states, independent_chain_ndims)


def effective_sample_size(
    states: Any,
    *,
    filter_threshold: float | None = 0.0,
    filter_beyond_positive_pairs: bool = True,
    cross_chain_dims: Any = None,
) -> Any:
    """The bulk effective sample size of each chain, or of all if `cross_chain_dims` is 1.

    Whatever the filters say, the sum of autocorrelations ends with the last positive pair.
    """
    if set(tree_flatten(cross_chain_dims)[0]) - {1}:
        raise error(ValueError, f"cross_chain_dims must be None or 1, not {cross_chain_dims!r}")
    return _diagnosed(diagnostics.ess_bulk, states, int(cross_chain_dims is not None))


def _diagnosed(diagnostic: Callable[[Any], Any], states: Any, chain_axes: int) -> Any:
    def chains_first(array: Any) -> Any:
        if (array := as_array(array)).ndim <= chain_axes:
            raise error(ValueError, f"an array of shape {array.shape} lacks an axis of chains")
        return np.swapaxes(array.reshape((len(array), -1, *array.shape[1 + chain_axes :])), 0, 1)

    return diagnostics.of_nest(diagnostic, tree_map(chains_first, states))
