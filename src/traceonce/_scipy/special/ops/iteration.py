"""Series, continued fractions and roots, for whole arrays at once.

A loop goes on until its last `active` element has converged. The others may hold anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import while_loop
from traceonce._ir.ops.elementwise import absolute, exp, log, log1p, maximum, minimum, where
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast

_TOLERANCE = 2.0**-55
_MOST_TERMS = 1e6
_MOST_STEPS = 100

Step = Callable[..., Sequence[Node]]


def _iterate(step: Step, start: Sequence[Node], active: Node, limit: float) -> list[Node]:
    """Run `is_unsettled, *state = step(n, *state)` from n = 1. Without convergence, NaN."""

    def goes_on(mask: Node) -> Node:
        return reduce(mask, "add", range(mask.rank))

    def advance(carries: list[Node]) -> list[Node]:
        _, n, pending, *state = carries
        is_unsettled, *state = step(n, *state)
        pending = pending & is_unsettled
        return [goes_on(pending) & (n < limit), n + 1, pending, *state]

    state = [broadcast(each, active.shape) for each in start]
    _, _, pending, *state = while_loop(advance, [goes_on(active), constant(1.0), active, *state])
    return [where(pending, math.nan, each) for each in state]


def series(ratio: Callable[[Node], Node], active: Node) -> Node:
    """1 + r(1) + r(1) r(2) + ..."""

    def step(n: Node, total: Node, term: Node) -> list[Node]:
        term = term * ratio(n)
        return [absolute(term) > _TOLERANCE * absolute(total), total + term, term]

    return _iterate(step, [constant(1.0)] * 2, active, _MOST_TERMS)[0]


def continued_fraction(first: Node, terms: Step, active: Node) -> Node:
    """`1 / (first + a1 / (b1 + a2 / ...))` by Steed's method. `terms(n)` is `(gap, rest, bn)`.

    There `an = gap * rest`. A gap of zero ends the fraction but not its derivatives, so the test
    for convergence takes it for one.
    """

    def step(n: Node, total: Node, change: Node, bound: Node, inverse: Node) -> list[Node]:
        gap, rest, denominator = terms(n)
        new = 1 / (denominator + gap * rest * inverse)
        factor = -rest * inverse * new
        change, bound = change * (gap * factor), bound * (maximum(absolute(gap), 1) * factor)
        return [absolute(bound) > _TOLERANCE * absolute(total), total + change, change, bound, new]

    return _iterate(step, [1 / first] * 4, active, _MOST_TERMS)[0]


class ScaledTail(NamedTuple):
    """One tail of a distribution, as `exp(scale) * factor` so that its log cannot underflow."""

    scale: Node
    factor: Node
    is_upper: Node

    def mass(self, *, upper: bool) -> Node:
        own = exp(self.scale) * self.factor
        return where(self.is_upper if upper else ~self.is_upper, own, 1 - own)

    def log_mass(self, upper: Node) -> Node:
        is_own = where(upper, self.is_upper, ~self.is_upper)
        return where(is_own, self.scale + log(self.factor), log1p(-exp(self.scale) * self.factor))


def quantile(
    distribution: Callable[[Node], tuple[ScaledTail, Node]],
    lower: Node,
    upper: Node,
    start: Node,
    bounds: Callable[[Node], tuple[float, Node | float]],
) -> Node:
    """The point where the tails have these masses, by Newton's method on their logarithm.

    `distribution` gives a tail and the log of the density, which must be log-concave. Then so is
    each tail, and the method converges from anywhere. `bounds` says how far a step may go from a
    point.
    """
    is_upper = upper < lower
    target = log(minimum(lower, upper))

    def step(n: Node, point: Node) -> list[Node]:
        tail, log_density = distribution(point)
        log_mass = tail.log_mass(is_upper)
        error = where(is_upper, log_mass - target, target - log_mass)
        least, most = bounds(point)
        new = minimum(maximum(point + error * exp(log_mass - log_density), least), most)
        has_moved = absolute(new - point) > 2.0**-50 * maximum(absolute(point), 1)
        return [has_moved & (absolute(error) > 1e-9), new]

    active = (target > -math.inf) & (absolute(start) < math.inf)
    (point,) = _iterate(step, [start], active, _MOST_STEPS)
    end = where(is_upper, math.inf, -math.inf)
    return where(
        active, point, where((target <= -math.inf) & (absolute(start) < math.inf), end, math.nan)
    )
