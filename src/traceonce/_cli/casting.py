"""Casts a given value to the dtype and shape of an input. No value changes but by rounding."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from traceonce._cli import BadInput
from traceonce._cli.prototypes import describe
from traceonce._function.specs import TensorSpec
from traceonce._ir.graph.types import Array, DType, dtype_name, is_inexact


def as_spec(value: Any, spec: TensorSpec, name: str) -> tuple[Array, bool]:
    """The value as an array that fits `spec`, and whether it came in another dtype."""
    if spec.dtype is None:
        raise BadInput(f"{name} has a dtype that is not supported")
    if isinstance(value, dict):
        value = _only_entry(value, name)
    array = value if isinstance(value, np.ndarray) else _from_json(value, spec, name)
    if spec.shape is not None:
        if not array.size and not isinstance(value, np.ndarray):  # `[]` cannot spell later sizes.
            later = (size if type(size) is int else 0 for size in spec.shape[array.ndim :])
            array = array.reshape((*array.shape, *later))
        pairs = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(type(a) is int and a != b for a, b in pairs):
            raise BadInput(f"{name} has shape {array.shape}, but {describe(spec)} is expected")
    if array.dtype.kind not in ("SUO" if spec.dtype.hasobject else "biufcO"):
        raise BadInput(f"{name} has dtype {array.dtype}, but {describe(spec)} is expected")
    if spec.dtype.hasobject:
        return array.astype(object), False
    natural = np.array(value).dtype if array.dtype.hasobject else array.dtype
    return _converted(array, spec.dtype, name), natural.newbyteorder("=") != spec.dtype


def _only_entry(entries: dict[str, Any], name: str) -> Any:
    if name not in entries and len(entries) != 1:
        raise BadInput(f"{name} takes one array, and is given several: {', '.join(entries)}")
    return entries[name] if name in entries else next(iter(entries.values()))


def _from_json(value: Any, spec: TensorSpec, name: str) -> Array:
    """An array of Python's own numbers or strings, which has lost no digit."""
    array = np.array(value, object)
    items = array.reshape(-1)
    allowed = {str, bytes} if spec.dtype.hasobject else {bool, int, float}
    if allowed.issuperset(map(type, items)):
        return array
    for position, item in enumerate(items):
        if isinstance(item, list):
            raise BadInput(f"{name} is ragged: its rows differ in length or in depth")
        if type(item) not in allowed:
            try:
                items[position] = complex(item if spec.dtype.kind == "c" else "")
            except (TypeError, ValueError):
                wanted = "a string" if spec.dtype.hasobject else "a number"
                shown = "null" if item is None else describe(item)
                raise BadInput(f"{_at(name, array, position)} is {shown}, not {wanted}") from None
    return array


def _converted(array: Array, dtype: DType, name: str) -> Array:
    if array.dtype == dtype:
        return array
    if (converted := _cast(array, dtype)) is not None:
        return converted
    items, position = array.reshape(-1), 0
    while len(items) > 1:
        half = len(items) // 2
        is_early = _cast(items[:half], dtype) is None
        items, position = (items[:half], position) if is_early else (items[half:], position + half)
    shown, place = describe(items.tolist()[0]), _at(name, array, position)
    raise BadInput(f"{place} is {shown}, which does not fit in {dtype_name(dtype)}")


def _cast(array: Array, dtype: DType) -> Array | None:
    """The array in another dtype, or None if a value does not fit."""
    with np.errstate(over="raise", invalid="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        try:
            converted = array.astype(dtype)
        except (ArithmeticError, ValueError):
            return None
    if is_inexact(dtype):
        return None if array.dtype.kind + dtype.kind == "cf" and array.imag.any() else converted
    return converted if np.array_equal(converted, array) else None


def _at(name: str, array: Array, position: int) -> str:
    index = np.unravel_index(position, array.shape)
    return name + "".join(f"[{each}]" for each in index)
