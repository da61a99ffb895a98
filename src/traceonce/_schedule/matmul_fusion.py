"""Fuses producers into a matmul's packing, and consumers into its epilogue.

It also finds the operands that need no packing, and the products that are symmetric.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import Reshape, Slice, Transpose
from traceonce._schedule.access import VIEWS, Collapsible, is_fusable_reshape, reshape_groups
from traceonce._schedule.costs import typical_count
from traceonce._schedule.loops import WRITING, Domain, Element, Index, Loop, flat_offset
from traceonce._schedule.steps import CopyOnWrite, Kernel, MatMulStep, Packing, Step

_LEAST_SYMMETRIC = 48
"""With fewer rows or terms than this, to mirror a triangle is no quicker than to compute it."""


class StoredView(NamedTuple):
    """An operand whose rows are runs of a stored array, and where they lie in it."""

    array: Node
    offset: Size
    batch_stride: Size
    stride: Size


def packing(kernel: Kernel, operand: Node, collapsible: Collapsible) -> Packing:
    """Loops over an operand, in the order in which its source probably lies in memory."""
    source, groups = _unmerged(operand, collapsible)
    is_transposed = fastest_axis(source) in groups[-2]
    order = list(range(operand.rank))
    if is_transposed:
        order[-2:] = order[:-3:-1]
    loops: list[list[Loop]] = [[] for _ in order]
    index: Index = (0,) * source.rank
    outer = kernel.root
    for axis in order:
        domain = Domain(source.shape, groups[axis], collapsible[source], rolled=groups[axis])
        loops[axis] = outer.descend(domain.extents, WRITING)
        (index,), outer = domain.indices(loops[axis], index), [outer, *loops[axis]][-1]
    return Packing(kernel, Element(source, index), loops, is_transposed)


def _unmerged(operand: Node, collapsible: Collapsible) -> tuple[Node, list[list[int]]]:
    """The array before a reshape merged its axes, and which of those make each of the operand's.

    To merge axes that are not adjacent in memory, as those of windows are not, would take a copy.
    """
    node, order = operand, tuple(range(operand.rank))
    if isinstance(node.op, Transpose):
        order, node = node.op.axes, node.inputs[0]
    if (
        isinstance(node.op, Reshape)
        and not node.requirements
        and not is_fusable_reshape(node, collapsible)
    ):
        groups = reshape_groups(node.inputs[0].shape, node.shape)
        if all(len(given) == 1 for _, given in groups):
            merged = {given[0]: taken for taken, given in groups}
            return node.inputs[0], [merged.get(axis, []) for axis in order]
    return operand, [[axis] for axis in range(operand.rank)]


def fastest_axis(node: Node) -> int | None:
    """The axis along which the array that a node is computed from is contiguous."""
    places = {axis: axis for axis, size in enumerate(node.shape) if size != 1}
    while places:
        op, inputs = node.op, node.inputs
        if isinstance(op, Transpose):
            places = {op.axes[place]: axis for place, axis in places.items()}
        elif isinstance(op, Pointwise):
            inputs = tuple(each for each in inputs if each.shape == node.shape)
        elif isinstance(op, Reshape):
            groups = reshape_groups(inputs[0].shape, node.shape)
            places = {a[-1]: places[b[-1]] for a, b in groups if a and b and b[-1] in places}
        if not inputs or not isinstance(op, Transpose | Pointwise | Reshape | Slice):
            return places[max(places)]
        node = inputs[0]
    return None


def stored_view(packing: Packing, stack: Shape) -> StoredView | None:
    """The operand as a view that needs no packing, if it is one. `stack` is the product's."""
    kernel, (*leading, rows, columns) = packing.kernel, packing.loops
    if packing.is_transposed or len(rows) != 1 or len(columns) != 1:
        return None
    element = packing.element
    while (recipe := kernel.recipes.get(element)) is not None:
        if not isinstance(element.node.op, VIEWS):
            return None
        (element,) = recipe.operands
    if not element.node.rank or sizes.is_small(element.node.shape):
        return None
    offset = flat_offset(element.node.shape, element.at)

    def stride(loop: Loop) -> Size:
        return (
            sizes.substitute(offset, lambda x: loop.counter + 1 if x is loop else sizes.of(x))
            - offset
        )

    batches = [loop for loops in leading for loop in loops]
    extents = tuple(loop.extent for loop in batches)
    if batches and sizes.product(extents) != sizes.product(stack):
        return None
    batch = flat_offset(extents, tuple(loop.counter for loop in batches))
    steps = stride(batches[-1]) if batches else 0, stride(rows[0])
    start = offset - steps[0] * batch - steps[1] * rows[0].counter - columns[0].counter
    is_affine = not any(isinstance(each, Loop) for each in sizes.symbols(start, *steps))
    return StoredView(element.node, start, *steps) if is_affine else None


def is_symmetric(product: Node) -> bool:
    """Whether a product is of some matrices and their own transposes, and large enough to gain."""
    (left, order), (right, other) = map(_untransposed, product.inputs)
    is_large = (
        min(typical_count([size]) for size in product.inputs[0].shape[-2:]) >= _LEAST_SYMMETRIC
    )
    return left is right and other == (*order[:-2], order[-1], order[-2]) and is_large


def _untransposed(node: Node) -> tuple[Node, tuple[int, ...]]:
    if isinstance(node.op, Transpose):
        return node.inputs[0], node.op.axes
    return node, tuple(range(node.rank))


def fuse_epilogues(steps: list[Step], needs: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """Make a product's first consumer its epilogue, if that is a kernel that can go by blocks.

    The steps between the two, such as one that prepares a scale, move ahead of the product.
    """
    kept: list[Step] = []
    product: MatMulStep | None = None
    for step in steps:
        if product is not None and (isinstance(step, MatMulStep) or product in needs(step)):
            kept.append(product)
            waiting, product = product, None
            if (
                isinstance(step, Kernel)
                and not waiting.is_symmetric
                and _can_be_epilogue(step, waiting.node)
            ):
                waiting.epilogue = step
                waiting.reads.update(step.reads)
                continue
        if isinstance(step, MatMulStep):
            product = step
            continue
        if product is not None and not isinstance(step, Kernel | CopyOnWrite):
            kept.append(product)
            product = None
        kept.append(step)
    return kept


def _can_be_epilogue(kernel: Kernel, product: Node) -> bool:
    """Whether a kernel is one perfect nest, and reads the product element for element."""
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
