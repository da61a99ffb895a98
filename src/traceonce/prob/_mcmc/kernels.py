"""One transition of Hamiltonian Monte Carlo, or of the no-U-turn sampler. This is traced code.

Momenta and forces are kept in the coordinates in which the mass matrix is the identity, so a
momentum is its own velocity, and the mass matrix appears in the leapfrog step alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce import cond, while_loop
from traceonce.prob._maths import arange, full
from traceonce.prob._mcmc.metric import Metric

_DIVERGENCE = 1000.0
"""A trajectory whose energy has grown by this much has left the true one for good."""
_MAX_LOG_WEIGHT = 600.0
"""Sums of such weights cannot overflow. At equilibrium one is met once in e**600 steps."""


class Point(NamedTuple):
    position: Any
    log_density: Any
    force: Any


class Statistics(NamedTuple):
    """What a transition did, by ArviZ's names."""

    acceptance_rate: Any
    diverging: Any
    energy: Any
    n_steps: Any
    tree_depth: Any


class Dynamics(NamedTuple):
    """The motion under a density, which is the handle of an `Objective`."""

    density: Any
    metric: Metric

    def at(self, position: Any) -> Point:
        """Where a check in the density fails, there is no density."""
        succeeded, log_density, gradient = self.density(position)
        force = self._by_metric(lambda mixed: mixed(self.metric.scale * gradient))
        return Point(position, np.where(succeeded, log_density, -np.inf)[()], force)

    def leapfrog(self, point: Point, momentum: Any, step: Any) -> tuple[Point, Any]:
        momentum, stride = momentum + step / 2 * point.force, step * self.metric.scale
        point = self.at(self._by_metric(lambda mixed: point.position + stride * mixed(momentum)))
        return point, momentum + step / 2 * point.force

    def _by_metric(self, formula: Callable[[Callable[[Any], Any]], Any]) -> Any:
        """The whole formula goes in each branch, so a diagonal metric costs no extra pass."""
        (_, mixing, is_mixed), size = self.metric, self.metric.scale.shape[0]
        return cond(
            is_mixed,
            lambda: formula(lambda vector: vector @ mixing.reshape(size, size)),
            lambda: formula(lambda vector: vector),
        )


def uniform(seed: Any, place: Any) -> Any:
    """The number at a place in the SplitMix64 sequence that starts from a random uint64.

    Each step of a trajectory needs one, and a generator's cipher would cost as much as the step.
    """
    word = seed + np.uint64(0x9E3779B97F4A7C15) * place.astype(np.uint64)
    word = (word ^ (word >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> 27)) * np.uint64(0x94D049BB133111EB)
    word = word ^ (word >> 31)
    return ((word >> 11) | 1).astype(np.int64) * 2.0**-53  # Neither 0 nor 1.


def _fresh_momentum(seed: Any, size: Any) -> Any:
    """It takes the negative places, and leaves the others to the transition."""
    places = -2 * arange(size)
    radial, angular = uniform(seed, places - 1), uniform(seed, places - 2)
    return np.sqrt(-2 * np.log(radial)) * np.sin(np.pi * (angular - 0.5))  # Box and Muller.


def _energy(point: Point, momentum: Any) -> Any:
    return np.sum(momentum * momentum) / 2 - point.log_density


def _weigh(energy: Any, at_start: Any) -> tuple[Any, Any]:
    """A state's probability relative to the start's, and whether it has diverged."""
    is_sound = (energy - at_start < _DIVERGENCE) & (energy > -np.inf)
    weight = np.exp(np.minimum(at_start - energy, _MAX_LOG_WEIGHT))
    return np.where(is_sound, weight, 0.0)[()], ~is_sound


class _Candidate(NamedTuple):
    point: Point
    energy: Any


def _either(condition: Any, first: _Candidate, second: _Candidate) -> _Candidate:
    point = Point(*(np.where(condition, *pair) for pair in zip(first[0], second[0], strict=True)))
    return _Candidate(point, np.where(condition, first.energy, second.energy))


def hmc(
    dynamics: Dynamics, start: Point, step: Any, steps: Any, seed: Any
) -> tuple[Point, Statistics]:
    """A trajectory of `steps` steps, whose end is accepted or not."""
    momentum = _fresh_momentum(seed, start.position.shape[0])
    at_start = _energy(start, momentum)

    def advance(point: Point, momentum: Any, taken: Any) -> tuple[Point, Any, Any]:
        return *dynamics.leapfrog(point, momentum, step), taken + 1

    def goes_on(point: Point, momentum: Any, taken: Any) -> Any:
        return (taken < steps) & np.isfinite(point.log_density)

    end, momentum, taken = while_loop(goes_on, advance, (start, momentum, np.int64(0)))
    proposal = _Candidate(end, _energy(end, momentum))
    weight, has_diverged = _weigh(proposal.energy, at_start)
    is_accepted = uniform(seed, taken) < weight
    point, energy = _either(is_accepted, proposal, _Candidate(start, at_start))
    return point, Statistics(np.minimum(weight, 1.0), has_diverged, energy, taken, np.int64(0))


class _Marks(NamedTuple):
    """Row i describes the first state of the ith subtree that waits for its other half.

    States are numbered in the order of the trajectory, and state n goes in the row that is the
    number of ones in n. That leaves alone the rows of all the subtrees that contain it.
    """

    momentum: Any
    previous: Any
    """The momentum of the state before."""
    total: Any
    """The sum of the momenta of all the states before."""


class _Growth(NamedTuple):
    """The growing end of a trajectory."""

    edge: Point
    momentum: Any
    total: Any
    marks: _Marks
    row: Any
    states: Any
    acceptance: Any
    has_diverged: Any
    turn: Any
    """The row of the subtree that has made a U-turn, or -1. Row 0 is the whole trajectory."""

    @property
    def goes_on(self) -> Any:
        return ~self.has_diverged & (self.turn < 0)


class _Tree(NamedTuple):
    growth: _Growth
    far_edge: Point
    step: Any
    """Its sign is the direction in which the trajectory last grew."""
    candidate: _Candidate
    weight: Any
    depth: Any


def nuts(
    dynamics: Dynamics, start: Point, step: Any, max_depth: Any, seed: Any
) -> tuple[Point, Statistics]:
    """A trajectory that doubles until it turns back, and a state from it drawn by its weight.

    This is the multinomial form (Betancourt, "A conceptual introduction to Hamiltonian Monte
    Carlo", 2017), with a loop in place of the recursion.
    """
    momentum = _fresh_momentum(seed, start.position.shape[0])
    at_start = _energy(start, momentum)
    marks = _Marks(*(full((max_depth + 1, *momentum.shape), 0, np.float64) for _ in _Marks._fields))
    marks.momentum[0] = momentum

    def extend(
        growth: _Growth, candidate: _Candidate, total_weight: Any, step: Any
    ) -> tuple[_Growth, _Candidate, Any, Any]:
        edge, momentum = dynamics.leapfrog(growth.edge, growth.momentum, step)
        energy = _energy(edge, momentum)
        weight, has_diverged = _weigh(energy, at_start)
        total_weight = total_weight + weight
        is_chosen = uniform(seed, 3 * growth.states) * total_weight < weight
        marks, row, total = growth.marks, growth.row, growth.total + momentum
        for rows, value in zip(marks, (momentum, growth.momentum, growth.total), strict=True):
            rows[row] = value
        row, has_turned = _join_subtrees(marks, row, growth.states, momentum, total)
        acceptance = growth.acceptance + np.minimum(weight, 1.0)
        turn = np.where(has_turned, row, -1)[()]
        growth = _Growth(
            edge, momentum, total, marks, row + 1, growth.states + 1, acceptance, has_diverged, turn
        )
        return growth, _either(is_chosen, _Candidate(edge, energy), candidate), total_weight, step

    def double(tree: _Tree) -> _Tree:
        coin, chance = (uniform(seed, 3 * tree.depth + place) for place in (1, 2))
        tree = _reversed_if(coin < 0.5, tree)
        states = 2 * tree.growth.states
        growth, candidate, weight, _ = while_loop(
            lambda growth, *_: growth.goes_on & (growth.states < states),
            extend,
            (tree.growth, tree.candidate, np.float64(0), tree.step),
        )
        # Only the whole trajectory may have turned, or the new half could not have led back here.
        is_valid = ~growth.has_diverged & (growth.turn <= 0)
        candidate = _either(is_valid & (chance * tree.weight < weight), candidate, tree.candidate)
        depth = tree.depth + is_valid
        return _Tree(growth, tree.far_edge, tree.step, candidate, tree.weight + weight, depth)

    zero, one = np.int64(0), np.int64(1)
    growth = _Growth(start, momentum, momentum, marks, one, one, np.float64(0), np.False_, -one)
    tree = _Tree(growth, start, step, _Candidate(start, at_start), np.float64(1), zero)
    (tree,) = while_loop(lambda t: t.growth.goes_on & (t.depth < max_depth), double, (tree,))
    (point, energy), growth, steps = tree.candidate, tree.growth, tree.growth.states - 1
    return point, Statistics(
        growth.acceptance / steps, growth.has_diverged, energy, steps, tree.depth
    )


def _reversed_if(condition: Any, tree: _Tree) -> _Tree:
    """The same trajectory, about to grow from its other end."""

    def swapped(first: Any, second: Any) -> tuple[Any, Any]:
        return np.where(condition, second, first), np.where(condition, first, second)

    growth = tree.growth
    near, far = zip(*map(swapped, growth.edge, tree.far_edge), strict=True)
    momentum, growth.marks.momentum[0] = swapped(growth.momentum, growth.marks.momentum[0])
    growth = growth._replace(edge=Point(*near), momentum=momentum)
    step = np.where(condition, -tree.step, tree.step)
    return tree._replace(growth=growth, far_edge=Point(*far), step=step)


def _join_subtrees(marks: _Marks, row: Any, state: Any, last: Any, total: Any) -> tuple[Any, Any]:
    """Join the halves of each subtree that ends at this state, until one of them has turned.

    Gives the row of the last one that was joined, and whether it has turned.
    """

    def turns(first: Any, last: Any, total: Any) -> Any:
        return ~((np.sum(first * total) > 0) & (np.sum(last * total) > 0))

    def join(row: Any, bits: Any, _: Any) -> tuple[Any, Any, Any]:
        first, before = marks.momentum[row - 1], marks.total[row - 1]
        right_first, left_last, before_right = (rows[row] for rows in marks)
        # As in Stan, each half is also checked with one state of the other, which catches the
        # turns that fall between them.
        has_turned = (
            turns(first, last, total - before)
            | turns(first, right_first, before_right - before + right_first)
            | turns(left_last, last, total - before_right + left_last)
        )
        return row - 1, bits >> 1, has_turned

    row, _, has_turned = while_loop(
        lambda _, bits, has_turned: (bits & 1 == 1) & ~has_turned, join, (row, state, np.False_)
    )
    return row, has_turned
