"""The leaves of arguments: which are data, what they are converted to, and what they match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from traceonce._errors import ArgumentError, TraceError
from traceonce._frontend.capture.guards import brief, hold, is_atom, same_value
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.tracer import PYTHON_DTYPES, Kind, Tracer
from traceonce._function.data_lists import is_number_list, is_string_list
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import Data, Outer, Pattern, Static
from traceonce._ir.graph.strings import as_strings, holds_strings, is_string
from traceonce._ir.graph.types import (
    DTYPES,
    ELEMENTS,
    INT64,
    STRING,
    Array,
    DType,
    dtype_name,
    is_inexact,
)

_SUPPORTED = {dtype: dtype for dtype in DTYPES.values()}
_BEHAVIOUR = ("__array_ufunc__", "__array_function__", "__getitem__", "__add__", "__mul__")


def accept(leaf: Any, name: str) -> Any:
    """Anything array-like as a plain ndarray in native byte order. Other leaves pass unchanged."""
    kind = type(leaf)
    if kind is not np.ndarray:
        if isinstance(leaf, Tracer):
            raise TraceError(f"{name} is a traced value whose function has returned")
        if isinstance(leaf, Holder | np.generic | type):
            return leaf
        if isinstance(leaf, np.ndarray) and _adds_behaviour(kind):
            raise ArgumentError(
                f"{name} is a {kind.__name__}, whose arithmetic is not an ndarray's. "
                "Pass np.asarray of it, and any mask or unit apart"
            )
        if hasattr(kind, "__array__") or hasattr(kind, "__array_interface__"):
            leaf = np.asarray(leaf)
        elif hasattr(kind, "__dlpack__"):
            leaf = np.from_dlpack(leaf)
        else:
            return leaf
    if leaf.dtype in _SUPPORTED or holds_strings(leaf):
        return leaf
    if leaf.dtype.name not in DTYPES:
        raise ArgumentError(f"{name} has dtype {leaf.dtype}, not one of {', '.join(ELEMENTS)}")
    return leaf.astype(DTYPES[leaf.dtype.name])


def _adds_behaviour(kind: type[Any]) -> bool:
    base = np.memmap if issubclass(kind, np.memmap) else np.ndarray
    return any(getattr(kind, name) is not getattr(base, name) for name in _BEHAVIOUR)


def is_in_c_order(value: Any) -> bool:
    """False for an array that `reshape` or `ravel` may have to copy."""
    return type(value) is not np.ndarray or value.flags.c_contiguous or not any(value.strides)


def as_data(value: Any) -> Data | None:
    """The exact pattern of a value that a graph could take as an argument."""
    if type(value) in (float, complex):
        return Data(Kind.PYTHON, PYTHON_DTYPES[type(value)])
    if type(value) is int:
        return Data(Kind.PYTHON, INT64) if -(2**63) <= value < 2**63 else None
    if type(value) is np.ndarray and value.dtype in _SUPPORTED:
        return Data(Kind.ARRAY, _SUPPORTED[value.dtype], value.shape)
    if issubclass(type(value), np.generic) and value.dtype in _SUPPORTED:
        return Data(Kind.SCALAR, _SUPPORTED[value.dtype])
    return None


def as_argument(leaf: Any) -> Data | None:
    """Strings are data as arguments. Anywhere else, the body may well use them as Python's."""
    if type(leaf) is np.ndarray and holds_strings(leaf):
        return Data(Kind.ARRAY, STRING, leaf.shape)
    if is_string_list(leaf):
        return Data(Kind.ARRAY, STRING, (len(leaf),), is_list=True)
    if is_number_list(leaf):
        return Data(Kind.ARRAY, PYTHON_DTYPES[type(leaf[0])], (len(leaf),), is_list=True)
    return as_data(leaf)


def pattern_of(leaf: Any, name: str) -> Pattern:
    """The narrowest pattern for an accepted leaf, or the one that a spec describes."""
    if isinstance(leaf, TensorSpec):
        sizes = enumerate(leaf.shape)
        shape = tuple(size_name(name, axis) if size is None else size for axis, size in sizes)
        return Data(Kind.ARRAY if shape else Kind.SCALAR, leaf.dtype, shape)
    if type(leaf) is not int and (data := as_argument(leaf)):
        return replace(data, shape=(size_name(name, 0),)) if data.is_list else data
    return Static(leaf) if is_atom(leaf) else Outer(brief(leaf), hold(leaf))


def size_name(name: str, axis: int) -> str:
    return f"{name}.shape[{axis}]"


def show(pattern: Pattern) -> str:
    """A pattern, with None for the sizes that the user did not name."""
    if isinstance(pattern, Data) and pattern.kind is Kind.ARRAY and not pattern.is_list:
        sizes = ("None" if ".shape[" in str(size) else str(size) for size in pattern.shape)
        return f"{dtype_name(pattern.dtype)}[{', '.join(sizes)}]"
    return str(pattern)


class Sizes:
    """The values that the size names have taken so far in one call."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._sources: dict[str, str] = {}

    def expected(self, pattern: Data, shape: Sequence[Any], name: str) -> tuple[Any, ...]:
        """The shape that the leaf must have. Names not yet met take their sizes from `shape`."""
        for size, actual in zip(pattern.shape, shape, strict=True):
            if isinstance(size, str) and size not in self.values:
                self.values[size], self._sources[size] = actual, name
        return tuple(self.values.get(size, size) for size in pattern.shape)  # type: ignore[arg-type]

    def describe(self, pattern: Pattern, name: str) -> str:
        """The pattern, and what its names stand for where another leaf has settled that."""
        shape = pattern.shape if isinstance(pattern, Data) else ()
        settled = [
            f"{size} = {self.values[size]} from {self._sources[size]}"
            for size in dict.fromkeys(shape)
            if isinstance(size, str) and self._sources.get(size, name) != name
        ]
        return show(pattern) + (f" with {', '.join(settled)}" if settled else "")


def matches(leaf: Any, pattern: Pattern, sizes: Sizes, name: str) -> bool:
    if isinstance(pattern, Static):
        return same_value(leaf, pattern.value)
    if isinstance(pattern, Outer):
        return isinstance(pattern_of(leaf, name), Outer)
    own = Data(Kind.SCALAR, STRING) if is_string(leaf) else as_argument(leaf)
    if own is None or replace(own, shape=pattern.shape) != pattern:
        return False
    same_rank = len(own.shape) == len(pattern.shape)
    return same_rank and own.shape == sizes.expected(pattern, own.shape, name)


def may_cast(source: DType, target: DType, *, is_python: bool) -> bool:
    """Floats change width. Python's numbers also become any dtype of their kind or a wider one."""
    if source == target or (source.kind == target.kind and is_inexact(source)):
        return True
    wider = {"b": "biufc", "i": "iufc", "u": "iufc", "f": "c"}
    return is_python and target.kind in wider.get(source.kind, "")


def cast(leaf: Any, pattern: Data, name: str) -> Any:
    """The leaf in the pattern's dtype and kind if a signature may convert it, or else as it is."""
    if pattern.is_list:
        return leaf
    if pattern.dtype.hasobject:
        return _cast_strings(leaf, pattern, name)
    is_python = type(leaf) in (bool, int, float, complex, list, tuple, range)
    if not (is_python or isinstance(leaf, np.ndarray | np.generic)):
        return leaf
    try:
        array: Array = np.asarray(leaf)
    except ValueError:
        raise ArgumentError(f"{name} is ragged, but {show(pattern)} was expected") from None
    is_blank = is_python and not array.size
    if not (is_blank or may_cast(array.dtype, pattern.dtype, is_python=is_python)):
        return array if array.dtype in _SUPPORTED and array.ndim else leaf
    with np.errstate(over="ignore"):
        converted = array.astype(pattern.dtype, copy=False)
    if is_python and pattern.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise ArgumentError(f"{name} holds a number that does not fit in {pattern.dtype}")
    if converted.ndim or pattern.kind is Kind.ARRAY:
        return converted
    return converted.item() if pattern.kind is Kind.PYTHON else converted[()]


def _cast_strings(leaf: Any, pattern: Data, name: str) -> Any:
    if type(leaf) in (list, tuple):
        try:
            return as_strings(leaf)
        except TraceError:
            message = (
                f"{name} is ragged or holds more than strings, but {show(pattern)} was expected"
            )
            raise ArgumentError(message) from None
    is_one = type(leaf) is np.ndarray and not leaf.ndim and pattern.kind is Kind.SCALAR
    return leaf[()] if is_one else leaf


class History:
    """Which sizes and ints of a function's arguments have changed from one trace to another."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Any, ...], int | None] = {}

    def widen(self, pattern: Pattern, name: str) -> Pattern:
        """The pattern with those left open."""
        if isinstance(pattern, Static) and (data := as_data(pattern.value)):
            return data if self._has_changed((name,), pattern.value) else pattern
        if not isinstance(pattern, Data):
            return pattern
        if pattern.is_list:
            return replace(pattern, shape=(size_name(name, 0),))
        key = (name, pattern.dtype, len(pattern.shape))
        shape = tuple(
            size_name(name, axis) if self._has_changed((*key, axis), size) else size
            for axis, size in enumerate(pattern.shape)
        )
        return Data(pattern.kind, pattern.dtype, shape)

    def _has_changed(self, key: tuple[Any, ...], value: Any) -> bool:
        if self._seen.setdefault(key, value) != value:
            self._seen[key] = None
        return self._seen[key] is None
