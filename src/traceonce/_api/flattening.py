"""`flatten`: a nest or a module as one vector, for optimisers that want one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._ir.graph.source_info import located, user_line
from traceonce._state.call_log import open_call_logs
from traceonce._state.module import Module
from traceonce._state.variable import Variable


def flatten(nest: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers of a nest in one vector, and a function that makes such a nest from one.

    That function restores each leaf's shape and dtype, and can be traced and differentiated.
    A complex number takes two places, for its real and its imaginary part.
    A module gives its trainable variables. The function assigns those, and returns the module.
    """
    leaves, structure = nests.flatten(nest)
    modules = {
        position: (leaf, leaf.trainable_variables)
        for position, leaf in enumerate(leaves)
        if isinstance(leaf, Module)
    }
    arrays = []
    for position, (leaf, name) in enumerate(zip(leaves, structure.paths("nest"), strict=True)):
        for array in map(_as_array, modules[position][1] if position in modules else [leaf]):
            if array.dtype.kind not in "biufc":
                found = f"a {type(leaf).__name__} of dtype {array.dtype}"
                raise TypeError(located(f"{name} is {found}, not numbers", user_line()))
            arrays.append(array)
    runs = list(map(_as_reals, arrays))
    ends = [0, *itertools.accumulate(run.size for run in runs)]
    forms, count = [(array.shape, array.dtype) for array in arrays], len(leaves)

    def unflatten(vector: Any) -> Any:
        vector = _as_array(vector)
        if vector.ndim != 1 or vector.shape[0] != ends[-1]:
            message = f"expected a vector of {ends[-1]} numbers, not shape {vector.shape}"
            raise ValueError(located(message, user_line()))
        parts = (
            _from_reals(vector[start:end], dtype).reshape(shape)
            for (start, end), (shape, dtype) in zip(itertools.pairwise(ends), forms, strict=True)
        )

        def leaf_at(position: int) -> Any:
            if position not in modules:
                return part if (part := next(parts)).ndim else part[()]
            module, variables = modules[position]
            for variable in variables:
                _load(variable, next(parts))
            return module

        return nests.unflatten(structure, map(leaf_at, range(count)))

    return np.concatenate(runs or [np.zeros(0)]), unflatten


def _as_reals(array: Any) -> Any:
    is_complex = array.dtype.kind == "c"
    return np.ravel(np.stack([array.real, array.imag], axis=-1) if is_complex else array)


def _from_reals(run: Any, dtype: Any) -> Any:
    return (run[::2] + 1j * run[1::2] if dtype.kind == "c" else run).astype(dtype)


def _load(variable: Variable, value: Any) -> None:
    """Assign to a variable. Unlike `Variable.assign`, this lets a derivative through."""
    if record := active_recording():
        record.variables.assign(variable, node_of(value), keeps_derivative=True)
    elif isinstance(value, BaseVariable) and open_call_logs():
        raise refusal(
            "a tape outside to.function cannot follow a vector into a module. Use to.grad"
        )
    else:
        variable.assign(value)


def _as_array(value: Any) -> Any:
    return np.copy(value) if issubclass(type(value), Tracer | BaseVariable) else np.asarray(value)
