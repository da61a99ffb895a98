"""Plans the kernels on either side of a matrix product."""

from __future__ import annotations

from traceonce._compiler.loops import (
    WRITING,
    Element,
    Kernel,
    Loop,
    Packing,
    Product,
    Step,
    flat_offset,
)
from traceonce._graph import sizes
from traceonce._graph.node import Node
from traceonce._ops.elementwise import Pointwise
from traceonce._ops.shaping import Transpose


def packing(kernel: Kernel, operand: Node, *, may_transpose: bool) -> Packing:
    """Loops over an operand, in the order in which its source probably lies in memory."""
    axes = list(range(operand.rank))
    is_transposed = _is_transposed(operand)
    if is_transposed and may_transpose:
        axes[-2:] = axes[:-3:-1]
    axes = [axis for axis in axes if operand.shape[axis] != 1]
    nest = kernel.root.descend((operand.shape[axis] for axis in axes), WRITING)
    loops = [nest[axes.index(axis)] if axis in axes else None for axis in range(operand.rank)]
    index = tuple(loop.counter if loop else 0 for loop in loops)
    return Packing(kernel, Element(operand, index), loops, is_transposed)


def _is_transposed(node: Node) -> bool:
    while isinstance(node.op, Pointwise):
        source = next((each for each in node.inputs if each.shape == node.shape), None)
        if source is None:
            return False
        node = source
    return isinstance(node.op, Transpose) and node.op.axes[-2] == node.rank - 1


def with_epilogues(steps: list[Step]) -> list[Step]:
    """Fold each kernel that can go block by block into the product that comes just before it."""
    kept: list[Step] = []
    for step in steps:
        product = kept[-1] if kept else None
        is_open = isinstance(product, Product) and product.epilogue is None
        if is_open and isinstance(step, Kernel) and _follows(step, kept[-1].node):
            assert isinstance(product, Product)
            product.epilogue = step
            product.reads.update(step.reads)
        else:
            kept.append(step)
    return kept


def _follows(kernel: Kernel, product: Node) -> bool:
    """Whether each turn of a kernel's only loops reads just its own element of the product."""
    if product not in kernel.loads or kernel.is_ordered or kernel.after:
        return False
    nest: list[Loop] = [kernel.root]
    while len(nest[-1].children) == 1:
        nest += nest[-1].children
    if nest[-1].children or any(write.loop is not nest[-1] for write in kernel.writes):
        return False
    loops = nest[1:]
    extents, rows = tuple(loop.extent for loop in loops), sizes.product(product.shape[:-1])
    if extents not in ((rows, product.shape[-1]), (rows * product.shape[-1],)):
        return False
    own = flat_offset(extents, tuple(loop.counter for loop in loops))
    is_plain = not any(loop.is_reduction for loop in loops)
    return is_plain and all(flat_offset(product.shape, at) == own for at in kernel.loads[product])
