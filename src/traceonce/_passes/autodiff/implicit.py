"""Differentiates a root by the implicit function theorem.

If `F(p, x) = 0`, then `dx = -(dF/dx)^-1 (dF/dp) dp`. Both factors are taken at the root's own node,
so higher derivatives apply the theorem again. The rule is built only when a derivative is wanted,
and only for the arguments that move.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from traceonce._errors import TraceError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.control import Nodes, row_type
from traceonce._ir.ops.implicit import JacobianSolve, Root, RootWithSolver
from traceonce._ir.ops.linalg.functions import factorize
from traceonce._ir.ops.linalg.matrices import diagonal, over_matrix
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import full, iota, or_zeros, reshape
from traceonce._passes.autodiff.custom import GRAPH_RULES, Linearize
from traceonce._passes.autodiff.jvp import jvp
from traceonce._passes.autodiff.vjp import Pullback
from traceonce._passes.batching.batch import vectorize

_Function = Callable[[Nodes], Node]
_NEAR = 0.01
"""How far Newton's method may move a checked root, relative to 1 plus its size."""


def jacobian_product(residual: Graph, operands: Nodes, vector: Node, *, transposed: bool) -> Node:
    """The Jacobian of a graph by its last operand, or the transpose of that, times a vector."""
    *arguments, point = operands
    if not transposed:
        return or_zeros(jvp(residual, operands, [*[None] * len(arguments), vector])[1][0], point)
    point = ew.Fresh()(point)
    return or_zeros(Pullback([point], inline(residual, [*arguments, point]))([vector])[0], point)


def _root_tangent(node: Node, tangents: Sequence[Tangent], linearize: Linearize) -> Tangent:
    op = node.op
    assert isinstance(op, Root)
    count = 1 + op.arguments
    operands, maps = [node, *node.inputs[1:]], op.maps
    residual = _mapped(lambda given: inline(op.residual, [*given[1:count], given[0]])[0], maps)
    moving = [each if 0 < at < count else None for at, each in enumerate(tangents)]
    change = _tangent_of(residual, operands, moving, linearize)
    if change is None and op.is_checked:  # The residual may jump, and then the check fails.
        change = _tangent_of(_mapped(_zero_of_all, maps), operands, moving, linearize)
    if change is None:
        return None
    solve: Callable[[Node], Node]
    if isinstance(op, RootWithSolver):
        solver = JacobianSolve(op.residual, op.solve, op.solve_transposed, transposed=False)
        each_solve = _mapped(
            lambda given: solver(*given[1:count], *given[count + 1 : -1], given[0], given[-1]),
            [(*flags, True) for flags in maps],
        )
        solve = lambda right: each_solve([*operands, right])  # noqa: E731
    else:
        jacobian = _mapped(lambda given: _jacobian(op.residual, [*given[1:count], given[0]]), maps)
        solve = functools.partial(_dense_solve, jacobian(operands))
    converged = _mapped(lambda given: given[count], maps)(operands)
    if op.is_checked:
        is_near = ew.absolute(solve(residual(operands))) <= _NEAR * (1 + ew.absolute(node))
        converged &= reduce(is_near, "multiply", range(len(maps), node.rank))
    converged = reshape(converged, (*converged.shape, *[1] * (node.rank - len(maps))))
    return solve(change) * _or_nan(converged, -1, node)


def _zero_of_all(given: Nodes) -> Node:
    """Zeros like the first operand, whose tangent reads those of all the others."""
    root, floats = given[0], [node for node in given[1:] if node.dtype.kind == "f"]
    totals = (ew.convert(reduce(node, "add", range(node.rank)), root.dtype) for node in floats)
    return sum(totals, root) * full(root.shape, 0, root.dtype)


def _solve_tangent(node: Node, tangents: Sequence[Tangent], linearize: Linearize) -> Tangent:
    """For `y = J^-1 b`, it is `J^-1 (db - dJ y)`."""
    op = node.op
    assert isinstance(op, JacobianSolve)

    def product(given: Nodes) -> Node:
        return jacobian_product(op.residual, given[:-1], given[-1], transposed=op.transposed)

    operands = [*node.inputs[: op.arguments], node.inputs[-2], node]
    moving = [*tangents[: op.arguments], tangents[-2], None]
    change = _tangent_of(product, operands, moving, linearize)
    total = ew.add_tangents([tangents[-1], None if change is None else -change])
    return None if total is None else op(*node.inputs[:-1], total)


def _tangent_of(
    function: _Function, operands: Nodes, tangents: Sequence[Tangent], linearize: Linearize
) -> Tangent:
    """The tangent of `function(operands)`, in the mode that `linearize` stands for."""
    moving = [at for at, each in enumerate(tangents) if each is not None]
    if not moving:
        return None

    def build(parameters: list[Node]) -> list[Node]:
        replaced = dict(zip(moving, parameters, strict=True))
        return [function([replaced.get(at, each) for at, each in enumerate(operands)])]

    (graph,), captured = close(trace_body([operands[at].array_type for at in moving], build))
    given = [*[None] * len(captured), *(tangents[at] for at in moving)]
    return linearize(graph, [*captured, *(operands[at] for at in moving)], given)[0]


def _mapped(function: _Function, maps: Sequence[Sequence[bool]]) -> _Function:
    """A function of one element, for operands with the axes of these maps. The first has all."""

    def over_rows(inner: _Function, flags: Sequence[bool], operands: Nodes) -> Node:
        def one_element(rows: list[Node]) -> list[Node]:
            remaining, pairs = iter(rows), zip(operands, flags, strict=True)
            return [inner([next(remaining) if flag else node for node, flag in pairs])]

        sliced = [node for node, flag in zip(operands, flags, strict=True) if flag]
        body = trace_body(map(row_type, sliced), one_element)
        return vectorize(body, sliced, sliced[0].shape[0])[0][0]

    for flags in reversed(maps):
        function = functools.partial(over_rows, function, flags)
    return function


def _jacobian(residual: Graph, operands: Nodes) -> Node:
    """The transpose of the Jacobian by the last operand, as a square matrix."""
    point = operands[-1]
    order = sizes.product(point.shape)

    def column(units: list[Node]) -> list[Node]:
        try:
            return [jacobian_product(residual, operands, units[0], transposed=False)]
        except TraceError as error:  # It matters only if this root's tangent is used.
            raise NoRule(f"the residual of a root has no derivative: {error}") from None

    if order == 1:
        return reshape(column([full(point.shape, 1, point.dtype)])[0], (1, 1))
    identity = ew.convert(ew.equal(iota((order, order), 0), iota((order, order), 1)), point.dtype)
    units = reshape(identity, (order, *point.shape))
    columns = vectorize(trace_body([point.array_type], column), [units], order)[0][0]
    return reshape(columns, (order, order))


def _dense_solve(transposes: Node, right: Node) -> Node:
    """Solve with a stack of transposed Jacobians. A singular one gives NaN."""
    *stack, order, _ = transposes.shape
    if order == 1:  # A plain division lets the mask of a `where` through.
        slope = reshape(transposes, right.shape)
        return right / (slope * _or_nan(ew.not_equal(slope, 0), 1, slope))
    factors, swaps = factorize(transposes)
    solution = Solve(transposed=True)(
        transposes, factors, swaps, reshape(right, (*stack, order, 1))
    )
    is_regular = over_matrix(ew.not_equal(diagonal(factors), 0), "multiply")
    return reshape(solution * _or_nan(is_regular, 1, solution), right.shape)


def _or_nan(condition: Node, factor: int, like: Node) -> Node:
    return ew.where(condition, constant(factor, like.dtype), constant(np.nan, like.dtype))


GRAPH_RULES.update(
    {Root: _root_tangent, RootWithSolver: _root_tangent, JacobianSolve: _solve_tangent}
)
