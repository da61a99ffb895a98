"""Helpers for rules that are written in NumPy itself, on traced arrays of any size."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.scan_map import Rows, scan
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, supported_dtype, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.shaping import Iota, conform, reshape, transpose
from traceonce._numpy.values import (
    as_array,
    axes_of,
    broadcast_assigned,
    cast,
    error,
    extent,
    new_array,
    promotion_type,
    python_int,
    require,
    shape_of,
    size_of,
)

_LONGEST_UNROLLED = 32


def checked(value: Any, condition: Any, kind: type[Exception], message: str) -> Any:
    """The same value, which raises unless the condition holds throughout."""
    if isinstance(condition, Tracer):
        return wrap(
            require(node_of(value), node_of(np.all(condition)), kind, message), kind_of(value)
        )
    if not np.all(condition):
        raise error(kind, message)
    return value


def decide_rare(rarity: Any, value: Any, what: str) -> tuple[bool, Any]:
    """Decide a rare condition on sizes, on which the rank or structure of a result depends.

    Returns the answer and the value. If a signature leaves the sizes open, the answer is False, and
    the value checks that at run time.
    """
    if not isinstance(rarity, Tracer) or recording().evaluator.is_concrete(node_of(rarity)):
        return bool(rarity), value
    message = f"{what} cannot be traced while that size is open. Give it in the input_signature"
    return False, checked(value, np.logical_not(rarity), TraceError, message)


def conformed(array: Any, shape: Iterable[Any], what: str) -> Any:
    """The array, checked at run time to have this shape. `what` begins the error message."""
    node, wanted = node_of(array), tuple(map(size_of, shape))
    if node.rank != len(wanted):
        raise error(ValueError, f"{what}: got {node.rank} dimensions, and not {len(wanted)}")
    return new_array(conform(node, wanted, what))


def arange(count: Any) -> Any:
    """`np.arange(count)` as a traced array. A negative count raises."""
    return new_array(Iota(extent(size_of(count)))())


def filled(shape: Any, value: Any, dtype: Any) -> Any:
    """`np.full` as a traced array, even if no argument is traced."""
    return new_array(broadcast_assigned(cast(value, supported_dtype(dtype)), shape_of(shape)))


def min_size(*counts: Any) -> Any:
    """`min` of integers that may be traced, without a branch."""
    return python_int(sizes.minimum(*map(size_of, counts)))


def max_size(*counts: Any) -> Any:
    """`max` of integers that may be traced, without a branch."""
    return python_int(sizes.maximum(*map(size_of, counts)))


def flat_copy(array: Any) -> Any:
    """A flattened copy of an array."""
    return merge_axes(array, None)


def merge_axes(array: Any, axis: Any) -> Any:
    """A copy in which some axes, or all for None, are merged into a single last one."""
    node = node_of(array)
    axes = axes_of(axis, node.rank)
    others = [each for each in range(node.rank) if each not in axes]
    moved = transpose(node, [*others, *axes])
    merged = sizes.product(moved.shape[len(others) :])
    return new_array(reshape(moved, (*moved.shape[: len(others)], merged)))


def at_least_rank(array: Any, rank: int) -> Any:
    """A view with axes of size 1 added in front, as needed to reach this rank."""
    array = as_array(array)
    return array[(*[None] * (rank - array.ndim), ...)]


def on_axis(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies a key to one axis."""
    return (*[slice(None)] * axis, key)


def can_hold_nan(array: Any) -> bool:
    """Whether an array's dtype could hold NaN."""
    return array.dtype.kind in "fc"


def dtype_of(function: Callable[..., Any], *values: Any, **options: Any) -> DType:
    """The dtype that NumPy's own function returns, found by calling it on arrays of ones.

    This also raises what NumPy would for such dtypes, ranks and options.
    """

    def ones(value: Any) -> Any:
        known = promotion_type(value)
        return known(1) if kind_of(value) is Kind.PYTHON else np.ones((1,) * np.ndim(value), known)

    with warnings.catch_warnings(action="ignore"):
        return supported_dtype(np.result_type(function(*map(ones, values), **options)))


def fold(step: Callable[..., Any], state: Any, *arrays: Any) -> Any:
    """`state = step(state, *rows)` for each row. A few rows are unrolled, so that they fuse."""
    traced: Sequence[Any] = [as_array(array) for array in arrays]
    count = traced[0].shape[0]
    if type(count) is int and count <= _LONGEST_UNROLLED:
        for rows in zip(*traced, strict=True):
            state = step(state, *rows)
        return state
    every = Rows(traced, "rows")
    return scan(lambda old, rows: (step(old, *rows), None), state, every, "state", reverse=False)[0]
