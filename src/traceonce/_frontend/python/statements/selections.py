"""An array that each round of a loop selects anew by a mask, as in `x = x[keep]`.

A loop keeps its shapes, so the rows are carried at the start of a buffer, along with their count.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.values import Form, Value, is_data
from traceonce._frontend.python.containers.optionals import DEAD
from traceonce._frontend.python.session import Keeper
from traceonce._frontend.python.statements.layouts import Data, Layout, Nest, Packed, Whole, zeros
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._graph import sizes
from traceonce._graph.graph import ancestors, subgraphs
from traceonce._graph.node import Node, Scope, symbols_of
from traceonce._graph.sizes import Size
from traceonce._numpy.composing import checked
from traceonce._numpy.values import python_int
from traceonce._ops.reductions import Reduce

_NO_WRITES = (
    "this writes to an array whose length a traced loop changes, or to one that it may be part "
    "of. Write to a copy, or keep the length and use a mask"
)


class Selection(Whole):
    def __init__(self, example: Any, form: Form) -> None:
        self.example, self._form, self._keeper = example, form, Keeper(_NO_WRITES)

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        form = Value.of(value).form if is_data(value) else None
        fits = form and form.dtype == self._form.dtype and len(form.shape) == len(self._form.shape)
        return self if fits else None

    def pack(self, value: Any, name: str, out: Packed) -> None:
        if value is DEAD:
            out.leaves.extend([zeros(self._form), 0])
        else:
            rows = self._keeper.keep(value)
            room, count = python_int(self._form.shape[0]), rows.shape[0]
            message = f"{name} has grown in a traced loop. Start it at its greatest length"
            count = checked(count, count <= room, TraceError, message)
            out.leaves.extend([np.concatenate([rows, zeros(self._form)])[:room], count])
        out.names.extend([name, name])

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        buffer, count = next(leaves), next(leaves)
        return self._keeper.keep(wrap(node_of(buffer[:count]), Kind.ARRAY))


def _counts_a_mask(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.dtype.kind == "i" and set(node.shape) <= {1}


def room_for(before: Form, after: Form, scope: Scope, others: list[Size]) -> Form | None:
    """The buffer's form, if a round of the loop in `scope` counts the rows with a mask.

    `others` are the rooms of the loop's other selections, whose counts the rows may share.
    """
    if not before.shape or not after.shape or before.dtype != after.dtype:
        return None
    made = [symbol for symbol in symbols_of(after.shape[:1]) if symbol.scope is scope]
    work = [node for node in ancestors(made) if node.scope is scope]
    inner = (node for each in work for graph in subgraphs(each.op) for node in graph.walk())
    is_counted = bool(made and others) or any(map(_counts_a_mask, [*work, *inner]))
    if not is_counted or before.shape[1:] != after.shape[1:]:
        return None
    masks = [sizes.product(node.inputs[0].shape) for node in filter(_counts_a_mask, work)]
    fixed = [size for size in masks if all(x.scope is not scope for x in symbols_of([size]))]
    room = sizes.maximum(before.shape[0], *fixed, *others)
    return before._replace(shape=(room, *before.shape[1:]))


def selecting(layout: Layout, label: str, name: str, room: Form) -> Layout:
    """The layout of the slot `label`, with its array called `name`, if any, as a selection."""
    if type(layout) is Data and label == name:
        return Selection(layout.example, room)
    if type(layout) is not Nest or not name.startswith(label):
        return layout
    children = {
        key: selecting(child, layout.name_of(label, key), name, room)
        for key, child in layout.children.items()
    }
    return layout if children == layout.children else Nest(layout.example, children)
