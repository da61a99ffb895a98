"""The ops that every graph needs: parameters, constants, sizes as values, and tuple projection."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import OVERFLOW, Failed, Failure
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.strings import PackedStrings, as_strings
from traceonce._ir.graph.types import DTYPES, ELEMENTS, INT64, SIZE, Array, ArrayType, dtype_name
from traceonce._records import record


@record
class Parameter(Op):
    """An input of a graph. Parameters compare by identity, so two of one type are never merged.

    A dimension is an int64 that is never negative. A whole program is not passed its dimensions,
    but reads them from the shapes of its other parameters.
    """

    kind = "parameter"
    takes_buffers = True
    type: ArrayType
    is_dimension: bool = False
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs and self.type.dtype in ELEMENTS.values(), "a supported dtype")
        self.expect(not self.is_dimension or self.type == SIZE, "a dimension to be an int64")
        return self.type


@record
class Constant(Op):
    """A read-only array in C order. Constants are compared by their bits, so -0.0 is not 0.0."""

    kind = "constant"
    value: Array

    @functools.cached_property
    def content(self) -> tuple[str, tuple[int, ...], bytes]:
        value = self.value
        if value.dtype.hasobject:
            parts = b"".join(part.tobytes() for part in PackedStrings.of(value))
            return (value.dtype.str, value.shape, hashlib.sha256(parts).digest())
        bits = value.tobytes() if value.size <= 8 else hashlib.sha256(value.data).digest()
        return (value.dtype.str, value.shape, bits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.content == other.content

    def __hash__(self) -> int:
        return hash(self.content)

    def infer(self, *inputs: Node) -> ArrayType:
        value = self.value
        self.expect(not inputs and value.dtype in ELEMENTS.values(), "a supported dtype")
        self.expect(value.flags.c_contiguous and value.flags.aligned, "an array in C order")
        return ArrayType(value.dtype, value.shape)

    def evaluate(self, *arrays: Any) -> Array:
        return self.value


@record
class SizeValue(Op):
    """A size as an int64 scalar. Like Python's ints, and unlike NumPy's, it never wraps around."""

    kind = "size"
    size: Size

    @property
    def failure(self) -> Failure:
        return OVERFLOW

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs, "no inputs")
        return SIZE

    def evaluate(self, *arrays: Any) -> np.int64:
        assert isinstance(self.size, int)
        if not _fits(self.size):
            raise Failed
        return np.int64(self.size)


@record
class Result(Op):
    """Selects one result of an op that has several."""

    kind = "result"
    takes_buffers = True
    position: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 1 and isinstance(inputs[0].type, tuple), "a tuple")
        self.expect(0 <= self.position < len(inputs[0].types), "a position inside the tuple")
        return inputs[0].types[self.position]

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0][self.position]


@record
class Bundle(Op):
    """A tuple of nodes, which a rule returns in place of an op with several results.

    Each `Result` of it folds to one input, so no finished graph holds a bundle.
    """

    name = "bundle"
    takes_strings = takes_buffers = True

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        return tuple(node.array_type for node in inputs)


def parameter(type: ArrayType) -> Node:
    return Parameter(type)()


def dimension() -> Node:
    return Parameter(SIZE, is_dimension=True)()


def constant(value: Any, dtype: DTypeLike | None = None) -> Node:
    """A node that holds a copy of `value`."""
    with np.errstate(over="ignore"):
        array = np.array(value, dtype, order="C")
    array = as_strings(array) if array.dtype.hasobject else array
    array = array.astype(DTYPES.get(dtype_name(array.dtype), array.dtype), copy=False)
    array.flags.writeable = False
    return Constant(array)()


def literal(node: Node) -> Any:
    """The value of a scalar constant as a Python number, or None for any other node."""
    return node.op.value.item() if isinstance(node.op, Constant) and not node.rank else None


def results(node: Node) -> list[Node]:
    """The node itself as a list, or a node for each result if it has several."""
    if isinstance(node.op, Bundle):
        return list(node.inputs)
    if isinstance(node.type, tuple):
        return [Result(position)(node) for position in range(len(node.type))]
    return [node]


def as_size(node: Node) -> Size:
    """An int64 scalar as a size."""
    node.op.expect(node.type == SIZE, "a size to be an int64 scalar")
    if isinstance(node.op, SizeValue):
        return node.op.size
    return int(node.op.value) if isinstance(node.op, Constant) else sizes.of(node)


def from_size(size: Size) -> Node:
    """A size as an int64 scalar."""
    if isinstance(size, int) and _fits(size):
        return constant(size, INT64)
    factor = sizes.as_factor(size)
    return factor if isinstance(factor, Node) else SizeValue(size)()


def _fits(number: int) -> bool:
    return -(2**63) <= number < 2**63
