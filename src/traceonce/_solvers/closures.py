"""One of the user's functions as a graph, to inline and to differentiate many times."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.ops.shaping import or_zeros
from traceonce._passes.autodiff.jvp import jvp
from traceonce._records import record
from traceonce._solvers.graphs import frozen


@record
class Closure:
    """A graph, and the outer values that it takes ahead of its own arguments."""

    graph: Graph
    captured: Sequence[Node]

    def __call__(self, *arguments: Node) -> Node:
        return inline(self.graph, [*self.captured, *arguments])[0]

    def result(self, position: int) -> Closure:
        """The function for one of the results."""
        return Closure(Graph(self.graph.parameters, [self.graph.results[position]]), self.captured)

    def without_derivatives(self) -> Closure:
        return Closure(self.graph, list(map(frozen, self.captured)))

    def tangent(
        self, arguments: Sequence[Node], along: Sequence[Tangent], moves: Sequence[Tangent] = ()
    ) -> Node:
        """The derivative as the arguments move `along` some tangents, and the captured `moves`."""
        tangents = [*(moves or [None] * len(self.captured)), *along]
        values, found = jvp(self.graph, [*self.captured, *arguments], tangents)
        return or_zeros(found[0], values[0])
