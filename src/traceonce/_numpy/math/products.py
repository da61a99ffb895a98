"""Matrix products and other contractions, all of which come down to `contract`."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.tracer import node_of, supported_dtype
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.complex_numbers import conjugate
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast, conform, reshape, transpose, with_item, with_rank
from traceonce._numpy.composing import conformed, decided, with_axes
from traceonce._numpy.registry import implements, is_at_least
from traceonce._numpy.values import (
    as_array,
    axes_of,
    check_cast,
    deliver,
    error,
    new_array,
)


class Factor(NamedTuple):
    """An array with a distinct label for each axis."""

    node: Node
    labels: Sequence[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> list[Size]:
        return [self.node.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Hashable]) -> Node:
        return transpose(self.node, map(self.labels.index, labels))

    def summed_to(self, kept: Sequence[Hashable]) -> Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Factor(reduce(self.node, "add", axes), [x for x in self.labels if x in kept])


def contract(left: Factor, right: Factor, kept: Sequence[Hashable]) -> Factor:
    """Multiply, and sum over the labels that are not kept. Shared labels have equal sizes."""
    left, right = left.summed_to([*kept, *right.labels]), right.summed_to([*kept, *left.labels])
    stack = [label for label in left.labels if label in right.labels and label in kept]
    inner = [label for label in left.labels if label not in kept]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    first, second = left.arranged(stack + rows + inner), right.arranged(stack + inner + columns)
    s, m, k, n = left.sizes(stack), left.sizes(rows), left.sizes(inner), right.sizes(columns)
    if inner:
        first = reshape(first, (*s, sizes.product(m), sizes.product(k)))
        second = reshape(second, (*s, sizes.product(k), sizes.product(n)))
        product = reshape(_product(first, second), (*s, *m, *n))
    else:
        product = reshape(first, (*s, *m, *[1] * len(n))) * reshape(second, (*s, *[1] * len(m), *n))
    return Factor(product, stack + rows + columns)


def _product(left: Node, right: Node) -> Node:
    """A stack of matrix products. One of a row and a column is a plain sum, which fuses better."""
    if (left.shape[-2], right.shape[-1]) != (1, 1) or left.dtype == np.float16:
        return matmul(left, right)
    column = reshape(right, (*right.shape[:-2], 1, right.shape[-2]))
    return reduce(left * column, "add", [left.rank - 1], keepdims=True)


def promoted(values: Sequence[Any], dtype: Any = None, casting: Any = "same_kind") -> list[Node]:
    nodes = [node_of(value) for value in values]
    common = np.result_type(*(n.dtype for n in nodes)) if dtype is None else supported_dtype(dtype)
    for node in nodes:
        check_cast(node.dtype, common, casting)
    return [convert(node, common) for node in nodes]


def _aligned(left: Node, own: int, right: Node, other: int, name: str) -> tuple[Node, Node]:
    """Both arrays, with one size for an axis of each."""
    size = min(left.shape[own], right.shape[other], key=sizes.complexity)
    what = f"{name} needs equal sizes along the axes that it sums over"
    return (
        conform(left, with_item(left.shape, own, size), what),
        conform(right, with_item(right.shape, other, size), what),
    )


def _matrices(left: Node, right: Node, name: str) -> Node:
    """The product of two stacks of matrices that broadcast against each other."""
    if min(left.rank, right.rank) < 2:
        raise error(ValueError, f"{name}: an operand does not have enough dimensions")
    rank = max(left.rank, right.rank)
    left, right = _aligned(with_rank(left, rank), rank - 1, with_rank(right, rank), rank - 2, name)
    stack = list(map(sizes.broadcast, left.shape[:-2], right.shape[:-2]))

    def stacked(node: Node) -> Node:
        own = (1 if size == 1 else full for size, full in zip(node.shape, stack, strict=False))
        return broadcast(node, (*own, *node.shape[-2:]))

    return _product(stacked(left), stacked(right))


def _generalised(name: str, is_row: bool | None, is_column: bool | None) -> Any:
    """A matrix product whose operands may be vectors. None leaves that to their ranks."""

    def function(
        x1: Any, x2: Any, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        left, right = promoted([x1, x2], dtype, casting)
        left = conjugate(left) if is_row else left
        row = left.rank == 1 if is_row is None else is_row and left.rank > 0
        column = right.rank == 1 if is_column is None else is_column and right.rank > 0
        left = reshape(left, (*left.shape[:-1], 1, left.shape[-1])) if row else left
        right = reshape(right, (*right.shape, 1)) if column else right
        product = _matrices(left, right, name)
        *stack, rows, columns = product.shape
        shape = (*stack, *[rows] * (not row), *[columns] * (not column))
        return deliver(reshape(product, shape), out, casting=casting)

    return function


implements(np.matmul, np.linalg.matmul)(_generalised("matmul", None, None))
_vectors = _generalised("vecdot", True, True)
if hasattr(np, "matvec"):  # From NumPy 2.2.
    implements(np.matvec)(_generalised("matvec", False, True))
    implements(np.vecmat)(_generalised("vecmat", True, False))


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, out: Any = None, *, axis: Any = -1, dtype: Any = None) -> Any:
    return _vectors(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1), out, dtype=dtype)


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = promoted([a, b])
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    own, other = axes_of(axes[0], left.rank), axes_of(axes[1], right.rank)
    if len(own) != len(other):
        raise error(ValueError, "shape-mismatch for sum")
    labels = list(range(left.rank, left.rank + right.rank))
    for first, second in zip(own, other, strict=True):
        left, right = _aligned(left, first, right, second, "a dot product")
        labels[second] = first
    kept = [label for label in range(left.rank + right.rank) if label not in own]
    return new_array(contract(Factor(left, range(left.rank)), Factor(right, labels), kept).node)


@implements(np.dot, method="dot")
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    axes = (-1, max(np.ndim(b) - 2, 0)) if np.ndim(a) and np.ndim(b) else 0
    return deliver(node_of(_tensordot(a, b, axes)), out, casting="no")


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    return _tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)[()]


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _dot(np.ravel(a).conj(), np.ravel(b))


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(np.ravel(a)[:, None], np.ravel(b), out=out)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(as_array(each).ndim for each in (a, b))
    left, right = with_axes(a, rank), with_axes(b, rank)
    blocks = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(left.shape, right.shape, strict=True)])


def _components(vectors: Any, axis: Any, dtype: Any) -> list[Any]:
    """The two or three coordinates of some vectors."""
    rows = np.moveaxis(vectors.astype(dtype), axis, 0)
    is_flat, rows = decided(rows.shape[0] == 2, rows, "a cross product in the plane")
    what = "a cross product needs vectors of 2 or 3 elements"
    return list(rows if is_flat else conformed(rows, (3, *rows.shape[1:]), what))


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = as_array(a), as_array(b)
    u, v = (_components(x, at, np.result_type(a, b)) for x, at in ((a, axisa), (b, axisb)))
    if 2 in (len(u), len(v)) and is_at_least("numpy", 2, 5):
        raise error(ValueError, "both input arrays must be 3-dimensional vectors")
    if len(u) == len(v) == 2:
        return as_array(u[0] * v[1] - u[1] * v[0])
    u, v = ([*each, np.zeros_like(each[0])] for each in (u, v))
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
