"""NumPy's functions of a sequence of arrays, on a traced list. Each is given its items stacked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.python.containers.sequences import length_of
from traceonce._numpy.composing import checked
from traceonce._numpy.values import error


def _stack(rows: Any, axis: Any = 0, **options: Any) -> Any:
    rows = checked(rows, length_of(rows) > 0, ValueError, "need at least one array to stack")
    return np.moveaxis(rows, 0, axis).astype(options.get("dtype") or rows.dtype, order="C")


def _concatenate(rows: Any, axis: Any = 0, **options: Any) -> Any:
    if axis is None:
        return _stack(rows, **options).ravel()
    if rows.ndim == 1:
        raise error(ValueError, "zero-dimensional arrays cannot be concatenated")
    axis = np.lib.array_utils.normalize_axis_index(axis, rows.ndim - 1)
    shape = (moved := _stack(rows, axis, **options)).shape
    return moved.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def _with_rank(rows: Any, rank: int) -> Any:
    return rows[(slice(None), *[None] * (rank + 1 - rows.ndim), ...)]


TAKE_LISTS: dict[Any, Callable[..., Any]] = {
    np.stack: _stack,
    np.concatenate: _concatenate,
    np.vstack: lambda rows, **options: _concatenate(_with_rank(rows, 2), **options),
    np.hstack: lambda rows, **options: _concatenate(
        _with_rank(rows, 1), int(rows.ndim > 2), **options
    ),
    np.column_stack: lambda rows: (
        _concatenate(rows, 1) if rows.ndim > 2 else _stack(_with_rank(rows, 1), 1)
    ),
}
