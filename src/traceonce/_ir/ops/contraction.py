"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32, ArrayType, DType
from traceonce._ir.ops.elementwise import add_tangents, align_batch, convert
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import move_axis, reshape
from traceonce._records import record

_THIN = (4, 8, 1)
"""A product is too thin to tile if its rows, inner size or columns are at most these."""
_TINY = 1 << 13
"""A product with fewer multiply-adds is too small to tile."""


class Bilinear(Op):
    """An op that is linear in each of its two inputs."""

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        (left, right), (left_tangent, right_tangent) = node.inputs, tangents
        return add_tangents(
            [
                None if left_tangent is None else self(left_tangent, right),
                None if right_tangent is None else self(left, right_tangent),
            ]
        )


@record
class MatMul(Bilinear):
    """`[..., m, k] @ [..., k, n]`, of one rank. Leading sizes agree, or are the constant 1."""

    kind = "matmul"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2, "two inputs")
        left, right = inputs
        self.expect(left.dtype == right.dtype, "one dtype")
        self.expect(left.rank == right.rank >= 2, "matrices of one rank")
        self.expect(left.shape[-1] == right.shape[-2], "equal inner sizes")
        pairs = list(zip(left.shape[:-2], right.shape[:-2], strict=True))
        self.expect(all(a == b or 1 in (a, b) for a, b in pairs), "leading sizes that agree")
        leading = (b if a == 1 else a for a, b in pairs)
        return ArrayType(left.dtype, (*leading, left.shape[-2], right.shape[-1]))

    def evaluate(self, *arrays: Any) -> Any:
        return np.matmul(*arrays)

    def code_size(self, *inputs: Node) -> int:
        """A small product is unrolled, and a complex one is four real ones."""
        left, right = inputs
        is_unrolled = sizes.is_small(left.shape) and sizes.is_small(right.shape)
        terms = sizes.static_count((*left.shape, right.shape[-1])) if is_unrolled else None
        return max(terms or 0, 1) * (4 if left.dtype.kind == "c" else 1)

    def decompose(self, *inputs: Node) -> Node | None:
        """A product too thin or too small to tile becomes a multiply and a sum, which fuse."""
        left, right = inputs
        if left.dtype == np.float16:
            return convert(self(convert(left, FLOAT32), convert(right, FLOAT32)), left.dtype)
        if is_tiled(left.dtype, left.shape[-2], left.shape[-1], right.shape[-1]):
            return None
        return summed_products(left, right)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        left, right = node.inputs
        if all(linear):
            raise NoRule("matmul is not linear in both inputs at once")
        if linear[0]:
            return [matmul(cotangent, swap(right)), None]
        if _is_one_matrix(right):  # One long product, in place of many and their sum.
            return [None, reshape(self(swap(_rows(left)), _rows(cotangent)), right.shape)]
        return [None, matmul(swap(left), cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return matmul(*align_batch(inputs, batched))


def summed_products(left: Node, right: Node) -> Node:
    """A `MatMul` as a multiply and a sum."""
    rows = reshape(left, (*left.shape, 1))
    columns = reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    return reduce(rows * columns, "add", [left.rank - 1])


def is_tiled(dtype: DType, rows: Size, inner: Size, columns: Size) -> bool:
    """Whether a product of these sizes is worth packing into tiles."""
    extents = (rows, inner, columns)
    is_thin = any(
        isinstance(size, int) and size <= most for size, most in zip(extents, _THIN, strict=True)
    )
    return dtype.kind == "f" and not is_thin and (sizes.static_count(extents) or _TINY) >= _TINY


def matmul(left: Node, right: Node) -> Node:
    """A `MatMul`. A single matrix times a stack of matrices becomes one large product."""
    shape = MatMul().infer(left, right).shape
    if left.rank > 2 and _is_one_matrix(right):
        return reshape(MatMul()(_rows(left), _rows(right)), shape)
    if left.rank > 2 and _is_one_matrix(left) and right.shape[-1] == 1:
        return reshape(MatMul()(_rows(swap(right)), swap(_rows(left))), shape)
    return MatMul()(left, right)


def swap(node: Node) -> Node:
    """Transpose each matrix."""
    return move_axis(node, -1, -2)


def _is_one_matrix(node: Node) -> bool:
    return all(size == 1 for size in node.shape[:-2])


def _rows(node: Node) -> Node:
    return reshape(node, (sizes.product(node.shape[:-1]), node.shape[-1]))
