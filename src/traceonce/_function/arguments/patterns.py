"""The pattern (abstract value) of a leaf, how it is shown, and how it is widened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from traceonce._frontend.capture.guards import brief, is_atom, weak_reference
from traceonce._frontend.tracer.tracer import PYTHON_DTYPES, Kind, Tracer, kind_of, node_of
from traceonce._function.arguments.data_lists import is_number_list, is_string_list
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import DataPattern, Outer, Pattern, StaticLeaf
from traceonce._ir.graph.strings import holds_strings, is_string
from traceonce._ir.graph.types import DTYPES, INT64, STRING, dtype_name
from traceonce._state.device_array import DeviceArray, DeviceScalar

SUPPORTED = {dtype: dtype for dtype in DTYPES.values()}
"""Maps each numeric dtype that a graph can take to the graph's own object for it."""


def as_data(value: Any) -> DataPattern | None:
    """The exact pattern of a number or an array of numbers that a graph can take, or None."""
    if type(value) in (float, complex):
        return DataPattern(Kind.PYTHON, PYTHON_DTYPES[type(value)])
    if type(value) is int:
        return DataPattern(Kind.PYTHON, INT64) if -(2**63) <= value < 2**63 else None
    if type(value) in (np.ndarray, DeviceArray) and value.dtype in SUPPORTED:
        return DataPattern(Kind.ARRAY, SUPPORTED[value.dtype], value.shape)
    if issubclass(type(value), np.generic | DeviceScalar) and value.dtype in SUPPORTED:
        return DataPattern(Kind.SCALAR, SUPPORTED[value.dtype])
    return None


def as_argument(leaf: Any) -> DataPattern | None:
    """Like `as_data`, but also for arrays of strings and for the lists that are data."""
    if type(leaf) is np.ndarray and holds_strings(leaf):
        return DataPattern(Kind.ARRAY, STRING, leaf.shape)
    if is_string_list(leaf):
        return DataPattern(Kind.ARRAY, STRING, (len(leaf),), is_list=True)
    if is_number_list(leaf):
        return DataPattern(Kind.ARRAY, PYTHON_DTYPES[type(leaf[0])], (len(leaf),), is_list=True)
    return as_data(leaf)


def pattern_of(leaf: Any, name: str) -> Pattern:
    """The narrowest pattern for a real or traced leaf, or the one that a spec describes."""
    if isinstance(leaf, TensorSpec):
        sizes = enumerate(leaf.shape)
        shape = tuple(size_name(name, axis) if size is None else size for axis, size in sizes)
        return DataPattern(Kind.ARRAY if shape else Kind.SCALAR, leaf.dtype, shape)
    if isinstance(leaf, Tracer):
        node = node_of(leaf)
        shape = tuple(
            size if isinstance(size, int) else size_name(name, axis)
            for axis, size in enumerate(node.shape)
        )
        return DataPattern(kind_of(leaf), node.dtype, shape)
    if type(leaf) is not int and (data := as_argument(leaf)):
        return replace(data, shape=(size_name(name, 0),)) if data.is_list else data
    return StaticLeaf(leaf) if is_atom(leaf) else Outer(brief(leaf), weak_reference(leaf))


def size_name(name: str, axis: int) -> str:
    """The name of a symbolic size that the user did not name."""
    return f"{name}.shape[{axis}]"


def example_of(leaf: Any) -> Any:
    """A value with a leaf's pattern that holds no memory, or None if the leaf is not data."""
    data = as_data(leaf)
    if is_string_list(leaf):
        return [b""] * len(leaf)
    if is_number_list(leaf):
        return [type(leaf[0])()] * len(leaf)
    if isinstance(leaf, np.ndarray) and holds_strings(leaf):
        return np.broadcast_to(np.array(b"", object), leaf.shape)
    if type(leaf) is DeviceScalar:
        return leaf.numpy()
    if isinstance(leaf, np.ndarray | DeviceArray) and data:
        return np.ndarray(leaf.shape, data.dtype, np.zeros(1, data.dtype), strides=(0,) * leaf.ndim)
    return leaf if data or is_string(leaf) else None


def show(pattern: Pattern) -> str:
    """A pattern as text, with None for the sizes that the user did not name."""
    if isinstance(pattern, DataPattern) and pattern.kind is Kind.ARRAY and not pattern.is_list:
        sizes = ("None" if ".shape[" in str(size) else str(size) for size in pattern.shape)
        return f"{dtype_name(pattern.dtype)}[{', '.join(sizes)}]"
    return str(pattern)


def show_leaf(leaf: Any, name: str) -> str:
    return show(pattern_of(leaf, name))


def show_all(names: Sequence[str], patterns: Sequence[Pattern]) -> str:
    pairs = zip(names, patterns, strict=False)
    return ", ".join(f"{name}: {show(pattern)}" for name, pattern in pairs) or "no arguments"


class Widener:
    """Makes a size or an int symbolic once it has had two values in one function's traces."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Any, ...], int | None] = {}
        """The only value so far, or None after a change."""

    def widen(self, pattern: Pattern, name: str) -> Pattern:
        """Note the pattern of a leaf, and return it with all that has changed left symbolic."""
        if isinstance(pattern, StaticLeaf) and (data := as_data(pattern.value)):
            return data if self._has_changed((name,), pattern.value) else pattern
        if not isinstance(pattern, DataPattern):
            return pattern
        if pattern.is_list:
            return replace(pattern, shape=(size_name(name, 0),))
        key = (name, pattern.dtype, len(pattern.shape))
        shape = tuple(
            size_name(name, axis) if self._has_changed((*key, axis), size) else size
            for axis, size in enumerate(pattern.shape)
        )
        return DataPattern(pattern.kind, pattern.dtype, shape)

    def _has_changed(self, key: tuple[Any, ...], value: Any) -> bool:
        if self.seen.setdefault(key, value) != value:
            self.seen[key] = None
        return self.seen[key] is None
