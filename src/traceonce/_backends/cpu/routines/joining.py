"""Concatenation of many arrays, by one copy of memory for each."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import U8, Value
from traceonce._ir.graph.node import Node
from traceonce._schedule.ops import JoinRows


@routine(JoinRows)
def _join_rows(scope: GraphScope, node: Node, op: JoinRows, results: Sequence[Value]) -> None:
    (target,) = results
    for piece in node.inputs:
        count = scope.byte_count(piece.array_type)
        scope.code.memcpy(target, scope.address(piece), count)
        target = target.at(U8, count)
