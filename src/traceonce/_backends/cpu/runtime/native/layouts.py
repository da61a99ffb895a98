"""The memory layouts of CPython's and NumPy's objects, which native code reads directly.

A C extension gets these offsets from headers. We have none, so `first_mismatch` compares each
offset with a live object before any native code runs.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.native.records import Field, Record
from traceonce._backends.llvm.builder import I8, I32, PTR, Value

HEADER_BYTES = object.__basicsize__
TYPE_OFFSET = HEADER_BYTES - 8
TUPLE_ITEMS_OFFSET = tuple.__basicsize__
BYTES_DATA_OFFSET = bytes.__basicsize__ - 1  # The size counts a closing zero.
BYTE_ORDER_OFFSET, TYPE_NUMBER_OFFSET = HEADER_BYTES + 10, HEADER_BYTES + 12  # In a dtype.
CONTIGUOUS_AND_ALIGNED, WRITABLE = 0x101, 0x400  # An array's flags.
SWAPPED = ord(">")

NUMERIC_CODES = "?bBhHiIlLqQefdFD"
"""The type codes of the arrays and scalars that native code takes."""


class ArrayFields(Record):
    """The fields of an `ndarray`, after its header."""

    data = Field(PTR)
    rank = Field(I32)
    shape = Field(PTR)
    strides = Field(PTR)
    base = Field(PTR)
    dtype = Field(PTR)
    flags = Field(I32)


def contents(instance: Value) -> Value:
    """What follows an object's header: a scalar's value, a bytes' length, or an array's fields."""
    return instance.at(I8, HEADER_BYTES)


def type_of(instance: Value) -> Value:
    return instance.at(I8, TYPE_OFFSET).load(PTR)


def array_data(array: Value) -> Value:
    return ArrayFields(contents(array)).data.get()


def tuple_items(instance: Value) -> Value:
    return instance.at(I8, TUPLE_ITEMS_OFFSET)


def bytes_data(instance: Value) -> Value:
    return instance.at(I8, BYTES_DATA_OFFSET)


def first_mismatch() -> str | None:
    """The name of a kind of object that is not laid out as native code expects, if any is."""
    if (sys.implementation.name, sys.byteorder, struct.calcsize("P")) != ("cpython", "little", 8):
        return "objects outside a 64-bit little-endian CPython"
    return next((name for name, matches in _checks() if not matches), None)


def _checks() -> Iterator[tuple[str, bool]]:
    """Checked in order, so that a pointer is followed only once its neighbours have matched."""
    items, text = (None, Ellipsis), b"layout"
    yield "Python's objects", _holds(items, TYPE_OFFSET, "P", id(tuple))
    yield "Python's tuples", _holds(items, TUPLE_ITEMS_OFFSET, "2P", *map(id, items))
    yield "Python's bytes", _holds(text, HEADER_BYTES, "q", len(text))
    yield "Python's bytes", _holds(text, BYTES_DATA_OFFSET, "6s", text)
    for number in (1.5, 1.5 - 2j, *(np.dtype(code).type(77) for code in NUMERIC_CODES)):
        value = np.array(number).tobytes()
        yield (
            f"{type(number).__name__} scalars",
            _holds(number, HEADER_BYTES, f"{len(value)}s", value),
        )

    dtype = np.dtype(">u2")
    yield "NumPy's dtypes", _holds(dtype, BYTE_ORDER_OFFSET, "b", SWAPPED)
    yield "NumPy's dtypes", _holds(dtype, TYPE_NUMBER_OFFSET, "i", dtype.num)

    def at(field: str) -> int:
        return HEADER_BYTES + ArrayFields.offset(field)

    array, arrays = np.zeros((3, 5), dtype), "NumPy's arrays"
    for each in (array, array.T, np.frombuffer(bytes(3), dtype, offset=1)):
        flags = each.flags
        is_plain = flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED
        yield arrays, is_plain == (flags.c_contiguous and flags.aligned)
        yield arrays, bool(flags.num & WRITABLE) == flags.writeable
    yield arrays, _holds(array, at("flags"), "i", array.flags.num)
    yield arrays, _holds(array, at("data"), "P", array.ctypes.data)
    yield arrays, _holds(array, at("rank"), "i", array.ndim)
    yield arrays, _holds(array, at("dtype"), "P", id(array.dtype))
    shape = ctypes.POINTER(ctypes.c_int64).from_address(id(array) + at("shape"))
    yield arrays, bool(shape) and tuple(shape[:2]) == array.shape


def _holds(instance: Any, offset: int, format: str, *expected: object) -> bool:
    """Whether an object's memory has these values at an offset. Nothing past its end is read."""
    length, kind = struct.calcsize(format), type(instance)
    size = kind.__basicsize__ + (kind.__itemsize__ and kind.__itemsize__ * len(instance))
    return (
        0 <= offset <= size - length
        and struct.unpack(format, ctypes.string_at(id(instance) + offset, length)) == expected
    )
