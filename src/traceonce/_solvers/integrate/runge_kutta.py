"""What a one-step method is, and the explicit ones, whose tableaus are read from SciPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import polynomial

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import equal, maximum, where
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import combination, integer, mean_square


class Point(NamedTuple):
    """Where a step starts."""

    t: Node
    y: Node
    slope: Node
    mode: Node
    """An integer that a method may pass from one accepted step to the next."""


class Step(NamedTuple):
    """An attempt at a step."""

    y: Node
    slope: Node
    mode: Node
    errors: Sequence[Node]
    """Estimates of the local error, for `squared_error`."""
    stages: Sequence[Node]
    """What `coefficients` needs."""


class Method:
    """A one-step method with an error estimate and an interpolant, for one right-hand side."""

    error_order: int
    degree: int
    """Of the interpolant."""
    evaluations: int
    """Of the right-hand side, in each attempt."""
    evaluations_to_interpolate = 0

    def __init__(self, rhs: Closure) -> None:
        self.rhs = rhs

    def slope(self, t: Node, y: Node) -> Node:
        return self.rhs(t, y)

    def start(self, t: Node, y: Node) -> Point:
        return Point(t, y, self.slope(t, y), integer(0))

    def attempt(self, start: Point, h: Node) -> Step:
        raise NotImplementedError

    def coefficients(self, start: Point, h: Node, step: Step) -> Sequence[Node]:
        """Those of x, x ** 2 and so on in the interpolant, where x goes from 0 to 1 in the step."""
        return step.stages

    def squared_error(self, scaled: Sequence[Node]) -> Node:
        """The square of the error's norm, from estimates in units of the tolerance."""
        return functools.reduce(maximum, map(mean_square, scaled))

    def factorizations(self, mode: Node) -> Node:
        """How many Jacobians an attempt computes and factorizes."""
        return integer(0)


class Explicit(Method):
    """The pairs of Bogacki and Shampine (RK23), and of Dormand and Prince (RK45)."""

    def __init__(self, rhs: Closure, name: str) -> None:
        super().__init__(rhs)
        self.tableau: Any = getattr(scipy.integrate, name)
        self.error_order = self.tableau.error_estimator_order
        self.evaluations = self.tableau.n_stages
        self.degree = 7 if name == "DOP853" else self.tableau.P.shape[1]

    def _extended(
        self, start: Point, h: Node, stages: Sequence[Node], a: Any, c: Any
    ) -> list[Node]:
        stages = list(stages)
        for weights, fraction in zip(a, c, strict=True):
            y = start.y + h * combination(weights, stages)
            stages.append(self.rhs(start.t + h * float(fraction), y))
        return stages

    def attempt(self, start: Point, h: Node) -> Step:
        stages = self._extended(start, h, [start.slope], self.tableau.A[1:], self.tableau.C[1:])
        y = start.y + h * combination(self.tableau.B, stages)
        stages.append(self.rhs(start.t + h, y))
        errors = [h * combination(weights, stages) for weights in self._error_weights()]
        return Step(y, stages[-1], start.mode, errors, stages)

    def _error_weights(self) -> list[Any]:
        return [self.tableau.E]

    def coefficients(self, start: Point, h: Node, step: Step) -> Sequence[Node]:
        return [h * combination(weights, step.stages) for weights in self.tableau.P.T]


class EighthOrder(Explicit):
    """DOP853 (Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I", II.10)."""

    evaluations_to_interpolate = 3

    def _error_weights(self) -> list[Any]:
        return [self.tableau.E5, self.tableau.E3]

    def squared_error(self, scaled: Sequence[Node]) -> Node:
        fifth, third = map(mean_square, scaled)
        return where(equal(fifth, 0) & equal(third, 0), 0, fifth * fifth / (fifth + 0.01 * third))

    def coefficients(self, start: Point, h: Node, step: Step) -> Sequence[Node]:
        stages = self._extended(start, h, step.stages, self.tableau.A_EXTRA, self.tableau.C_EXTRA)
        rise, before, after = step.y - start.y, h * start.slope, h * step.slope
        terms = [rise, before - rise, 2 * rise - before - after]
        terms += [h * combination(weights, stages) for weights in self.tableau.D]
        return in_powers(terms, [(k // 2 + 1, (k + 1) // 2) for k in range(len(terms))])


def in_powers(terms: Sequence[Node], exponents: Sequence[tuple[int, int]]) -> list[Node]:
    """The coefficients of a sum of `term * x ** i * (1 - x) ** j`, given each term's (i, j)."""
    weights = np.zeros((1 + max(map(sum, exponents)), len(terms)))
    for k, (i, j) in enumerate(exponents):
        weights[i : i + j + 1, k] = polynomial.polypow([1, -1], j)
    return [combination(each, terms) for each in weights[1:]]


def horner(coefficients: Sequence[Node], x: Node) -> Node:
    """A polynomial, from its constant term up."""
    return functools.reduce(lambda rest, each: each + x * rest, coefficients[::-1])
