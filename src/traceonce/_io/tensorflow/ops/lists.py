"""Tensor lists, and the tensor arrays of TensorFlow 1, whose flow value is such a list here."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._io.tensorflow.conversion.arrays import as_size, conformed, is_traced, traced
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.tensor_list import ItemType, TensorList
from traceonce._io.tensorflow.conversion.values import (
    Size,
    Tensor,
    Value,
    elements_of,
    shape_tensor,
)
from traceonce._io.tensorflow.format.tensors import INT32, DType, PartialShape


def _known_shape(shape: Value) -> list[Any] | None:
    """An item's shape, unless it has a -1. A scalar -1 stands for an unknown rank."""
    each = list(elements_of(shape).flat)
    is_known = all(isinstance(size, int) and (is_traced(size) or size >= 0) for size in each)
    return each if is_known else None


def _hinted(items: TensorList, shape: Value) -> TensorList:
    if items.type.shape is None:
        items.type.shape = _known_shape(shape)
    return items


@converts("TensorListReserve")
def _reserve(shape: Value, length: Size, *, element_dtype: DType) -> TensorList:
    return TensorList(ItemType(element_dtype, _known_shape(shape)), as_size(length))


@converts("EmptyTensorList")
def _empty(shape: Value, longest: Value, *, element_dtype: DType) -> TensorList:
    return _reserve(shape, 0, element_dtype=element_dtype)


@converts("TensorListFromTensor")
def _unstack(rows: Tensor, shape: Value) -> TensorList:
    return TensorList.of(traced(rows))


@converts("TensorListStack")
def _stack(items: Value, shape: Value, *, num_elements: int = -1) -> Tensor:
    rows = _hinted(items, shape).stacked()
    wanted = (None if num_elements < 0 else num_elements, *rows.shape[1:])
    return conformed(rows, wanted, "a tensor list")


@converts("TensorListConcatV2", outputs="tensor lengths")
def _concatenate(items: Value, shape: Value, lengths: Value) -> tuple[Tensor, Tensor]:
    rows = items.stacked()
    count, each, *rest = rows.shape
    return rows.reshape(count * each, *rest), np.full_like(rows, each, np.int64, shape=(count,))


@converts("TensorListLength")
def _length(items: Value) -> Value:
    return shape_tensor(items.length, INT32)


@converts("TensorListResize")
def _resize(items: Value, length: Size) -> Value:
    return items.resized(length)


@converts("TensorListGetItem TensorListGather")
def _read(items: Value, indices: Tensor, shape: Value) -> Tensor:
    return _hinted(items, shape).read(indices)


@converts("TensorListSetItem")
def _write(
    items: Value, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> Value:
    return items.written(index, item, grows=resize_if_index_out_of_bounds)


@converts("TensorListScatterIntoExistingList")
def _write_many(items: Value, rows: Tensor, indices: Tensor) -> Value:
    return items.written(indices, rows, grows=True)


@converts("TensorListPushBack")
def _append(items: Value, item: Tensor) -> Value:
    return items.resized(items.length + 1).written(items.length, item)


@converts("TensorArrayV3", outputs="handle flow")
def _new_array(
    length: Size, *, dtype: DType, element_shape: PartialShape = None, dynamic_size: bool = False
) -> tuple[bool, TensorList]:
    """The handle is just a flag: whether a write may lengthen the array."""
    shape = None if element_shape is None or None in element_shape else element_shape
    return dynamic_size, TensorList(ItemType(dtype, shape), as_size(length))


@converts("TensorArrayWriteV3 TensorArrayScatterV3")
def _write_array(grows: Value, indices: Tensor, rows: Tensor, items: Value) -> Value:
    return items.written(indices, rows, grows=grows)


@converts("TensorArrayReadV3 TensorArrayGatherV3")
def _read_array(grows: Value, indices: Tensor, items: Value) -> Tensor:
    return items.read(indices)


@converts("TensorArraySizeV3")
def _array_length(grows: Value, items: Value) -> Value:
    return _length(items)
