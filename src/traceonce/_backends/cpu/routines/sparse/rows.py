"""Loops over a CSR matrix's rows, which check each pointer and index as it is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I64, U64, Type, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size

_LANES = (16, 4, 2, 1)


class Vector(NamedTuple):
    address: Value
    element: Type

    @classmethod
    def of(cls, scope: GraphScope, node: Node) -> Vector:
        return cls(scope.address(node), memory_type(node.dtype))

    def inside(self, frame: Frame) -> Vector:
        return Vector(frame.capture(self.address), self.element)

    def __call__(self, position: Value | int, lanes: int = 1) -> Value:
        return self.address.at(self.element, position).load(self.element.with_lanes(lanes))

    def store(self, position: Value | int, value: Value) -> None:
        self.address.at(self.element, position).store(value)


def fail_if(frame: Frame, node: Node, condition: Value) -> None:
    with frame.code.when(condition, rarely=True):
        frame.fail(frame.manifest.site(node))


def is_outside(index: Value, limit: Value) -> Value:
    return index.cast(U64) >= limit.cast(U64)


class Matrix(NamedTuple):
    """The first three inputs of a node, as one generated function sees them."""

    frame: Frame
    node: Node
    values: Vector
    indices: Vector
    pointers: Vector
    rows: Value
    columns: Value
    entries: Value

    @classmethod
    def of(cls, scope: GraphScope, node: Node, columns: Size) -> Matrix:
        """This checks the first and the last pointer."""
        values, indices, pointers = (Vector.of(scope, each) for each in node.inputs[:3])
        rows, width, entries = map(
            scope.size, (node.inputs[2].shape[0] - 1, columns, node.inputs[0].shape[0])
        )
        last = pointers(rows).cast(I64)
        fail_if(scope.frame, node, pointers(0).differs(0) | last.differs(entries))
        return cls(scope.frame, node, values, indices, pointers, rows, width, entries)

    def inside(self, frame: Frame) -> Matrix:
        vectors = [each.inside(frame) for each in (self.values, self.indices, self.pointers)]
        rows, columns, entries = map(frame.capture, (self.rows, self.columns, self.entries))
        return Matrix(frame, self.node, vectors[0], vectors[1], vectors[2], rows, columns, entries)

    def span(self, first: Value, last: Value) -> tuple[Value, Value]:
        """Where the entries of the rows `first..last` start and stop."""
        start, stop = (self.pointers(each).cast(I64).cast(U64) for each in (first, last))
        fail_if(self.frame, self.node, (start > stop) | (stop > self.entries.cast(U64)))
        return start.cast(I64), stop.cast(I64)

    @contextmanager
    def each_entry(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over the column and the value of some entries."""
        with self.frame.code.loop(start, stop) as at:
            column = self.indices(at).cast(I64)
            fail_if(self.frame, self.node, is_outside(column, self.columns))
            yield column, self.values(at)


def tiles(width: Value) -> Iterator[tuple[Value, int]]:
    """Emit a `for` body for each vector length, to cover a dense row: its offset and its lanes."""
    done = width.like(0)
    for lanes in _LANES:
        stop = width & -lanes
        if (
            stop.number is not None
            and done.number is not None
            and stop.number - done.number <= lanes
        ):
            if stop.number > done.number:
                yield done, lanes
        else:
            with width.code.loop(done, stop, lanes) as offset:
                yield offset, lanes
        done = stop
