"""Warnings that depend on data, as when a solver does not converge."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, FLAG, ArrayType
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import Require
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import batch_all
from traceonce._records import record

CATEGORIES = {
    "UserWarning": "builtins",
    "RuntimeWarning": "builtins",
    "IntegrationWarning": "scipy.integrate",
    "ODEintWarning": "scipy.integrate",
}
"""The classes that a graph may name, each with its module."""

_AFTER_WARNING = Require(RuntimeError, "a warning was not issued")


@record
class Warn(Op):
    """`Warn(category, message)(value, flags)` is the value, with a warning if any flag is set.

    It is no effect: a map stays parallel and warns once, and a value that is not used may not warn.
    """

    kind = "warn"
    category: str
    message: str

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[1].dtype == BOOL, "a value and flags")
        self.expect(self.category in CATEGORIES, "a known category")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        _Issue(self.category, self.message).evaluate(np.any(arrays[1]))
        return arrays[0]

    def decompose(self, *inputs: Node) -> Node:
        value, flags = inputs
        flag, issue = reduce(flags, "add", range(flags.rank)), _Issue(self.category, self.message)
        if literal(flag) is False:
            return value
        return _AFTER_WARNING(value, *cond(flag, lambda: [issue(flag)], lambda: [constant(True)]))

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return tangents[0]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*batch_all(count, inputs[:1], batched[:1]), inputs[1])


@record
class _Issue(Op):
    """Calls into Python to warn if its flag is set, and gives True. Only lowering makes it."""

    name = "issue_warning"
    category: str
    message: str

    def infer(self, *inputs: Node) -> ArrayType:
        return FLAG

    def evaluate(self, *arrays: Any) -> Any:
        if arrays[0]:
            module = importlib.import_module(CATEGORIES[self.category])
            warnings.warn(self.message, getattr(module, self.category), stacklevel=1)
        return np.True_
