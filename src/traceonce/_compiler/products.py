"""A matrix product with its neighbours fused in.

Whatever computes an operand runs as its blocks are packed, so a transpose or an activation costs
no pass of its own. A kernel that follows runs on each block of the result while that is in cache.
"""

from __future__ import annotations

from traceonce._compiler import tiles
from traceonce._compiler.dtypes import memory_type
from traceonce._compiler.frames import Frame, Task
from traceonce._compiler.ir import Value
from traceonce._compiler.kernels import KernelCode, allocate_targets
from traceonce._compiler.loops import Kernel, Loop, Packing, Product, Write, flat_offset
from traceonce._compiler.scopes import Buffer, Scope
from traceonce._graph import sizes
from traceonce._graph.node import Node
from traceonce._graph.sizes import Size


def emit_product(scope: Scope, product: Product) -> None:
    node, (left, right), epilogue = product.node, product.operands, product.epilogue
    if epilogue is not None:
        scope.begin(epilogue.node)
        allocate_targets(scope, epilogue)
    target = _overwritten_by(epilogue, node) if epilogue and scope.has_one_reader(node) else None
    buffer = scope.allocate(node) if target is None else Buffer(scope.buffer(target).address)
    scope.define(node, [buffer])
    *stack, rows, columns = node.shape
    machine, element = scope.code.module.target, memory_type(node.dtype)
    layout = tiles.Layout.choose(machine, element, columns, left.is_transposed, right.is_transposed)
    blocks = [
        _packer(scope, node, left, layout.left_strides, layout.columns),
        _packer(scope, node, right, (layout.columns, 1), layout.columns),
    ]
    if epilogue is not None:
        blocks.append(_finisher(scope, node, epilogue, 2 * layout.columns))
    extents = (sizes.product(stack), rows, columns, node.inputs[0].shape[-1])
    problem = tiles.Problem(scope.whole(node), *map(scope.size, extents))
    tiles.multiply(scope.frame, layout, problem, blocks)


def _overwritten_by(epilogue: Kernel, node: Node) -> Node | None:
    """The epilogue's only result, if each element of it can replace one of the product."""
    write, (index, *_) = epilogue.writes[0], epilogue.loads[node]
    is_in_step = flat_offset(write.target.shape, write.at) == flat_offset(node.shape, index)
    is_alike = write.target.dtype == node.dtype
    return write.target if len(epilogue.writes) == 1 and is_in_step and is_alike else None


def _packer(
    scope: Scope, product: Node, packing: Packing, strides: tuple[int, int], block: int
) -> Task:
    kernel, element = packing.kernel, packing.element
    offset: Size = element.at[-2] * strides[0] + element.at[-1] * strides[1]
    place = (*(0,) * (product.rank - 1), offset)
    kernel.writes.append(Write(product, place, element, kernel.innermost(element.at)))
    code = KernelCode(scope, kernel, block)
    stack = [scope.size(size) for size in product.shape[:-2]]

    def build(frame: Frame, buffer: Value, batch: Value, *bounds: Value) -> None:
        ranges = [(bounds[0], bounds[1]), (bounds[2], bounds[3])]
        for size in map(frame.bring, reversed(stack)):
            position, batch = batch % size, batch // size
            ranges.insert(0, (position, position + 1))
        limits = {loop: each for loop, each in zip(packing.loops, ranges, strict=True) if loop}
        code.write_part(frame, limits, {product: buffer})

    return scope.frame.task(build, arguments=tiles.BLOCK)


def _finisher(scope: Scope, product: Node, kernel: Kernel, block: int) -> Task:
    code = KernelCode(scope, kernel, block)
    loops: tuple[Loop, ...] = kernel.innermost(next(iter(kernel.loads[product]))).nest
    height, width = (scope.size(size) for size in product.shape[-2:])

    def build(frame: Frame, buffer: Value, batch: Value, *bounds: Value) -> None:
        top, bottom = (batch * frame.bring(height) + row for row in bounds[:2])
        if len(loops) == 2:
            code.write_part(frame, {loops[0]: (top, bottom), loops[1]: (bounds[2], bounds[3])})
            return
        columns = frame.bring(width)
        together = (bounds[3] - bounds[2]).equals(columns).choose(bottom - top, 1)
        with frame.code.loop(top, bottom, together) as row:
            stop = (row + together - 1) * columns + bounds[3]
            code.write_part(frame, {loops[0]: (row * columns + bounds[2], stop)})

    return scope.frame.task(build, arguments=tiles.BLOCK)
