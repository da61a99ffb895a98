"""The ops that turn a size into a scalar, or a scalar into a size."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I64, Value
from traceonce._ir.graph.core_ops import SizeValue
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import Extent


@routine(SizeValue)
def _size_value(scope: GraphScope, node: Node, op: SizeValue, results: Sequence[Value]) -> None:
    results[0].store(scope.size(op.size))


@routine(Extent)
def _extent(scope: GraphScope, node: Node, op: Extent, results: Sequence[Value]) -> None:
    results[0].store(scope.address(node.inputs[0]).load(I64))
