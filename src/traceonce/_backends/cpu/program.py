"""Generates a whole program: each graph is planned, and then emitted step by step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeGuard

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.control import ControlWriter
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.kernels.copying import emit_copy
from traceonce._backends.cpu.kernels.launch import KernelCode, allocate_targets, emit_kernel
from traceonce._backends.cpu.report import Report
from traceonce._backends.cpu.routines.buffers import emit_empty, emit_write
from traceonce._backends.cpu.routines.registry import emit_routine
from traceonce._backends.cpu.scopes import Buffer, Destination, GraphScope
from traceonce._backends.cpu.slots import is_borrowed
from traceonce._backends.cpu.stopwatch import Stopwatch
from traceonce._backends.llvm.builder import I32, I64, PTR, ModuleBuilder, Value
from traceonce._backends.llvm.functions import Effort
from traceonce._backends.manifest import Manifest
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.source_info import place
from traceonce._ir.ops.buffers import WriteBuffer
from traceonce._ir.ops.control import Control, Scan
from traceonce._ir.ops.shaping import Broadcast, EmptyBuffer, Zero
from traceonce._schedule.access import UPDATES, storage
from traceonce._schedule.costs import is_heavy_sequence
from traceonce._schedule.fusion import plan
from traceonce._schedule.steps import CopyOnWrite, Kernel, MatMulStep, Step


def generate(
    manifest: Manifest,
    module: ModuleBuilder,
    stopwatch: Stopwatch | None = None,
    report: Report | None = None,
) -> ModuleBuilder:
    """Fill an empty module, so that it exports `abi.ENTRY` for a prepared graph."""
    graph = manifest.graph
    code = module.function(abi.ENTRY, I32, call=PTR, inputs=PTR)
    frame = Frame(code, manifest, threaded=True)
    frame.report, frame.is_glue = report, is_heavy_sequence(graph)
    operands = [
        Buffer(code.arguments[1].at(PTR, i).load(PTR)) for i in range(len(graph.parameters))
    ]
    for position in manifest.aliased:
        operands[position] = Buffer.of(frame.slots.borrow(operands[position].address))
    count = len(graph.results) - len(manifest.aliased)
    results = [Destination(functools.partial(_new_result, i)) for i in range(count)]
    if stopwatch:
        stopwatch.start(code)
    if written := emit_graph(frame, graph, operands, results, stopwatch):
        _write_back(frame, [Buffer(each.address) for each in operands], written)
    if stopwatch:
        stopwatch.finish(code)
    frame.finish()
    if frame.is_glue and not code.has_loop:
        code.effort = Effort.LEAST
    return module


def _write_back(frame: Frame, operands: Sequence[Buffer], written: Sequence[Buffer]) -> None:
    """Copy the new contents of each argument into it, unless they were computed there."""
    code, parameters = frame.code, frame.manifest.graph.parameters
    scope = GraphScope(frame, Graph(parameters, ()), [Step(parameters[0], 0)], operands)
    moves = []
    for position, buffer in zip(frame.manifest.aliased, written, strict=True):
        target, type = operands[position].address, parameters[position].array_type
        source = code.variable(buffer.address)
        scope.byte_count(type)  # The scope remembers sizes, so this must not be in a branch.
        assert buffer.slot is not None
        # A loop that swaps two arguments leaves each in the other's memory.
        with code.when(is_borrowed(buffer.slot) & buffer.address.differs(target), rarely=True):
            source.set(scope.temporary(type).address)
            scope.copy(source.get(), buffer.address, type)
        moves.append((target, source.get(), type))
    for target, address, type in moves:
        with code.when(address.differs(target)):
            scope.copy(target, address, type)


def _new_result(position: int, scope: GraphScope, node: Node) -> Value:
    """Have the runtime create the array for one of the program's results."""
    shape = scope.code.stack(I64, node.rank)
    for axis, size in enumerate(node.shape):
        shape.at(I64, axis).store(scope.size(size))
    address = abi.result(scope.code, scope.frame.call, position, shape)
    scope.frame.stop_if(address.equals(0))
    return address


def emit_graph(
    frame: Frame,
    graph: Graph,
    operands: Sequence[Buffer],
    destinations: Sequence[Destination],
    stopwatch: Stopwatch | None,
) -> list[Buffer]:
    """Emit a graph's code, which owns and may overwrite any operand that has a slot.

    The last results go to the destinations. The others are returned: each large one in a slot of
    its own.
    """
    if not graph.results:
        frame.slots.release(*(buffer.slot for buffer in operands))
        return []
    *steps, end = all_steps = plan(graph)
    scope = GraphScope(frame, graph, all_steps, operands)
    kept = len(graph.results) - len(destinations)
    delivered = list(zip(destinations, graph.results[kept:], strict=True))
    _offer_destinations(scope, graph, delivered)
    loops = ((each.op, each.inputs) for each in graph.nodes)
    carried = {x for op, inputs in loops if isinstance(op, Scan) for x in op.split(inputs)[1]}
    for step in steps:
        scope.begin_step(step.node)
        if step.node in carried and scope.has_one_reader(step.node) and _is_fill(step):
            _defer_fill(scope, step)
        else:
            with ExitStack() as stack:
                if stopwatch:
                    stack.enter_context(stopwatch.timing(frame.code, step, is_alone=frame.threaded))
                if frame.report:
                    stack.enter_context(frame.report.step(step))
                _emit_step(scope, step, stopwatch)
        scope.end_step(step)
    scope.begin_step(end.node, last=True)
    for destination, node in delivered:
        if destination.open(scope, node) is not scope.address(node):
            scope.copy(destination.open(scope, node), scope.address(node), node.array_type)
    returned = [_owned_result(scope, node) for node in graph.results[:kept]]
    scope.end_step(end)
    return returned


def _is_fill(step: Step) -> TypeGuard[Kernel]:
    """Whether a step only sets all of one large array to a constant."""
    node = step.node
    is_constant = isinstance(node.op, Broadcast) and isinstance(node.inputs[0].op, Constant | Zero)
    is_alone = isinstance(step, Kernel) and step.targets == [node]
    return is_alone and is_constant and not is_small(node.shape)


def _defer_fill(scope: GraphScope, kernel: Kernel) -> None:
    allocate_targets(scope, kernel)
    with scope.frame.cold():
        scope.fills[kernel.node] = KernelCode(scope, kernel).launcher()


def _offer_destinations(
    scope: GraphScope, graph: Graph, delivered: list[tuple[Destination, Node]]
) -> None:
    """Have each large result, and the arrays that it updates, computed where it belongs."""
    results = {storage(node) for node in graph.results}
    for destination, result in delivered:
        node = storage(result)
        while not is_small(node.shape) and node not in scope.destinations:
            scope.destinations[node] = (destination, result)
            if not isinstance(node.op, UPDATES) or storage(node.inputs[0]) in results:
                break
            node = storage(node.inputs[0])


def _owned_result(scope: GraphScope, node: Node) -> Buffer:
    """A result in memory that the graph's caller may keep, which may take a copy."""
    buffer = scope.buffer(storage(node))
    if is_small(node.shape):
        return Buffer(buffer.address)
    taken = scope.donate(node, node) if buffer.slot is not None else None
    return taken or scope.duplicate(node)


def _emit_step(scope: GraphScope, step: Step, stopwatch: Stopwatch | None) -> None:
    node = step.node
    if isinstance(step, Kernel):
        emit_kernel(scope, step)
    elif isinstance(step, MatMulStep):
        from traceonce._backends.cpu.matmul.fused import emit_product  # Many programs have none.

        emit_product(scope, step)
    elif isinstance(step, CopyOnWrite):
        buffer = scope.donate(node.inputs[0], node)
        if buffer is None:
            buffer = scope.allocate(node)
            emit_copy(scope, step, buffer.address)
            if scope.frame.report and not is_small(node.shape):
                scope.frame.report.add([f"copy of an array, to update it at {place(node.origin)}"])
        scope.define(node, [buffer])
    elif isinstance(node.op, Control):
        emit_body = functools.partial(emit_graph, stopwatch=stopwatch)
        scope.define(node, ControlWriter(scope, node, emit_body).emit())
    elif isinstance(node.op, EmptyBuffer):
        scope.define(node, [emit_empty(scope)])
    elif isinstance(node.op, WriteBuffer):
        scope.define(node, [emit_write(scope, node, node.op)])
    else:
        buffers = scope.allocate_all(node)
        emit_routine(scope, node, [buffer.address for buffer in buffers])
        scope.define(node, buffers)
