"""TensorFlow's dtypes, shapes and constants, as NumPy's. Strings are object arrays of bytes."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.format.schema import ENUMS, REFERENCE, Message

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]
PartialShape: TypeAlias = tuple[int | None, ...] | None
"""None for an unknown size, or for an unknown rank."""

BOOL, STRING = np.dtype(bool), np.dtype(object)
FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)

_NAMES = [name.removeprefix("DT_").lower() for name in ENUMS["DataType"].split()]
_HANDLES = ("invalid", "resource", "variant")
_STORAGE: dict[str, tuple[Any, str]] = {
    "bool": (np.bool, "bool_val"),
    "int8": (np.int8, "int_val"),
    "int16": (np.int16, "int_val"),
    "int32": (np.int32, "int_val"),
    "int64": (np.int64, "int64_val"),
    "uint8": (np.uint8, "int_val"),
    "uint16": (np.uint16, "int_val"),
    "uint32": (np.uint32, "uint32_val"),
    "uint64": (np.uint64, "uint64_val"),
    "half": (np.float16, "half_val"),
    "float": (np.float32, "float_val"),
    "double": (np.float64, "double_val"),
    "complex64": (np.complex64, "scomplex_val"),
    "complex128": (np.complex128, "dcomplex_val"),
    "string": (STRING, "string_val"),
}
"""Each dtype that NumPy has, and the field of a TensorProto that lists its values."""


def dtype_name(number: int) -> str:
    number %= REFERENCE
    return _NAMES[number] if number < len(_NAMES) else f"number {number}"


def dtype_of(number: int) -> DType | None:
    """NumPy's dtype for a DataType, or None for a handle and for a dtype that NumPy lacks."""
    storage = _STORAGE.get(dtype_name(number))
    return np.dtype(storage[0]) if storage else None


def is_foreign(number: int) -> bool:
    """Whether a DataType is a kind of number that NumPy lacks, such as bfloat16."""
    return dtype_name(number) not in (*_STORAGE, *_HANDLES)


def shape_of(message: Message) -> PartialShape:
    if message.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in message.dim)


def full_shape(message: Message) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in message.dim)
    if message.unknown_rank or min(shape, default=0) < 0:
        raise LoadError("the model is damaged: a stored tensor has an unknown size")
    return shape


def array_of(tensor: Message) -> Array:
    """A constant. One with no values is zeros, and one with too few repeats its last."""
    dtype, shape = dtype_of(tensor.dtype), full_shape(tensor.tensor_shape)
    if dtype is None:
        raise LoadError(f"constants of dtype {dtype_name(tensor.dtype)} are not supported")
    values, count = _listed_values(tensor, dtype), math.prod(shape)
    if len(values) == count:
        return values.reshape(shape)
    if len(values) > count or tensor.tensor_content:
        raise LoadError(f"the model is damaged: {len(values)} values have the shape {shape}")
    if len(values) > 1:
        return np.pad(values, (0, count - len(values)), "edge").reshape(shape)
    filler = values[0] if len(values) else b"" if dtype == STRING else 0
    return np.broadcast_to(np.array(filler, dtype), shape)


def _listed_values(tensor: Message, dtype: DType) -> Array:
    if dtype != STRING and (content := tensor.tensor_content):
        return from_bytes(content, dtype)
    listed = list(getattr(tensor, _STORAGE[dtype_name(tensor.dtype)][1]))
    if dtype == np.float16:
        return np.array(listed).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(listed, np.finfo(dtype).dtype).view(dtype)
    return np.array(listed, dtype)


def from_bytes(data: bytes, dtype: DType) -> Array:
    if len(data) % dtype.itemsize:
        raise LoadError(f"the model is damaged: {len(data)} bytes are not whole {dtype} values")
    # Native code may assume that a bool is 0 or 1.
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
