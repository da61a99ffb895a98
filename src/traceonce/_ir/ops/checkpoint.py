"""The marks of `to.checkpoint`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import FLAG, ArrayType, is_inexact
from traceonce._ir.ops.elementwise import PassThrough
from traceonce._records import record


@record
class Checkpointed(Op):
    """A condition that is always true, which simplifying does not know.

    A checkpoint is a branch on it, since reverse mode runs a branch again and stores only what that
    reads. Lowering inlines the forward branch. The one that `is_recomputed` stays a branch.
    """

    kind = "checkpointed"
    is_recomputed: bool

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(not inputs, "no inputs")
        return FLAG

    def evaluate(self, *arrays: Any) -> Any:
        return np.True_

    def decompose(self, *inputs: Node) -> Node | None:
        return None if self.is_recomputed else constant(True)


@record
class Barrier(PassThrough):
    """An identity on the inputs of a recomputed branch, which lasts to the end of lowering.

    Without it, interning would find that branch's values in the forward pass, and keep those.
    """

    kind = "optimization_barrier"

    def decompose(self, *inputs: Node) -> None:
        return None


def behind_barrier(node: Node) -> Node:
    return Barrier()(node) if is_inexact(node.dtype) and not node.is_buffer else node
