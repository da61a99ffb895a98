"""Stages the ops that stay in Python. The graph calls them by name, so it can still be saved.

Such a converter works on plain arrays. Its `on_host` is a shape rule: a function of the same
arguments, now traced, that declares a `HostResult` for each result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import node_of
from traceonce._io.tensorflow.conversion.arrays import conformed
from traceonce._io.tensorflow.conversion.values import elements_of, shape_tensor
from traceonce._io.tensorflow.format.tensors import INT64, STRING, DType
from traceonce._ir.ops.effects import host_calls
from traceonce._numpy.values import new_array, size_of


@dataclass(eq=False)
class DynamicSize:
    """A size that only running the op will tell. It may be in several of the results."""

    size: Any = None


class HostResult:
    """The declared type of a host op's result.

    For a result that is a shape, `known` has each element, or None where only the op can tell.
    """

    def __init__(self, dtype: DType, shape: Sequence[Any], known: Sequence[Any] = ()) -> None:
        self.dtype, self.shape, self.known = dtype, tuple(shape), known

    def listed(self) -> host_calls.DeclaredType:
        shape = (None if type(size) is DynamicSize else size_of(size) for size in self.shape)
        return host_calls.DeclaredType(self.dtype, tuple(shape))

    def refine(self, array: Any) -> Any:
        """The traced result, with all that the declaration tells of its sizes."""
        for size, own in zip(self.shape, array.shape, strict=True):
            if type(size) is DynamicSize and size.size is None:
                size.size = own
        shape = [size.size if type(size) is DynamicSize else None for size in self.shape]
        array = conformed(array, shape, "a result of a text op")
        if not self.known:
            return array
        pairs = zip(self.known, elements_of(array), strict=True)
        return shape_tensor(tuple(own if size is None else size for size, own in pairs), self.dtype)


def like_input(dtype: DType = STRING) -> Any:
    """The shape rule of an op that has one result for each element of its first input."""
    return lambda x, *_, **__: HostResult(np.dtype(dtype), x.shape)


def sparse(dtype: DType, *leading: Any) -> tuple[HostResult, HostResult, HostResult]:
    """The indices, values and shape of a sparse tensor whose last size is not known."""
    count, rank = DynamicSize(), len(leading) + 1
    shape = HostResult(INT64, [rank], [*leading, None])
    return HostResult(INT64, [count, rank]), HostResult(dtype, [count]), shape


def call(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], declared: Any) -> Any:
    """Record a call of a host op. The results come in a nest like `declared`."""
    leaves, structure = nests.flatten(declared)
    settings = nests.map_leaves(_as_setting, dict(attributes))
    nodes = host_calls.call_host_function(
        f"tensorflow.{op}", settings, list(map(node_of, inputs)), [x.listed() for x in leaves]
    )
    return nests.unflatten(structure, list(map(HostResult.refine, leaves, map(new_array, nodes))))


def _as_setting(attribute: Any) -> Any:
    return {"dtype": attribute.name} if isinstance(attribute, np.dtype) else attribute


def as_attribute(setting: Any) -> Any:
    """An op's attribute, from the JSON form in which the graph holds it."""
    if type(setting) is list:
        return tuple(map(as_attribute, setting))
    return np.dtype(setting["dtype"]) if type(setting) is dict else setting
