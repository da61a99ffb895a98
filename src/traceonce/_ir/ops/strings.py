"""Ops on strings: length, fingerprint, substring and bytes. Each reads a str as UTF-8."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.strings import encoded
from traceonce._ir.graph.types import BOOL, DTYPES, INT64, STRING, Array, ArrayType, DType
from traceonce._ir.ops.elementwise import Pointwise, common_shape
from traceonce._ir.ops.farmhash import fingerprints
from traceonce._ir.ops.shaping import ints, only, valid_shape
from traceonce._records import record

UINT8, UINT64 = DTYPES["uint8"], DTYPES["uint64"]


def _of_each(function: Callable[..., Any], dtype: DType, *arrays: Any) -> Array:
    every = np.broadcast_arrays(*arrays)
    made = map(function, *(array.ravel().tolist() for array in every))
    return np.fromiter(made, dtype, every[0].size).reshape(every[0].shape)


class Measure(Pointwise):
    """The base of the ops that give one number for each string."""

    takes_strings = True
    dtype: ClassVar[DType]

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == STRING, "strings")
        return ArrayType(self.dtype, inputs[0].shape)


@record
class Length(Measure):
    """The number of bytes in each string."""

    kind = "string_length"
    dtype = INT64

    def evaluate(self, *arrays: Any) -> Array:
        return _of_each(lambda item: len(encoded(item)), INT64, *arrays)


@record
class IsText(Measure):
    """Whether each string is a str, and not bytes."""

    kind = "is_text"
    dtype = BOOL

    def evaluate(self, *arrays: Any) -> Array:
        return _of_each(str.__instancecheck__, BOOL, *arrays)


@record
class Fingerprint(Measure):
    """FarmHash's `Fingerprint64`, which is the same on every machine and for ever."""

    kind = "fingerprint"
    dtype = UINT64
    cost = 30

    def evaluate(self, *arrays: Any) -> Array:
        strings = np.asarray(arrays[0])
        return fingerprints(list(map(encoded, strings.ravel().tolist()))).reshape(strings.shape)


@record
class Substring(Pointwise):
    """`Substring()(strings, starts, counts)` gives bytes. Both numbers are clamped to fit."""

    kind = "substring"
    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        dtypes = [node.dtype for node in inputs]
        self.expect(dtypes == [STRING, INT64, INT64], "strings, starts and counts")
        return ArrayType(STRING, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Array:
        strings, *numbers = arrays
        return _of_each(
            lambda item, start, count: encoded(item)[start : start + count],
            STRING,
            strings,
            *(np.maximum(each, 0) for each in numbers),
        )


@record
class Octets(Op):
    """The first `width` bytes of each string along a new last axis, with zeros after its end."""

    kind = "octets"
    takes_strings = True
    width: Size

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == STRING, "strings")
        return ArrayType(UINT8, (*inputs[0].shape, self.width))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.width,))

    def evaluate(self, *arrays: Any) -> Array:
        (width,), (strings,) = ints([self.width]), arrays
        rows = (encoded(item)[:width].ljust(width, b"\0") for item in strings.flat)
        return np.frombuffer(b"".join(rows), UINT8).reshape(*strings.shape, width)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*inputs)


length, is_text, fingerprint, substring = Length(), IsText(), Fingerprint(), Substring()


def as_bytes(strings: Node) -> Node:
    """Each str as its UTF-8 bytes."""
    return substring(strings, constant(0, INT64), length(strings))
