"""Integrals and solutions of ODEs that an adaptive solver has found.

Differentiating the solver's own steps would be wrong wherever the derivative needs finer steps than
the value. So these ops pass a result on with its problem attached, and a derivative solves a
problem of its own. That is built only when it is asked for, by the rules in `_solvers/integrate`.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Sequence

from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import map_rows
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.shaping import or_zeros
from traceonce._records import record

TANGENT_RULES: dict[str, str] = {}
"""By kind, where to import the `jvp` of one element from. `_solvers` fills this table."""


@record
class Integrated(Overridden):
    """The inputs are the result, the problem's own values, and what `function` captures."""

    function: Graph

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect((self.outputs, self.hidden) == (1, 0), "one output")
        self.expect(self.arguments == len(inputs) - 1, "an output and its arguments")
        return super().infer(*inputs)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        if not self.maps:
            module, name = TANGENT_RULES[self.kind].split(":")
            tangent: Tangent = getattr(importlib.import_module(module), name)(node, tangents)
            return tangent
        inner = dataclasses.replace(self, maps=self.maps[1:])
        given, flags = [*node.inputs, *tangents], self.maps[0] * 2

        def one_element(rows: list[Node]) -> list[Node]:
            remaining, pairs = iter(rows), zip(given, flags, strict=True)
            own = [next(remaining) if flag and x is not None else x for x, flag in pairs]
            element = inner(*(x for x in own[: len(tangents)] if x is not None))
            return [or_zeros(inner.jvp(element, own[len(tangents) :]), element)]

        sliced = [x for x, flag in zip(given, flags, strict=True) if flag and x is not None]
        return map_rows(one_element, sliced, node.shape[0])[0]


@record
class Trajectory(Integrated):
    """States of an ODE, a row for each time. `function(t, y)` gives the slope, then the events.

    If `event` is not 0, the times are roots of that result of `function`, and begin each row.
    """

    kind = "trajectory"
    method: str
    event: int


@record
class Integral(Integrated):
    """The integral of the vector `function(x)`, found with at most `limit` subintervals."""

    kind = "integral"
    limit: int
