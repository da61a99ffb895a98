"""Strings as the compiler sees them: each is an address and a length.

Only `split_strings` makes these ops. They have no `kind`, so no file can give them an address.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self

from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import DTYPES, INT64, Array, ArrayType
from traceonce._ir.ops.elementwise import align_batch, common_shape
from traceonce._ir.ops.shaping import broadcast, valid_shape
from traceonce._ir.ops.strings import UINT8, UINT64
from traceonce._records import record

PLANES = 3
"""An address, a length, and whether it is a str. Python gets and gives them along a first axis."""


class OnSpans(Op):
    """An op whose inputs are addresses and lengths in turn: scalars, or of the common shape.

    It is not `Pointwise`, since the idle lanes of a vector would have no address to read.
    """

    def __call__(self, *operands: Node) -> Node:
        shape = common_shape(self, operands)
        return super().__call__(*(broadcast(x, shape) if x.rank else x for x in operands))

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*align_batch(inputs, batched))


@record
class CompareSpans(OnSpans):
    """Compares strings: zero where equal, and with `ordered`, negative where the first is less."""

    name = "compare_spans"
    ordered: bool

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(DTYPES["int8"], common_shape(self, inputs))


@record
class HashSpans(OnSpans):
    """The FarmHash fingerprint of each string."""

    name = "hash_spans"

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(UINT64, common_shape(self, inputs))


@record
class ReadSpans(OnSpans):
    """The first `width` bytes of each string, padded with zeros, along a new last axis."""

    name = "read_spans"
    width: Size

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(UINT8, (*common_shape(self, inputs), self.width))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.width,))


def planes_type(shape: Shape) -> ArrayType:
    return ArrayType(INT64, (PLANES, *shape))


class SupportsPlanes(Protocol):
    """The owner of one call's strings, which converts them and keeps their bytes alive."""

    def planes(self, strings: Any) -> Array: ...

    def strings(self, planes: Array) -> Array: ...


OWNERS: weakref.WeakValueDictionary[int, SupportsPlanes] = weakref.WeakValueDictionary()
"""The owners of the calls that are under way, by the number that each call was given."""


@record
class InPython(Op):
    """Runs an op on real strings. It takes an owner's number, and then that op's inputs."""

    inner: Op
    are_strings: tuple[bool, ...]
    types: tuple[ArrayType, ...]
    """The types of the inner op's results."""

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return self.inner.has_effect

    def map_sizes(self, function: Callable[[Size], Size]) -> Self:
        return dataclasses.replace(
            super().map_sizes(function), inner=self.inner.map_sizes(function)
        )

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        return tuple(planes_type(t.shape) if t.dtype.hasobject else t for t in self.types)

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return [each for type in self.types for each in valid_shape(type.shape)]

    def evaluate(self, *arrays: Any) -> list[Any]:
        owner, pairs = OWNERS[int(arrays[0])], zip(arrays[1:], self.are_strings, strict=True)
        made = self.inner.evaluate(*(owner.strings(x) if flag else x for x, flag in pairs))
        typed = zip(made if isinstance(made, list) else [made], self.types, strict=True)
        return [owner.planes(x) if type.dtype.hasobject else x for x, type in typed]
