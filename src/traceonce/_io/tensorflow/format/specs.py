"""Decodes the nests of specs that describe a function's arguments and results."""

from __future__ import annotations

import copyreg
from typing import Any

from traceonce._errors import LoadError
from traceonce._frontend.tracer import nests
from traceonce._function.specs import TensorSpec
from traceonce._io import pickles
from traceonce._io.tensorflow.format import tensors
from traceonce._io.tensorflow.format.schema import ENUMS, Message
from traceonce._io.tensorflow.format.tensors import INT64, DType, PartialShape
from traceonce._io.tonce.stand_ins import stand_in


class PartialSpec(TensorSpec):
    """A `TensorSpec` whose `shape` may be None for any rank, and `dtype` None if unsupported."""

    __slots__ = ()

    def __init__(self, shape: PartialShape, dtype: DType | None, name: str | None = None) -> None:
        self._shape, self._dtype, self._name = shape, dtype, name or None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return super().__repr__() if self.dtype is not None else "TensorSpec(an unsupported dtype)"


copyreg.pickle(PartialSpec, pickles.reduce)  # It unpickles as a plain `TensorSpec`.


def decode(message: Message) -> Any:
    """The nest, with leaves in the graph's order. Sparse and ragged tensors are dicts."""
    kind = message.WhichOneof("kind") or "none_value"
    value = getattr(message, kind)
    match kind:
        case "none_value":
            return None
        case "list_value" | "tuple_value":
            return (list if kind == "list_value" else tuple)(map(decode, value.values))
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            made = stand_in(True, value.name, tuple(pair.key for pair in value.values))
            return made(*(decode(pair.value) for pair in value.values))
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return PartialSpec(
                tensors.shape_of(value.shape), tensors.dtype_of(value.dtype), value.name
            )
        case "type_spec_value":
            return _composite(value)
        case "tensor_shape_value":
            return tensors.shape_of(value)
        case "tensor_dtype_value":
            return tensors.dtype_of(value)
        case "tensor_value" | "numpy_value":
            return tensors.array_of(value)
    return value


def _composite(message: Message) -> Any:
    classes = ENUMS["TypeSpecClass"].split()
    if message.type_spec_class == classes.index("SPARSE_TENSOR_SPEC"):
        return sparse_spec(*decode(message.type_state))
    if message.type_spec_class != classes.index("RAGGED_TENSOR_SPEC"):
        raise LoadError(
            f"a {message.type_spec_class_name} is not supported as an argument or result"
        )
    shape, dtype, ragged_rank, splits_dtype = decode(message.type_state)[:4]
    values = PartialSpec(shape and (None, *shape[ragged_rank + 1 :]), dtype)
    splits = [PartialSpec((None,), splits_dtype) for _ in range(ragged_rank)]
    return {"flat_values": values, "nested_row_splits": splits}


def sparse_spec(shape: PartialShape, dtype: DType | None) -> Any:
    rank = None if shape is None else len(shape)
    return {
        "indices": PartialSpec((None, rank), INT64),
        "values": PartialSpec((None,), dtype),
        "dense_shape": PartialSpec((rank,), INT64),
    }


def specs_in(described: Any) -> list[PartialSpec]:
    return [leaf for leaf in nests.flatten(described)[0] if isinstance(leaf, PartialSpec)]


def with_tensors(described: Any, values: Any) -> Any:
    """The nest with the next value in the place of each spec."""
    remaining = iter(values)
    return nests.map_leaves(
        lambda x: next(remaining) if isinstance(x, PartialSpec) else x, described
    )
