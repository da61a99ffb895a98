"""A list as a struct of arrays: a column for each leaf of an item, an axis for each inner list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.control.values import AbstractValue, BodyValue, can_be_equal, is_data
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values.constants import require_equal_shapes
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import LEAF, Structure
from traceonce._frontend.tracer.tracer import PYTHON_DTYPES, Kind, node_of, refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._ir.ops.shaping import concatenate, conform, full, reshape

_UNEVEN = (
    "the items of {name} differ in structure or shape, so a traced branch, loop or index cannot "
    "use it. Give them one shape, or keep them in separate variables"
)


class ListColumn(NamedTuple):
    """The type of one leaf, over all the items of a list."""

    aval: AbstractValue
    """The kind and dtype of the leaves, and the shape that one item adds."""
    stacked: DType
    """The dtype that `np.array` would give them, in which Python's numbers do not give way."""


class ListItemType(NamedTuple):
    """What every item of a list looks like. In `structure`, an inner list has a single child."""

    structure: Structure
    columns: tuple[ListColumn, ...]

    @property
    def is_visible(self) -> bool:
        """Whether its sizes can be seen from the branch or loop body that is being traced."""
        sizes = (size for column in self.columns for size in column.aval.shape)
        return all(symbol.scope.is_visible for symbol in symbols_of(sizes))

    def including(self, other: ListItemType, name: str) -> ListItemType:
        """The narrowest type that fits the items of both. `name` is the list's, for an error."""
        pairs = list(zip(self.columns, other.columns, strict=False))
        if self.structure != other.structure or not all(
            can_be_equal(a.aval.shape, b.aval.shape) for a, b in pairs
        ):
            raise refusal(_UNEVEN.format(name=name))
        wider = (
            ListColumn(a.aval.promoted(b.aval), np.result_type(a.stacked, b.stacked))
            for a, b in pairs
        )
        return ListItemType(self.structure, tuple(wider))


Table: TypeAlias = tuple[ListItemType, list[Node]]
"""A list's item type, and an array for each of its columns."""


def listed(table: Table) -> Table:
    """A whole list as one item of another, though without the outer list's axis."""
    (item, columns), nodes = table
    longer = (
        column._replace(aval=column.aval._replace(shape=node.shape))
        for column, node in zip(columns, nodes, strict=True)
    )
    return ListItemType(Structure(list, (0,), (item,)), tuple(longer)), nodes


def of_item(value: Any, name: str, table_of: Callable[[Any, str], Table]) -> Table:
    """The type and the leaves of one item. `table_of` converts any list inside it."""
    if isinstance(value, list):
        return listed(table_of(value, name))
    if is_data(value):
        node, aval = BodyValue.of(value)
        return ListItemType(LEAF, (ListColumn(aval._replace(is_in_c_order=True), aval.dtype),)), [
            node
        ]
    if not isinstance(value, tuple) or not (parts := nests.children_of(value)):
        raise refusal(
            f"{name} holds a {value.__class__.__name__}, so a traced branch, loop or index cannot "
            "use it. That takes numbers and arrays, or tuples or lists of them"
        )
    tables = [of_item(part, name, table_of) for part in parts.values()]
    item = Structure(
        type(value), tuple(parts), tuple(item_type.structure for item_type, _ in tables)
    )
    columns = tuple(column for item_type, _ in tables for column in item_type.columns)
    return ListItemType(item, columns), [node for _, nodes in tables for node in nodes]


def of_items(items: Sequence[Any], name: str, table_of: Callable[[Any, str], Table]) -> Table:
    if not items:
        raise refusal(
            f"{name} holds an empty list, so a traced branch, loop or index cannot use it"
        )
    if len(kinds := set(map(type, items))) == 1 and is_number_type(kinds.pop()):
        return of_item(items[0], name, table_of)[0], [constant(items, node_of(items[0]).dtype)]
    if _are_rows_of_numbers(items):  # A long table takes one node for each column, not each item.
        item_type, _ = of_item(items[0], name, table_of)
        parts = [items] if type(items[0]) is list else zip(*items, strict=True)
        return item_type, [
            constant(x, y.stacked) for x, y in zip(parts, item_type.columns, strict=True)
        ]
    tables = [of_item(item, name, table_of) for item in items]
    item_type = tables[0][0]
    for other, _ in tables:
        item_type = item_type.including(other, name)
    rows = [as_row(nodes, item_type, name) for _, nodes in tables]
    return item_type, [concatenate(list(column), 0) for column in zip(*rows, strict=True)]


def _are_rows_of_numbers(items: Sequence[Any]) -> bool:
    """Whether the items are tuples or lists of concrete numbers, with one type in each column."""
    kind = type(items[0])
    if kind not in (tuple, list) or any(type(item) is not kind for item in items):
        return False
    first, *others = {tuple(map(type, item)) for item in items}
    is_uniform = kind is tuple or len(set(first)) == 1
    return bool(first) and not others and is_uniform and all(map(is_number_type, first))


def is_number_type(kind: type[Any]) -> bool:
    return kind in PYTHON_DTYPES or issubclass(kind, np.number | np.bool)


def as_row(nodes: Sequence[Node], item_type: ListItemType, name: str) -> list[Node]:
    """One item's nodes, as arrays of length 1."""
    return [
        reshape(fitted(node, aval.dtype, aval.shape, name), (1, *aval.shape))
        for node, (aval, _) in zip(nodes, item_type.columns, strict=True)
    ]


def fitted(node: Node, dtype: DType, shape: sizes.Shape, name: str) -> Node:
    """A leaf in a column's dtype. It is checked to have the column's shape."""
    message = _UNEVEN.format(name=name)
    for test in require_equal_shapes(
        node.shape, shape, message, can_fall_back=staging_stack().can_fall_back
    ):
        emit_effect(Require(TraceError, message), test)  # Even if only the sizes are ever read.
    return conform(convert(node, dtype), shape, message)


def blank(item_type: ListItemType, length: Any) -> list[Node]:
    """Columns of zeros."""
    return [full((length, *aval.shape), 0, aval.dtype) for aval, _ in item_type.columns]


def width(item: Structure) -> int:
    """How many columns an item takes."""
    return sum(map(width, item.children)) if item.container else 1


def has_lists(item: Structure) -> bool:
    return item.container is list or any(map(has_lists, item.children))


def of_rows(node: Node, scalars: Kind = Kind.SCALAR) -> Table:
    """The rows of an array, as a loop over it gives them."""
    aval = AbstractValue(Kind.ARRAY if node.rank > 1 else scalars, node.dtype, node.shape[1:], True)
    return ListItemType(LEAF, (ListColumn(aval, node.dtype),)), [node]
