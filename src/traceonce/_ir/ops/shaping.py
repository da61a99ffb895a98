"""Ops that only move elements, which the compiler turns into index arithmetic.

Zeros and `Iota` are here too, and the helpers for shapes and batches that all other ops use.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.failures import Failure, Requirement, equal, shape_template
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import ELEMENTS, INT64, UNBOUNDED, Array, ArrayType, DType
from traceonce._records import record


class Linear(Op):
    """An op that is linear in all its inputs together."""

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(*map(or_zeros, tangents, node.inputs))


def only(op: Op, inputs: Sequence[Node]) -> ArrayType:
    """The type of an op's single input."""
    op.expect(len(inputs) == 1, "one input")
    return inputs[0].array_type


def valid_shape(shape: Shape) -> Iterator[Requirement]:
    """The requirement that no size is negative."""
    yield Requirement((shape,), Failure(ValueError, "negative dimensions are not allowed"))


def shape_requirement(
    alternatives: Iterable[tuple[Size, ...]], message: str, *shapes: Shape
) -> Requirement:
    """A requirement that raises ValueError, with a `%s` in the message for each shape."""
    texts, details = zip(*map(shape_template, shapes), strict=True)
    failure = Failure(ValueError, message % texts)
    return Requirement(tuple(alternatives), failure, tuple(itertools.chain(*details)))


@record
class Zero(Op):
    """A symbolic zero in a derivative. Unlike 0.0, it may absorb an inf or NaN factor."""

    kind = "zero"
    dtype: DType

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs and self.dtype in ELEMENTS.values(), "a supported dtype")
        return ArrayType(self.dtype)

    def evaluate(self, *arrays: Any) -> Array:
        return np.full((), b"" if self.dtype.hasobject else 0, self.dtype)


@record
class EmptyBuffer(Op):
    """A buffer of zeros, whose rows have the shape `row`. Its other ops are in `buffers.py`."""

    kind = "empty_buffer"
    takes_buffers = True
    dtype: DType
    row: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs and self.dtype in ELEMENTS.values(), "a supported dtype")
        return ArrayType(self.dtype, (UNBOUNDED, *self.row))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape(self.row)

    def evaluate(self, *arrays: Any) -> Array:
        return np.zeros((0, *ints(self.row)), self.dtype)


@record
class Iota(Op):
    """0, 1, ... up to `count`."""

    kind = "iota"
    count: Size

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs, "no inputs")
        return ArrayType(INT64, (self.count,))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.count,))

    def evaluate(self, *arrays: Any) -> Array:
        return np.arange(*ints([self.count]), dtype=INT64)


@record
class Broadcast(Linear):
    """Stretches a scalar, or the axes of size 1 in an array of the same rank."""

    kind = "broadcast"
    takes_strings = True
    shape: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(operand.rank in (0, len(self.shape)), "a scalar or an equal rank")
        return ArrayType(operand.dtype, self.shape)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        return self.requirements_from(inputs[0].shape)

    def requirements_from(self, shape: Shape) -> Iterator[Requirement]:
        yield from valid_shape(self.shape)
        for source, target in zip(shape, self.shape, strict=False):
            if source not in (1, target):
                yield shape_requirement(
                    [equal(source, target), equal(source, 1)],
                    "operands could not be broadcast together with shapes %s %s",
                    shape,
                    self.shape,
                )

    def evaluate(self, *arrays: Any) -> Array:
        return np.broadcast_to(arrays[0], ints(self.shape))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [cotangent]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return broadcast(align_batched(inputs[0], len(self.shape)), (count, *self.shape))


@record
class Transpose(Linear):
    kind = "transpose"
    takes_strings = True
    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(sorted(self.axes) == list(range(operand.rank)), "a permutation of the axes")
        return ArrayType(operand.dtype, tuple(operand.shape[axis] for axis in self.axes))

    def evaluate(self, *arrays: Any) -> Array:
        return np.transpose(arrays[0], self.axes)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [transpose(cotangent, map(self.axes.index, range(len(self.axes))))]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return transpose(inputs[0], (0, *shifted(self.axes)))


@record
class Reshape(Linear):
    """The same elements in C order, in another shape."""

    kind = "reshape"
    takes_strings = True
    shape: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(only(self, inputs).dtype, self.shape)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from valid_shape(self.shape)
        source = inputs[0].shape
        if (alternative := equal(sizes.product(source), sizes.product(self.shape))) != ():
            message = "cannot reshape an array of shape %s into shape %s"
            yield shape_requirement([alternative], message, source, self.shape)

    def evaluate(self, *arrays: Any) -> Array:
        return np.reshape(arrays[0], ints(self.shape))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [reshape(cotangent, node.inputs[0].shape)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return reshape(inputs[0], (count, *self.shape))


@record
class Conform(Linear):
    """Asserts at run time that an array has this shape, and gives it that shape in its type.

    `what` begins the error message.
    """

    kind = "conform"
    takes_strings = True
    shape: Shape
    what: str

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(operand.rank == len(self.shape), "an equal rank")
        return ArrayType(operand.dtype, self.shape)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        source = inputs[0].shape
        alternative = tuple(itertools.chain(*map(equal, source, self.shape)))
        message = self.what.replace("%", "%%") + ": got shape %s where %s was expected"
        yield shape_requirement([alternative], message, source, self.shape)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [conform(cotangent, node.inputs[0].shape, self.what)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return conform(inputs[0], (count, *self.shape), self.what)


@record
class Window(Linear):
    """The base of the strided slices: the elements at `start + step * i` along each axis."""

    starts: Shape
    steps: tuple[int, ...]

    def expect_rank(self, *ranks: int) -> None:
        self.expect(len({len(self.starts), len(self.steps), *ranks}) == 1, "equal ranks")
        self.expect(all(0 < abs(step) < 2**63 for step in self.steps), "steps other than 0")

    def inside(self, whole: Shape, part: Shape) -> Iterator[Requirement]:
        """The requirement that a slice of shape `part` lies inside an array of shape `whole`."""
        for size, count, start, step in zip(whole, part, self.starts, self.steps, strict=True):
            ends = (start, start + (count - 1) * step)
            low, high = ends if step > 0 else ends[::-1]
            failure = Failure(IndexError, "index {} is out of bounds for an axis with size {}")
            yield Requirement(((-count,), (low, size - 1 - high)), failure, (start, size))

    def slices(self, part: Iterable[int]) -> tuple[slice, ...]:
        bounds = zip(ints(self.starts), self.steps, part, strict=True)
        stops = ((start, start + step * count, step) for start, step, count in bounds)
        return tuple(
            slice(0, 0) if start == stop else slice(start, stop if stop >= 0 else None, step)
            for start, stop, step in stops
        )


@record
class Slice(Window):
    kind = "slice"
    takes_strings = True
    shape: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect_rank(operand.rank, len(self.shape))
        return ArrayType(operand.dtype, self.shape)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from valid_shape(self.shape)
        yield from self.inside(inputs[0].shape, self.shape)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0][self.slices(ints(self.shape))]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [UpdateSlice(self.starts, self.steps)(zeros_like(node.inputs[0]), cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Slice((0, *self.starts), (1, *self.steps), (count, *self.shape))(*inputs)


@record
class UpdateSlice(Window):
    """The first input, with the second written over a slice of it."""

    kind = "update_slice"
    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype, "two of one dtype")
        self.expect_rank(inputs[0].rank, inputs[1].rank)
        return inputs[0].array_type

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        return self.inside(inputs[0].shape, inputs[1].shape)

    def evaluate(self, *arrays: Any) -> Array:
        updated = np.array(arrays[0])
        region: tuple[Any, ...] = (*self.slices(np.shape(arrays[1])), ...)
        updated[region] = arrays[1]
        return updated

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        part = node.inputs[1]
        return [
            self(cotangent, zeros_like(part)),
            Slice(self.starts, self.steps, part.shape)(cotangent),
        ]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return UpdateSlice((0, *self.starts), (1, *self.steps))(*batch_all(count, inputs, batched))


@record
class Concatenate(Linear):
    kind = "concatenate"
    takes_strings = True
    axis: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(bool(inputs) and 0 <= self.axis < inputs[0].rank, "an axis of the inputs")
        self.expect(len({node.rank for node in inputs}) == 1, "equal ranks")
        total = sum(node.shape[self.axis] for node in inputs)
        types = {ArrayType(node.dtype, with_item(node.shape, self.axis, total)) for node in inputs}
        self.expect(len(types) == 1, "one dtype, and equal sizes along the other axes")
        return types.pop()

    def starts(self, inputs: Sequence[Node]) -> list[Size]:
        """Where each input begins along the axis."""
        return [0, *itertools.accumulate(node.shape[self.axis] for node in inputs[:-1])]

    def evaluate(self, *arrays: Any) -> Array:
        return np.concatenate(arrays, self.axis)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [
            slice_axis(cotangent, self.axis, start, part.shape[self.axis])
            for start, part in zip(self.starts(node.inputs), node.inputs, strict=True)
        ]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Concatenate(self.axis + 1)(*batch_all(count, inputs, batched))


def ints(shape: Iterable[Size]) -> tuple[int, ...]:
    """Sizes that are known to be constants, as they are in `evaluate`."""
    known = tuple(shape)
    assert all(isinstance(size, int) for size in known)
    return known  # type: ignore[return-value]


def with_item(shape: Shape, axis: int, size: Size) -> Shape:
    """A shape with one size replaced."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def shifted(axes: Iterable[int]) -> tuple[int, ...]:
    """The same axes after a batch axis is put in front."""
    return tuple(axis + 1 for axis in axes)


def reshape(node: Node, shape: Iterable[Size]) -> Node:
    shape = tuple(shape)
    return node if node.shape == shape else Reshape(shape)(node)


def conform(node: Node, shape: Shape, what: str) -> Node:
    return node if node.shape == shape else Conform(shape, what)(node)


def with_rank(node: Node, rank: int) -> Node:
    """Put axes of size 1 in front, as broadcasting does."""
    return reshape(node, (1,) * (rank - node.rank) + node.shape)


def broadcast(node: Node, shape: Iterable[Size]) -> Node:
    """NumPy's `broadcast_to`."""
    shape = tuple(shape)
    node = with_rank(node, len(shape)) if node.rank else node
    return node if node.shape == shape else Broadcast(shape)(node)


def broadcast_together(*nodes: Node) -> list[Node]:
    """Give arrays the ranks and sizes that an elementwise op needs, by NumPy's broadcasting.

    Scalars and axes of size 1 stay as they are, since elementwise ops broadcast those themselves.
    """
    if len({node.shape for node in nodes} - {()}) <= 1:
        return list(nodes)
    rank = max(node.rank for node in nodes)
    nodes = tuple(with_rank(node, rank) if node.rank else node for node in nodes)
    axes = zip(*(node.shape for node in nodes if node.rank), strict=True)
    shape = [sizes.broadcast(*axis) for axis in axes]
    return [
        broadcast(
            node, (1 if own == 1 else all for own, all in zip(node.shape, shape, strict=False))
        )
        for node in nodes
    ]


def transpose(node: Node, axes: Iterable[int]) -> Node:
    axes = tuple(axes)
    return node if axes == tuple(range(node.rank)) else Transpose(axes)(node)


def move_axis(node: Node, source: int, destination: int) -> Node:
    axes = list(range(node.rank))
    axes.insert(destination % node.rank, axes.pop(source))
    return transpose(node, axes)


def slice_axis(node: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    if (start, count, step) == (0, node.shape[axis], 1):
        return node
    starts = with_item((0,) * node.rank, axis, start)
    steps = ints(with_item((1,) * node.rank, axis, step))
    return Slice(starts, steps, with_item(node.shape, axis, count))(node)


def flip(node: Node, axis: int) -> Node:
    return slice_axis(node, axis, node.shape[axis] - 1, node.shape[axis], -1)


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    """Join arrays of one dtype and rank. Their other sizes are checked when the program runs."""
    what = "arrays to be joined must match in all but the joined axis"
    # A constant says more than a symbol, so the result takes it from whichever input has one.
    shape = tuple(
        min(each, key=sizes.complexity) for each in zip(*(n.shape for n in nodes), strict=True)
    )
    parts = [conform(node, with_item(shape, axis, node.shape[axis]), what) for node in nodes]
    return parts[0] if len(parts) == 1 else Concatenate(axis)(*parts)


def iota(shape: Shape, axis: int) -> Node:
    """Each position along `axis`, shaped to broadcast against `shape`."""
    return reshape(Iota(shape[axis])(), with_item((1,) * len(shape), axis, shape[axis]))


def full(shape: Shape, value: float, dtype: DType) -> Node:
    """An array filled with one value. Strings are filled only as placeholders, and so are empty."""
    return broadcast(constant(b"" if dtype.hasobject else value, dtype), shape)


def zeros(type: ArrayType) -> Node:
    """A symbolic zero of some type, for derivatives. The user's own zeros are `full`."""
    if type.is_buffer:
        return EmptyBuffer(type.dtype, type.shape[1:])()
    return broadcast(Zero(type.dtype)(), type.shape)


def zeros_like(node: Node) -> Node:
    return zeros(node.array_type)


def or_zeros(tangent: Tangent, primal: Node) -> Node:
    """A tangent, with None instantiated as zeros."""
    return zeros_like(primal) if tangent is None else tangent


def align_batched(node: Node, rank: int) -> Node:
    """Give each element of a batch `rank` axes, by adding some of size 1 in front."""
    return reshape(node, (node.shape[0], *(1,) * (rank + 1 - node.rank), *node.shape[1:]))


def batch_all(count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """Give every input the batch axis, by broadcasting those that lack it."""
    return [
        node if is_batched else broadcast(node, (count, *node.shape))
        for node, is_batched in zip(inputs, batched, strict=True)
    ]
