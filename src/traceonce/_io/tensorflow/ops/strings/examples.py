"""Parses `tf.Example` records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.host_calls import DynamicSize, HostResult, sparse
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Tensor, Tensors
from traceonce._io.tensorflow.format import schema
from traceonce._io.tensorflow.format.tensors import Array, DType, PartialShape
from traceonce._io.tensorflow.ops.strings.text import as_sparse, flat_and_splits

_LISTS = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}


class _ExampleBatch:
    """Parsed records. A lone one that came as a scalar gives results with no batch axis."""

    def __init__(self, serialized: Array) -> None:
        self._is_lone = not serialized.ndim
        try:
            records = [schema.parse("Example", each, "an input") for each in np.ravel(serialized)]
        except LoadError:
            raise ValueError("an input is not a serialized tf.Example") from None
        self._features = [record.features.feature for record in records]

    def _rows(self, key: bytes, dtype: DType) -> list[Any]:
        """The values in each record, or None where it lacks the feature."""
        name, wanted = key.decode(), _LISTS[dtype.kind]
        rows: list[Any] = []
        for features in self._features:
            kind = features[name].WhichOneof("kind") if name in features else None
            if kind not in (None, wanted):
                raise ValueError(f"the feature {name!r} is a {kind}, and should be a {wanted}")
            rows.append(list(getattr(features[name], kind).value) if kind else None)
        return rows

    def sparse(self, key: bytes, dtype: DType) -> tuple[Array, Array, Array]:
        indices, values, shape = as_sparse([row or () for row in self._rows(key, dtype)], dtype)
        return indices[:, int(self._is_lone) :], values, shape[int(self._is_lone) :]

    def ragged(self, key: bytes, dtype: DType, splits_dtype: DType) -> tuple[Array, Array]:
        values, splits = flat_and_splits([row or () for row in self._rows(key, dtype)], dtype)
        return values, splits.astype(splits_dtype)

    def dense(self, key: bytes, default: Array, shape: Any) -> Array:
        """The default is a whole row, or what pads short rows if the first size is open."""
        rows, name = self._rows(key, default.dtype), key.decode()
        if shape and shape[0] is None:
            each, rows = math.prod(shape[1:]), [row or [] for row in rows]
            if any(len(row) % each for row in rows):
                raise ValueError(f"the values of the feature {name!r} are not a multiple of {each}")
            longest = max(map(len, rows), default=0)
            rows = [row + [default.item()] * (longest - len(row)) for row in rows]
            shape = (longest // each, *shape[1:])
        elif None in rows and not default.size:
            raise ValueError(f"the feature {name!r} is required, and a record lacks it")
        rows = [default.ravel() if row is None else row for row in rows]
        if wrong := [len(row) for row in rows if len(row) != math.prod(shape)]:
            raise ValueError(f"the feature {name!r} has {wrong[0]} values, for the shape {shape}")
        values = flat_and_splits(rows, default.dtype)[0]
        return values.reshape(shape if self._is_lone else (len(rows), *shape))


def _columns(rows: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
    return [[row[position] for row in rows] for position in range(count)]


def _result_types(
    serialized: Tensor,
    *inputs: Any,
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[PartialShape],
    ragged_value_types: Sequence[DType] = (),
    ragged_split_types: Sequence[DType] = (),
) -> tuple[list[HostResult], ...]:
    batch, last = serialized.shape, inputs[-1]
    dense = [
        HostResult(
            default.dtype, [*batch, *(DynamicSize() if x is None else x for x in shape or ())]
        )
        for default, shape in zip(last[len(last) - len(dense_shapes) :], dense_shapes, strict=True)
    ]
    return (
        *_columns([sparse(dtype, *batch) for dtype in sparse_types], 3),
        dense,
        [HostResult(dtype, [DynamicSize()]) for dtype in ragged_value_types],
        [HostResult(dtype, [serialized.size + 1]) for dtype in ragged_split_types],
    )


@converts(
    "ParseExampleV2",
    outputs="sparse_indices sparse_values sparse_shapes dense_values ragged_values "
    "ragged_row_splits",
    on_host=_result_types,
)
def _parse(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Tensor,
    dense_keys: Tensor,
    ragged_keys: Tensor,
    defaults: Tensors,
    *,
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[PartialShape],
    ragged_value_types: Sequence[DType],
    ragged_split_types: Sequence[DType],
) -> tuple[Tensors, ...]:
    batch = _ExampleBatch(serialized)
    spread = list(map(batch.sparse, sparse_keys, sparse_types))
    dense = list(map(batch.dense, dense_keys, defaults, dense_shapes))
    ragged = list(map(batch.ragged, ragged_keys, ragged_value_types, ragged_split_types))
    return *_columns(spread, 3), dense, *_columns(ragged, 2)


@converts(
    "ParseExample",
    outputs="sparse_indices sparse_values sparse_shapes dense_values",
    on_host=lambda *inputs, **attributes: _result_types(*inputs, **attributes)[:4],
)
def _parse_with_keys_apart(
    serialized: Tensor,
    names: Tensor,
    keys_and_defaults: Tensors,
    *,
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[PartialShape],
) -> tuple[Tensors, ...]:
    count, batch = len(sparse_types), _ExampleBatch(serialized)
    keys = [key.item() for key in keys_and_defaults[: count + len(dense_shapes)]]
    spread = list(map(batch.sparse, keys, sparse_types))
    dense = list(map(batch.dense, keys[count:], keys_and_defaults[len(keys) :], dense_shapes))
    return *_columns(spread, 3), dense
