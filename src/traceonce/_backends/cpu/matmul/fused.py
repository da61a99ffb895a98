"""Emits a matrix product with its producers and its epilogue fused in.

Whatever computes an operand runs as its blocks are packed, so a transpose, an activation or
an image's windows (im2col) cost no pass and no buffer of their own. The epilogue runs on each block
of the result while that is in cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.kernels.launch import KernelCode, allocate_targets
from traceonce._backends.cpu.matmul import tiling
from traceonce._backends.cpu.matmul.blocking import Blocking, Layout
from traceonce._backends.cpu.matmul.macrokernel import (
    BLOCK,
    BlockFunction,
    Operand,
    Problem,
    Product,
    Range,
    Stored,
)
from traceonce._backends.cpu.matmul.microkernels import Microkernels
from traceonce._backends.cpu.scopes import Buffer, GraphScope
from traceonce._backends.llvm.builder import Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._schedule.loops import Loop, flat_offset
from traceonce._schedule.matmul_fusion import StoredView, stored_view
from traceonce._schedule.steps import Kernel, MatMulStep, Packing, Write


def emit_product(scope: GraphScope, product: MatMulStep) -> None:
    node, (left, right), epilogue = product.node, product.operands, product.epilogue
    if epilogue is not None:
        scope.begin_step(epilogue.node)
        allocate_targets(scope, epilogue)
    target = _overwritten_by(epilogue, node) if epilogue and scope.has_one_reader(node) else None
    buffer = scope.allocate(node) if target is None else Buffer(scope.buffer(target).address)
    scope.define(node, [buffer])
    *stack, rows, columns = node.shape
    machine, element = scope.code.module.target, memory_type(node.dtype)
    views = [stored_view(each, node.shape[:-2]) for each in product.operands]
    layouts = _layout(left, views[0]), _layout(right, views[1])
    blocking = Blocking.for_sizes(machine, element, rows, columns, layouts)
    blocking = blocking._replace(is_symmetric=product.is_symmetric)
    packer = functools.partial(_packing_function, scope, node, block=blocking.columns)
    operands = (
        Operand(
            None if views[0] else packer(left, blocking.left_strides), _stored(scope, views[0])
        ),
        Operand(packer(right, blocking.right_strides), _stored(scope, views[1])),
    )
    after = _epilogue_function(scope, node, epilogue, 2 * blocking.columns) if epilogue else None
    extents = (sizes.product(stack), rows, columns, node.inputs[0].shape[-1])
    problem = Problem(scope.address(node), *map(scope.size, extents))
    microkernels = Microkernels.for_sizes(scope.code, blocking, rows, columns)
    tiling.multiply(scope.frame, blocking, Product(problem, *operands, microkernels, after))


def _layout(packing: Packing, view: StoredView | None) -> Layout:
    return "stored" if view else "columns" if packing.is_transposed else "rows"


def _stored(scope: GraphScope, view: StoredView | None) -> Stored | None:
    if view is None:
        return None
    element, array = memory_type(view.array.dtype), scope.buffer(view.array).address
    strides = scope.size(view.batch_stride), scope.size(view.stride)
    return Stored(array.at(element, scope.size(view.offset)), *strides)


def _block_function(scope: GraphScope, build: Callable[..., None]) -> BlockFunction:
    task = scope.frame.task(build, arguments=BLOCK)
    return BlockFunction(scope.code.address_of(task.name), task.shared)


def _overwritten_by(epilogue: Kernel, node: Node) -> Node | None:
    """The epilogue's only result, if each element of it can replace one of the product."""
    write, (index, *_) = epilogue.writes[0], epilogue.loads[node]
    is_in_step = flat_offset(write.target.shape, write.at) == flat_offset(node.shape, index)
    is_alike = write.target.dtype == node.dtype
    return write.target if len(epilogue.writes) == 1 and is_in_step and is_alike else None


def _packing_function(
    scope: GraphScope, product: Node, packing: Packing, strides: tuple[int, int], block: int
) -> BlockFunction:
    """The function that computes a block of one operand into a buffer with these strides."""
    kernel, element = packing.kernel, packing.element
    row, column = (
        flat_offset(tuple(loop.extent for loop in loops), tuple(loop.counter for loop in loops))
        for loops in packing.loops[-2:]
    )
    place = (*(0,) * (product.rank - 1), row * strides[0] + column * strides[1])
    kernel.writes.append(Write(product, place, element, kernel.innermost(element.at)))
    code = KernelCode(scope, kernel, block)
    stack = [scope.size(size) for size in product.shape[:-2]]
    axes = [{loop: scope.size(loop.extent) for loop in loops} for loops in packing.loops]

    def build(frame: Frame, buffer: Value, batch: Value, *bounds: Value) -> None:
        limits: dict[Loop, Range] = {}
        for size, loops in zip(map(frame.capture, reversed(stack)), axes[-3::-1], strict=True):
            limits |= _single_iterations(frame, loops, batch % size)
            batch //= size
        sides = [(axes[-2], bounds[0], bounds[1]), (axes[-1], bounds[2], bounds[3])]
        outer, inner = reversed(sides) if packing.is_transposed else sides
        with _runs(frame, *outer) as down, _runs(frame, *inner) as across:
            code.write_part(frame, limits | down | across, {product: buffer})

    return _block_function(scope, build)


def _single_iterations(
    frame: Frame, extents: Mapping[Loop, Value], flat: Value
) -> dict[Loop, Range]:
    """The iteration of each of some nested loops at a flat position."""
    iterations, loops = {}, list(extents)
    for loop in reversed(loops[1:]):
        extent = frame.capture(extents[loop])
        iteration, flat = flat % extent, flat // extent
        iterations[loop] = iteration, iteration + 1
    # The outermost extent is often the batch size, and code without it serves every batch.
    return iterations | dict.fromkeys(loops[:1], (flat, flat + 1))


@contextmanager
def _runs(
    frame: Frame, extents: Mapping[Loop, Value], begin: Value, end: Value
) -> Iterator[dict[Loop, Range]]:
    """Go through a range of flat positions by runs in which only the innermost loop moves."""
    if len(extents) < 2:
        yield dict.fromkeys(extents, (begin, end))
        return
    code, (*_, innermost) = frame.code, extents
    position = code.variable(begin)
    with code.forever() as done:
        code.jump_if(position.get() >= end, done)
        iterations = _single_iterations(frame, extents, position.get())
        first = iterations[innermost][0]
        length = (frame.capture(extents[innermost]) - first).minimum(end - position.get())
        yield iterations | {innermost: (first, first + length)}
        position.set(position.get() + length)


def _epilogue_function(
    scope: GraphScope, product: Node, kernel: Kernel, block: int
) -> BlockFunction:
    """The function that runs the epilogue on a block of the product."""
    code = KernelCode(scope, kernel, block)
    loops: tuple[Loop, ...] = kernel.innermost(next(iter(kernel.loads[product]))).nest
    height, width = (scope.size(size) for size in product.shape[-2:])

    def build(frame: Frame, buffer: Value, batch: Value, *bounds: Value) -> None:
        top, bottom = (batch * frame.capture(height) + row for row in bounds[:2])
        if len(loops) == 2:
            code.write_part(frame, {loops[0]: (top, bottom), loops[1]: (bounds[2], bounds[3])})
            return
        columns = frame.capture(width)
        together = (bounds[3] - bounds[2]).equals(columns).select(bottom - top, 1)
        with frame.code.loop(top, bottom, together) as row:
            stop = (row + together - 1) * columns + bounds[3]
            code.write_part(frame, {loops[0]: (row * columns + bounds[2], stop)})

    return _block_function(scope, build)
