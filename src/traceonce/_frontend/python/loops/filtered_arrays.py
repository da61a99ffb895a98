"""An array that each iteration of a loop filters by a mask, as in `x = x[keep]`.

A loop keeps its shapes, so the rows are carried in a buffer, along with their count.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

from traceonce._frontend.control.values import AbstractValue, BodyValue, is_data
from traceonce._frontend.python.containers.optionals import DEAD
from traceonce._frontend.python.staging.layouts import (
    FlatValues,
    LeafLayout,
    NestLayout,
    PresentLayout,
    ValueLayout,
    zeros,
)
from traceonce._frontend.python.values.write_barriers import WriteBarrier
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph.graph import ancestors, subgraphs
from traceonce._ir.graph.node import Node, Scope, symbols_of
from traceonce._ir.graph.types import UNBOUNDED
from traceonce._ir.ops.buffers import read, to_buffer
from traceonce._ir.ops.reductions import Reduce
from traceonce._numpy.values import extent, size_of

_NO_WRITES = (
    "this writes to an array whose length a traced loop changes, or to one that it may be part "
    "of. Write to a copy, or keep the length and use a mask"
)


class FilteredLayout(PresentLayout):
    """An array whose first size varies, as a buffer and a count."""

    def __init__(self, example: Any, aval: AbstractValue) -> None:
        self.example, self._aval, self._barrier = example, aval, WriteBarrier(_NO_WRITES)

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        aval = BodyValue.of(value).aval if is_data(value) else None
        fits = aval and aval.dtype == self._aval.dtype and len(aval.shape) == len(self._aval.shape)
        return self if fits else None

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        if value is DEAD:
            buffer = self._aval._replace(shape=(UNBOUNDED, *self._aval.shape[1:]))
            out.leaves.extend([zeros(buffer), 0])
        else:
            rows = self._barrier.protect(value)
            out.leaves.extend([wrap(to_buffer(node_of(rows)), Kind.ARRAY), rows.shape[0]])
        out.names.extend([name, name])

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        buffer, count = next(leaves), next(leaves)
        rows = read(node_of(buffer), (0,), extent(size_of(count)))
        return self._barrier.protect(wrap(rows, Kind.ARRAY))


def _counts_a_mask(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.dtype.kind == "i" and set(node.shape) <= {1}


def is_filtered(
    before: AbstractValue, after: AbstractValue, scope: Scope, *, has_others: bool
) -> bool:
    """Whether an iteration of the loop in `scope` counts an array's rows with a mask.

    If the loop `has_others` that it filters, the rows may also share the count of one of those.
    """
    if not before.shape or not after.shape or before.dtype != after.dtype:
        return False
    made = [symbol for symbol in symbols_of(after.shape[:1]) if symbol.scope is scope]
    work = [node for node in ancestors(made) if node.scope is scope]
    inner = (node for each in work for graph in subgraphs(each.op) for node in graph.walk())
    is_counted = bool(made and has_others) or any(map(_counts_a_mask, [*work, *inner]))
    return is_counted and before.shape[1:] == after.shape[1:]


def with_filtered(layout: ValueLayout, label: str, name: str, aval: AbstractValue) -> ValueLayout:
    """The layout of the slot `label`, with any array in it that is called `name` as filtered."""
    if type(layout) is LeafLayout and label == name:
        return FilteredLayout(layout.example, aval)
    if type(layout) is not NestLayout or not name.startswith(label):
        return layout
    children = {
        key: with_filtered(child, layout.name_of(label, key), name, aval)
        for key, child in layout.children.items()
    }
    return layout if children == layout.children else replace(layout, children=children)
