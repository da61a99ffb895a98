"""What flows along the edges of a graph, and the forms in which a converter can ask for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from traceonce._frontend.tracer.tracer import is_string_scalar
from traceonce._io.tensorflow.conversion.arrays import SMALL, as_scalar, is_traced
from traceonce._io.tensorflow.format.tensors import STRING, Array, DType
from traceonce._numpy.values import as_array


@dataclass(frozen=True, eq=False)
class ShapeTensor:
    """A small tensor of integers that is kept element by element, such as a result of Shape.

    Each element is an int, a symbolic size or a traced scalar. Slicing, joining and arithmetic on
    an object array keep them so, and a shape that comes back to Reshape is then still provably
    that of the array from which it was taken.
    """

    elements: Array
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.elements.shape)


def shape_tensor(elements: Any, dtype: DType) -> Any:
    """A `ShapeTensor` of an object array, a tuple or one size; a constant if none is traced."""
    if type(elements) is tuple:
        elements = np.fromiter(elements, object, len(elements))
    elif type(elements) is not np.ndarray:
        elements = np.fromiter([elements], object, 1).reshape(())
    return (
        ShapeTensor(elements, dtype) if is_traced(list(elements.flat)) else elements.astype(dtype)
    )


def could_be_shape_tensor(value: Any) -> bool:
    if not isinstance(value, np.ndarray | np.generic):
        return isinstance(value, ShapeTensor)
    is_small = not is_traced(value.size) and value.size <= SMALL
    return is_small and value.dtype in (np.int32, np.int64)


def elements_of(value: Any) -> Array:
    """A small tensor as an object array."""
    if isinstance(value, ShapeTensor):
        return value.elements
    value = tensor_of(value)
    if not is_traced(value):
        return np.asarray(value).astype(object)
    shape = [int(size) for size in value.shape]
    return np.fromiter((value[at] for at in np.ndindex(*shape)), object).reshape(shape)


class VariableRef:
    """A TensorFlow 1 variable on an edge. It is read by the op that it reaches."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


def tensor_of(value: Any) -> Any:
    """The value on an edge as an array: a variable is read, and a `ShapeTensor` is stacked."""
    if isinstance(value, VariableRef):
        return value.handle.read()
    if isinstance(value, ShapeTensor):
        scalars = [as_scalar(element, value.dtype) for element in value.elements.flat]
        return np.stack(scalars).reshape(value.shape)
    return value


def with_shape(value: Any) -> Any:
    """The value, with a lone string made an array. NumPy gives it as `bytes`, without a shape."""
    if type(value) is bytes:
        return np.array(value, STRING)
    return as_array(value) if is_string_scalar(value) else value


def _shape(value: Any) -> list[Any]:
    return list(elements_of(value).flat)


def _size(value: Any) -> Any:
    if len(elements := _shape(value)) != 1:
        raise ValueError(f"one integer was expected, not {len(elements)}")
    return elements[0]


def _ints(value: Any) -> tuple[int, ...]:
    return tuple(map(int, _shape(value)))


Tensor: TypeAlias = Any
"""An array: plain if all of the op's inputs are, and otherwise traced."""
Tensors: TypeAlias = list[Tensor]
"""As many inputs as the other parameters leave over."""
Value: TypeAlias = Annotated[Any, lambda value: value]
"""Whatever is on the edge, as it is: `ShapeTensor`, a handle and a tensor list too."""
Values: TypeAlias = list[Value]
Shape: TypeAlias = Annotated[list[Any], _shape]
"""Integers, flattened, any of which may be traced."""
Size: TypeAlias = Annotated[Any, _size]
Ints: TypeAlias = Annotated[tuple[int, ...], _ints]
"""Integers whose values are needed while tracing, such as axes."""
Int: TypeAlias = Annotated[int, lambda value: int(_size(value))]
