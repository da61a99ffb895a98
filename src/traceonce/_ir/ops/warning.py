"""Warnings that depend on data, as when a solver does not converge."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import user_exceptions
from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import is_users_frame
from traceonce._ir.graph.types import BOOL, FLAG, INT64, ArrayType
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import Require, align_batch, common_shape
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import batch_all
from traceonce._records import record

CATEGORIES = {
    "UserWarning": "builtins",
    "RuntimeWarning": "builtins",
    "IntegrationWarning": "scipy.integrate",
    "ODEintWarning": "scipy.integrate",
    "MatrixRankWarning": "scipy.sparse.linalg",
    "SparseEfficiencyWarning": "scipy.sparse",
}
"""The classes that a graph may name, each with its module."""

_AFTER_WARNING = Require(RuntimeError, "a warning was not issued")


def warn_at_caller(message: str, category: type[Warning]) -> None:
    """Warn at the user's line that made the call, since Python shows a warning once for a line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and not is_users_frame(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@record
class Warn(Op):
    """`Warn(category, message)(value, flags, *details)` is the value, and warns if any flag is set.

    A message with details is encoded as in `user_exceptions.py`, and shows those of the first flag.
    It is no effect: a map stays parallel and warns once, and a value that is not used may not warn.
    """

    kind = "warn"
    category: str
    message: str

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) >= 2 and inputs[1].dtype == BOOL, "a value and flags")
        self.expect(all(node.dtype == INT64 for node in inputs[2:]), "int64 details")
        common_shape(self, inputs[1:])
        self.expect(self.category in CATEGORIES, "a known category")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        _Issue(self.category, self.message).evaluate(*arrays[1:])
        return arrays[0]

    def decompose(self, *inputs: Node) -> Node:
        value, flags, *details = inputs
        flag, issue = reduce(flags, "add", range(flags.rank)), _Issue(self.category, self.message)
        if literal(flag) is False:
            return value
        (issued,) = cond(flag, lambda: [issue(flags, *details)], lambda: [constant(True)])
        return _AFTER_WARNING(value, issued)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return tangents[0]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        (value,) = batch_all(count, inputs[:1], batched[:1])
        return self(value, *align_batch(inputs[1:], batched[1:]))


@record
class _Issue(Op):
    """Calls into Python to warn if any flag is set, and gives True. Only lowering makes it."""

    name = "issue_warning"
    category: str
    message: str

    def infer(self, *inputs: Node) -> ArrayType:
        return FLAG

    def evaluate(self, *arrays: Any) -> Any:
        flags, *details = np.broadcast_arrays(*arrays)
        if flags.any():
            module = importlib.import_module(CATEGORIES[self.category])
            category, text = getattr(module, self.category), self.message
            if text.startswith(user_exceptions.PREFIX):
                first = [each.flat[flags.argmax()] for each in details]
                text = str(user_exceptions.decode(category, text, first))
            warn_at_caller(text, category)
        return np.True_
