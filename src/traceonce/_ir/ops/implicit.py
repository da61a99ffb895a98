"""Values that an equation defines, whatever computed them.

Their derivatives transform the equation's graph, and so are in `_passes/autodiff/implicit.py`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, ArrayType
from traceonce._ir.ops.control import Control, map_rows
from traceonce._ir.ops.custom import Overridden
from traceonce._records import record


@record
class Root(Overridden):
    """The one output, at which `residual(*arguments, output)` is zero.

    The inputs are the output, the arguments, and a flag for whether the solver converged.
    """

    kind = "implicit_root"
    residual: Graph
    is_checked: bool
    """Whether derivatives are also NaN if Newton's method would move far from the output.

    A solver may report success at a kink or a jump, where the equation does not hold.
    """

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect((self.outputs, self.hidden) == (1, 0), "one output")
        self.expect(len(inputs) >= self.arguments + 2, "a flag after the arguments")
        self.expect(len(self.residual.results) == 1, "one residual")
        type, residual = super().infer(*inputs), self.residual
        self.expect_operands(residual.parameters, inputs, [*range(1, 1 + self.arguments), 0])
        self.expect_operands(residual.results, inputs, [0])
        self.expect(inputs[1 + self.arguments].dtype == BOOL, "a flag after the arguments")
        return type


@record
class RootWithSolver(Root):
    """A root whose derivatives use a linear solver of its own, and no dense Jacobian.

    What the solvers capture comes after the flag. They take that, the root and a right-hand side.
    """

    kind = "implicit_root_with_solver"
    solve: Graph
    solve_transposed: Graph

    def infer(self, *inputs: Node) -> ArrayType:
        type, captured = super().infer(*inputs), range(2 + self.arguments, len(inputs))
        for solver in (self.solve, self.solve_transposed):
            self.expect_operands(
                [*solver.parameters, *solver.results], inputs, [*captured, 0, 0, 0]
            )
        return type


@record
class JacobianSolve(Op):
    """Solves with the Jacobian of `residual` by its last parameter, or with the transpose of that.

    The inputs are the residual's arguments, what the solvers capture, the point at which the
    Jacobian is taken, and the right-hand side. No derivative looks inside the solvers.
    """

    kind = "jacobian_solve"
    takes_strings = True
    residual: Graph
    solve: Graph
    solve_transposed: Graph
    transposed: bool

    @property
    def arguments(self) -> int:
        return len(self.residual.parameters) - 1

    @property
    def solver(self) -> Graph:
        return self.solve_transposed if self.transposed else self.solve

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(0 <= self.arguments <= len(inputs) - 2, "a point and a right-hand side")
        type = inputs[-1].array_type
        arguments, captured = inputs[: self.arguments], inputs[self.arguments : -2]
        uses = [
            (self.residual, arguments, 1),
            (self.solve, captured, 2),
            (self.solve_transposed, captured, 2),
        ]
        for graph, operands, vectors in uses:
            found = Control.signature(self, graph, operands)  # type: ignore[arg-type]
            is_square = inputs[-2].type == type and found == ([type] * vectors, [type])
            self.expect(is_square, "a square system")
        return type

    def evaluate(self, *arrays: Any) -> Any:
        return run(self.solver, arrays[self.arguments :])[0]

    def decompose(self, *inputs: Node) -> Node:
        return inline(self.solver, inputs[self.arguments :])[0]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        if any(linear[:-1]):
            raise NoRule(f"{self.name} is not linear in its matrix")
        flipped = dataclasses.replace(self, transposed=not self.transposed)
        return [*[None] * (len(linear) - 1), flipped(*node.inputs[:-1], cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        def one_element(rows: list[Node]) -> list[Node]:
            remaining, pairs = iter(rows), zip(inputs, batched, strict=True)
            return [self(*(next(remaining) if flag else node for node, flag in pairs))]

        sliced = [node for node, flag in zip(inputs, batched, strict=True) if flag]
        return map_rows(one_element, sliced, count)[0]
