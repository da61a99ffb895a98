"""Reading the bits of one dtype as another."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import DTYPES, ArrayType, DType
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import only
from traceonce._records import record


@record
class Reinterpret(Pointwise):
    """A bitcast between a float and an integer of the same width."""

    kind = "reinterpret"
    dtype: DType

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(self.dtype in DTYPES.values(), "a supported dtype")
        self.expect(self.dtype.itemsize == operand.dtype.itemsize, "dtypes of one width")
        kinds = {self.dtype.kind, operand.dtype.kind}
        self.expect(kinds in ({"f", "i"}, {"f", "u"}), "a float and an integer")
        return ArrayType(self.dtype, operand.shape)

    def evaluate(self, *arrays: Any) -> Any:
        return np.asarray(arrays[0]).view(self.dtype)
