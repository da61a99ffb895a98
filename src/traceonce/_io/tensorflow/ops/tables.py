"""Lookup tables. They are filled while the model loads, and never change after that."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.resources import TableHandle
from traceonce._io.tensorflow.conversion.values import Tensor, Value
from traceonce._io.tensorflow.format.graphs import Operation
from traceonce._io.tensorflow.format.tensors import STRING, Array, DType

_LINE_NUMBER, _WHOLE_LINE = -1, -2


@converts(
    """HashTable HashTableV2 MutableHashTable MutableHashTableV2 AnonymousHashTable
    AnonymousMutableHashTable"""
)
def _table(
    *, key_dtype: DType, value_dtype: DType, frame: CallFrame, node: Operation
) -> TableHandle:
    table = frame.model.handle(TableHandle, node, frame.body.name)
    table.dtypes = key_dtype, value_dtype
    if "Mutable" in node.op and not table.is_filled:
        table.fill(np.empty(0, key_dtype), np.empty(0, value_dtype))
    return table


@converts("InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2")
def _fill(table: Value, keys: Tensor, values: Tensor) -> None:
    table.fill(keys, values)


@converts("InitializeTableFromTextFile InitializeTableFromTextFileV2")
def _fill_from_file(
    table: Value,
    path: Tensor,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
    frame: CallFrame,
) -> None:
    name = os.fsdecode(path.item())
    lines = _lines(frame.model.folder.read_asset(name))
    if len(lines) < vocab_size:
        raise LoadError(
            f"the vocabulary {name} has {len(lines)} lines, and should have {vocab_size}"
        )
    lines = lines if vocab_size < 0 else lines[:vocab_size]

    def column(index: int, dtype: DType) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=dtype)
        try:
            cells = lines if index == _WHOLE_LINE else _cells(lines, delimiter.encode(), index)
            return np.array(cells, STRING).astype(dtype)
        except (IndexError, ValueError, OverflowError) as error:
            message = f"a line of the vocabulary {name} has no {dtype} in its place ({error})"
            raise LoadError(message) from None

    table.fill(*map(column, (key_index, value_index), table.dtypes))


def _lines(text: bytes) -> list[bytes]:
    """TensorFlow drops every carriage return, and needs no newline at the end."""
    lines = text.replace(b"\r", b"").split(b"\n")
    return lines if lines[-1] else lines[:-1]


def _cells(lines: Sequence[bytes], delimiter: bytes, index: int) -> list[bytes]:
    return [line.split(delimiter)[index] for line in lines]


@converts("LookupTableFind LookupTableFindV2")
def _find(table: Value, keys: Tensor, default: Tensor) -> Tensor:
    return table.find(keys, default)


@converts("LookupTableSize LookupTableSizeV2")
def _size(table: Value) -> Tensor:
    return np.int64(len(table.contents()[0]))


@converts("LookupTableExportV2", outputs="keys values")
def _contents(table: Value) -> tuple[Tensor, Tensor]:
    keys, values = table.contents()
    return keys, values
