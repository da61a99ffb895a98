"""The steps of a plan: fused kernels, matrix products, and single ops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._schedule.loops import Element, Index, Lookup, Loop


class Write(NamedTuple):
    """Puts one element into the buffer of `target`, in every iteration of `loop`."""

    target: Node
    at: Index
    value: Element
    loop: Loop
    combine: str = "set"


class Recipe(NamedTuple):
    """What an element is computed from, and for a reduction, the loops that it runs over."""

    operands: Sequence[Element]
    loops: Sequence[Loop] = ()
    lookups: Sequence[Lookup] = ()


@dataclass(eq=False)
class Step:
    """A part of a plan. An instance of this class itself runs one op that does not fuse."""

    node: Node
    """The last of the nodes that it makes."""
    stage: int
    """Counted from the end of the plan: a step only waits for steps of higher stages."""
    reads: dict[Node, None] = field(default_factory=dict)
    """The nodes whose buffers it needs."""
    after: list[Step] = field(default_factory=list)
    """Steps that must come first, besides those that make what it reads."""


@dataclass(eq=False)
class CopyOnWrite(Step):
    """Gives an update the buffer that it changes, or a copy if the old value is still needed."""

    is_border_enough: bool = False
    """Whether a copy can leave out the block that the update writes."""


@dataclass(eq=False)
class Kernel(Step):
    """Fused work: a tree of loops, and the elements that are computed and written in them."""

    root: Loop = field(default_factory=Loop)
    targets: list[Node] = field(default_factory=list)
    """The nodes that it writes all or part of. An empty one has no `writes`."""
    writes: list[Write] = field(default_factory=list)
    recipes: dict[Element, Recipe] = field(default_factory=dict)
    """The elements that it computes. Any other is loaded from its node's buffer."""
    aliases: dict[Node, Node] = field(default_factory=dict)
    """Nodes to load from the buffer of the update that took theirs over."""
    is_ordered: bool = False
    """Whether two iterations may write one place, so that they must run in order."""
    is_packing: bool = False
    """Whether it runs on blocks of a product's operand, and perhaps more than once on each."""
    loads: dict[Node, Collection[Index]] = field(default_factory=dict)
    """The elements that it loads."""
    lookups: dict[tuple[Element, Size], Lookup] = field(default_factory=dict)

    def lookup(self, element: Element, size: Size, user: Node) -> Lookup:
        return self.lookups.setdefault((element, size), Lookup(element, size, user))

    def innermost(self, index: Index) -> Loop:
        """The loop in which an element at this index would be computed."""
        loops = [self.root]
        for symbol in sizes.symbols(*index):
            if isinstance(symbol, Lookup):
                loops.append(self.innermost(symbol.element.at))
            elif isinstance(symbol, Loop):
                loops.append(symbol)
        return max(loops, key=lambda loop: len(loop.nest))


class Packing(NamedTuple):
    """The kernel that computes the elements of one operand of a product."""

    kernel: Kernel
    element: Element
    loops: Sequence[Sequence[Loop]]
    """For each axis of the operand, the nested loops that run through it."""
    is_transposed: bool


@dataclass(eq=False)
class MatMulStep(Step):
    """A matrix product with its packing kernels and epilogue, whose reads count as its own."""

    operands: list[Packing] = field(default_factory=list)
    epilogue: Kernel | None = None
    is_symmetric: bool = False
    """Whether one triangle is computed, and then mirrored."""


def computed(step: Step) -> list[Node]:
    """The nodes whose work a step does."""
    if isinstance(step, Kernel):
        return [*step.targets, *(element.node for element in step.recipes)]
    if isinstance(step, MatMulStep):
        parts = [*(each.kernel for each in step.operands), step.epilogue]
        return [step.node, *(node for part in parts if part for node in computed(part))]
    return [step.node]
