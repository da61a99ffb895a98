"""Finds the places at which a function may jump: its comparisons, roundings and searches.

Autodiff takes those as constant, and so misses what an integral gains when a jump moves.
`integrate/jumps.py` adds that. A search in a bracket may also take a jump for a root.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from traceonce._ir.graph.cloning import NodeMap, rebuild
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, symbols_of
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.control import Cond, Sweep, While, cond_of, scan, while_loop
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.searching import Search
from traceonce._ir.ops.shaping import Iota, broadcast, concatenate, full
from traceonce._numpy.values import flat
from traceonce._records import record
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import State, float64, frozen, is_finite, repeat, total

_Switch = tuple[Node, Node, Node]
"""A piecewise constant value, a smooth one on whose level sets that changes, and how far that is
from the nearest such set."""

_SPLIT = 0.4771
"""Off the middle, so that a search does not land on a singularity at a round number."""
_FASTEST = 1e5
"""A surface that changes by this many times what its rate predicts has itself jumped."""


@record
class Switches:
    """Two vectors, as functions of the same arguments, with an element for each switch."""

    levels: Closure
    """NaN in a branch that is not taken."""
    surfaces: Closure

    @staticmethod
    def of(function: Closure) -> Switches | None:
        """Those that depend on the function's own arguments."""
        count = len(function.captured)

        def build(parameters: list[Node]) -> Sequence[Node]:
            varying = [at >= count for at in range(len(parameters))]
            return _joined(_inline(function.graph, parameters, varying)[1])

        if not (graph := rebuild(function.graph, build)).results:
            return None
        both = Closure(graph, function.captured)
        return Switches(both.result(0), both.result(1))

    def on(self, captured: Sequence[Node]) -> Switches:
        return Switches(*(Closure(x.graph, captured) for x in (self.levels, self.surfaces)))

    def flips(self, before: Sequence[Node], after: Sequence[Node]) -> Node:
        return differ(self.levels(*before), self.levels(*after))

    def crossing(
        self, before: Sequence[Node], after: Sequence[Node], along: Sequence[Node]
    ) -> Crossing:
        """The switches between two close points. `along` is the rate of change of the first."""
        start, rates = self.surfaces(*before), self.surfaces.tangent(before, along)
        predicted = ew.absolute(rates * (after[0] - before[0]))
        # One that flips only because another has jumped, as `t % 24 < 1` does, has no say.
        is_crossed = ew.absolute(self.surfaces(*after) - start) < _FASTEST * predicted
        is_crossed &= self.flips(before, after)
        return Crossing(self.surfaces, is_crossed, frozen(start), frozen(rates))


@record
class Crossing:
    """The surfaces that are crossed at one place, with their values and rates just before it."""

    surfaces: Closure
    is_crossed: Node
    values: Node
    rates: Node

    def per_rate(self, changes: Node, rates: Node | None = None) -> Node:
        """For each surface that is crossed, how far the place moves as that changes."""
        rates = ew.where(self.is_crossed, self.rates if rates is None else rates, 1)
        return ew.where(self.is_crossed, -changes, 0) / rates

    def delays(self, *point: Node) -> Node:
        """Newton steps from the same point to each surface: zeros, but for their derivatives."""
        return self.per_rate(self.surfaces(*point) - self.values)

    def first(self, vector: Node) -> Node:
        places = Iota(vector.shape[0])()
        is_first = ew.equal(places, first_index(self.is_crossed))
        return total(ew.where(is_first, vector, 0))

    def disagreement(self, vector: Node) -> Node:
        """Not zero if the surfaces part, so that the one jump cannot be shared out among them."""
        return total(ew.where(self.is_crossed, vector - self.first(vector), 0))


def differ(first: Node, second: Node) -> Node:
    return (first < second) | (first > second)


def first_index(flags: Node) -> Node:
    """The position of the first flag that is set, or else the length."""
    padded = concatenate([flags, full((1,), True, flags.dtype)], 0)
    places = ew.where(padded, Iota(padded.shape[0])(), from_size(flags.shape[0]))
    return reduce(places, "minimum", [0])


def bracket(has_flipped: Callable[[Node], Node], near: Node, far: Node, width: Node) -> list[Node]:
    """Narrow an interval, at whose `far` end something has flipped, to a positive width."""

    def narrow(state: State) -> State:
        middle = state["near"] + _SPLIT * (state["far"] - state["near"])
        is_past = has_flipped(middle)
        near, far = state["near"], state["far"]
        return {"near": ew.where(is_past, near, middle), "far": ew.where(is_past, middle, far)}

    def is_wide(state: State) -> Node:
        return ew.absolute(state["far"] - state["near"]) > width

    return list(repeat(is_wide, narrow, {"near": near, "far": far}).values())


def _joined(switches: Sequence[_Switch]) -> list[Node]:
    return [concatenate(list(each), 0) for each in zip(*switches, strict=True)]


def _inline(
    graph: Graph, operands: Sequence[Node], varying: Sequence[bool]
) -> tuple[list[Node], list[_Switch]]:
    """A graph's results, and its switches that depend on the `varying` operands, as vectors."""
    copy, found = NodeMap(), list[_Switch]()
    copy.bind(graph.parameters, operands)
    copy.add(graph.nodes)
    varies = {node for node, flag in zip(graph.parameters, varying, strict=True) if flag}
    known = (as_size(copy[x]) for x in graph.parameters if x.nonnegative and x not in varies)
    fixed = set(symbols_of(known))
    for node in graph.nodes:
        flags = [each in varies for each in node.inputs]
        if any(flags) and not isinstance(node.op, ew.StopGradient):  # As in an inner solver.
            varies.add(node)
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            found += _switches(op, inputs, flags, copy[node])
    vectors = (
        (
            flat(ew.convert(level, FLOAT64)),
            flat(broadcast(surface, level.shape)),
            flat(broadcast(gap, level.shape)),
        )
        for level, surface, gap in found
        if fixed.issuperset(symbols_of(level.shape))
    )
    return [copy[node] for node in graph.results], list(vectors)


def _switches(op: Op, inputs: list[Node], varying: list[bool], node: Node) -> list[_Switch]:
    if isinstance(op, Cond):
        branches = (op.if_true, inputs[-1]), (op.if_false, ~inputs[-1])
        return [x for pair in branches for x in _in_branch(*pair, inputs[:-1], varying[:-1])]
    if isinstance(op, Sweep):
        return _in_loop(op, inputs, varying)
    if isinstance(op, While):
        return _in_while(op, inputs, varying)
    if not isinstance(op, ew.Elementwise | ew.Convert | Search) or inputs[0].dtype.kind != "f":
        return []
    x, *others = (ew.convert(each, FLOAT64) for each in inputs)
    if isinstance(op, Search):
        return [_at_zero(node, others[0] - _nearest(x, others[0], node))] if x.rank == 1 else []
    if op in (ew.less, ew.less_equal):
        return [_at_zero(node, x - others[0])]
    if op == ew.equal:  # The derivative of a maximum asks which operand it equals.
        pairs = (each.inputs for each in inputs if each.op in (ew.maximum, ew.minimum))
        return [_at_zero(a < b, ew.convert(a - b, FLOAT64)) for a, b in pairs]
    if op in (ew.floor_divide, ew.remainder, ew.fmod):
        ratio = x / others[0]
        return [
            (
                ew.trunc(ratio) if op == ew.fmod else ew.floor_divide(*inputs),
                ratio,
                ratio - ew.rint(ratio),
            )
        ]
    if op == ew.copysign:
        return [_at_zero(broadcast(ew.signbit(others[0]), node.shape), others[0])]
    if op in (ew.sign, ew.signbit):
        return [_at_zero(node, x)]
    is_rounding = isinstance(op, ew.Convert) and op.dtype.kind in "iu"
    if is_rounding or op in (ew.floor, ew.ceil, ew.trunc):
        return [(node, x, x - ew.rint(x))]
    return [(node, x, x - ew.floor(x) - 0.5)] if op == ew.rint else []


def _at_zero(level: Node, surface: Node) -> _Switch:
    return level, surface, surface


def _nearest(table: Node, keys: Node, places: Node) -> Node:
    """The entry closest to each key, given where the keys belong."""
    edge = full((1,), math.inf, FLOAT64)
    padded = concatenate([-edge, table, edge], 0)
    below, above = Gather((0,))(padded, places), Gather((0,))(padded, places + 1)
    return ew.where(keys - below < above - keys, below, above)


def _in_branch(
    graph: Graph, is_taken: Node, operands: list[Node], varying: list[bool]
) -> list[_Switch]:
    taken = trace_body((), lambda _: _joined(_inline(graph, operands, varying)[1]))
    if not taken.results:
        return []
    shape = taken.results[0].shape
    skipped = trace_body((), lambda _: [full(shape, math.nan, FLOAT64)] * 3)
    levels, surfaces, gaps = cond_of(is_taken, taken, skipped)
    return [(levels, surfaces, gaps)]


def _in_loop(op: Sweep, inputs: list[Node], varying: list[bool]) -> list[_Switch]:
    captured, carried, sliced = op.split(inputs)
    flags = [*op.split(varying)[0], *[True] * len(carried), *op.split(varying)[2]]

    def step(carries: list[Node], rows: list[Node]) -> list[Node]:
        results, found = _inline(op.body, [*captured, *carries, *rows], flags)
        return [*results[: len(carried)], *_joined(found)]

    stacked = scan(step, carried, sliced, op.length, op.is_reversed)[len(carried) :]
    return [(stacked[0], stacked[1], stacked[2])] if stacked else []


def _in_while(op: While, inputs: list[Node], varying: list[bool]) -> list[_Switch]:
    """Each switch has a checksum of its levels, and the surface of the iteration nearest to a flip.

    It comes twice, for the first and the last of equally near ones, which may then be seen to part.
    """
    captured, carried = op.split(inputs)
    flags, count = [*op.split(varying)[0], *[True] * len(carried)], len(carried)

    def inside(carries: Sequence[Node]) -> list[Node]:
        results, found = _inline(op.body, [*captured, *carries], flags)
        return [*results, *_joined(found)]

    if not (found := trace_body((x.array_type for x in carried), inside).results[count:]):
        return []

    def step(carries: list[Node]) -> list[Node]:
        place, checksum, least, first, last = carries[count:]
        *results, level, surface, gap = inside(carries[:count])
        checksum += frozen(ew.where(is_finite(level), level, 0)) / place
        gap = ew.absolute(frozen(gap))
        first, last = ew.where(gap < least, surface, first), ew.where(gap <= least, surface, last)
        return [*results, place + 1, checksum, ew.where(gap < least, gap, least), first, last]

    zeros, far = (full(found[0].shape, x, FLOAT64) for x in (0, math.inf))
    initial = [*carried, float64(math.pi), zeros, far, far, far]
    checksum, least, first, last = while_loop(step, initial)[count + 1 :]
    return [(checksum, first, least), (checksum, last, least)]
