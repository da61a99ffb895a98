"""Reads and writes one column of a traced list, which is an array or, in a loop, a buffer.

A path has an index for the list, and one for each inner list. For a buffer, the first must have
passed `position_in`, since only the list knows its length.
"""

from __future__ import annotations

from typing import Any

from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import DType
from traceonce._ir.ops import buffers
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import reshape
from traceonce._numpy.composing import checked
from traceonce._numpy.values import python_int, size_of


def position_in(key: Any, length: Any, what: str) -> Any:
    """An index counted from the start, with a check that it is in range."""
    index = python_int(size_of(key))
    index = index + (index < 0) * length
    return checked(index, (index >= 0) & (index < length), IndexError, f"{what} index out of range")


def entry(column: Any, path: tuple[Any, ...]) -> Node:
    if not node_of(column).is_buffer:
        return node_of(column[path])
    run = buffers.read(node_of(column), _start(column, path), 1)
    return reshape(run, run.shape[1:])


def with_entry(column: Any, path: tuple[Any, ...], value: Node) -> Tracer:
    """A changed copy of the column. The compiler finds that it can write in place."""
    if node_of(column).is_buffer:
        run = reshape(value, (1, *value.shape))
        return wrap(buffers.write(node_of(column), _start(column, path), run), Kind.ARRAY)
    copy = column.copy()
    copy[path] = wrap(value, Kind.ARRAY)
    return copy  # type: ignore[no-any-return]


def converted(column: Node, dtype: DType) -> Node:
    if column.is_buffer and column.dtype != dtype:
        return buffers.to_buffer(convert(buffers.to_array(column), dtype))
    return convert(column, dtype)


def _start(buffer: Any, path: tuple[Any, ...]) -> Shape:
    inner = zip(path[1:], buffer.shape[1:], strict=False)
    return tuple(map(size_of, [path[0], *(position_in(at, n, "list") for at, n in inner)]))
