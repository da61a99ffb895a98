"""The transpose of broadcasting."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.elementwise import convert, not_equal
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import Reduce, reduce
from traceonce._ir.ops.shaping import (
    Broadcast,
    Iota,
    Linear,
    broadcast,
    ints,
    move_axis,
    only,
    with_item,
    zeros,
)
from traceonce._records import record


@record
class Unbroadcast(Linear):
    """Sums along the axes that turn out to have size 1 in `shape`, and leaves the others.

    It stays one op until lowering, so that it vanishes if the sizes are found to be equal.
    """

    kind = "unbroadcast"
    shape: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(operand.rank == len(self.shape), "an equal rank")
        return ArrayType(operand.dtype, self.shape)

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return Broadcast(inputs[0].shape).requirements_from(self.shape)

    def evaluate(self, *arrays: Any) -> Any:
        axes = tuple(axis for axis, size in enumerate(ints(self.shape)) if size == 1)
        return Reduce("add", axes).evaluate(*arrays)

    def decompose(self, *inputs: Node) -> Node:
        total = reduce(inputs[0], "add", _stretched(inputs[0].shape, self.shape), keepdims=True)
        for axis, (source, target) in enumerate(zip(total.shape, self.shape, strict=True)):
            if source != target:
                rows = Iota(source)() * convert(not_equal(from_size(target), 1), INT64)
                empty = zeros(ArrayType(total.dtype, with_item(total.shape, axis, target)))
                total = Scatter((axis,), "add")(empty, move_axis(total, axis, 0), rows)
        return total

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [broadcast(cotangent, node.inputs[0].shape)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Unbroadcast((count, *self.shape))(*inputs)


def unbroadcast(cotangent: Node, shape: Shape) -> Node:
    """The transpose of broadcasting from `shape`."""
    if not shape:
        return reduce(cotangent, "add", range(cotangent.rank))
    total = reduce(cotangent, "add", _stretched(cotangent.shape, shape), keepdims=True)
    return total if total.shape == shape else Unbroadcast(shape)(total)


def _stretched(wide: Shape, narrow: Shape) -> list[int]:
    return [axis for axis in range(len(wide)) if narrow[axis] == 1]
