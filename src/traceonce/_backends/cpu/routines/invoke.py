"""A call of one compiled program from another."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I64, PTR, U8, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.effects.invoke import Invoke
from traceonce._schedule.costs import GRAIN


@routine(Invoke)
def _invoke(scope: GraphScope, node: Node, op: Invoke, results: Sequence[Value]) -> None:
    code, frame, (callee, *arguments) = scope.code, scope.frame, map(scope.address, node.inputs)
    (succeeded, *returned), counts = results, [scope.byte_count(type) for type in op.types]
    tables = code.stack_array(PTR, arguments), len(arguments), code.stack_array(PTR, returned)
    frame.check(abi.invoke(code, frame.call, callee.load(PTR), *tables, succeeded))
    # A callee that runs for long polls by itself, but many short runs add up.
    frame.charge(code.constant(GRAIN, I64))
    with code.when(succeeded.load(U8).equals(0), rarely=True):
        for address, count in zip(returned, counts, strict=True):
            code.memzero(address, count)
