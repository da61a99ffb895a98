"""Converts a leaf of the arguments: an array-like to an ndarray, and data to a declared dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._errors import ArgumentError, TraceError
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, wrap
from traceonce._function.arguments.patterns import SUPPORTED, show
from traceonce._function.traces import DataPattern
from traceonce._ir.graph.strings import as_strings, holds_strings, is_string
from traceonce._ir.graph.types import DTYPES, ELEMENTS, Array, DType, is_inexact
from traceonce._ir.ops.elementwise import convert
from traceonce._state.device_array import DeviceArray, DeviceScalar, as_device_array, placed

_BEHAVIOUR = ("__array_ufunc__", "__array_function__", "__getitem__", "__add__", "__mul__")


def accept(leaf: Any, name: str) -> Any:
    """Anything array-like as a plain ndarray in native byte order, or else as a device array.

    Other leaves pass unchanged.
    """
    kind = type(leaf)
    if kind is not np.ndarray:
        if isinstance(leaf, Tracer):
            raise TraceError(f"{name} is a traced value whose function has returned")
        if isinstance(leaf, BaseVariable | np.generic | type):
            return leaf
        if (on_device := as_device_array(leaf)) is not None:
            return on_device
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
    if leaf.dtype in SUPPORTED or holds_strings(leaf):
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


def cast(leaf: Any, pattern: DataPattern, name: str) -> Any:
    """A real or traced leaf in the pattern's dtype and kind, if a signature may convert it.

    Any other leaf is returned unconverted, for the matcher to refuse.
    """
    if pattern.is_list:
        return leaf
    if isinstance(leaf, Tracer):
        return _cast_traced(leaf, pattern)
    if pattern.dtype.hasobject:
        return _cast_strings(leaf, pattern, name)
    if isinstance(leaf, DeviceArray):
        return _cast_on_device(leaf, pattern, name)
    return _cast_numbers(leaf, pattern, name)


def _may_cast(source: DType, target: DType, *, is_python: bool) -> bool:
    """Floats change width. Python's numbers also become any dtype of their kind or a wider one."""
    if source == target or (source.kind == target.kind and is_inexact(source)):
        return True
    wider = {"b": "biufc", "i": "iufc", "u": "iufc", "f": "c"}
    return is_python and target.kind in wider.get(source.kind, "")


def _cast_traced(leaf: Tracer, pattern: DataPattern) -> Tracer:
    node, kind = node_of(leaf), kind_of(leaf)
    if (kind, node.dtype) == (pattern.kind, pattern.dtype) or node.rank != len(pattern.shape):
        return leaf
    if not _may_cast(node.dtype, pattern.dtype, is_python=kind is Kind.PYTHON):
        return leaf
    return wrap(convert(node, pattern.dtype), pattern.kind)


def _cast_on_device(leaf: DeviceArray, pattern: DataPattern, name: str) -> Any:
    kind = Kind.SCALAR if type(leaf) is DeviceScalar else Kind.ARRAY
    if (kind, leaf.dtype) == (pattern.kind, pattern.dtype) or leaf.ndim != len(pattern.shape):
        return leaf
    converted = _cast_numbers(leaf.numpy(), pattern, name)
    return converted if pattern.kind is Kind.PYTHON else placed(converted, leaf.device)


def _cast_numbers(leaf: Any, pattern: DataPattern, name: str) -> Any:
    is_python = type(leaf) in (bool, int, float, complex, list, tuple, range)
    if not (is_python or isinstance(leaf, np.ndarray | np.generic)):
        return leaf
    try:
        array: Array = np.asarray(leaf)
    except ValueError:
        raise ArgumentError(f"{name} is ragged, but {show(pattern)} was expected") from None
    is_blank = is_python and not array.size
    if not (is_blank or _may_cast(array.dtype, pattern.dtype, is_python=is_python)):
        return array if array.dtype in SUPPORTED and array.ndim else leaf
    with np.errstate(over="ignore"):
        converted = array.astype(pattern.dtype, copy=False)
    if is_python and pattern.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise ArgumentError(f"{name} holds a number that does not fit in {pattern.dtype}")
    if converted.ndim or pattern.kind is Kind.ARRAY:
        return converted
    return converted.item() if pattern.kind is Kind.PYTHON else converted[()]


def _cast_strings(leaf: Any, pattern: DataPattern, name: str) -> Any:
    wants_no_axes = pattern.kind is Kind.ARRAY and not pattern.shape
    if type(leaf) in (list, tuple) or (wants_no_axes and is_string(leaf)):
        try:
            return as_strings(leaf)
        except TraceError:
            message = (
                f"{name} is ragged or holds more than strings, but {show(pattern)} was expected"
            )
            raise ArgumentError(message) from None
    is_one = type(leaf) is np.ndarray and not leaf.ndim and pattern.kind is Kind.SCALAR
    return leaf[()] if is_one else leaf
