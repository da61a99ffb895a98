"""Values whose derivative comes from the user's rule.

The user's function is traced in the open, like any other code, and its outputs then pass through
these ops. So it is fused and batched as usual, its effects run once, and a rule can read its
intermediate values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.shaping import batch_all
from traceonce._records import record

Item = TypeVar("Item")


@record
class Overridden(Op):
    """Output `position` of one call of a function with a custom rule.

    The inputs are all its outputs, its arguments, the other floats that the outputs depend on,
    and then the values that the rule captures.
    """

    takes_strings = True
    label: str
    position: int
    outputs: int
    arguments: int
    hidden: int
    maps: tuple[tuple[bool, ...], ...]
    """For each map around the call, outermost first, which inputs have its axis.

    The rule stays as it is for one element, since batching one that refers to itself would not end.
    """

    def split(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Split a sequence with one item for each input into the four groups above."""
        first, second = self.outputs, self.outputs + self.arguments
        third = second + self.hidden
        return [items[:first], items[first:second], items[second:third], items[third:]]

    def infer(self, *inputs: Node) -> ArrayType:
        counts = (self.outputs, self.arguments, self.hidden)
        self.expect(min(counts) >= 0 and sum(counts) <= len(inputs), "more inputs")
        self.expect(0 <= self.position < self.outputs, "a position among the outputs")
        self.expect(all(len(flags) == len(inputs) for flags in self.maps), "a flag for each input")
        for position, node in enumerate(inputs):
            axes = sum(flags[position] for flags in self.maps)
            self.expect(axes <= node.rank, "an axis for each map")
            self.expect(axes == len(self.maps) or position >= self.outputs, "mapped outputs")
        return inputs[self.position].array_type

    def expect_operands(
        self, parameters: Sequence[Node], inputs: Sequence[Node], at: Sequence[int]
    ) -> None:
        """Check that a graph's parameters take one element of the inputs `at` some positions."""
        given = [(inputs[k].dtype, inputs[k].rank - sum(x[k] for x in self.maps)) for k in at]
        self.expect(
            [(x.dtype, x.rank) for x in parameters] == given, "a graph that fits its inputs"
        )

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[self.position]

    def decompose(self, *inputs: Node) -> Node:
        return inputs[self.position]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [cotangent if at == self.position else None for at in range(len(linear))]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        outputs = batch_all(count, inputs[: self.outputs], batched[: self.outputs])
        flags = (*[True] * self.outputs, *batched[self.outputs :])
        op = dataclasses.replace(self, maps=(flags, *self.maps))
        return op(*outputs, *inputs[self.outputs :])


@record
class Custom(Overridden):
    """An output with a custom derivative, whose `rule` is a graph.

    The rule takes the captured values, the arguments, the outputs, and then the arguments'
    tangents, or the outputs' cotangents if `reverse` is set.
    """

    kind = "custom"
    rule: Graph
    reverse: bool


@record
class Recurrence(Overridden):
    """A recursive call inside a rule: it refers to the enclosing `Custom` with the same label."""

    kind = "recurrence"

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        raise NoRule(
            f"{self.label} has no derivative of this order: its rule differentiates it, or keeps "
            "calling it with new shapes or constants. Pass what changes as a traced float"
        )
