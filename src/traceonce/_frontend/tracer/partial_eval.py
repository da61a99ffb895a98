"""Computes a node's value while tracing, where Python needs it for an `if`, an `int()` or the like.

That is possible if it depends only on constants, sizes and scalar arguments. Using the last two
specializes the trace, so the value is recorded as a guard.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from traceonce._errors import NeedsValue
from traceonce._frontend.tracer.diagnostics import Diagnostics
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import user_line
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.control import Sweep, While
from traceonce._ir.ops.elementwise import Fresh
from traceonce._passes.simplify.dead_code import prune

_MAX_CACHED_BYTES = 1 << 16
_UNKNOWN = (
    "{why} needs the value of a traced array, which is not known until the function runs. "
    "Choose with np.where or to.cond, loop with to.while_loop or to.scan, "
    "and use NumPy's functions in place of Python's"
)


class DependsOn(enum.IntEnum):
    """Bits for what a node depends on. A constant has none."""

    LOOP = 1
    """A loop, which would be slow to evaluate on NumPy."""
    CALL = 2
    """A size or a scalar argument, whose value in this call is known."""
    VARIABLE = 4
    """A value that a derivative may be taken with respect to."""
    DATA = 8
    """An array argument or an effect, which is not known until the program runs."""


class PartialEvaluator:
    """The values that are known in one trace, and the guards for those that Python has used."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self.known: dict[Node, Any] = {}
        """The value in this call of each parameter that Python may ask for."""
        self.guards: dict[Node, Any] = {}
        """The values that it did ask for. The trace serves only calls that agree on them."""
        self.guard_reasons: list[str] = []
        """For each guard, what asked for it and where."""
        self.failed_guard: Exception | None = None
        """What `concrete` last raised, if a call with other arguments might not raise it."""
        self._bits: dict[Node, int] = {}
        self._values: dict[Node, Any] = {}

    def depends_on(self, node: Node) -> int:
        """The `DependsOn` bits of a node and all its ancestors."""
        table = self._bits
        for each in () if node in table else ancestors([node], known=table):
            bits = self._own_bits(each)
            for dependency in each.dependencies:
                bits |= table[dependency]
            table[each] = bits
        return table[node]

    def _own_bits(self, node: Node) -> int:
        op = node.op
        if isinstance(op, Parameter):
            return DependsOn.CALL if node in self.known else DependsOn.DATA
        if op.has_effect:
            return DependsOn.DATA
        if isinstance(op, Fresh) and is_inexact(node.dtype):
            return DependsOn.VARIABLE
        return DependsOn.LOOP if isinstance(op, While | Sweep) else 0

    def is_concrete(self, node: Node) -> bool:
        """Whether `concrete` can give the node's value."""
        bits = self.depends_on(node)
        # A float that became Python's would lose its derivative.
        return not (bits & DependsOn.DATA or (bits & DependsOn.VARIABLE and is_inexact(node.dtype)))

    def concrete(self, node: Node, why: str) -> Any:
        """The value of `node` in this call, under a guard: a Python number, or else an array.

        `why` names what needs the value, such as "`if`" or "int()". Raises `NeedsValue`.
        """
        if not self.is_concrete(node) and not self.is_concrete(node := self._pruned(node)):
            raise self._diagnostics.refusal(_UNKNOWN.format(why=why), kind=NeedsValue)
        is_guarded = self.depends_on(node) & DependsOn.CALL
        try:
            value = self.value(node)
        except Exception as error:
            self.failed_guard = error if is_guarded else None
            raise
        if is_guarded and node not in self.guards:
            self.guards[node] = value.copy()
            line = user_line()
            self.guard_reasons.append(f"{why} at {line.file}:{line.line}" if line else why)
        return value if node.rank else value.item()

    def _pruned(self, node: Node) -> Node:
        """The node without its loops' dead carries, so that a count kept beside data is known."""
        if not self.depends_on(node) & DependsOn.LOOP or not node.scope.is_visible:
            return node
        inputs = [each for each in ancestors([node]) if isinstance(each.op, Parameter)]
        return inline(prune(Graph(inputs, [node])), inputs)[0]

    def value(self, node: Node) -> Any:
        """The array that a concrete node holds in this call. No guard is added."""
        values = self._values
        values.update(self.known)
        pending = ancestors([node], known=values)
        with np.errstate(all="ignore"):
            for each in pending:
                values[each] = evaluate(each, values)
        found = np.array(values[node], node.dtype)
        for each in pending:
            if getattr(values[each], "nbytes", 0) > _MAX_CACHED_BYTES:
                del values[each]
        return found
