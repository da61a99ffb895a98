"""Lists whose length or indices are traced, kept as arrays.

Python's own list cannot become one of these. It is left holding its proxy as its only item, and is
then the proxy's *home*. Converted code looks for that with `current` wherever it loads a value.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import PlainObject
from traceonce._frontend.python.containers import columns
from traceonce._frontend.python.containers.columns import ListItemType, Table
from traceonce._frontend.python.containers.copies import copy_tracker, version_of
from traceonce._frontend.python.containers.entries import converted, entry, position_in, with_entry
from traceonce._frontend.python.state.conversion import current_conversion, trace_local
from traceonce._frontend.python.values import reading
from traceonce._frontend.python.values.constants import is_known
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Stackable
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, refusal, storage_of, wrap
from traceonce._frontend.tracer.write_barriers import WriteBarrier
from traceonce._ir.graph.node import Node
from traceonce._ir.ops import buffers
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import concatenate
from traceonce._numpy.composing import checked
from traceonce._numpy.values import python_int, size_of

_KEPT = (
    "this writes to an array that is also an item of a list which a traced branch or loop built. "
    "Append a copy of the array, or write to a copy of the item"
)


class ListView(PlainObject, Stackable):
    """The interface of `list`, which a traced list and the lists inside it share."""

    name: str

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def length(self) -> Any:
        raise NotImplementedError

    def table(self) -> Table:
        raise NotImplementedError

    def version(self) -> tuple[Any, ...]:
        """A value that differs after any change to the list."""
        raise NotImplementedError

    def _place(self, index: Any) -> tuple[TracedList, Structure, int, tuple[Any, ...]]:
        """The list that owns an item, with the item's structure, first column and position."""
        raise NotImplementedError

    def stacked(self) -> Any:
        item_type, nodes = self.table()
        dtype = np.result_type(*(column.stacked for column in item_type.columns))
        arrays = iter(wrap(convert(node, dtype), Kind.ARRAY) for node in nodes)

        def gather(item: Structure, axis: int) -> Any:
            if item.container is None:
                return next(arrays)
            if item.container is list:
                return gather(item.children[0], axis + 1)
            return np.stack([gather(child, axis) for child in item.children], axis)

        return gather(item_type.structure, 1)

    def as_array(self) -> Any:
        """`np.array(self)`"""
        array = wrap(node := node_of(self.stacked()), Kind.ARRAY)
        is_like_empty = node.rank == 1 and node.dtype == np.float64
        storage_of(array).is_from_list = not is_like_empty and (self.length > 0) is not True
        return array

    def as_result(self) -> nests.UnstackedList:
        item_type, nodes = self.table()
        are_python = (column.aval.is_weak for column in item_type.columns)
        return nests.UnstackedList(
            *(nests.unflatten(item_type.structure, x) for x in (_wrapped(nodes), are_python))
        )

    def items(self) -> list[Any]:
        """The items in a plain list. The length must be known."""
        if not is_known(self.length):
            raise refusal(
                f"this needs the length of {self.name}, which is not known until the function "
                "runs. Make it an array first, with np.array"
            )
        return [self[index] for index in range(self.length)]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            item_type, nodes = self.table()
            return self._derived((item_type, [node_of(array[key]) for array in _wrapped(nodes)]))
        owner, item, first, path = self._place(_index(key))
        return owner.read(item, first, path)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice) or isinstance(value, list):
            self.plain()[key] = value
        else:
            owner, item, first, path = self._place(_index(key))
            owner.store(value, item, first, path)

    def _derived(self, table: Table) -> TracedList:
        """A shallow copy, whose inner lists Python would share."""
        copy = TracedList(table, self.name)
        if columns.has_lists(table[0].structure):
            copy_tracker().link(version_of(self, _stores), version_of(copy, _stores))
        return copy

    def copy(self) -> TracedList:
        return self._derived(self.table())

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> TracedList:
        return TracedList(self.table(), self.name)

    def __add__(self, other: Any) -> Any:
        return (
            self._derived(_joined(self, other, self.name))
            if isinstance(other, list)
            else NotImplemented
        )

    def __radd__(self, other: Any) -> Any:
        return (
            self._derived(_joined(other, self, self.name))
            if isinstance(other, list)
            else NotImplemented
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        arrays = (each.stacked() if isinstance(each, ListView) else each for each in args)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.stacked(), dtype)

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items())

    def __eq__(self, other: object) -> Any:
        if type(other) is list and not other:
            return self.length == 0
        return self.items() == (other.items() if isinstance(other, ListView) else other)

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    def __mul__(self, count: Any) -> Any:
        return self.items() * count if isinstance(count, int | np.integer) else NotImplemented

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "<traced list>"

    def plain(self) -> list[Any]:
        """Turn this back into Python's own list, for a change that only that can make."""
        raise refusal(f"a list inside {self.name} can only have its numbers assigned. Use an array")

    def __delitem__(self, key: Any) -> None:
        del self.plain()[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute '{name}'")

        def method(this: ListView, /, *args: Any, **kwargs: Any) -> Any:
            items = this.items() if name in ("index", "count") else this.plain()
            return getattr(items, name)(*args, **kwargs)

        method.__name__ = name
        return MethodType(method, self)


class InnerList(ListView):
    """A list inside an item of a traced list. It is a view of that list's columns."""

    def __init__(
        self, owner: TracedList, item: Structure, first: int, path: tuple[Any, ...]
    ) -> None:
        self.owner, self.name = owner, owner.name
        self._item, self._first, self._path = item, first, path

    @property
    def length(self) -> Any:
        return self.owner.arrays[self._first].shape[len(self._path)]

    def table(self) -> Table:
        own = range(self._first, self._first + columns.width(self._item))
        nodes = [entry(self.owner.arrays[at], self._path) for at in own]
        inner = (
            column._replace(aval=column.aval._replace(shape=node.shape[1:]))
            for column, node in zip(
                self.owner.item_type.columns[self._first :], nodes, strict=False
            )
        )
        return ListItemType(self._item, tuple(inner)), nodes

    def version(self) -> tuple[Any, ...]:
        return _stores(self.owner)

    def _place(self, index: Any) -> tuple[TracedList, Structure, int, tuple[Any, ...]]:
        return self.owner, self._item, self._first, (*self._path, index)


class TracedList(ListView):
    """A list kept as one array for each column. `home` is the plain list that it replaces."""

    def __init__(self, table: Table, name: str, home: list[Any] | None = None) -> None:
        self.name, self.item_type = name, table[0]
        self.arrays: tuple[Any, ...] = _wrapped(table[1])
        self.size: Any = None
        """The length while the arrays are buffers, as in a loop that appends. Otherwise None."""
        self.first: Any = 0
        """How many items have been popped from the front of the buffers."""
        self.is_read_only = False
        self.barrier, self.stores, self.pops = WriteBarrier(_KEPT), EventStamp(), EventStamp()
        self.home = [] if home is None else home
        self._watch(self.home)
        self.home[:] = [self]
        traced_lists().append(self)
        current_conversion().has_proxies = True

    @property
    def is_live(self) -> bool:
        """False once the list has been made plain again, or replaced."""
        return len(self.home) == 1 and self.home[0] is self

    @property
    def length(self) -> Any:
        return self.size if self.is_buffered else self.arrays[0].shape[0]

    @property
    def is_buffered(self) -> bool:
        return self.size is not None

    def table(self) -> Table:
        nodes = list(map(node_of, self.arrays))
        if self.is_buffered:
            nodes = [buffers.read(x, (size_of(self.first),), size_of(self.size)) for x in nodes]
        return self.item_type, nodes

    def version(self) -> tuple[Any, ...]:
        return (self.arrays, self.size)

    def _watch(self, item: Any) -> None:
        """Watch the mutable parts of an item, of which the arrays will have only a copy."""
        if isinstance(item, tuple | list):
            item = current(item)
            if isinstance(item, list) and item is not self.home:
                contents = getattr(type(item), "version", tuple)
                copy_tracker().link(version_of(item, contents), version_of(self, _stores))
            for part in () if is_traced(item) else item:
                self._watch(part)
        elif isinstance(item, Tracer):
            self.barrier.protect(item)

    def refit(self, item_type: ListItemType) -> None:
        """Convert the columns to a wider item type."""
        if item_type != self.item_type:
            pairs = zip(self.arrays, item_type.columns, strict=True)
            self.arrays = _wrapped(
                [converted(node_of(x), column.aval.dtype) for x, column in pairs]
            )
            self.item_type = item_type

    def _place(self, index: Any) -> tuple[TracedList, Structure, int, tuple[Any, ...]]:
        if self.is_buffered or columns.has_lists(self.item_type.structure):
            index = self.first + position_in(index, self.length, "list")
        return self, self.item_type.structure, 0, (index,)

    def _check_live(self) -> None:
        if not self.is_live:
            raise refusal(f"this uses a part of {self.name} from before it was changed as a whole")

    def read(self, item: Structure, first: int, path: tuple[Any, ...]) -> Any:
        self._check_live()
        if item.container is None:
            leaf = wrap(entry(self.arrays[first], path), self.item_type.columns[first].aval.kind)
            return self.barrier.protect(leaf)
        if item.container is list:
            return InnerList(self, item.children[0], first, path)
        parts = []
        for child in item.children:
            parts.append(self.read(child, first, path))
            first += columns.width(child)
        return nests.assemble(item.container, item.keys, parts)

    def store(self, value: Any, item: Structure, first: int, path: tuple[Any, ...]) -> None:
        self._check_live()
        if self.is_read_only:
            raise refusal("this assigns an item of a list from outside the function, or in a tuple")
        self.stores.latest = object()
        self._put(value, item, first, path)

    def _put(self, value: Any, item: Structure, first: int, path: tuple[Any, ...]) -> None:
        item_type, nodes = columns.of_item(value, self.name, table_of)
        known, inner = list(self.item_type.columns), len(path) - 1
        own = known[first : first + columns.width(item)]
        tails = tuple(x._replace(aval=x.aval._replace(shape=x.aval.shape[inner:])) for x in own)
        wider = ListItemType(item, tails).including(item_type, self.name).columns
        for at, (aval, stacked) in enumerate(wider, first):
            known[at] = columns.ListColumn(aval._replace(shape=known[at].aval.shape), stacked)
        self.refit(ListItemType(self.item_type.structure, tuple(known)))
        arrays = list(self.arrays)
        for at, (node, (aval, _)) in enumerate(zip(nodes, wider, strict=True), first):
            fitted = columns.fitted(node, aval.dtype, aval.shape, self.name)
            arrays[at] = with_entry(arrays[at], path, fitted)
        self.arrays = tuple(arrays)
        self._watch(value)

    def append(self, value: Any) -> None:
        if self.is_buffered:
            self._put(value, self.item_type.structure, 0, (self.first + self.size,))
            self.size = self.size + 1
        else:
            self.extend([value])

    def extend(self, values: Any) -> None:
        values = current(values) if is_traced(values) else list(values)
        if not self.is_buffered:
            self.become(_joined(self, values, self.name))
            for value in () if isinstance(values, ListView) else values:
                self._watch(value)
        else:
            for value in values:
                self.append(value)

    def __iadd__(self, values: Any) -> TracedList:
        self.extend(values)
        return self

    def reverse(self) -> None:
        if self.is_buffered or columns.has_lists(self.item_type.structure):
            self.plain().reverse()
        else:
            self.become(self[::-1].table())

    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index not in (0, -1):
            return self.plain().pop(index)
        item = _unshared(self[index])
        if not self.is_buffered:
            self.become((self[:-1] if index else self[1:]).table())
        else:
            # It raises even if the item is never used.
            self.size = checked(self.size, self.size > 0, IndexError, "pop from empty list") - 1
            self.first = self.first if index else self.first + 1
            self.pops.latest = object()
        return item

    def become(self, table: Table) -> None:
        """Replace all the items."""
        if self.is_buffered:
            raise refusal(f"a traced loop cannot reorder {self.name} while it changes its length")
        if table[0] != self.item_type:
            self.item_type = table[0]
        self.arrays = _wrapped(table[1])

    def plain(self) -> list[Any]:
        self.home[:] = [_unshared(item) for item in self.items()]
        return self.home

    def to_buffers(self) -> None:
        self.size = self.length
        self.arrays = _wrapped([buffers.to_buffer(node_of(array)) for array in self.arrays])

    def to_arrays(self) -> None:
        self.arrays, self.size, self.first = _wrapped(self.table()[1]), None, 0


class ListInput(TracedList):
    """A list of strings or numbers that is one input of the graph, whatever its length.

    Our own functions are given it as it is, since its items may be very many.
    """

    def __init__(self, items: Node) -> None:
        kind, name = (Kind.SCALAR, "strings") if items.is_string else (Kind.PYTHON, "numbers")
        super().__init__(columns.of_rows(items, kind), f"a list of {name}")
        self.is_read_only, self._given = True, self.arrays

    @property
    def is_unchanged(self) -> bool:
        return self.is_live and self.arrays is self._given


traced_lists = trace_local(list[TracedList])
"""The lists that the trace has made, oldest first."""


class EventStamp:
    """Changes with each event of one kind, such as a pop. No branch or loop undoes that."""

    latest = object()


def _stores(view: Any) -> tuple[Any, ...]:
    return ((view.owner if isinstance(view, InnerList) else view).stores.latest,)


def _wrapped(nodes: list[Node]) -> tuple[Any, ...]:
    return tuple(wrap(node, Kind.ARRAY) for node in nodes)


def _unshared(item: Any) -> Any:
    """An item whose inner lists no longer belong to the outer one."""
    return nests.map_leaves(
        lambda x: TracedList(x.table(), x.name) if isinstance(x, InnerList) else x, item
    )


def _index(key: Any) -> Any:
    return python_int(size_of(key))


def _joined(first: Any, second: Any, name: str) -> Table:
    parts = [each for each in (first, second) if is_traced(each) or len(each)]
    item_type = item_type_of(parts[0], name).including(item_type_of(parts[-1], name), name)
    arrays = zip(*(nodes_as(part, item_type, name) for part in parts), strict=True)
    return item_type, [concatenate(list(column), 0) for column in arrays]


def is_traced(value: Any) -> bool:
    """Whether a value is a traced list, or the home of one."""
    return isinstance(current(value), ListView)


def current(value: Any) -> Any:
    """A list as it now is: the proxy in place of its home, or the home of a discarded proxy."""
    kind = type(value)
    if kind is list:
        is_home = len(value) == 1 and type(value[0]) is TracedList and value[0].home is value
        return value[0] if is_home else value
    return value.home if kind is TracedList and not value.is_live else value


def table_of(value: Any, name: str) -> Table:
    value = current(value)
    if isinstance(value, ListView):
        return value.table()
    value = reading.read_all(value)
    inner = [id(current(item)) for item in value if isinstance(item, list)]
    if len(set(inner)) < len(inner):
        raise refusal(f"{name} holds the same list twice. Use an array, or separate lists")
    return columns.of_items(value, name, table_of)


def item_type_of(value: Any, name: str) -> ListItemType:
    value = current(value)
    return value.item_type if type(value) is TracedList else table_of(value, name)[0]


def nodes_as(value: Any, item_type: ListItemType, name: str) -> list[Node]:
    """The columns of a list, converted to an item type that includes its own."""
    if not is_traced(value) and not value:
        return columns.blank(item_type, 0)
    return [
        columns.fitted(node, aval.dtype, (node.shape[0], *aval.shape), name)
        for node, (aval, _) in zip(table_of(value, name)[1], item_type.columns, strict=True)
    ]


def make_traced(home: list[Any], name: str, like: ListItemType | None = None) -> TracedList:
    """Give a plain list a proxy, whose item type also includes `like`."""
    item_type = like or item_type_of(home, name)
    item_type = item_type.including(item_type_of(home, name), name) if home else item_type
    return TracedList((item_type, nodes_as(home, item_type, name)), name, home)
