"""The proxy for a Series."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import TraceMode, active_capture
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.node import active_trace
from traceonce._ir.graph.types import FLOAT64
from traceonce._numpy import registry
from traceonce._numpy.composing import arange, checked, conformed, min_size
from traceonce._numpy.values import as_array, common_dtype
from traceonce._pandas import functions
from traceonce._pandas.base import (
    COMPARISONS,
    PandasProxy,
    method,
    numeric,
    prefer_python,
    unsupported,
)
from traceonce._pandas.metadata import (
    ROW_LABEL,
    FixedIndex,
    NeedsPart,
    SeriesMetadata,
    UntracedPart,
    common_name,
    overridden,
    pandas,
)
from traceonce._pandas.reductions import REDUCTIONS, reduce

_LENGTHS = "the length of the values does not match that of the index"
_LOGICAL = (operator.and_, operator.or_, operator.xor)


def current_scope() -> Any:
    trace = active_trace()
    return trace and trace.scope


class Series(PandasProxy):
    """The proxy for a Series.

    After a selection, `rows` has the positions in the original index that are left.
    """

    _class_name, ndim = "Series", 1
    _dispatch = staticmethod(functions.dispatch)

    def __init__(self, metadata: SeriesMetadata, values: Any, rows: Any = None) -> None:
        # pandas reads `_metadata` from whatever passes for a Series, so that name is taken.
        self._static, self._values, self._rows = metadata, values, rows
        self._scope: Any = None
        """The branch or loop body that made it. None if someone outside may hold it too."""

    def _parts(self) -> dict[Any, Any]:
        parts = {"values": self._values, "rows": self._rows}
        return {self._static: None} | {key: x for key, x in parts.items() if x is not None}

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        values = parts.get("values")
        if values is not None and getattr(values, "ndim", None) != 1:
            return values
        metadata = next(iter(parts))
        if metadata.caveat:
            prefer_python(metadata.caveat)
        return cls(metadata, values, parts.get("rows"))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._static.subclass or pandas().Series

    def _overridden(self) -> frozenset[str]:
        return overridden(self._static.subclass) if self._static.subclass else frozenset()

    def _for_callback(self) -> Any:
        metadata = self._static
        if metadata.names & ROW_LABEL or metadata.has_gaps or self._overridden() & {*dir(Series)}:
            raise unsupported("passing this Series to to.numpy_function")
        self._numbers()
        for each in (*metadata.names, *([] if metadata.is_default else [metadata.labels])):
            if type(each) is UntracedPart:
                raise NeedsPart(each)
        return self

    def _in_callback(self) -> Any:
        return self._box({self._static.labels: pandas().RangeIndex(len(self._values))})

    def _plain(self) -> Any:
        is_text = bool((column := self._static.column) and column.kind == "text" and active_trace())
        if is_text and self.dtype not in (object, "str") and (capture := active_capture()):
            is_text = (
                capture.mode is TraceMode.GRAPH
            )  # Elsewhere it would make the whole call Python's.
        return self._array() if is_text or isinstance(self._values, Tracer) else self._values

    def _box(self, given: Mapping[Any, Any]) -> Any:
        index, _, names, dtype, column, *_ = self._static
        values: Any = self._values if column is None else given.get(column)
        # A tape follows only arrays, and a concrete function may have been given no labels.
        has_labels = type(index) is FixedIndex or index in given
        if not (has_labels and (column or type(values) is np.ndarray)):
            return self._values
        labels = index.index if isinstance(index, FixedIndex) else given[index]
        if self._rows is not None:
            rows = np.asarray(self._rows)
            labels, values = labels.take(rows), values.take(rows) if column else values
        name = common_name([given.get(x) if type(x) is UntracedPart else x for x in names])
        return pandas().Series(values, labels, dtype, name, copy=bool(column))

    def _numbers(self) -> Any:
        if (column := self._static.column) and column.kind == "text":
            if self.dtype not in (object, "str"):
                prefer_python(f"a column of dtype {self.dtype}")
            raise NeedsPart(column)
        if self._values is None:
            raise unsupported(f"a column of dtype {self._static.dtype}, with these values,")
        return as_array(self._values)

    def _length(self) -> Any:
        return (self._numbers() if self._rows is None else self._rows).shape[0]

    def _items(self) -> Any:
        values = numeric(self._numbers(), "iterating over a Series")
        if values.dtype == np.uint64:
            raise unsupported("iterating over a Series of dtype uint64")
        return values.astype({"b": bool, "f": float}.get(values.dtype.kind, np.int64))

    def _like(self, values: Any, **changes: Any) -> Series:
        """A new Series with these labels. It shares no box with any other."""
        metadata = self._static._replace(dtype=None, column=None)._replace(**changes)
        if "_constructor" not in self._overridden():
            metadata = metadata._replace(subclass=None)
        return fresh(metadata, conformed(values, [self._length()], _LENGTHS), self._rows)

    def _aligned(self, other: Any) -> Any:
        """An operand as a scalar, or as a vector whose elements go with this Series's."""
        other = snapshot(registry.proxy_for(other))
        if isinstance(other, Series):
            self._expect_same_index(other)
            return conformed(other._numbers(), [self._length()], _LENGTHS)
        if type(other) in (list, tuple):
            other = as_array(other)
        is_data = isinstance(other, int | float | complex | str | np.ndarray | np.number | np.bool)
        if not (is_data or isinstance(other, Tracer)) or np.ndim(other) > 1:
            raise unsupported(f"combining a Series with this {other.__class__.__name__}")
        return other

    def _expect_same_index(self, other: Series) -> None:
        first, second = (None if x._rows is None else node_of(x._rows) for x in (self, other))
        if self._static.labels == other._static.labels and first is second:
            return
        # To be compared with a captured index, a given one is fixed, unless its length says all.
        are_default = self._static.is_default and other._static.is_default
        given = [x._static.labels for x in (self, other) if type(x._static.labels) is UntracedPart]
        if len(given) == 1 and first is second and not are_default:
            raise NeedsPart(given[0])
        if not (are_default and self._length() == other._length()):
            raise refusal(
                "these Series may have different indexes, and aligning them cannot be traced. "
                "Align them outside the function, or use .to_numpy() to go by position"
            )

    def _combine(self, function: Any, operands: list[Any]) -> Series:
        arrays = list(map(self._aligned, operands))
        kinds: list[str] = [node_of(each).dtype.kind for each in arrays]
        if "O" in kinds and (function not in (operator.eq, operator.ne) or len(set(kinds)) > 1):
            raise unsupported(f"{function.__name__} of a Series with strings")
        if function in COMPARISONS:
            length = [self._length()]
            arrays = [conformed(x, length, _LENGTHS) if np.ndim(x) else x for x in arrays]
        elif not isinstance(function, np.ufunc):
            arrays = list(map(_weakly_typed, arrays))
            _expect_numpy_rules(function, kinds, arrays)
        elif function in (np.negative, np.positive) and kinds == ["b"]:
            raise unsupported("the sign of a Series of bools")
        names = (each._static.names for each in operands if isinstance(each, Series))
        values = function(*arrays)
        nullable = [x for x in operands if isinstance(x, Series) and x._static.has_gaps is not None]
        gaps = [each for each in nullable if each._static.has_gaps and each.dtype.kind != "b"]
        if gaps and values.dtype == bool:  # pandas gives NA there, and not False.
            raise unsupported(f"{function.__name__} of a nullable column with missing values")
        has_gaps = bool(gaps) if nullable else None
        return self._like(values, names=frozenset().union(*names), has_gaps=has_gaps)

    def _product(self, first: Any, second: Any) -> Any:
        if isinstance(first, Series) and isinstance(second, Series):
            first._expect_same_index(second)
        return np.dot(first, second)

    def _become(self, other: Any) -> None:
        # Before pandas 3, the change would also reach a frame or an array that shares the values.
        is_own = self._scope is not None and registry.is_at_least("pandas", 3, 0)
        if not (is_own and isinstance(other, Series)):
            raise unsupported("changing a Series in place, unless the function has just made it,")
        if other._static.has_gaps and not self._static.has_gaps:
            raise unsupported("changing a Series in place by a nullable one with missing values")
        if self._scope is current_scope():
            self._values = other._values
        elif self._values.dtype == other._values.dtype:
            self._values[...] = other._values  # Branches and loops know what to do with a write.
        else:
            raise unsupported("changing the dtype of a Series in a branch or a loop")

    def _take(self, key: Any, length: Any) -> Series:
        """The rows at a slice, a mask or an array of positions."""
        if self._rows is None and not isinstance(key, slice) and key.dtype == bool:
            rows = np.flatnonzero(key)  # It is the same node whichever Series it is for.
        else:
            rows = (arange(length) if self._rows is None else self._rows)[key]
        values = None if self._values is None else self._numbers()[key]
        return fresh(self._static._replace(is_default=False), values, rows)

    def _selection(self, key: Any, *, by_position: bool) -> Any:
        """A slice or an array for `_take`, or None if the key selects no set of rows."""
        if isinstance(key, slice):
            ends = (key.start, key.stop, key.step)
            return key if all(each is None or is_integer(each) for each in ends) else None
        if isinstance(key, Series) and by_position:
            return None
        if not isinstance(key, Series | np.ndarray) or key.ndim != 1:
            return None
        if key.dtype.kind == "b":
            return as_array(self._aligned(key))
        return as_array(key) if by_position and key.dtype.kind in "iu" else None

    def _at(self, key: Any) -> Any:
        if is_integer(key):
            return self._numbers()[key]
        if (rows := self._selection(key, by_position=True)) is None:
            raise unsupported("Series.iloc with this key")
        return self._take(rows, self._length())

    def __getitem__(self, key: Any) -> Any:
        index, key = self._static.labels, registry.proxy_for(key)
        if (rows := self._selection(key, by_position=False)) is not None:
            return self._take(rows, self._length())
        if is_integer(key) and self._static.is_default:
            is_there = (key >= 0) & (key < self._length())
            return self._numbers()[
                checked(key, is_there, KeyError, "the label is not in the index")
            ]
        if isinstance(index, FixedIndex) and self._rows is None and type(key) in (str, int):
            position = index.index.get_loc(key)
            if type(position) is int and index.index.nlevels == 1:
                return self._numbers()[position]
        raise unsupported("looking up a label in the index of a Series")

    def __getattr__(self, name: str) -> Any:
        index = self._static.labels
        if (
            isinstance(index, FixedIndex)
            and name in index.index
            and not hasattr(self.__class__, name)
        ):
            return self[name]
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return (each.item() for each in self._items())

    @property
    def shape(self) -> tuple[Any]:
        return (self._length(),)

    @property
    def size(self) -> Any:
        return self._length()

    @property
    def dtype(self) -> Any:
        return self._values.dtype if self._static.dtype is None else self._static.dtype

    @property
    def name(self) -> Any:
        if any(type(each) is UntracedPart for each in self._static.names):
            raise unsupported("the name of a Series that is an argument or a row")
        return common_name(list(self._static.names))

    @property
    def values(self) -> Any:
        if self._static.has_gaps is not None:
            raise unsupported("Series.values of a nullable type")
        return numeric(self._array(), "Series.values", "biufc")

    def _reduce(self, name: str, axis: Any, options: dict[str, Any]) -> Any:
        _expect_first_axis(axis)
        return reduce(name, self._numbers(), None, options)

    @method
    def copy(self) -> Series:
        return fresh(self._static, self._values, self._rows)

    @method
    def abs(self) -> Any:
        return np.absolute(self)

    @method
    def astype(self, dtype: Any) -> Series:
        target = pandas().api.types.pandas_dtype(dtype)
        if not isinstance(target, np.dtype) or target.kind not in "bif":
            raise unsupported(f"Series.astype({target})")
        values = numeric(self._numbers(), "astype")
        if values.dtype.kind == "f" and target.kind == "i":
            message = "Cannot convert non-finite values (NA or inf) to integer"
            values = checked(values, np.isfinite(values), ValueError, message)
        return self._like(values.astype(target))

    @method
    def round(self, decimals: int = 0) -> Series:
        return self._like(np.round(numeric(self._numbers(), "round", "iuf"), decimals))

    @method
    def isna(self) -> Series:
        return self._like(np.isnan(numeric(self._numbers(), "isna", "biufc")))

    @method
    def notna(self) -> Series:
        return self._like(~self.isna()._values)

    isnull, notnull = isna, notna

    @method
    def dropna(self) -> Series:
        return self._take(self.notna()._values, self._length())

    @method
    def where(self, cond: Any, other: Any = np.nan) -> Series:
        values, keeps = numeric(self._numbers(), "where"), self._aligned(cond)
        if np.ndim(keeps) != 1 or keeps.dtype != bool:
            raise unsupported("a condition that is not a vector of bools")
        keeps = conformed(keeps, values.shape, _LENGTHS)
        return self._like(
            np.where(keeps, values, _cast_exactly(self._aligned(other), values.dtype))
        )

    @method
    def fillna(self, value: Any) -> Series:
        if not isinstance(value, Series) and np.ndim(self._aligned(value)):
            raise unsupported("fillna with an array")
        return self.where(self.notna(), value) if self.dtype.kind not in "biu" else self.copy()

    @method
    def clip(self, lower: Any = None, upper: Any = None) -> Series:
        low, high = (None if each is None else self._aligned(each) for each in (lower, upper))
        values = clipped = numeric(self._numbers(), "clip", "iuf")
        low, high = (
            None if each is None else _cast_exactly(each, values.dtype) for each in (low, high)
        )
        if low is not None and high is not None:
            if low.ndim or high.ndim:  # Which one wins where they cross depends on the dtype.
                raise unsupported("clip between two bounds, unless they are scalars,")
            low, high = np.where(low > high, high, low), np.where(low > high, low, high)
        if low is not None:
            clipped = np.where(clipped < low, low, clipped)
        return self._like(clipped if high is None else np.where(clipped > high, high, clipped))

    @method
    def shift(self, periods: Any = 1, *, fill_value: Any = np.nan) -> Series:
        values, count = numeric(self._numbers(), "shift", "iuf"), self._length()
        if not is_integer(periods) or np.ndim(self._aligned(fill_value)):
            raise unsupported("shift with these arguments")
        if (periods := operator.index(periods)) == 0:
            return self.copy()
        if fill_value is np.nan and values.dtype.kind != "f":
            values = values.astype(float)
        gap = min_size(abs(periods), count)
        blank = np.broadcast_to(_cast_exactly(fill_value, values.dtype), (gap,))
        parts = [blank, values[: count - gap]] if periods > 0 else [values[gap:], blank]
        return self._like(np.concatenate(parts))

    @method
    def diff(self, periods: Any = 1) -> Series:
        if self.dtype not in (np.float32, np.float64, np.int64):
            raise unsupported(f"diff of dtype {self.dtype}")
        if self.dtype != np.int64:
            return self._like(self._numbers() - self.shift(periods)._values)
        # Large integers are subtracted before they are rounded.
        exact = self._numbers() - self.shift(periods, fill_value=0)._values
        return self._like(np.where(self.shift(periods).isna()._values, np.nan, exact))

    def _accumulate(self, ufunc: np.ufunc, neutral: float, axis: Any, skipna: bool) -> Series:
        _expect_first_axis(axis)
        values = numeric(self._numbers(), "a cumulative sum, product or extreme")
        if values.dtype.kind != "f" or not skipna:
            return self._like(ufunc.accumulate(values))
        running = ufunc.accumulate(np.where(np.isnan(values), neutral, values))
        return self._like(np.where(np.isnan(values), np.nan, running))


def fresh(metadata: SeriesMetadata, values: Any, rows: Any = None) -> Series:
    """A Series that the body has made, and so may change."""
    series = Series(metadata, None if values is None else wrap(node_of(values), Kind.ARRAY), rows)
    series._scope = current_scope()
    return series


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _expect_first_axis(axis: Any) -> None:
    if axis not in (None, 0, "index"):
        raise unsupported(f"axis={axis!r} here")


def _expect_numpy_rules(function: Any, kinds: list[str], operands: list[Any]) -> None:
    """Refuse the operands for which pandas' operator is not NumPy's."""
    if function in _LOGICAL:
        differs = len(set(kinds)) > 1 or kinds[0] not in "biu"
    elif set(kinds) == {"b"}:
        differs = function not in (operator.add, operator.mul)
    elif function in (operator.floordiv, operator.mod) and common_dtype(*operands) != FLOAT64:
        # One division by zero may make the whole result float64.
        differs = np.ndim(operands[1]) > 0 or bool(operands[1] == 0)
    else:
        differs = False
    if differs:
        raise unsupported(f"{function.__name__} of Series with these dtypes")


def _weakly_typed(operand: Any) -> Any:
    """A NumPy scalar as a Python number, which is how pandas' arithmetic takes it."""
    is_scalar = kind_of(operand) is not Kind.PYTHON and not np.ndim(operand)
    return operand.item() if is_scalar and operand.dtype.kind in "iuf" else operand


def _cast_exactly(value: Any, dtype: Any) -> Any:
    """A value in a Series's dtype. pandas widens that if it must, which would depend on data."""
    own = node_of(value).dtype
    if isinstance(value, Tracer | np.ndarray):
        fits = own == dtype or (own.kind in "iuf" and np.can_cast(own, dtype))
    else:
        with np.errstate(all="ignore"):
            fits = own.kind in ("b" if dtype.kind == "b" else "iuf") and np.array_equal(
                np.asarray(value).astype(dtype), value, equal_nan=True
            )
    if not fits:
        raise unsupported(f"putting values of dtype {own} into a Series of dtype {dtype}")
    return as_array(value).astype(dtype)


def _define(name: str, function: Any) -> None:
    function.__name__ = name
    setattr(PandasProxy, name, method(function))


def _reduction(name: str) -> Any:
    return lambda self, axis=0, **options: self._reduce(name, axis, options)


def _accumulation(ufunc: np.ufunc, neutral: float) -> Any:
    return lambda self, axis=0, skipna=True: self._accumulate(ufunc, neutral, axis, skipna)


for _name in REDUCTIONS:
    _define(_name, _reduction(_name))
_define("cumsum", _accumulation(np.add, 0.0))
_define("cumprod", _accumulation(np.multiply, 1.0))
_define("cummin", _accumulation(np.minimum, np.inf))
_define("cummax", _accumulation(np.maximum, -np.inf))
