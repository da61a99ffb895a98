"""Evaluates a density and its gradient in native code, for many positions at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import TensorSpec, map_fn
from traceonce.extend import Objective, compiled, tree_flatten
from traceonce.prob._mcmc.chains import handle_spec


class Density:
    """An objective as a function of one position or of each row. It gives -inf if it fails."""

    def __init__(self, objective: Objective) -> None:
        self._handle = objective.handle
        self._rows = _compiled(tree_flatten(self._handle)[1])

    def __call__(self, positions: np.ndarray) -> tuple[Any, np.ndarray]:
        values, gradients = self._rows(self._handle, np.atleast_2d(positions))
        return values.reshape(positions.shape[:-1])[()], gradients.reshape(positions.shape)


def _at_rows(handle: Any, positions: Any) -> Any:
    def at(position: Any) -> tuple[Any, Any]:
        is_valid, value, gradient = handle(position)
        is_valid = is_valid & np.isfinite(value) & np.isfinite(gradient).all()
        return np.where(is_valid, value, -np.inf), np.where(is_valid, gradient, np.nan)

    return map_fn(at, positions)


@functools.cache
def _compiled(handle: Any) -> Callable[..., Any]:
    """One program serves all densities. `handle` is the structure of an objective's."""
    return compiled(_at_rows, (handle_spec(handle), TensorSpec(("rows", "size"), float)))
