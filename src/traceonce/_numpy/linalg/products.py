"""Matrix and vector products. Most come down to `contract`, and so to one batched `MatMul`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.complex_numbers import conjugate
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.linalg.matrices import identity_like
from traceonce._ir.ops.linalg.polar import with_polar_derivative
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast, conform, reshape, transpose, with_item, with_rank
from traceonce._numpy.composing import at_least_rank, conformed, decide_rare
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements, is_at_least
from traceonce._numpy.values import (
    as_array,
    axes_of,
    axis_of,
    error,
    new_array,
    promoted,
    result_or_out,
)


class LabelledArray(NamedTuple):
    """An operand of a contraction: an array with a distinct label for each axis."""

    node: Node
    labels: Sequence[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> list[Size]:
        return [self.node.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Hashable]) -> Node:
        return transpose(self.node, map(self.labels.index, labels))

    def summed_to(self, kept: Sequence[Hashable]) -> LabelledArray:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return LabelledArray(reduce(self.node, "add", axes), [x for x in self.labels if x in kept])


def contract(left: LabelledArray, right: LabelledArray, kept: Sequence[Hashable]) -> LabelledArray:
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
    return LabelledArray(product, stack + rows + columns)


def _product(left: Node, right: Node) -> Node:
    """A stack of matrix products. One of a row and a column is a plain sum, which fuses better."""
    if (left.shape[-2], right.shape[-1]) != (1, 1) or left.dtype == np.float16:
        return with_polar_derivative(matmul(left, right), left, right)
    column = reshape(right, (*right.shape[:-2], 1, right.shape[-2]))
    return reduce(left * column, "add", [left.rank - 1], keepdims=True)


def _aligned(left: Node, own: int, right: Node, other: int, name: str) -> tuple[Node, Node]:
    """Both arrays, checked to have the same size along axis `own` and axis `other`."""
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
    """The rule for a matrix product whose operands may be vectors. With None, ranks decide."""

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
        return result_or_out(reshape(product, shape), out, casting=casting)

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
    return new_array(
        contract(LabelledArray(left, range(left.rank)), LabelledArray(right, labels), kept).node
    )


@implements(np.dot, method="dot")
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    axes = (-1, max(np.ndim(b) - 2, 0)) if np.ndim(a) and np.ndim(b) else 0
    return result_or_out(node_of(_tensordot(a, b, axes)), out, casting="no")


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
    left, right = at_least_rank(a, rank), at_least_rank(b, rank)
    blocks = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(left.shape, right.shape, strict=True)])


def _components(vectors: Any, axis: Any, dtype: Any) -> list[Any]:
    """The two or three coordinates of some vectors."""
    rows = np.moveaxis(vectors.astype(dtype), axis, 0)
    is_flat, rows = decide_rare(rows.shape[0] == 2, rows, "a cross product in the plane")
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


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    matrix = checked.square(node_of(a))
    if not isinstance(n, int | np.integer):
        raise error(TypeError, "exponent must be an integer")
    exponent = operator.index(n)
    if exponent in (0, 1):
        return a if exponent else new_array(identity_like(matrix), [a])
    squares = [np.linalg.inv(a) if exponent < 0 else new_array(matrix)]
    while len(squares) < exponent.bit_length():
        squares.append(squares[-1] @ squares[-1])
    chosen = (each for bit, each in enumerate(squares) if abs(exponent) >> bit & 1)
    return functools.reduce(operator.matmul, chosen)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    if len(arrays) < 2:
        raise error(ValueError, "Expecting at least two arrays.")
    first, *middle, last = map(as_array, arrays)
    if not middle:
        return np.dot(first, last, out=out)
    is_row, is_column = first.ndim == 1, last.ndim == 1
    chain = [first[None] if is_row else first, *middle, last[:, None] if is_column else last]
    if any(each.ndim != 2 for each in chain):
        raise error(LinAlgError, "multi_dot needs matrices, or a vector at either end")
    split = _cheapest_splits(
        [*(node_of(each).shape[0] for each in chain), node_of(chain[-1]).shape[1]]
    )

    def product(start: int, stop: int, out: Any = None) -> Any:
        if stop - start == 1:
            return chain[start]
        at = split[start, stop]
        return np.dot(product(start, at), product(at, stop), out=out)

    return product(0, len(chain), out)[
        0 if is_row else slice(None), 0 if is_column else slice(None)
    ]


def _cheapest_splits(sides: Sequence[Size]) -> dict[tuple[int, int], int]:
    """Matrix-chain ordering: where to split each run. Matrix i is `sides[i]` by `sides[i + 1]`."""
    n = [side if isinstance(side, int) else sizes.TYPICAL_SIZE for side in sides]
    cost, split = {(start, start + 1): 0 for start in range(len(n))}, {}
    for length in range(2, len(n)):
        for start in range(len(n) - length):
            stop = start + length
            cost[start, stop], split[start, stop] = min(
                (cost[start, at] + cost[at, stop] + n[start] * n[at] * n[stop], at)
                for at in range(start + 1, stop)
            )
    return split


@implements(np.linalg.outer)
def _linalg_outer(x1: Any, x2: Any, /) -> Any:
    if (ranks := (np.ndim(x1), np.ndim(x2))) != (1, 1):
        raise error(
            ValueError, f"Input arrays must be one-dimensional, but have {ranks} dimensions"
        )
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def _linalg_cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    def in_space(node: Any) -> Any:
        shape = with_item(node.shape, axis_of(axis, node.rank), 3)
        return new_array(conform(node, shape, "both arrays must hold 3-dimensional vectors"))

    return np.cross(in_space(node_of(x1)), in_space(node_of(x2)), axis=axis)


@implements(np.linalg.diagonal)
def _diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)
