"""Ops that stay in Python. The program calls them by name, so that it can still be saved.

Such a converter works on plain arrays. Beside it is a function of the same arguments, now traced,
that promises the types of its results.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import node_of
from traceonce._io.tensorflow.arrays import conformed
from traceonce._io.tensorflow.tensors import INT64, STRING, DType
from traceonce._io.tensorflow.values import elements_of, sizes
from traceonce._ir.ops.effects import listed
from traceonce._numpy.values import new_array, size_of


@dataclass(eq=False)
class Found:
    """A size that only running the op will tell. It may be in several of the results."""

    size: Any = None


class Promise:
    """`known` is for a vector of sizes: each element, or None where that is not known ahead."""

    def __init__(self, dtype: DType, shape: Sequence[Any], known: Sequence[Any] = ()) -> None:
        self.dtype, self.shape, self.known = dtype, tuple(shape), known

    def listed(self) -> listed.Promise:
        shape = (None if type(size) is Found else size_of(size) for size in self.shape)
        return listed.Promise(self.dtype, tuple(shape))

    def kept_by(self, array: Any) -> Any:
        """The result, with all that is known of its sizes."""
        for size, own in zip(self.shape, array.shape, strict=True):
            if type(size) is Found and size.size is None:
                size.size = own
        shape = [size.size if type(size) is Found else None for size in self.shape]
        array = conformed(array, shape, "a result of a text op")
        if not self.known:
            return array
        pairs = zip(self.known, elements_of(array), strict=True)
        return sizes(tuple(own if size is None else size for size, own in pairs), self.dtype)


def like_input(dtype: DType = STRING) -> Any:
    """The promise of an op that has one result for each element of its first input."""
    return lambda x, *_, **__: Promise(np.dtype(dtype), x.shape)


def sparse(dtype: DType, *leading: Any) -> tuple[Promise, Promise, Promise]:
    """The indices, values and shape of a sparse tensor whose last size is not known."""
    count, rank = Found(), len(leading) + 1
    shape = Promise(INT64, [rank], [*leading, None])
    return Promise(INT64, [count, rank]), Promise(dtype, [count]), shape


def call(op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], promised: Any) -> Any:
    """Record a call. The results come in a nest like that of the promises."""
    promises, structure = nests.flatten(promised)
    settings = nests.map_leaves(_as_setting, dict(attributes))
    nodes = listed.call_listed(
        f"tensorflow.{op}", settings, list(map(node_of, inputs)), [x.listed() for x in promises]
    )
    return nests.unflatten(structure, list(map(Promise.kept_by, promises, map(new_array, nodes))))


def _as_setting(attribute: Any) -> Any:
    return {"dtype": attribute.name} if isinstance(attribute, np.dtype) else attribute


def as_attribute(setting: Any) -> Any:
    """What a setting was before it became JSON."""
    if type(setting) is list:
        return tuple(map(as_attribute, setting))
    return np.dtype(setting["dtype"]) if type(setting) is dict else setting
