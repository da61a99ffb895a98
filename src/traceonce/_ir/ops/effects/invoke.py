"""Calls a separately compiled program by address, so that one caller serves every callee."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import FLAG, SIZE, ArrayType
from traceonce._ir.ops.shaping import ints, valid_shape
from traceonce._records import record

CALLEES: weakref.WeakValueDictionary[int, Callable[..., Sequence[Any] | None]]
"""The callee at each address, for the interpreter. A callee returns None if a check fails."""
CALLEES = weakref.WeakValueDictionary()
"""What each address stands for, for the interpreter. A callee gives None if a check fails."""


@record
class Invoke(Op):
    """`Invoke(types)(address, *arguments)` gives whether the callee succeeded, then its results.

    If one of its checks fails, the results are zeros and the caller carries on.
    Nothing can verify an address, so this op has no `kind`, and no file can hold it.
    """

    name = "invoke"
    types: tuple[ArrayType, ...]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(bool(inputs) and inputs[0].type == SIZE, "an address first")
        return (FLAG, *self.types)

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return [each for type in self.types for each in valid_shape(type.shape)]

    def evaluate(self, *arrays: Any) -> list[Any]:
        returned = CALLEES[int(arrays[0])](*arrays[1:])
        if returned is None:
            return [np.False_, *(np.zeros(ints(type.shape), type.dtype) for type in self.types)]
        return [np.True_, *returned]
