"""The proxy for a DataFrame: a Series for each column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from traceonce._frontend.tracer.protocols import snapshot
from traceonce._numpy import registry
from traceonce._numpy.composing import conformed
from traceonce._numpy.values import as_array
from traceonce._pandas import functions
from traceonce._pandas.base import PandasProxy, method, numeric, unsupported
from traceonce._pandas.metadata import ROW_LABEL, UNNAMED, FixedIndex, SeriesMetadata, pandas
from traceonce._pandas.reductions import reduce
from traceonce._pandas.series import Series, current_scope, fresh, is_integer


class PandasFrame(PandasProxy):
    """The proxy for a DataFrame. Only the branch or loop body `scope` may assign its columns."""

    _class_name, ndim = "DataFrame", 2
    _dispatch = staticmethod(functions.dispatch)

    def __init__(self, labels: Any, columns: list[Series], scope: Any = None) -> None:
        self._labels, self._columns, self._scope = labels, columns, scope

    def _parts(self) -> dict[Any, Any]:
        return {FixedIndex(self._labels): None} | dict(
            zip(self._labels, self._columns, strict=True)
        )

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        fixed, *labels = parts
        columns = [parts[label] for label in labels]
        if all(isinstance(each, Series) for each in columns):
            return cls(fixed.index, columns)
        return _plain(labels, columns)

    def _plain(self) -> Any:
        return _plain(self._labels, self._columns)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        columns = [each._box(given) for each in self._columns]
        if not all(isinstance(each, pandas().Series) for each in columns):
            return self._plain()
        frame = pandas().DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = self._labels.view()
        return frame

    def _for_callback(self) -> Any:
        return {label: column._for_callback() for label, column in self.items()}

    @property
    def _first(self) -> Series:
        """A column that knows the number of rows."""
        for column in self._columns:
            if column._values is not None:
                return column
        if not self._columns:
            raise unsupported("a DataFrame with no columns")
        return self._columns[0]

    def _length(self) -> Any:
        return self._first._length()

    def _column(self, position: int) -> Series:
        column = self._columns[position]
        values = column._values
        if values is not None:  # Each column came with a size of its own.
            values = conformed(values, [self._length()], "the columns of a DataFrame")
        metadata = column._static._replace(names=frozenset({self._labels[position]}))
        return fresh(metadata, values, column._rows)

    def _series(self) -> list[Series]:
        self._length()
        return [self._column(position) for position in range(len(self._columns))]

    def _like(self, columns: list[Series], labels: Any = None) -> PandasFrame:
        for column in columns:
            column._static = column._static._replace(names=UNNAMED)
        return PandasFrame(self._labels if labels is None else labels, columns, current_scope())

    def _map(self, function: Callable[[Series], Series]) -> PandasFrame:
        return self._like(list(map(function, self._series())))

    def _numbers(self) -> Any:
        return _stacked([column._numbers() for column in self._series()], axis=1)

    def _by_column(self, values: list[Any], names: frozenset[Any]) -> Series:
        """A Series with one value for each column, indexed by the columns' labels."""
        return fresh(
            SeriesMetadata(FixedIndex(self._labels), False, names), _stacked(values, axis=0)
        )

    def _per_column(self, operand: Any) -> list[Any]:
        """Split an operand of an elementwise operation into one for each column."""
        operand, count = snapshot(operand), len(self._columns)
        if isinstance(operand, PandasFrame):
            if FixedIndex(operand._labels) != FixedIndex(self._labels):
                raise unsupported("aligning DataFrames with different columns")
            return operand._series()
        if isinstance(operand, Series):
            if operand._static.labels != FixedIndex(self._labels) or operand._rows is not None:
                raise unsupported("aligning a Series with the columns of a DataFrame")
            operand = operand._numbers()
        if not isinstance(operand, np.ndarray) or not operand.ndim:
            return [operand] * count
        if operand.ndim > 2:
            raise unsupported("combining a DataFrame with an array of more than two axes")
        # A vector, unlike a scalar, promotes the column's dtype.
        shape = (self._length(), count)
        array = np.broadcast_to(conformed(operand, shape[-operand.ndim :], _SHAPE), shape)
        return [array[:, position] for position in range(count)]

    def _combine(self, function: Any, operands: list[Any]) -> PandasFrame:
        if isinstance(function, np.ufunc) and function.nin > 1:
            has_series = any(isinstance(each, Series) for each in operands)
            frames = [each for each in operands if isinstance(each, PandasFrame)]
            if has_series or any(len({x.dtype for x in each._columns}) > 1 for each in frames):
                raise unsupported(f"{function.__name__} of a DataFrame with these operands")
        parts = zip(*map(self._per_column, operands), strict=True)
        pairs = zip(self._series(), parts, strict=True)
        return self._like([column._combine(function, list(each)) for column, each in pairs])

    def _product(self, first: Any, second: Any) -> Any:
        if isinstance(second, Series):
            self._per_column(second)
        if first is not self or np.ndim(second) != 1:
            raise unsupported("a product with a DataFrame, other than with a vector on its right,")
        return self._first._like(np.dot(self, second), names=UNNAMED)

    def _reduce(self, name: str, axis: Any, options: dict[str, Any]) -> Any:
        if name.startswith("arg") or (axis is None and name == "count"):
            raise unsupported(f"this use of DataFrame.{name}")
        if axis in (0, "index"):
            return self._by_column([x._reduce(name, 0, options) for x in self._series()], UNNAMED)
        if axis in (1, "columns"):
            return self._first._like(reduce(name, self._numbers(), 1, options), names=UNNAMED)
        if axis is not None or not registry.is_at_least("pandas", 3, 0):
            raise unsupported(f"DataFrame.{name} with axis={axis!r}")
        return reduce(name, self._numbers(), None, options)

    def _accumulate(self, *options: Any) -> PandasFrame:
        return self._map(lambda column: column._accumulate(*options))

    def _take(self, rows: Any) -> PandasFrame:
        return self._map(lambda column: column._take(rows, self._length()))

    def _at(self, key: Any) -> Any:
        if type(key) is tuple and len(key) == 2 and is_integer(key[1]):
            column = self._column(range(len(self._columns))[key[1]])
            return column if key[0] == slice(None) else column._at(key[0])
        if is_integer(key):
            return self._by_column([column._at(key) for column in self._series()], ROW_LABEL)
        if (rows := self._first._selection(key, by_position=True)) is None:
            raise unsupported("DataFrame.iloc with this key")
        return self._take(rows)

    def _position(self, label: Any) -> int:
        if (levels := self._labels.nlevels) > 1:
            is_whole = type(label) is tuple and len(label) == levels
            if not is_whole or any(type(each) not in (str, int) for each in label):
                raise unsupported("taking nested columns by anything but one whole label")
            return int(self._labels.get_loc(label))
        if not (type(label) is str or is_integer(label)):
            raise unsupported(f"indexing a DataFrame with this {label.__class__.__name__}")
        return int(self._labels.get_loc(label if type(label) is str else int(label)))

    def __getitem__(self, key: Any) -> Any:
        key = registry.proxy_for(key)
        if (rows := self._first._selection(key, by_position=False)) is not None:
            return self._take(rows)
        if type(key) is not list and not isinstance(key, pandas().Index):
            return self._column(self._position(key))
        positions = list(map(self._position, key))
        if len(set(positions)) < max(len(positions), 1):
            raise unsupported("taking no columns, or one of them twice,")
        return self._like(list(map(self._column, positions)), self._labels.take(positions))

    def __setitem__(self, label: Any, value: Any) -> None:
        if self._scope is not current_scope() or type(label) is not str:
            raise unsupported("changing a DataFrame in place, unless it is a .copy() just made,")
        if self._labels.nlevels > 1:
            raise unsupported("assigning to a DataFrame with nested column labels")
        values = self._first._aligned(value)
        numbers = numeric(as_array(values), "a new column", "biufc")
        numbers = numbers if numbers.ndim else np.broadcast_to(numbers, (self._length(),))
        has_gaps = value._static.has_gaps if isinstance(value, Series) else None
        column = self._first._like(numbers, names=UNNAMED, has_gaps=has_gaps)
        if label in self._labels:
            self._columns[self._position(label)] = column
        else:
            self._labels = self._labels.insert(len(self._labels), label)
            self._columns.append(column)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(self.__class__, name):
            return super().__getattr__(name)
        if name not in self.columns:
            raise AttributeError(f"'DataFrame' object has no attribute '{name}'")
        return self[name]

    def __contains__(self, label: Any) -> bool:
        return label in self.columns

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._labels))

    @property
    def columns(self) -> Any:
        return self._labels

    @property
    def shape(self) -> tuple[Any, int]:
        return self._length(), len(self._columns)

    @property
    def size(self) -> Any:
        return self._length() * len(self._columns)

    @method
    def items(self) -> Iterator[tuple[Any, Series]]:
        return zip(self._labels, self._series(), strict=True)

    @method
    def assign(self, **columns: Any) -> PandasFrame:
        frame = self._map(Series.copy)
        for label, value in columns.items():
            frame[label] = value
        return frame


_SHAPE = "the array does not have the shape of the DataFrame"


def _plain(labels: Any, columns: list[Any]) -> dict[Any, Any]:
    values = (each._plain() if isinstance(each, Series) else each for each in columns)
    return {label: x for label, x in zip(labels, values, strict=True) if x is not None}


def _stacked(arrays: list[Any], axis: int) -> Any:
    kinds = {each.dtype.kind for each in arrays}
    if "O" in kinds or ("b" in kinds and len(kinds) > 1):  # pandas would give objects.
        raise unsupported("joining columns of numbers with bools or strings")
    return np.stack(arrays, axis)


def _define_by_column(name: str) -> None:
    def by_column(self: PandasFrame, *args: Any, **kwargs: Any) -> PandasFrame:
        for each in (*args, *kwargs.values()):
            if isinstance(each, Mapping) or np.ndim(each):
                raise unsupported(f"DataFrame.{name} with an argument that is not a scalar")
        return self._map(lambda column: getattr(column, name)(*args, **kwargs))

    setattr(PandasFrame, name, by_column)


for _name in ("copy", "abs", "astype", "round", "fillna", "clip", "shift", "diff"):
    _define_by_column(_name)
for _name in ("isna", "notna", "isnull", "notnull"):
    _define_by_column(_name)
