"""Keeps the derivative by a variable connected across assignments to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.elementwise import Pointwise, common_shape
from traceonce._ir.ops.shaping import broadcast
from traceonce._records import record


@record
class Tied(Pointwise):
    """The first input, with the sum of both inputs' tangents.

    The derivative by the second input is then the sum of those by every value that is tied to it.
    """

    kind = "tied"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype, "two of one dtype")
        return ArrayType(inputs[0].dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        return np.broadcast_arrays(*arrays)[0]

    def decompose(self, *inputs: Node) -> Node:
        return broadcast(inputs[0], common_shape(self, inputs))

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        first, *others = (each for each in tangents if each is not None)
        return broadcast(sum(others, first), node.shape)
