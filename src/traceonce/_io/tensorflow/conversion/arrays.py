"""Array helpers for converters, which work on constants and on sizes that are not known yet.

A tensor is traced, or is a plain array while it is a constant. Constants are kept so where that is
cheap, because axes and other settings of an op are often computed from them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._api.effects import check
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import holds_tracer as is_traced
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.core_ops import literal
from traceonce._ir.ops.strings import as_bytes
from traceonce._numpy import composing
from traceonce._numpy.composing import checked, on_axis
from traceonce._numpy.values import as_array, new_array, size_of

__all__ = ["checked", "is_traced", "on_axis"]

SMALL = 64
"""No setting of an op has more elements."""


def is_tracing() -> bool:
    """Whether a trace is under way. A model's initialisers run without one, on plain arrays."""
    return active_recording() is not None


def traced(tensor: Any) -> Any:
    """A tensor that can be indexed by traced values. Outside a trace, it stays as it is."""
    return as_array(tensor) if is_tracing() else tensor


def encoded(tensor: Any) -> Any:
    """An input, with each str in it as its UTF-8 bytes. TensorFlow has no other kind of string."""
    node = node_of(tensor)
    return new_array(as_bytes(node)) if node.is_string else tensor


def filled(shape: Sequence[Any], value: Any, dtype: Any) -> Any:
    """`np.full`. A large array is not stored."""
    is_small = not is_traced([*shape, value]) and math.prod(shape) <= SMALL
    if is_small or not is_tracing():
        return np.full(shape, value, dtype)
    return composing.filled(shape, value, dtype)


def blank(dtype: Any) -> Any:
    """Zero, or the empty string."""
    return np.array(b"" if np.dtype(dtype).hasobject else 0, dtype)


def zeros(shape: Sequence[Any], dtype: Any) -> Any:
    """Zeros that traced values can be written into."""
    return traced(filled(shape, blank(dtype), dtype))


def copied(tensor: Any) -> Any:
    """A copy to write into. Unlike `copy`, it tells a trace that strings have no fixed width."""
    return tensor.astype(tensor.dtype)


def counting(count: Any) -> Any:
    return composing.arange(count) if is_traced(count) else np.arange(count)


def as_size(number: Any) -> Any:
    """An integer scalar, checked not to be negative, as an int whose arithmetic is exact."""
    return counting(number).shape[0] if is_traced(number) else int(number)


def as_scalar(number: Any, dtype: Any) -> Any:
    """A size, or any other number, as a tensor."""
    return filled((), number, dtype)


def most(*sizes: Any) -> Any:
    return composing.max_size(*sizes)


def is_same_size(first: Any, second: Any) -> bool:
    """Whether two sizes are equal in every call."""
    return size_of(first) == size_of(second)


def is_constant(flag: Any) -> bool:
    """Whether a condition is the same in every call, even though it may be traced."""
    return not is_traced(flag) or literal(node_of(flag)) is not None


def is_one(size: Any) -> bool:
    """Whether a size is 1, where a rank depends on that. If it cannot be known, it must not be."""
    found = size == 1
    if not is_traced(found) or recording().evaluator.is_concrete(node_of(found)):
        return bool(found)
    check(size != 1, "the rank of a tensor depends on whether an open size is 1, and here it is")
    return False


def conformed(tensor: Any, shape: Sequence[Any], what: str) -> Any:
    """The tensor, which must have this shape. None stands for its own size."""
    if len(shape) != tensor.ndim:
        raise ValueError(f"{what} has {tensor.ndim} axes, and should have {len(shape)}")
    pairs = zip(tensor.shape, shape, strict=True)
    shape = [own if size is None else size for own, size in pairs]
    if is_traced([tensor, *shape]):
        return composing.conformed(tensor, shape, what)
    return checked(tensor, tensor.shape == tuple(shape), ValueError, f"{what} is not {shape}")


def not_negative(indices: Any) -> Any:
    """The indices, checked: TensorFlow raises where NumPy would count from the end."""
    return checked(indices, indices >= 0, IndexError, "an index is negative")
