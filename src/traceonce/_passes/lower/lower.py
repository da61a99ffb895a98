"""Prepares a graph for the compiler, by rewrites that are valid only once derivatives are done."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from traceonce._ir.graph.cloning import copy_node, inline, rebuild
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import Bundle, Constant, Result, constant
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.types import FLOAT32
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.checkpoint import Barrier, Checkpointed
from traceonce._ir.ops.control import Cond, Map, While, row_type
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import Concatenate, Iota, Linear, UpdateSlice, Zero, slice_axis
from traceonce._passes.batching.batch import vectorize
from traceonce._passes.batching.plan import element_cost
from traceonce._passes.loops.counted import COUNTED
from traceonce._passes.loops.parallel import parallelize
from traceonce._passes.lower.split_complex import SPLITTING, has_complex, interleave
from traceonce._passes.predication import predicate_masks
from traceonce._passes.rewriting import Rules, map_subgraphs, number
from traceonce._passes.simplify.simplify import SIMPLIFY, simplify

_HIGHEST_POWER = 16
"""Higher powers are not multiplied out, since each product may add half an ulp of error."""
_BRANCH_COST = 64
"""About how many additions a branch costs when it is mispredicted, or prevents SIMD."""

_EXPANSIONS, _IF_CONVERSION = Rules(), Rules()


def lower(graph: Graph, *own: Rules) -> Graph:
    """Decompose ops, split complex values, simplify, if-convert branches and parallelise loops.

    A target's `own` rules come ahead of the usual ones.
    """
    rules = Rules(*own, _LOWERING) if own else _LOWERING
    if has_complex(graph):
        return interleave(_lower(graph, Rules(SPLITTING, rules)))
    return _lower(graph, rules)


def _lower(graph: Graph, rules: Rules) -> Graph:
    tidy = functools.partial(_tidy, rules=rules)
    return _without_marks(parallelize(tidy(graph), tidy))


def _without_marks(graph: Graph) -> Graph:
    """The graph without the marks of `to.checkpoint`, once nothing more will be simplified."""

    def copy(op: Op, inputs: Sequence[Node]) -> Node:
        if isinstance(op, Checkpointed | Barrier):
            return inputs[0] if inputs else constant(True)
        return copy_node(map_subgraphs(op, _without_marks), inputs)

    if not any(isinstance(node.op, Checkpointed | Barrier) for node in graph.walk()):
        return graph
    return rebuild(graph, lambda parameters: inline(graph, parameters, copy))


def _tidy(graph: Graph, rules: Rules) -> Graph:
    simplified = simplify(graph, rules)
    # These depend on what is left once dead work is gone.
    graph = predicate_masks(simplified)
    if graph is not simplified or any(map(_is_cheap_branch, graph.walk())):
        return simplify(graph, Rules(_IF_CONVERSION, rules))
    return graph


@_EXPANSIONS.on(Op, despite_checks=True)
def _decompose(node: Node) -> Node | None:
    return node.op.decompose(*node.inputs)


def _multiplied(x: Node, exponent: int) -> Node:
    """A positive power, by repeated squaring."""
    squares = [x]
    while len(squares) < exponent.bit_length():
        squares.append(squares[-1] * squares[-1])
    factors = (square for bit, square in enumerate(squares) if exponent >> bit & 1)
    return functools.reduce(operator.mul, factors)


@_EXPANSIONS.on(ew.power)
def _constant_power(node: Node) -> Node | None:
    x, exponent = node.inputs[0], number(node.inputs[1])
    if exponent is None:
        return None
    if exponent == 0:
        return constant(1, node.dtype)
    if node.dtype.kind != "f":
        return _multiplied(x, int(exponent)) if exponent > 0 else None
    if not abs(exponent) <= _HIGHEST_POWER or 2 * exponent % 1:
        return None
    if node.dtype.itemsize < FLOAT32.itemsize:
        return ew.convert(ew.power(ew.convert(x, FLOAT32), exponent), node.dtype)
    if exponent == 0.5:  # As NumPy has it, though C's pow differs at -0.0 and -inf.
        return ew.sqrt(x)
    whole, half = divmod(abs(exponent), 1)
    powers = [(ew.absolute(x) if half else x, int(whole))]
    if half:
        powers.append((ew.where(ew.equal(x, -math.inf), math.inf, ew.sqrt(x) + 0.0), 1))
    # The reciprocal comes first, since the positive power may overflow where this one does not.
    factors = (_multiplied(base if exponent > 0 else 1 / base, n) for base, n in powers if n)
    return functools.reduce(operator.mul, factors)


@_EXPANSIONS.on(ew.divide)
def _divide_by_power_of_two(node: Node) -> Node | None:
    divisor = number(node.inputs[1])
    if divisor is None:
        return None
    fraction, exponent = math.frexp(divisor)
    # Within this range, the reciprocal is exact in every float dtype.
    return node.inputs[0] * (1 / divisor) if abs(fraction) == 0.5 and abs(exponent) < 14 else None


@_EXPANSIONS.on(UpdateSlice)
def _small_update_as_concatenation(node: Node) -> Node | None:
    """A concatenation of few elements stays in registers, where an update needs memory."""
    assert isinstance(node.op, UpdateSlice)
    (base, value), op = node.inputs, node.op
    if not is_small(base.shape) or not is_small(value.shape) or op.symbols or set(op.steps) != {1}:
        return None
    axis = next((a for a in range(base.rank) if base.shape[a] != value.shape[a]), None)
    if axis is None:
        return None
    start, count = op.starts[axis], value.shape[axis]
    within = UpdateSlice((*op.starts[:axis], 0, *op.starts[axis + 1 :]), op.steps)
    return Concatenate(axis)(
        slice_axis(base, axis, 0, start),
        within(slice_axis(base, axis, start, count), value),
        slice_axis(base, axis, start + count, base.shape[axis] - start - count),
    )


def _branch_cost(node: Node, budget: float) -> float:
    """The cost of running both sides of a branch, or infinity if that is unsafe or over budget."""
    if not isinstance(node.op, Cond) or not all(is_small(type.shape) for type in node.types):
        return math.inf
    total = float(len(node.types))
    for each in (each for graph in subgraphs(node.op) for each in graph.nodes):
        if total > budget or each.can_fail:
            return math.inf
        if isinstance(each.op, Cond):
            total += _branch_cost(each, budget - total)
        elif isinstance(each.op, ew.Pointwise | Reduce):
            if not all(is_small(operand.shape) for operand in (each, *each.inputs)):
                return math.inf
            total += element_cost(each)
        elif not isinstance(each.op, Constant | Zero | Iota | Linear | Result):
            return math.inf
    return total


def _is_cheap_branch(node: Node) -> bool:
    return _branch_cost(node, _BRANCH_COST) <= _BRANCH_COST


@_IF_CONVERSION.on(Cond, despite_checks=True)
def _branch_as_where(node: Node) -> Node | None:
    if not _is_cheap_branch(node):
        return None
    *operands, choice = node.inputs
    sides = [inline(graph, operands) for graph in subgraphs(node.op)]
    return Bundle()(*(ew.where(choice, *pair) for pair in zip(*sides, strict=True)))


@_IF_CONVERSION.on(Map)
def _map_without_branches(node: Node) -> Node | None:
    """A map that stayed a loop for its branches can be whole-array ops once they are gone."""
    op = node.op
    assert isinstance(op, Map)
    branches = [each for each in op.body.walk() if isinstance(each.op, Cond | While)]
    if op.threads or not branches or not all(map(_is_cheap_branch, branches)):
        return None
    captured, _, sliced = op.split(node.inputs)
    body = trace_body(map(row_type, sliced), lambda rows: inline(op.body, [*captured, *rows]))
    return Bundle()(*vectorize(body, sliced, op.length)[0])


_LOWERING = Rules(COUNTED, SIMPLIFY, _EXPANSIONS)
