"""The position of a random generator in its stream."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._graph.leaves import from_size
from traceonce._graph.node import Node
from traceonce._graph.sizes import Size
from traceonce._graph.types import DTYPES, ArrayType
from traceonce._ops.elementwise import Pointwise, convert
from traceonce._ops.shaping import ints, only

COUNTER = DTYPES["uint64"]


@dataclass(frozen=True)
class Advance(Pointwise):
    """Adds to a counter whose values only have to differ, so a map need not take turns with it."""

    kind = "advance"
    steps: Size

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == COUNTER, "a uint64")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        return np.add(arrays[0], np.uint64(ints([self.steps])[0] % 2**64))

    def decompose(self, *inputs: Node) -> Node:
        return inputs[0] + convert(from_size(self.steps), COUNTER)
