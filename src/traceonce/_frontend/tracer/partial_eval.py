"""How much of a node's value is known while tracing, and the value where that is enough."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from traceonce._ir.graph.graph import Graph, ancestors, inline
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.leaves import Parameter
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.control import Sweep, While
from traceonce._ir.ops.elementwise import Fresh
from traceonce._passes.simplify.prune import prune

_REMEMBERED_BYTES = 1 << 16


class Needs(enum.IntEnum):
    """Bits for what a node depends on. A constant has none."""

    LOOP = 1
    """A loop, which would take long on NumPy."""
    CALL = 2
    """A size or a scalar whose value in this call is known."""
    VARIABLE = 4
    """Something that a derivative may be taken by."""
    DATA = 8


class Certainty:
    """`known` has the value in this call of each parameter that may be asked for."""

    def __init__(self, known: dict[Node, Any]) -> None:
        self._known = known
        self._needs: dict[Node, int] = {}
        self._values: dict[Node, Any] = {}

    def needs(self, node: Node) -> int:
        table = self._needs
        for each in () if node in table else ancestors([node], known=table):
            bits = self._own(each)
            for dependency in each.dependencies:
                bits |= table[dependency]
            table[each] = bits
        return table[node]

    def _own(self, node: Node) -> int:
        op = node.op
        if isinstance(op, Parameter):
            return Needs.CALL if node in self._known else Needs.DATA
        if op.has_effect:
            return Needs.DATA
        if isinstance(op, Fresh) and is_inexact(node.dtype):
            return Needs.VARIABLE
        return Needs.LOOP if isinstance(op, While | Sweep) else 0

    def pruned(self, node: Node) -> Node:
        """The same value from loops that do nothing else, for a count that is kept beside data."""
        if not self.needs(node) & Needs.LOOP or not node.scope.is_visible:
            return node
        inputs = [each for each in ancestors([node]) if isinstance(each.op, Parameter)]
        return inline(prune(Graph(inputs, [node])), inputs)[0]

    def value(self, node: Node) -> Any:
        values = self._values
        values.update(self._known)
        pending = ancestors([node], known=values)
        with np.errstate(all="ignore"):
            for each in pending:
                values[each] = evaluate(each, values)
        found = np.array(values[node], node.dtype)
        for each in pending:
            if getattr(values[each], "nbytes", 0) > _REMEMBERED_BYTES:
                del values[each]
        return found
