"""The stiff method, Rodas5P, and a switch between it and an explicit one for large systems.

Steinebach, "Construction of Rosenbrock-Wanner method Rodas5P and numerical benchmarks within the
Julia Differential Equations package", BIT 63 (2023). It needs no Newton iteration, so a step is a
fixed formula, which derivatives and vector lanes take as they take an explicit one.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import absolute, convert, equal, where
from traceonce._ir.ops.linalg.factorizations import LU
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import iota, reshape, transpose
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    column,
    combination,
    each_row,
    float64,
    integer,
    is_finite,
    mean_square,
    real_size,
    stack,
)
from traceonce._solvers.integrate.runge_kutta import (
    Explicit,
    Method,
    Point,
    Step,
    horner,
    in_powers,
)

# fmt: off
_GAMMA = 0.21193756319429014
_TIMES = (0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1)
_DRIFTS = (-0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069,
           0, 0, 0)
_A = (
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946),
    None,  # The last two points each add a stage to the one before.
    None,
)
_C = (
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)
_DENSE = (
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
)
# fmt: on
_CHECKED_AT = 0.3
"""Where in a step the interpolant is checked. Its error may well vanish in the middle."""
_PATIENCE = 20
"""For how many steps the stiff method may gain too little, before the explicit one takes over."""


def _identity(size: Size) -> Node:
    return convert(equal(iota((size, size), 0), iota((size, size), 1)), FLOAT64)


def _finite_or_zero(node: Node) -> Node:
    return where(is_finite(node), node, 0)


class Rosenbrock(Method):
    """Rodas5P, of order 5 and L-stable, with a second error estimate from the defect.

    The embedded estimate sees only the end of a step, and trusts the Jacobian. The defect also
    shows a poor interpolant, a jump in the forcing, and a Jacobian that was not finite.
    """

    error_order, degree, evaluations = 4, 4, 9

    def jacobian(self, at: Point) -> Node:
        def along(unit: Node) -> Node:
            return self.rhs.tangent([at.t, at.y], [None, unit])

        return _finite_or_zero(transpose(each_row(along, _identity(at.y.shape[0])), (1, 0)))

    def _solver(self, start: Point, h: Node) -> Callable[[Node], Node]:
        identity = _identity(size := start.y.shape[0])
        matrix = identity * (1 / _GAMMA) - h * self.jacobian(start)
        factors = results(LU()(matrix))
        if is_small((size,)):  # Nine products are far less code than nine substitutions.
            inverse = Solve()(matrix, *factors, identity)
            return lambda right: reshape(reduce(inverse * stack([right]), "add", [1]), right.shape)
        return lambda right: reshape(Solve()(matrix, *factors, column(right)), right.shape)

    def attempt(self, start: Point, h: Node) -> Step:
        solve, t, y = self._solver(start, h), start.t, start.y
        drift = (h * h) * _finite_or_zero(self.rhs.tangent([t, y], [float64(1), None]))
        stages, rise = [solve(h * start.slope + _GAMMA * drift)], y
        for a, c, fraction, share in zip(_A, _C, _TIMES, _DRIFTS, strict=True):
            rise = rise + stages[-1] if a is None else combination(a, stages)
            right = h * self.rhs(t + h * fraction, y + rise)
            stages.append(solve(right + combination((*c, share), [*stages, drift])))
        rise = rise + stages[-1]
        terms = [rise, *(combination(weights, stages) for weights in _DENSE)]
        coefficients = in_powers(terms, [(1, 0), (1, 1), (2, 1), (3, 1)])

        inside = horner([y, *coefficients], float64(_CHECKED_AT))
        rate = combination(((k + 1) * _CHECKED_AT**k for k in range(4)), coefficients)
        defect = solve(h * self.rhs(t + h * _CHECKED_AT, inside) - rate)
        slope = self.rhs(t + h, y + rise)
        errors = [where(is_finite(slope), stages[-1], math.nan), defect]
        return Step(y + rise, slope, start.mode, errors, coefficients)

    def factorizations(self, mode: Node) -> Node:
        return integer(1)


class Switching(Method):
    """RK45 until it has spent on stiffness what a few factorizations cost, and then Rodas5P.

    As with LSODA, a large system that is not stiff never forms a Jacobian. The mode counts up to
    zero in explicit steps that stability limits, and on from there in stiff steps that gain little.
    """

    error_order, degree, evaluations = 4, 4, 6

    def __init__(self, rhs: Closure) -> None:
        super().__init__(rhs)
        self._explicit, self._stiff = Explicit(rhs, "RK45"), Rosenbrock(rhs)

    @staticmethod
    def _cost(y: Node) -> Node:
        """Roughly how many explicit steps take as long as a stiff one."""
        size = real_size(y.shape[0])
        return 2 + size * (0.5 + size / 500)

    def _first_mode(self, y: Node) -> Node:
        return convert(self._cost(y) * -_PATIENCE, INT64)

    def start(self, t: Node, y: Node) -> Point:
        return super().start(t, y)._replace(mode=self._first_mode(y))

    def attempt(self, start: Point, h: Node) -> Step:
        def explicit() -> list[Node]:
            step, tableau = self._explicit.attempt(start, h), self._explicit.tableau
            # The last two stages are at one time, so their difference measures an eigenvalue.
            apart = combination(tableau.B - [*tableau.A[-1], 0], step.stages)
            is_limited = mean_square(step.stages[-1] - step.stages[-2]) > mean_square(apart) / 4
            mode, dense = start.mode + convert(is_limited, INT64), self._explicit.coefficients
            return [step.y, step.slope, mode, *step.errors, *step.errors, *dense(start, h, step)]

        def stiff() -> list[Node]:
            step = self._stiff.attempt(start, h)
            norms = reduce(absolute(h * self._stiff.jacobian(start)), "add", [1])
            gains = reduce(norms > 3 * self._cost(start.y), "add", [0])
            mode = where(gains, 0, start.mode + 1)
            mode = where(mode > _PATIENCE, self._first_mode(start.y), mode)
            return [step.y, step.slope, mode, *step.errors, *step.stages]

        y, slope, mode, *rest = cond(start.mode < 0, explicit, stiff)
        return Step(y, slope, mode, rest[:2], rest[2:])

    def factorizations(self, mode: Node) -> Node:
        return convert(mode >= 0, INT64)
