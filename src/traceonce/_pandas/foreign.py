"""Proxies for the frames and columns of other libraries, such as polars and pyarrow."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.tracer import Kind, node_of, view_of, wrap
from traceonce._numpy import registry
from traceonce._numpy.composing import checked
from traceonce._numpy.python import operators
from traceonce._pandas.base import (
    OPERATORS,
    Unwritable,
    method,
    numeric,
    prefer_python,
    unsupported,
)
from traceonce._pandas.functions import ufunc_named
from traceonce._pandas.series import is_integer
from traceonce._user_code import package_of

_COLUMNS = {"polars": ("Series",), "pyarrow": ("ChunkedArray", "Array")}
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.true_divide, np.power)
_TOO_FEW = "the column has too few values, so polars would give None"


class ForeignFrame(Proxy):
    """A frame of another library, as a dict of columns that can only be indexed."""

    def __init__(self, columns: dict[Any, Any]) -> None:
        self._columns = columns

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dict

    def _parts(self) -> dict[Any, Any]:
        return self._columns

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        return cls(parts) if all(getattr(x, "ndim", 0) == 1 for x in parts.values()) else parts

    def _plain(self) -> Any:
        return nests.plain(self._columns)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        return self._plain()

    @classmethod
    def _expect_box(cls) -> None:
        prefer_python("a result that is this library's frame")

    def _for_callback(self) -> Any:
        return {
            k: x._for_callback() if isinstance(x, Proxy) else x for k, x in self._parts().items()
        }

    def __getitem__(self, label: Any) -> Any:
        is_label = type(label) is str or (type(label) is tuple and label in self._columns)
        return self._columns[label] if is_label else self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any) -> Any:
        raise unsupported("any use of this library's frame other than taking a column by name")

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        raise unsupported(f"{name} of a frame")

    _array = _length = __len__ = __iter__ = __setitem__ = __array__ = _refuse


class ColumnType(NamedTuple):
    """The real class of a foreign column."""

    kind: type[Any]
    is_exact: bool
    """False if the array shows something else than the column holds, such as NaN for null."""

    @property
    def library(self) -> str:
        return package_of(self.kind.__module__)

    def __str__(self) -> str:
        return self.library + ("" if self.is_exact else " with nulls")


def column_for(value: Any) -> Any:
    """The proxy for a column of polars or pyarrow. Any other value is left as it is."""
    kind = type(value)
    library = package_of(kind.__module__)
    if library not in _COLUMNS or not any(x.__name__ in _COLUMNS[library] for x in kind.__mro__):
        return value
    if (values := np.asarray(value)).ndim != 1:
        raise unsupported(f"a nested column of {library}")
    nulls = value.null_count
    return ForeignColumn(ColumnType(kind, not (nulls() if callable(nulls) else nulls)), values)


class ForeignColumn(Proxy):
    """A column of polars or pyarrow. Only operations whose meaning there is known are traced."""

    _class_name, ndim = "column", 1
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, origin: ColumnType, values: Any) -> None:
        self._origin, self._values = origin, values

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._origin.kind

    def _parts(self) -> dict[Any, Any]:
        return {self._origin: None, "values": self._values}

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        values = parts["values"]
        return cls(next(iter(parts)), values) if getattr(values, "ndim", None) == 1 else values

    def _plain(self) -> Any:
        return self._values

    def _box(self, given: Mapping[Any, Any]) -> Any:
        return self._values

    @classmethod
    def _expect_box(cls) -> None:
        prefer_python("a result that is a column of polars or pyarrow")

    def _for_callback(self) -> Any:
        prefer_python(f"passing a column of {self._origin} to to.numpy_function")
        return self._like(self._numbers())

    def _in_callback(self) -> Any:
        library = sys.modules[self._origin.library]
        if self._is_polars:
            return library.Series(self._values)
        is_chunked = self._origin.kind is library.ChunkedArray
        return library.chunked_array([self._values]) if is_chunked else library.array(self._values)

    def _array(self) -> Any:
        return view_of(wrap(node_of(self._values), Kind.ARRAY), Unwritable())

    def _length(self) -> Any:
        return self._values.shape[0]

    @property
    def _is_polars(self) -> bool:
        return self._origin.library == "polars"

    def _numbers(self, kinds: str = "biuf") -> Any:
        if not self._origin.is_exact:
            raise unsupported(f"computing with a column of {self._origin}")
        values = numeric(self._array(), "this use of a column", kinds)
        if not self._is_polars or values.dtype not in (np.float64, np.int64, bool):
            prefer_python(f"computing with a column of {self._origin} of dtype {values.dtype}")
        return values

    def _like(self, values: Any) -> Any:
        return ForeignColumn(self._origin, values) if values.ndim == 1 else values

    def _items(self) -> Any:
        values = self._numbers()
        return values.astype({"b": bool, "f": float}.get(values.dtype.kind, np.int64))

    def __iter__(self) -> Iterator[Any]:
        return (each.item() for each in self._items())

    def __len__(self) -> int:
        return operator.index(self._length())

    def __getitem__(self, key: Any) -> Any:
        if is_integer(key):
            return self._numbers()[key].item()
        is_positions = isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind in "iu"
        if not (isinstance(key, slice) or is_positions):
            prefer_python("indexing a column with this key")  # Neither library takes it.
        return self._like(self._array()[_as_array(key)])

    @method
    def to_numpy(self) -> Any:
        if not self._is_polars and self._origin.kind.__name__ != "ChunkedArray":
            self._numbers("iuf")  # pyarrow raises where it would have to copy.
        return self._array()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._is_polars and name in vars(_PolarsMethods):
            return getattr(_PolarsMethods(self), name)
        what = f"`{name}` of a column of {self._origin.library}"
        if hasattr(self._origin.kind, name):
            raise unsupported(what)
        prefer_python(what)  # The library has no meaning for it, so NumPy's is the only one.
        return getattr(self._array(), name)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **kwargs: Any) -> Any:
        if how != "__call__":
            return getattr(ufunc, how)(*map(_as_array, inputs), **kwargs)
        if ufunc.nout == 1 and "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return registry.call(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return registry.call(function, args, kwargs)

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        ufunc = ufunc_named(name)
        if ufunc is None or not any(type(each) is ForeignColumn for each in args):
            return function(*map(_as_array, args), **{k: _as_array(x) for k, x in kwargs.items()})
        return _apply(ufunc, args, kwargs, is_operator=False)


def _as_array(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_array, value))
    return value._array() if type(value) is ForeignColumn else value


def _apply(ufunc: np.ufunc, operands: Any, options: dict[str, Any], *, is_operator: bool) -> Any:
    """A ufunc or an operator on columns, with their library's meaning."""
    leader = next(each for each in operands if type(each) is ForeignColumn)
    if any(isinstance(x, Proxy) and type(x) is not ForeignColumn for x in operands):
        raise unsupported("combining columns of different libraries")
    has_array = any(isinstance(each, np.ndarray | np.generic) for each in operands)
    if not (leader._is_polars or is_operator) and (has_array or ufunc not in OPERATORS):
        return ufunc(*map(_as_array, operands), **options)  # NumPy converts pyarrow's columns.
    is_equality = ufunc in (np.equal, np.not_equal)
    if leader._is_polars and is_equality and leader._origin.is_exact and not options:
        arrays = list(map(_as_array, operands))
        if all(node_of(each).is_string for each in arrays):
            return leader._like(ufunc(*arrays))
    arrays = [each._numbers() if type(each) is ForeignColumn else each for each in operands]
    kinds = {node_of(each).dtype.kind for each in arrays}
    truncates = ufunc is np.true_divide and "f" not in kinds and not leader._is_polars
    if options or ufunc.nout != 1 or ufunc.signature or any(np.ndim(x) > 1 for x in arrays):
        prefer_python(f"this use of {ufunc.__name__} on a column")
    elif ufunc in operators.COMPARISONS.values() and leader._is_polars:
        return leader._like(_compared(ufunc, *arrays))
    elif (
        ufunc in OPERATORS
        and ufunc not in _ARITHMETIC
        and not (leader._is_polars and kinds == {"b"})
    ):
        # Integer division by zero gives null, and pyarrow's == compares whole columns.
        if ufunc not in (np.floor_divide, np.remainder) or not _is_never_null(*arrays):
            raise unsupported(f"{ufunc.__name__} of a column")
        prefer_python(f"{ufunc.__name__} of a column")
    elif ufunc in _ARITHMETIC and (kinds == {"b"} or truncates):
        raise unsupported(f"{ufunc.__name__} of columns with these dtypes")
    result = ufunc(*arrays, **options)
    return leader._like(result) if ufunc.nout == 1 else tuple(map(leader._like, result))


def _is_never_null(dividend: Any, divisor: Any) -> bool:
    has_floats = any(node_of(each).dtype.kind == "f" for each in (dividend, divisor))
    return has_floats or (type(divisor) is int and divisor != 0)


def _compared(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    """polars takes NaN for equal to itself, and for greater than any number."""
    ranks = np.isnan(first), np.isnan(second)
    return np.where(ranks[0] | ranks[1], ufunc(*ranks), ufunc(first, second))


class _PolarsMethods:
    """The methods of a polars Series. Its reductions give Python's numbers."""

    _class_name = "Series"

    def __init__(self, column: ForeignColumn) -> None:
        self._column = column

    def _at_least(self, count: Any) -> Any:
        values = self._column._numbers()
        return checked(values, values.shape[0] >= count, TraceError, _TOO_FEW)

    @property
    def shape(self) -> tuple[Any]:
        return (self._column._length(),)

    @method
    def len(self) -> Any:
        return self._column._length()

    @method
    def abs(self) -> Any:
        return self._column._like(np.abs(self._column._numbers("iuf")))

    @method
    def clip(self, lower_bound: Any = None, upper_bound: Any = None) -> Any:
        prefer_python("clip of a column")  # The bounds take the column's dtype.
        bounds = map(_as_array, (lower_bound, upper_bound))
        return self._column._like(np.clip(self._column._numbers("f"), *bounds))

    @method
    def round(self, decimals: int = 0) -> Any:
        prefer_python("round of a column")  # Ties depend on the version.
        return self._column._like(np.round(self._column._numbers("iuf"), decimals))

    @method
    def dot(self, other: Any) -> Any:
        return (self._column * other).sum()

    @method
    def sum(self) -> Any:
        return self._column._numbers().sum().item()

    @method
    def any(self) -> Any:
        return self._column._numbers("b").any().item()

    @method
    def all(self) -> Any:
        return self._column._numbers("b").all().item()

    @method
    def mean(self) -> Any:
        return self._at_least(1).mean().item()

    @method
    def min(self) -> Any:
        return np.nanmin(self._at_least(1)).item()

    @method
    def max(self) -> Any:
        return np.nanmax(self._at_least(1)).item()

    @method
    def var(self, ddof: Any = 1) -> Any:
        return self._at_least(ddof + 1).var(ddof=ddof).item()

    @method
    def std(self, ddof: Any = 1) -> Any:
        return self._at_least(ddof + 1).std(ddof=ddof).item()


def _define_operator(symbol: str, ufunc: np.ufunc) -> None:
    def forward(self: ForeignColumn, *other: Any) -> Any:
        return _apply(ufunc, (self, *other), {}, is_operator=True)

    def reflected(self: ForeignColumn, other: Any) -> Any:
        return _apply(ufunc, (other, self), {}, is_operator=True)

    setattr(ForeignColumn, f"__{symbol}__", forward)
    if symbol in operators.ARITHMETIC:
        setattr(ForeignColumn, f"__r{symbol}__", reflected)


def _refuse(self: ForeignColumn, *args: Any, **kwargs: Any) -> NoReturn:
    raise unsupported(f"this use of a column of {self._origin.library}")


for _symbol, _ufunc in (operators.ARITHMETIC | operators.COMPARISONS | operators.UNARY).items():
    _define_operator(_symbol, _ufunc)
for _special in ("array", "setitem", "str", "format", "contains", "bool", "int", "float"):
    setattr(ForeignColumn, f"__{_special}__", _refuse)
