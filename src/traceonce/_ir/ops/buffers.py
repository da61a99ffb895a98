"""Ops on buffers, in which a loop keeps a list whose final length is not known in advance.

A buffer is an array with `UNBOUNDED` rows, all zero until they are written. So its type stays the
same as it grows, and its ops are linear. Only the rows that have been reached take memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import SIZE, UNBOUNDED, Array, ArrayType
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import (
    EmptyBuffer,
    Slice,
    UpdateSlice,
    ints,
    only,
    or_zeros,
    reshape,
    zeros_like,
)
from traceonce._records import record

_OUTSIDE = Failure(TraceError, "a position lies outside its buffer")


@record
class BufferAccess(Op):
    """The base of the ops on a *run*: consecutive entries, the first of which is at `start`."""

    takes_strings = takes_buffers = True
    start: Shape

    def run_type(self, buffer: Node, count: Size) -> ArrayType:
        """The type of a run of `count` entries of a buffer."""
        self.expect(buffer.is_buffer and count != UNBOUNDED, "a buffer and a finite run")
        self.expect(0 < len(self.start) <= buffer.rank, "a position for some leading axes")
        return ArrayType(buffer.dtype, (count, *buffer.shape[len(self.start) :]))

    def _ends(self, count: Size) -> Shape:
        return (*(at + 1 for at in self.start[:-1]), self.start[-1] + count)

    def rows_reached(self, count: Size) -> Size:
        """How many rows the buffer must hold for a run of `count` entries."""
        return self._ends(count)[0]

    def _bounds(self, buffer: Node, count: Size) -> Iterator[Requirement]:
        room = (size - end for size, end in zip(buffer.shape, self._ends(count), strict=False))
        yield Requirement(((*self.start, count, *tuple(room)[1:]),), _OUTSIDE)

    def _index(self, count: int) -> tuple[Any, ...]:
        *outer, first = ints(self.start)
        return (*outer, slice(first, first + count))


@record
class ReadBuffer(BufferAccess):
    """`ReadBuffer(start, count)(buffer)` is a run of `count` entries, as an array."""

    kind = "read_buffer"
    count: Size

    def infer(self, *inputs: Node) -> ArrayType:
        only(self, inputs)
        return self.run_type(inputs[0], self.count)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        return self._bounds(inputs[0], self.count)

    def evaluate(self, *arrays: Any) -> Array:
        count, rows = ints([self.count, self.rows_reached(self.count)])
        stored = arrays[0] if rows <= len(arrays[0]) else _padded(arrays[0], rows)
        return stored[self._index(count)]  # type: ignore[no-any-return]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(or_zeros(tangents[0], node.inputs[0]))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [WriteBuffer(self.start, "add")(zeros_like(node.inputs[0]), cotangent)]


@record
class WriteBuffer(BufferAccess):
    """`WriteBuffer(start, combine)(buffer, run)`, where `combine` is "set" or "add"."""

    kind = "write_buffer"
    combine: str

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[1].rank > 0, "a buffer and a run")
        buffer, run = inputs
        self.expect(run.type == self.run_type(buffer, run.shape[0]), "entries of the buffer's type")
        is_sum = self.combine == "add" and buffer.dtype.kind in "fc"
        self.expect(is_sum or self.combine == "set", "entries to be set, or floats to be added")
        return buffer.array_type

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        return self._bounds(inputs[0], inputs[1].shape[0])

    def evaluate(self, *arrays: Any) -> Array:
        stored, run = arrays
        (rows,), index = ints([self.rows_reached(len(run))]), self._index(len(run))
        stored = _padded(stored, max(rows, len(stored)))
        stored[index] = run if self.combine == "set" else stored[index] + run
        return stored

    def decompose(self, *inputs: Node) -> Node | None:
        if self.combine == "set":
            return None
        buffer, run = inputs
        total = ReadBuffer(self.start, run.shape[0])(buffer) + run
        return WriteBuffer(self.start, "set")(buffer, total)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(*map(or_zeros, tangents, node.inputs))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        run = node.inputs[1]
        written = ReadBuffer(self.start, run.shape[0])(cotangent)
        return [self(cotangent, zeros_like(run)) if self.combine == "set" else cotangent, written]


@record
class BufferLength(Op):
    """An upper bound on the number of rows of a buffer that are not zero."""

    kind = "buffer_length"
    takes_strings = takes_buffers = is_dimension = True

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).is_buffer, "a buffer")
        return SIZE

    def evaluate(self, *arrays: Any) -> np.int64:
        return np.int64(len(arrays[0]))


def _padded(stored: Array, rows: int) -> Array:
    padded = np.full((rows, *stored.shape[1:]), b"" if stored.dtype.hasobject else 0, stored.dtype)
    padded[: len(stored)] = stored
    return padded


def to_buffer(array: Node) -> Node:
    empty = EmptyBuffer(array.dtype, array.shape[1:])()
    return empty if array.shape[0] == 0 else WriteBuffer((0,), "set")(empty, array)


def to_array(buffer: Node) -> Node:
    """A buffer's leading rows as an array, including all that were written."""
    return ReadBuffer((0,), as_size(BufferLength()(buffer)))(buffer)


def add_buffers(first: Node, second: Node) -> Node:
    return WriteBuffer((0,), "add")(first, to_array(second))


def read(source: Node, start: Shape, count: Size) -> Node:
    """Read a run from a buffer, or from a preallocated array that replaces one."""
    if source.is_buffer:
        return ReadBuffer(start, count)(source)
    shape = (count, *source.shape[len(start) :])
    if count == 1:
        return reshape(Gather(tuple(range(len(start))))(source, *map(from_size, start)), shape)
    window = Slice(*_window(source, start), (1,) * (len(start) - 1) + shape)
    return reshape(window(source), shape)


def write(target: Node, start: Shape, run: Node, combine: str = "set") -> Node:
    """Write a run to a buffer, or to a preallocated array that replaces one."""
    if target.is_buffer:
        return WriteBuffer(start, combine)(target, run)
    if run.shape[0] == 1:
        scatter = Scatter(tuple(range(len(start))), combine)
        return scatter(target, reshape(run, run.shape[1:]), *map(from_size, start))
    run = run if combine == "set" else read(target, start, run.shape[0]) + run
    block = reshape(run, (1,) * (len(start) - 1) + run.shape)
    return UpdateSlice(*_window(target, start))(target, block)


def _window(array: Node, start: Shape) -> tuple[Shape, tuple[int, ...]]:
    return start + (0,) * (array.rank - len(start)), (1,) * array.rank
