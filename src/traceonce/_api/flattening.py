"""`flatten`: a nest as one vector, for optimisers that want one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._graph.failures import located, user_line
from traceonce._tracing import nests
from traceonce._tracing.tracer import Tracer


def flatten(nest: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers of a nest in one vector, and a function that makes such a nest from one.

    That function restores each leaf's shape and dtype, and can be traced and differentiated.
    """
    leaves, structure = nests.flatten(nest)
    arrays = list(map(_as_array, leaves))
    for array, leaf, name in zip(arrays, leaves, structure.paths("nest"), strict=True):
        if array.dtype.kind not in "biuf":
            message = f"{name} is a {type(leaf).__name__} of dtype {array.dtype}, not real numbers"
            raise TypeError(located(message, user_line()))
    ends = [0, *itertools.accumulate(array.size for array in arrays)]
    forms = [(array.shape, array.dtype) for array in arrays]

    def unflatten(vector: Any) -> Any:
        vector = _as_array(vector)
        if vector.ndim != 1 or vector.shape[0] != ends[-1]:
            message = f"expected a vector of {ends[-1]} numbers, not shape {vector.shape}"
            raise ValueError(located(message, user_line()))
        parts = [
            vector[start:end].reshape(shape).astype(dtype)
            for (start, end), (shape, dtype) in zip(itertools.pairwise(ends), forms, strict=True)
        ]
        return nests.unflatten(structure, [part if part.ndim else part[()] for part in parts])

    return np.concatenate([np.ravel(each) for each in arrays] or [np.zeros(0)]), unflatten


def _as_array(value: Any) -> Any:
    return np.copy(value) if isinstance(value, Tracer) else np.asarray(value)
