"""Fusion for a grid, where a kernel is one nest of parallel loops with its reductions inside."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from traceonce._ir.graph.core_ops import Constant, Parameter, SizeValue
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import Zero
from traceonce._schedule import access
from traceonce._schedule.fusion import Planner, Wants
from traceonce._schedule.grids.limits import MOST_PARAMETERS
from traceonce._schedule.loops import Element, Index, Loop
from traceonce._schedule.steps import Kernel, Step

_MOST_WORDS = MOST_PARAMETERS - 24
"""The rest are for sizes."""
_FULL_WORDS = _MOST_WORDS - 32
"""One more op may bring a kernel that is this full near to that limit."""
_TABLE = 1 << 16


def plan(graph: Graph) -> list[Step]:
    """As the usual `plan`, for a graph from `for_kernels`. Scalar arithmetic stays on the host."""
    steps = _GridPlanner(graph).steps()
    kernels = (each for each in steps if isinstance(each, Kernel))
    if all(_words([*each.loads, *each.targets]) <= _MOST_WORDS for each in kernels):
        return steps
    return _NarrowPlanner(graph).steps()


def _words(operands: Iterable[Node]) -> int:
    """The arguments for some nodes. A scalar has a pointer and a value, unless it is constant."""
    return sum(1 if node.rank else 2 * (not isinstance(node.op, Constant)) for node in operands)


def _host_scalars(graph: Graph) -> set[Node]:
    """The scalars that come from parameters and constants alone, and so are not worth a kernel."""
    found: set[Node] = set()
    for node in (*graph.parameters, *graph.nodes):
        is_simple = isinstance(node.op, Parameter | Constant | SizeValue | Zero | Pointwise)
        if is_simple and not node.rank and found.issuperset(node.inputs):
            found.add(node)
    return found


class _GridPlanner(Planner):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._scalars = _host_scalars(graph)

    def _is_fusable(self, node: Node) -> bool:
        return super()._is_fusable(node) and node not in self._scalars

    def _must_store(self, node: Node, wants: Wants) -> bool:
        if isinstance(node.op, Reduce):
            # Each thread of the loops inside would repeat the whole reduction.
            for kernel, indices in wants.elements.items():
                at = next(iter(indices))
                domain, _ = access.reduced_domain(Element(node, at), self._analysis.collapsible)
                if domain.extents and any(_is_outer(kernel.innermost(x)) for x in indices):
                    return True
        return super()._must_store(node, wants)

    def _is_table(self, reduction: Node) -> bool:
        # With an open number of coordinates, points seem as large as their table of distances.
        is_large = self._analysis.count[reduction] >= _TABLE
        is_of_pairs = is_large and self._analysis.is_expanded(reduction.inputs[0])
        return is_of_pairs or super()._is_table(reduction)

    def _can_write_in(self, kernel: Kernel, loop: Loop) -> bool:
        return super()._can_write_in(kernel, loop) and not _is_outer(loop)


class _NarrowPlanner(_GridPlanner):
    """Keeps kernels' arguments few. It stores more than it must, not knowing what will be fused."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._operands: dict[Kernel, set[Node]] = collections.defaultdict(set)
        """What each kernel would be passed, if nothing more were fused into it."""

    def _must_store(self, node: Node, wants: Wants) -> bool:
        is_too_wide = len(node.inputs) > 1 and any(map(self._is_full, wants.elements))
        return is_too_wide or super()._must_store(node, wants)

    def _has_room(self, kernel: Kernel) -> bool:
        return super()._has_room(kernel) and not self._is_full(kernel)

    def _is_full(self, kernel: Kernel) -> bool:
        return _words([*self._operands[kernel], *kernel.targets]) >= _FULL_WORDS

    def _want(self, kernel: Kernel, element: Element, phase: int) -> None:
        super()._want(kernel, element, phase)
        self._operands[kernel].add(element.node)

    def _compute(self, kernel: Kernel, node: Node, indices: Iterable[Index], phase: int) -> None:
        self._operands[kernel].discard(node)
        super()._compute(kernel, node, indices, phase)


def _is_outer(loop: Loop) -> bool:
    """Whether a loop holds another that is spread over threads."""
    return any(not child.is_reduction for child in loop.children)
