"""Adaptive Gauss-Kronrod quadrature of a vector, with extrapolation for singular integrands.

The method is that of QUADPACK's QAGS and QAGI (Piessens and others, 1983), so the same integrals
converge. The worst interval is halved until the errors sum to less than the tolerance. Whenever
only the smallest intervals are still bad, the sum joins a sequence whose limit is estimated by
Wynn's epsilon algorithm.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.elementwise import (
    absolute,
    convert,
    equal,
    maximum,
    minimum,
    sqrt,
    where,
)
from traceonce._ir.ops.indexing import Sort
from traceonce._ir.ops.integrals import Limits
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import Iota, concatenate, full, reshape, slice_axis
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    EPSILON,
    State,
    all_of,
    any_of,
    column,
    each_row,
    extent,
    float64,
    frozen,
    integer,
    is_finite,
    repeat,
    row,
    stack,
    when,
    with_row,
)

CONVERGED, TOO_MANY, NOT_FINITE, TOO_NARROW, DIVERGENT = range(5)
_COLUMNS = 25
"""Of the epsilon table."""
_POINTS = 21
_INSET = 0.002
"""About how far in from its ends the rule samples an interval."""

# fmt: off
_KRONROD = {
    10: (
        (0.9956571630258081, 0.9301574913557082, 0.7808177265864169, 0.5627571346686047,
         0.2943928627014602),
        (0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996,
         0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334,
         0.14277593857706009, 0.14773910490133849, 0.1494455540029169),
    ),
    7: (
        (0.9914553711208126, 0.8648644233597691, 0.5860872354676911, 0.20778495500789848),
        (0.022935322010529224, 0.06309209262997856, 0.10479001032225019, 0.14065325971552592,
         0.1690047266392679, 0.19035057806478542, 0.20443294007529889, 0.20948214108472782),
    ),
}
"""For a Gauss rule, the positive nodes that Kronrod adds, and all weights from an end inwards."""
# fmt: on


def _rule(order: int) -> Any:
    """Rows of nodes, Kronrod weights and Gauss weights, padded with middles that weigh nothing."""
    added, weights = _KRONROD[order]
    table = np.zeros((3, _POINTS))
    nodes, kronrod, gauss = table[:, : 2 * order + 1]
    nodes[1::2], gauss[1::2] = leggauss(order)
    nodes[: 2 * len(added) : 2], nodes[::-2][: len(added)] = np.negative(added), added
    kronrod[:] = (*weights, *weights[-2::-1])
    return table


class Quadrature:
    """The `value` of an integral, its `error` and a `status`. None has a derivative."""

    def __init__(self, function: Closure, limits: Limits, size: Size, limit: int) -> None:
        self._function, self._size = function.without_derivatives(), size
        self._limits = limits = Limits(*map(frozen, limits))
        self._low, self._high = minimum(limits.a, limits.b), maximum(limits.a, limits.b)
        self._is_finite = ~(equal(self._low, -math.inf) | equal(self._high, math.inf))
        self._rule = where(self._is_finite, constant(_rule(10)), constant(_rule(7)))
        self._places = Iota(limit + limits.points.shape[0])()

        def refine(state: State) -> State:
            state = repeat(lambda own: any_of(own["is_stale"]), self._evaluate, state)
            return state | self._decide(state)

        last = repeat(lambda state: state["status"] < 0, refine, self._start())
        self.value = where(limits.b < limits.a, -last["value"], last["value"])
        self.error, self.status = last["error"], last["status"]
        self._intervals = last["lows"], last["highs"]

    def samples(self) -> Node:
        """In rising order, a place near each end of each interval. Unused ones give repeats."""
        lows, highs = self._intervals
        is_used, inset = lows < highs, (highs - lows) * _INSET
        inside = concatenate([lows + inset, highs - inset], 0)
        is_used = concatenate([is_used, is_used], 0)
        inside = where(is_used, inside, reduce(where(is_used, inside, -math.inf), "maximum", [0]))
        low, high, away = self._low, self._high, (1 - inside) / inside
        up = where(low > -math.inf, low + away, where(high < math.inf, high - away, away))
        down = where(equal(low, -math.inf) & equal(high, math.inf), -away, up)
        sides = (where(self._is_finite, inside, each) for each in (up, down))
        return Sort(positions=False, stable=False)(concatenate(list(sides), 0))

    def _start(self) -> State:
        """An infinite range is mapped onto the interval from 0 to 1."""
        is_empty, room = equal(self._low, self._high), self._places.shape[0]
        low, high = (where(self._is_finite, *x) for x in ((self._low, 0), (self._high, 1)))
        high = where(is_empty, low, high)
        inner = minimum(maximum(self._limits.points, low), high)
        rest = full((room - inner.shape[0],), 0, FLOAT64) + high
        edges = concatenate([stack([low]), inner, rest], 0)
        lows, highs = (slice_axis(edges, 0, at, room) for at in (0, 1))
        unknown = full((self._size,), math.nan, FLOAT64)
        return {
            "lows": lows,
            "highs": highs,
            "is_stale": ~equal(lows, highs),
            "depths": full((room,), 0, INT64),
            "count": from_size(inner.shape[0] + 1),
            "is_resolved": constant(True),
            **dict.fromkeys(("areas", "errors", "masses"), full((room, self._size), 0, FLOAT64)),
            "level": integer(0),
            "diagonal": full((_COLUMNS, self._size), math.nan, FLOAT64),
            "limits": full((3, self._size), math.nan, FLOAT64),
            "best": unknown,
            "best_error": full((self._size,), math.inf, FLOAT64),
            "value": unknown,
            "error": unknown,
            "status": integer(-1),
        }

    def _integrand(self, points: Node) -> Node:
        """A row for each point. The two halves of the whole line are added."""
        low, high, is_finite_range = self._low, self._high, self._is_finite
        has_low, has_high = low > -math.inf, high < math.inf
        origin = where(has_low, low, where(has_high, high, 0))

        def add_side(carries: list[Node], _: list[Node]) -> list[Node]:
            x = where(is_finite_range, points, origin + carries[1] * ((1 - points) / points))
            return [carries[0] + each_row(self._function, x), -carries[1]]

        start = [full((_POINTS, self._size), 0, FLOAT64), where(has_high, float64(-1), 1)]
        sides = extent(1 + convert(equal(low, -math.inf) & equal(high, math.inf), INT64))
        values = scan(add_side, start, [], sides)[0]
        return where(is_finite_range, values, values / column(points) / column(points))

    def _first(self, flags: Node) -> Node:
        return reduce(where(flags, self._places, from_size(flags.shape[0] - 1)), "minimum", [0])

    def _evaluate(self, state: State) -> State:
        """Apply the rule to one stale interval."""
        at = self._first(state["is_stale"])
        low, high = row(state["lows"], at), row(state["highs"], at)
        half, (nodes, kronrod, gauss) = 0.5 * (high - low), (row(self._rule, k) for k in range(3))
        values = self._integrand(0.5 * (low + high) + half * nodes)

        def weighted(weights: Node, terms: Node) -> Node:
            return reduce(where(column(weights) > 0, column(weights) * terms, 0), "add", [0])

        mean = 0.5 * weighted(kronrod, values)
        area, mass = 2 * half * mean, half * weighted(kronrod, absolute(values))
        spread = half * weighted(kronrod, absolute(values - reshape(mean, (1, self._size))))
        gap = absolute(area - half * weighted(gauss, values))
        ratio = where(spread > 0, 200 * gap / spread, 0)
        error = where(spread > 0, spread * minimum(ratio * sqrt(ratio), 1), gap)
        found = {"areas": area, "errors": maximum(error, 50 * EPSILON * mass), "masses": mass}
        found["is_stale"] = constant(False)
        changed = {name: with_row(state[name], at, value) for name, value in found.items()}
        return changed | {"is_resolved": all_of(ratio < 1)}

    def _decide(self, state: State) -> State:
        """Finish, or else halve an interval."""
        area, error, mass = (reduce(state[x], "add", [0]) for x in ("areas", "errors", "masses"))

        def tolerance(value: Node) -> Node:
            asked = maximum(self._limits.epsabs, self._limits.epsrel * absolute(value))
            return maximum(asked, 100 * EPSILON * mass + 1e-300)

        shares = state["errors"] / reshape(tolerance(area), (1, self._size))
        scores = reduce(
            concatenate([shares, full((shares.shape[0], 1), 0, FLOAT64)], 1), "maximum", [1]
        )
        scores = where(state["lows"] < state["highs"], scores, -1)
        is_large = state["depths"] < state["level"]
        worst = reduce(scores, "maximum", [0])
        large = reduce(where(column(is_large), shares, 0), "add", [0])
        deepens = all_of(large <= 1) & ~any_of(is_large & equal(scores, worst))
        scores = where(is_large | deepens, scores, -1)
        at = self._first(equal(scores, reduce(scores, "maximum", [0])))

        table = {x: state[x] for x in ("level", "diagonal", "limits", "best", "best_error")}
        table = when(deepens, lambda: _extrapolate(table, area), table)
        best, best_error = table["best"], table["best_error"]
        is_summed = error <= tolerance(area)
        # One rule that sees nothing of a narrow peak reports a tiny error.
        is_trusted = state["is_resolved"] | (state["count"] > 1)
        has_limit = best_error <= tolerance(best)
        is_done = all_of(is_summed | has_limit) & is_trusted
        uses_best = ~is_summed & (
            has_limit | (best_error * absolute(area) < error * absolute(best))
        )
        is_apart = (best / area < 0.01) | (best / area > 100) | (error > absolute(area))
        is_apart &= maximum(absolute(best), absolute(area)) > 0.01 * mass

        low, high, count = row(state["lows"], at), row(state["highs"], at), state["count"]
        middle, depth = 0.5 * (low + high), row(state["depths"], at) + 1
        is_narrow = high - low <= 200 * EPSILON * absolute(middle) + 1e-300
        status = where(is_narrow, integer(TOO_NARROW), -1)
        status = where(count >= from_size(self._places.shape[0]), TOO_MANY, status)
        verdict = where(all_of(~(uses_best & is_apart)), integer(CONVERGED), DIVERGENT)
        status = where(all_of(is_finite(area)), where(is_done, verdict, status), NOT_FINITE)
        is_old, is_new = equal(self._places, at), equal(self._places, count)
        return table | {
            "lows": where(is_new, middle, state["lows"]),
            "highs": where(is_old, middle, where(is_new, high, state["highs"])),
            "depths": where(is_old | is_new, depth, state["depths"]),
            "is_stale": is_old | is_new,
            "count": count + 1,
            "value": where(uses_best, best, area),
            "error": where(uses_best, best_error, error),
            "status": status,
        }


def _extrapolate(table: State, term: Node) -> State:
    """Add a term to the epsilon table, of which only the last diagonal is kept.

    An estimate's error is its distance from the three estimates before it.
    """
    old, zero = table["diagonal"], full(term.shape, 0, FLOAT64)

    def next_column(carries: list[Node], rows: list[Node]) -> list[Node]:
        entry, behind = carries
        return [behind + 1 / (entry - rows[0]), rows[0], entry]

    new = scan(next_column, [term, zero], [old], _COLUMNS)[2]

    def choose(carries: list[Node], rows: list[Node]) -> list[Node]:
        entry, lower, earlier = rows
        change = absolute(entry - lower) + absolute(lower - earlier)
        is_better = change < carries[1]
        return [where(is_better, entry, carries[0]), where(is_better, change, carries[1])]

    even = [slice_axis(x, 0, at, _COLUMNS // 2, 2) for x, at in ((new, 2), (new, 0), (old, 0))]
    estimate = scan(choose, [term, zero + math.inf], even, _COLUMNS // 2)[0]
    error = reduce(absolute(table["limits"] - stack([estimate])), "add", [0])
    error = maximum(error, 5 * EPSILON * absolute(estimate))
    is_better = error < table["best_error"]
    return {
        "level": table["level"] + 1,
        "diagonal": new,
        "limits": concatenate([slice_axis(table["limits"], 0, 1, 2), stack([estimate])], 0),
        "best": where(is_better, estimate, table["best"]),
        "best_error": where(is_better, error, table["best_error"]),
    }
