"""The hidden Markov model, and the recursions over its steps.

They take arrays with the steps on an axis in front of the states, and the batch in front of that.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from traceonce import cond, grad, scan, stop_gradient
from traceonce.extend import as_array, error, is_traced, require
from traceonce.prob._distributions.base import Distribution, Options, Terms, expect_distribution
from traceonce.prob._distributions.composite import MixtureSameFamily
from traceonce.prob._distributions.discrete import Categorical, category_at, pick
from traceonce.prob._distributions.supports import Arrays, Support
from traceonce.prob._maths import (
    Shape,
    arange,
    as_shape,
    check_trailing_shape,
    flat_at_zero,
    full,
    log_sum_exp,
)
from traceonce.prob._parameterized import changed, given
from traceonce.prob._staging import operand, staged
from traceonce.random import Generator


class HiddenMarkovModel(Distribution):
    """`num_steps` observations, each drawn for the state of a Markov chain, which is summed out.

    The last batch axis of the transitions is the state that they leave, and that of the
    observations the state that they are for. One that varies in time has the steps on the axis in
    front: `num_steps - 1` transitions, or `num_steps` observations. Where `mask` is true, an
    observation is missing.
    """

    initial_distribution: Categorical
    transition_distribution: Categorical
    observation_distribution: Distribution
    mask: Any = None

    def __init__(
        self,
        initial_distribution: Categorical,
        transition_distribution: Categorical,
        observation_distribution: Distribution,
        num_steps: int,
        *,
        time_varying_transition_distribution: bool = False,
        time_varying_observation_distribution: bool = False,
        mask: Any = None,
        **options: Unpack[Options],
    ) -> None:
        chain = {
            "initial_distribution": initial_distribution,
            "transition_distribution": transition_distribution,
        }
        for key, part in chain.items():
            if not isinstance(part, Categorical):
                raise error(TypeError, f"{key} must be a Categorical, not {part!r}")
        expect_distribution(observation_distribution, "observation_distribution")
        (self.num_steps,) = as_shape([num_steps], "num_steps")
        if not is_traced(self.num_steps) and not self.num_steps:
            raise error(ValueError, "num_steps must be at least 1")
        self.time_varying_transition_distribution = bool(time_varying_transition_distribution)
        self.time_varying_observation_distribution = bool(time_varying_observation_distribution)
        vars(self).update(chain, observation_distribution=observation_distribution)
        self._check_sizes()
        parts = given(**chain, observation_distribution=observation_distribution, mask=mask)
        super().__init__(options, **parts)

    @property
    def num_states(self) -> Any:
        """How many hidden states there are."""
        return self.initial_distribution._count

    @property
    def event_shape(self) -> Shape:
        return (self.num_steps, *self.observation_distribution.event_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        own = self.observation_distribution.dtype
        return self._float_dtype() if own.kind == "f" else own

    @property
    def support(self) -> Support:
        return Arrays(self._observations.support._hull(), 1)

    def posterior_marginals(self, observations: Any, mask: Any = None) -> Categorical:
        """The distribution of the state at each step, given all the observations."""
        return Categorical(
            probs=staged(_marginals, self._masking(mask), self._operand(observations))
        )

    def posterior_mode(self, observations: Any, mask: Any = None) -> Any:
        """The most probable sequence of states, by Viterbi's algorithm."""
        return staged(_best_path, self._masking(mask), self._operand(observations))

    def _masking(self, mask: Any) -> HiddenMarkovModel:
        if mask is None:
            return self
        mask = operand(mask, "mask")
        return changed(self, mask=mask if self.mask is None else np.logical_or(self.mask, mask))

    @property
    def _is_missing(self) -> Any:
        """For each entry of a value."""
        if self.mask is None:
            return np.False_
        mask = check_trailing_shape(self.mask, (self.num_steps,), "mask")
        return (mask != 0)[(..., *[None] * (len(self.event_shape) - 1))]

    def _ranks(self) -> Mapping[str, int]:
        return {
            "initial_distribution": 0,
            "transition_distribution": 2 if self.time_varying_transition_distribution else 1,
            "observation_distribution": 2 if self.time_varying_observation_distribution else 1,
            "mask": 1,
        }

    def _check_sizes(self) -> None:
        states, steps, ranks = self.num_states, self.num_steps, self._ranks()
        moves, seen = self.transition_distribution, self.observation_distribution
        for what, shape, wanted in (
            (
                "the table of transition_distribution",
                (*moves.batch_shape, moves._count),
                (steps - 1, states, states)[-1 - ranks["transition_distribution"] :],
            ),
            (
                "the batch of observation_distribution",
                seen.batch_shape,
                (steps, states)[-ranks["observation_distribution"] :],
            ),
        ):
            message = f"{what} has shape {shape}, and must end in {wanted}"
            if len(shape) < len(wanted):
                raise error(ValueError, message)
            for pair in zip(shape[::-1], wanted[::-1], strict=False):
                require(None, operator.eq(*pair), ValueError, message)

    @property
    def _observations(self) -> Distribution:
        """With batch axes for the steps and the states."""
        seen = self.observation_distribution
        return seen if self.time_varying_observation_distribution else seen._expanded(1, behind=1)

    def _emissions(self, x: Any, *, is_checked: bool = True) -> Any:
        """The log density of each observation in each state, for the whole batch."""
        x = check_trailing_shape(x, self.event_shape, f"the value of {self._label}")
        seen, shape = self._observations, (*self._events(x), self.num_steps, self.num_states)
        if self.mask is not None:  # NaN would reach the derivative of a matrix.
            x = np.where(self._is_missing & ~np.isfinite(x), 0, x)
        each = np.expand_dims(x, -len(self.event_shape))
        densities = seen._checked_log_prob(each) if is_checked else seen._masked(each)
        if self.mask is not None:
            densities = np.where(self.mask[..., None] != 0, 0, densities)
        return np.broadcast_to(flat_at_zero(densities), shape)

    def _recur(
        self, step: Callable[..., Any], first: Any, moves: Any, later: Any
    ) -> tuple[Any, Any]:
        """Scan `step(carry, moves, row)` along the first axis of `later`."""
        if self.time_varying_transition_distribution:
            rows = (np.moveaxis(moves, -3, 0), later)
            return scan(lambda carry, row: step(carry, *row), first, rows)
        return scan(lambda carry, row: step(carry, moves, row), first, later)

    def _log_likelihood(self, emissions: Any) -> Any:
        """The forward algorithm.

        While no chance is tiny, no state that matters can underflow, and the loop needs neither
        exp nor log. Otherwise a state may be all but ruled out and still decide the result.
        """
        start, moves = self.initial_distribution._shares, self.transition_distribution._shares
        least = float(np.finfo(emissions.dtype).tiny) ** 0.25
        is_mixing = (start > least).all() & (moves > least).all()
        peaks = stop_gradient(emissions.max(axis=-1))
        is_possible = peaks != -np.inf
        rows = np.where(is_possible[..., None], emissions - peaks[..., None], 0)
        rows, logs = np.moveaxis(rows, -2, 0), self._log_chances()
        floored = _floored(rows)

        def by_scaling() -> Any:
            def step(weights: Any, moves: Any, row: Any) -> tuple[Any, Any]:
                total = weights.sum(axis=-1, keepdims=True)
                return (weights[..., None] * moves).sum(axis=-2) * (row / total), total[..., 0]

            chances = np.exp(rows)
            last, totals = self._recur(step, start * chances[0], moves, chances[1:])
            return np.log(totals).sum(axis=0) + np.log(last.sum(axis=-1))

        def in_logs() -> Any:
            def step(weights: Any, moves: Any, row: Any) -> tuple[Any, Any]:
                peak = stop_gradient(weights.max(axis=-1, keepdims=True))
                return log_sum_exp((weights - peak)[..., None, :] + moves.mT) + row, peak[..., 0]

            last, peaks = self._recur(step, logs[0] + floored[0], logs[1], floored[1:])
            total = peaks.sum(axis=0) + log_sum_exp(last)
            return np.where(total < _floor(total) / 2, -np.inf, total)

        return cond(is_mixing, by_scaling, in_logs) + peaks.sum(axis=-1)

    def _log_chances(self) -> list[Any]:
        chain = self.initial_distribution, self.transition_distribution
        return [_floored(part._log_shares) for part in chain]

    def _terms(self, x: Any) -> Terms:
        return (self._log_likelihood(self._emissions(x, is_checked=False)),)

    def _checked_log_prob(self, x: Any) -> Any:
        # What stands in for a missing observation may be anything.
        return self._if_valid(self._log_likelihood(self._emissions(x)))[()]

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        def step(state: Any, moves: Any, uniform: Any) -> tuple[Any, Any]:
            state = category_at(pick(moves, state, behind=1), uniform)
            return state, state

        uniform = rng.random((self.num_steps, *shape))
        first = as_array(category_at(self.initial_distribution._shares, uniform[0]))
        later = self._recur(step, first, self.transition_distribution._shares, uniform[1:])[1]
        states = np.moveaxis(np.concatenate([first[None], later]), 0, -1)
        draws = self._observations._draw(rng, (*shape, self.num_steps, self.num_states))
        return pick(draws, states, len(self.event_shape) - 1)

    def _at_each_step(self) -> Distribution:
        """The distributions of the single observations."""

        def step(shares: Any, moves: Any, _: Any) -> tuple[Any, Any]:
            shares = (shares[..., None] * moves).sum(axis=-2)
            return shares, shares

        shape, moves = (*self.batch_shape, self.num_states), self.transition_distribution._shares
        first = full(shape, self.initial_distribution._shares, moves.dtype)
        later = self._recur(step, first, moves, arange(self.num_steps - 1))[1]
        shares = np.moveaxis(np.concatenate([first[None], later]), 0, -2)
        return MixtureSameFamily(Categorical(probs=shares), self._observations)

    def _mean(self) -> Any:
        return self._at_each_step()._mean()

    def _variance(self) -> Any:
        return self._at_each_step()._variance()


def _floor(logs: Any) -> float:
    return -math.sqrt(np.finfo(logs.dtype).max)


def _floored(logs: Any) -> Any:
    """With a finite number for the log of zero, so that differences and derivatives exist."""
    return np.where(logs == -np.inf, _floor(logs), logs)


def _explained(model: HiddenMarkovModel, value: Any, log_density: Any) -> Any:
    """The value, unless the parameters are invalid or no states explain the observations."""
    value = model._unless(model._parameter_violations(), value)
    message = f"{model._label}: the observations are NaN, or impossible in every sequence of states"
    return require(value, (log_density > _floor(log_density) / 2).all(), ValueError, message)


def _marginals(model: HiddenMarkovModel, observations: Any) -> Any:
    """The backward algorithm is the derivative of the forward one."""
    model, x = model._at(observations)
    emissions = model._emissions(x)
    shares = grad(lambda each: model._log_likelihood(each).sum())(emissions)
    return _explained(model, shares, model._log_likelihood(emissions))


def _best_path(model: HiddenMarkovModel, observations: Any) -> Any:
    def forward(scores: Any, moves: Any, row: Any) -> tuple[Any, Any]:
        paths = scores[..., None] + moves
        return paths.max(axis=-2) + row, paths.argmax(axis=-2)

    def backward(state: Any, sources: Any) -> tuple[Any, Any]:
        state = pick(sources, state)
        return state, state

    model, x = model._at(observations)
    rows = np.moveaxis(model._emissions(x), -2, 0).astype(np.float64)
    start, moves = model.initial_distribution._log_shares, model.transition_distribution._log_shares
    scores, sources = model._recur(forward, start + rows[0], moves, rows[1:])
    last = as_array(scores.argmax(axis=-1))
    earlier = scan(backward, last, sources, reverse=True)[1]
    path = np.moveaxis(np.concatenate([earlier, last[None]]), 0, -1)
    return _explained(model, path, scores.max(axis=-1))
