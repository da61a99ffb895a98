"""Variables, and the ops with which a saved training step computes and applies its gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._io.tensorflow.conversion.arrays import is_one, is_same_size, not_negative, zeros
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.resources import VariableHandle
from traceonce._io.tensorflow.conversion.values import Ints, Shape, Tensor, Value, VariableRef
from traceonce._io.tensorflow.format.graphs import Operation
from traceonce._io.tensorflow.format.tensors import INT32, DType
from traceonce._io.tensorflow.ops import indexing
from traceonce._io.tensorflow.ops.networks import DataFormat


@converts("VarHandleOp")
def _handle(*, frame: CallFrame, node: Operation) -> VariableHandle:
    return frame.model.handle(VariableHandle, node, frame.body.name)


@converts("Variable VariableV2")
def _reference(*, frame: CallFrame, node: Operation) -> VariableRef:
    return VariableRef(_handle(frame=frame, node=node))


@converts("ReadVariableOp")
def _read(variable: Value) -> Tensor:
    return variable.read()


@converts("VariableShape")
def _shape(variable: Value, *, out_type: DType = INT32) -> Tensor:
    return np.array(variable.read().shape, out_type)


@converts("VarIsInitializedOp")
def _has_value(variable: Value) -> Tensor:
    return np.bool(variable.variable is not None)


@converts("ResourceGather")
def _gather(variable: Value, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather(variable.read(), indices, batch_dims, batch_dims=batch_dims)


@converts("ResourceGatherNd")
def _gather_places(variable: Value, indices: Tensor) -> Tensor:
    return indexing.gather_places(variable.read(), indices)


def _assignment(ufunc: np.ufunc | None) -> Callable[..., Any]:
    def convert(target: Value, value: Tensor) -> Value:
        variable = target.handle if isinstance(target, VariableRef) else target
        variable.assign(ufunc(variable.read(), value) if ufunc else value)
        return target

    return convert


def _scatter(ufunc: np.ufunc | None, key_of: Callable[[Tensor], Any]) -> Callable[..., Any]:
    def convert(variable: Value, indices: Tensor, updates: Tensor) -> None:
        variable.assign(indexing.scattered(variable.read(), key_of(indices), updates, ufunc))

    return convert


for _name, _ufunc in {"": None, "Add": np.add, "Sub": np.subtract}.items():
    converts(f"Assign{_name} Assign{_name}VariableOp", has_effect=True)(_assignment(_ufunc))
for _name, _merge in indexing.COMBINATIONS.items():
    converts(f"ResourceScatter{_name}", has_effect=True)(_scatter(_merge, not_negative))
    converts(f"ResourceScatterNd{_name}", has_effect=True)(_scatter(_merge, indexing.coordinates))


@converts("ResourceStridedSliceAssign", has_effect=True)
def _assign_slice(
    variable: Value,
    begin: Shape,
    end: Shape,
    strides: Ints,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> None:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    key = indexing.strided_key(begin, end, strides, *masks)
    variable.assign(indexing.scattered(variable.read(), key, value, None))


@converts("ResourceApplyGradientDescent", has_effect=True)
def _descend(weights: Value, rate: Tensor, gradient: Tensor) -> None:
    weights.assign(weights.read() - rate * gradient)


@converts("ResourceApplyKerasMomentum", has_effect=True)
def _descend_with_momentum(
    weights: Value,
    velocity: Value,
    rate: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
) -> None:
    velocity.assign(step := velocity.read() * momentum - rate * gradient)
    weights.assign(weights.read() + (step * momentum - rate * gradient if use_nesterov else step))


@converts("ResourceApplyAdam", has_effect=True)
def _descend_by_adam(
    weights: Value,
    mean: Value,
    mean_square: Value,
    beta1_power: Tensor,
    beta2_power: Tensor,
    rate: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    gradient: Tensor,
    *,
    use_nesterov: bool = False,
) -> None:
    mean.assign(first := beta1 * mean.read() + (1 - beta1) * gradient)
    mean_square.assign(second := beta2 * mean_square.read() + (1 - beta2) * gradient * gradient)
    direction = beta1 * first + (1 - beta1) * gradient if use_nesterov else first
    rate = rate * np.sqrt(1 - beta2_power) / (1 - beta1_power)
    weights.assign(weights.read() - rate * direction / (np.sqrt(second) + epsilon))


converts("ReluGrad")(lambda cotangent, x: np.where(x > 0, cotangent, 0))
converts("SigmoidGrad")(lambda y, cotangent: cotangent * y * (1 - y))
converts("TanhGrad")(lambda y, cotangent: cotangent * (1 - y * y))
converts("SqrtGrad")(lambda y, cotangent: cotangent * 0.5 / y)
converts("RsqrtGrad")(lambda y, cotangent: cotangent * -0.5 * y * y * y)


@converts("BiasAddGrad")
def _bias_gradient(cotangent: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return DataFormat(data_format).to_last(cotangent).sum(tuple(range(cotangent.ndim - 1)))


@converts("StridedSliceGrad")
def _slice_gradient(
    shape: Shape,
    begin: Shape,
    end: Shape,
    strides: Ints,
    cotangent: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    key = indexing.strided_key(begin, end, strides, *masks)
    return indexing.scattered(zeros(shape, cotangent.dtype), key, cotangent, None)


@converts("BroadcastGradientArgs", outputs="r0 r1")
def _broadcast_axes(first: Shape, second: Shape, *, T: DType = INT32) -> tuple[Tensor, Tensor]:
    """The axes along which each of two shapes is broadcast to meet the other."""
    rank = max(len(first), len(second))

    def axes(own: Shape, other: Shape) -> Tensor:
        found = list(range(rank - len(own)))
        for axis, size, against in zip(range(rank)[::-1], own[::-1], other[::-1], strict=False):
            if not is_same_size(size, against) and not is_same_size(against, 1):
                found += [axis] * is_one(size)
        return np.array(sorted(found), T)

    return axes(first, second), axes(second, first)
