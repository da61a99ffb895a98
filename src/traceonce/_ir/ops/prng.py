"""Counter-based random numbers: the counter, and the Threefry cipher that turns it into bits."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import DTYPES, ArrayType
from traceonce._ir.ops.elementwise import Pointwise, common_shape, convert
from traceonce._ir.ops.shaping import ints, only
from traceonce._records import record

COUNTER = DTYPES["uint64"]
Word = TypeVar("Word", bound=Any)

_ROUNDS = 20
_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_PARITY = 0x1BD11BDAA9FC1A22


@record
class Advance(Pointwise):
    """Adds `steps` to a random counter.

    Unlike a plain add, it says that the values only have to be distinct, so a map may give each
    element its own range and need not run in order.
    """

    kind = "advance"
    steps: Size

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == COUNTER, "a uint64")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        return np.add(arrays[0], np.uint64(ints([self.steps])[0] % 2**64))

    def decompose(self, *inputs: Node) -> Node:
        return inputs[0] + convert(from_size(self.steps), COUNTER)


@record
class Threefry(Pointwise):
    """One of the two words that `threefry` gives. After lowering they share their rounds."""

    kind = "threefry"
    cost = 80
    word: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect([node.dtype for node in inputs] == [COUNTER] * 4, "four uint64s")
        self.expect(self.word in (0, 1), "the first word or the second")
        return ArrayType(COUNTER, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        return threefry(*arrays)[self.word]

    def decompose(self, *inputs: Node) -> Node:
        low_key, high_key, first, second = inputs
        return threefry(low_key, high_key, first, second)[self.word]


def threefry(low_key: Word, high_key: Word, first: Word, second: Word) -> tuple[Word, Word]:
    """Threefry-2x64 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).

    Takes nodes or arrays. It needs only adds, rotations and xors, so it vectorises anywhere.
    """
    keys = (low_key, high_key, low_key ^ high_key ^ _PARITY)
    first, second = first + keys[0], second + keys[1]
    for number in range(_ROUNDS):
        bits = _ROTATIONS[number % 8]
        first = first + second
        second = ((second << bits) | (second >> (64 - bits))) ^ first
        if number % 4 == 3:
            turn = number // 4 + 1
            first, second = first + keys[turn % 3], second + (keys[(turn + 1) % 3] + turn)
    return first, second
