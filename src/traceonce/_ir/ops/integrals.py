"""Integrals and solutions of ODEs that an adaptive solver has found.

Differentiating the solver's own steps would be wrong wherever the derivative needs finer steps than
the value. So these ops pass a result on with its problem attached, and a derivative solves a
problem of its own. That is built only when it is asked for, by the rules in `_solvers/integrate`.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeVar

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.control import map_rows
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.elementwise import where
from traceonce._ir.ops.shaping import or_zeros
from traceonce._records import record

Item = TypeVar("Item")

METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")

TANGENT_RULES: dict[str, str] = {}
"""By kind, where to import the `jvp` of one element from. `_solvers` fills this table."""


class Problem(NamedTuple):
    """An initial value problem. Saved files hold its fields in this order."""

    t0: Node
    t1: Node
    y0: Node
    rtol: Node
    atol: Node
    max_step: Node
    first_step: Node
    """Zero to have it chosen."""

    @property
    def direction(self) -> Node:
        return where(self.t1 < self.t0, constant(-1, FLOAT64), 1)


class Limits(NamedTuple):
    """Where and how well to integrate. Saved files hold its fields in this order."""

    a: Node
    b: Node
    points: Node
    """Sorted places at which to break a finite interval."""
    epsabs: Node
    epsrel: Node


@record
class Integrated(Overridden):
    """The inputs: the result, what the solver found, the problem, and what `function` captures."""

    function: Graph
    found_count: ClassVar[int]
    problem_count: ClassVar[int]
    variable_ranks: ClassVar[tuple[int, ...]]
    """Of the parameters of `function` that follow the captured ones."""

    def split_problem(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Split a sequence with one item for each input into the last three groups above."""
        middle = 1 + self.found_count
        end = middle + self.problem_count
        return [items[1:middle], items[middle:end], items[end:]]

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect((self.outputs, self.hidden) == (1, 0), "one output")
        self.expect(self.arguments == len(inputs) - 1, "an output and its arguments")
        self.expect(self.arguments >= self.found_count + self.problem_count, "a whole problem")
        type, captured = super().infer(*inputs), self.split_problem(range(len(inputs)))[2]
        self.expect_operands(self.function.parameters[: len(captured)], inputs, captured)
        own = (*self.function.parameters[len(captured) :], *self.function.results[:1])
        expected = [(FLOAT64, rank) for rank in (*self.variable_ranks, 1)]
        self.expect([(x.dtype, x.rank) for x in own] == expected, "a function that gives a vector")
        return type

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
    The solver found the times, whether it succeeded, and a count of its attempts.
    """

    kind = "ode_solution"
    found_count, problem_count, variable_ranks = 3, len(Problem._fields), (0, 1)
    method: str
    event: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.method in METHODS, "a known method")
        self.expect(0 <= self.event < len(self.function.results), "one of its events")
        return super().infer(*inputs)


@record
class Integral(Integrated):
    """The integral of the vector `function(x)`, found with at most `limit` subintervals.

    The solver found whether it converged.
    """

    kind = "integral"
    found_count, problem_count, variable_ranks = 1, len(Limits._fields), (0,)
    limit: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.limit >= 1, "at least one subinterval")
        return super().infer(*inputs)
