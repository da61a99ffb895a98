"""Ops that make tensors, describe them, or rearrange their elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from traceonce._api.derivatives.forward import stop_gradient
from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import (
    as_scalar,
    blank,
    checked,
    conformed,
    counting,
    filled,
    is_one,
    is_traced,
    most,
    on_axis,
)
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import (
    Int,
    Ints,
    Shape,
    Size,
    Tensor,
    Tensors,
    Value,
    Values,
    VariableRef,
    shape_tensor,
    tensor_of,
)
from traceonce._io.tensorflow.format.graphs import Operation
from traceonce._io.tensorflow.format.tensors import INT32, STRING, Array, DType, PartialShape


@converts("Const HostConst")
def _constant(*, value: Array) -> Tensor:
    return value


@converts("Placeholder PlaceholderV2")
def _placeholder(*, dtype: DType | None, node: Operation) -> None:
    if dtype is not None:  # One for a handle is only ever a stand-in that nothing reads.
        raise LoadError(f"the graph needs a value for {node.name}, which is not among its inputs")


@converts("Identity PlaceholderWithDefault Snapshot DeepCopy GuaranteeConst PreventGradient")
def _identity(x: Value) -> Value:
    return tensor_of(x) if isinstance(x, VariableRef) else x


@converts("NoOp")
def _nothing() -> None:
    pass


@converts("StopGradient")
def _stop_gradient(x: Value) -> Value:
    x = _identity(x)
    return stop_gradient(x) if is_traced(x) and x.dtype.kind in "fc" else x


@converts("EnsureShape")
def _ensure_shape(x: Tensor, *, shape: PartialShape) -> Tensor:
    return x if shape is None else conformed(x, shape, "the shape of a tensor")


@converts("Shape")
def _shape(x: Value, *, out_type: DType = INT32) -> Value:
    return shape_tensor(tuple(_identity(x).shape), out_type)


@converts("ShapeN")
def _shapes(tensors: Values, *, out_type: DType = INT32) -> Values:
    return [_shape(each, out_type=out_type) for each in tensors]


@converts("Size")
def _size(x: Value, *, out_type: DType = INT32) -> Value:
    return shape_tensor(math.prod(_identity(x).shape), out_type)


@converts("Rank")
def _rank(x: Value) -> Tensor:
    return np.int32(len(_identity(x).shape))


@converts("BroadcastArgs")
def _joint_shape(first: Tensor, second: Tensor) -> Tensor:
    rank = max(len(first), len(second))
    first, second = (np.pad(s, (rank - len(s), 0), constant_values=1) for s in (first, second))
    fits = (first == second) | (first == 1) | (second == 1)
    return checked(np.where(first == 1, second, first), fits, ValueError, "shapes do not broadcast")


@converts("Fill")
def _fill(shape: Shape, value: Tensor) -> Tensor:
    return filled(shape, value, value.dtype)


@converts("Empty")
def _empty(shape: Shape, *, dtype: DType) -> Tensor:
    return filled(shape, blank(dtype), dtype)


@converts("ZerosLike")
def _zeros_like(x: Value) -> Tensor:
    x = _identity(x)
    return _empty(x.shape, dtype=x.dtype)


@converts("OnesLike")
def _ones_like(x: Value) -> Tensor:
    x = _identity(x)
    return filled(x.shape, 1, x.dtype)


@converts("Range")
def _range(start: Size, limit: Size, delta: Size, *, Tidx: DType = INT32) -> Tensor:
    message = "a range has a step of zero, or one that leads away from its limit"
    if Tidx.kind == "f":
        start, limit, delta = (as_scalar(each, Tidx) for each in (start, limit, delta))
        count = np.ceil((limit - start) / delta).astype(np.int64)
    else:
        count = -((start - limit) // delta)
    steps = counting(most(count, 0)).astype(Tidx)
    is_valid = (delta != 0) & ((limit == start) | ((limit > start) == (delta > 0)))
    return checked(start + steps * delta, is_valid, ValueError, message)


@converts("LinSpace")
def _evenly_spaced(start: Tensor, stop: Tensor, count: Size) -> Tensor:
    return start + counting(count).astype(start.dtype) * ((stop - start) / most(count - 1, 1))


@converts("Reshape", on_shapes=True)
def _reshape(x: Tensor, shape: Shape) -> Tensor:
    is_data = [is_traced(size) and not isinstance(size, int) for size in shape]
    if any(is_data) and not any(type(size) is int and size < 0 for size in shape):
        # A size that comes from data may turn out to be the -1.
        rest = x.size // np.maximum(abs(math.prod(shape)), 1)
        pairs = zip(shape, is_data, strict=True)
        shape = [np.where(size == -1, rest, size) if flag else size for size, flag in pairs]
    elif not is_traced([x.size, *shape]) and {0, -1} <= set(shape):
        # Where NumPy gives up, TensorFlow divides the sizes that are not zero.
        rest = math.prod(filter(None, x.shape)) // -math.prod(filter(None, shape))
        shape = [rest if size < 0 else size for size in shape]
    return x.reshape(shape)


@converts("ExpandDims", on_shapes=True)
def _expand(x: Tensor, axis: Int) -> Tensor:
    return np.expand_dims(x, axis)


@converts("Squeeze", on_shapes=True)
def _squeeze(x: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    return np.squeeze(x, squeeze_dims or tuple(np.flatnonzero(list(map(is_one, x.shape)))))


@converts("Transpose", on_shapes=True)
def _transpose(x: Tensor, order: Ints) -> Tensor:
    return np.transpose(x, order)


@converts("ConjugateTranspose")
def _conjugate_transpose(x: Tensor, order: Ints) -> Tensor:
    return np.conjugate(np.transpose(x, order))


@converts("InvertPermutation")
def _invert_permutation(order: Tensor) -> Tensor:
    return np.argsort(order).astype(order.dtype)


@converts("ReverseV2", on_shapes=True)
def _reverse(x: Tensor, axes: Ints) -> Tensor:
    return np.flip(x, axes)


@converts("Roll")
def _roll(x: Tensor, shifts: Shape, axes: Ints) -> Tensor:
    for shift, axis in zip(shifts, axes, strict=True):
        x = np.roll(x, shift, axis)
    return x


@converts("BroadcastTo")
def _broadcast(x: Tensor, shape: Shape) -> Tensor:
    return np.broadcast_to(x, shape)


@converts("Tile", on_shapes=True)
def _tile(x: Tensor, multiples: Shape) -> Tensor:
    pairs = list(zip(multiples, x.shape, strict=True))
    spread = x.reshape([size for _, own in pairs for size in (1, own)])
    spread = np.broadcast_to(spread, [size for pair in pairs for size in pair])
    return spread.reshape([times * own for times, own in pairs])


@converts("Pack", makes_shapes=True)
def _stack(tensors: Tensors, *, axis: int = 0) -> Tensor:
    return np.stack(tensors, axis)


@converts("ConcatV2", makes_shapes=True)
def _concatenate(tensors: Tensors, axis: Int) -> Tensor:
    return np.concatenate(tensors, axis)


@converts("Concat", makes_shapes=True)
def _concatenate_along(axis: Int, tensors: Tensors) -> Tensor:
    return np.concatenate(tensors, axis)


@converts("Unpack", on_shapes=True)
def _unstack(x: Tensor, *, num: int, axis: int = 0) -> Tensors:
    x = np.moveaxis(x, axis, 0)
    x = conformed(x, (num, *x.shape[1:]), "the axis to unstack")
    return [x[position, ...] for position in range(num)]


@converts("SplitV", on_shapes=True)
def _split(x: Tensor, lengths: Shape, axis: Int) -> Tensors:
    axis %= x.ndim
    rest = x.shape[axis] - (sum(lengths) + 1)
    lengths = [rest if type(length) is int and length < 0 else length for length in lengths]
    shape = [None] * x.ndim
    x = conformed(x, [*shape[:axis], sum(lengths), *shape[axis + 1 :]], "the axis to split")
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [window(x, axis, start, stop - start) for start, stop in ends]


@converts("Split", on_shapes=True)
def _split_evenly(axis: Int, x: Tensor, *, num_split: int) -> Tensors:
    return _split(x, [x.shape[axis] // num_split] * num_split, axis)


def window(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    """A slice that must lie within the axis, and whose length is then just what was asked for."""
    shape = [None] * axis + [length] + [None] * (x.ndim - axis - 1)
    x = checked(x, start >= 0, ValueError, "a slice starts before its axis")
    return conformed(x[on_axis(axis, slice(start, start + length))], shape, "a slice")


def pairs_of(numbers: Shape) -> list[tuple[Any, Any]]:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@converts("PadV2")
def _pad_with(x: Tensor, margins: Shape, value: Tensor) -> Tensor:
    for axis, ends in zip(range(x.ndim), pairs_of(margins), strict=True):
        before, after = (
            [filled((*x.shape[:axis], count, *x.shape[axis + 1 :]), value, x.dtype)]
            if is_traced(count) or count
            else []
            for count in ends
        )
        x = np.concatenate([*before, x, *after], axis)
    return x


@converts("Pad")
def pad(x: Tensor, margins: Shape) -> Tensor:
    if x.dtype == STRING:
        return _pad_with(x, margins, blank(STRING))
    return np.pad(x, pairs_of(margins)) if x.ndim else x


@converts("MirrorPad")
def _mirror(x: Tensor, margins: Shape, *, mode: str) -> Tensor:
    skipped = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(pairs_of(margins)):
        if is_traced([before, after]) or before or after:
            start = np.flip(window(x, axis, skipped, before), axis)
            x = np.concatenate([start, x, window(np.flip(x, axis), axis, skipped, after)], axis)
    return x
