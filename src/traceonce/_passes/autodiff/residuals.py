"""Chooses the residuals that a loop's forward pass saves. The backward pass recomputes the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import SMALL, TYPICAL_SIZE, Size
from traceonce._ir.ops.contraction import Bilinear, MatMul
from traceonce._ir.ops.elementwise import Extent, Pointwise

_LARGE = 4096


def choose_residuals(
    step: Graph, captured: Collection[Node], carried: Collection[Node], backward: Iterable[Node]
) -> list[Node]:
    """The nodes of one backward step that the forward pass has to save.

    The `carried` parameters exist only in the forward pass, and the `backward` ones only after it.
    Carries are saved, except where the step needs only a small part or summary of a large one.
    """
    late = set(backward)
    # For each value that depends on residuals, the size of the largest of them.
    residual_size = {node: elements(node) for node in carried}
    stops = set(carried)
    for node in step.nodes:
        if not late.isdisjoint(node.dependencies):
            late.add(node)
        elif needs := [residual_size[each] for each in node.dependencies if each in residual_size]:
            residual_size[node] = largest = max(needs)
            if _can_be_stored(node, captured):
                size = elements(node)
                if _is_costly(node) or largest > max(SMALL, 2 * size):
                    residual_size[node] = size
                    stops.add(node)
    read = [node for node in _reached(step.results, stops) if node in stops]

    # A part need not be stored if its whole is stored anyway.
    residuals, missing = [], set(carried).difference(read)
    for node in ancestors(read):
        is_missing = not missing.isdisjoint(node.dependencies)
        if node in read and (is_missing or node in carried or _is_costly(node)):
            residuals.append(node)
        elif is_missing:
            missing.add(node)
    return residuals


def furthest_residual(
    step: Graph, captured: Collection[Node], saved: list[Node], backward: Iterable[Node]
) -> list[Node]:
    """The `saved` nodes, or in their place the one large value through which the step uses them.

    If that is no larger, the forward kernel writes it in passing, and nothing is recomputed.
    """
    late, early = set(backward), set(saved)
    used = set(step.results)
    for node in step.nodes:
        if not late.isdisjoint(node.dependencies):
            late.add(node)
            used.update(node.dependencies)
        elif not early.isdisjoint(node.dependencies):
            early.add(node)
    match list(used & early):
        case [only] if isinstance(only.op, Pointwise) and _can_be_stored(only, captured):
            if only.dtype.kind == "f" and _LARGE <= _bytes(only) <= sum(map(_bytes, saved)):
                return [only]
    return saved


def _bytes(node: Node) -> int:
    return elements(node) * node.dtype.itemsize


def counted_size(count: Node) -> Size:
    """A count as a dimension. It needs no check, on which a `try` around it would branch."""
    return as_size(Extent()(from_size(sizes.maximum(as_size(count), 0))))


def elements(node: Node) -> int:
    """Roughly how many elements a value has."""
    return estimate(sizes.product(node.shape))


def estimate(size: sizes.Size) -> int:
    """A number for a symbolic size, for cost estimates."""
    typical = sizes.substitute(size, lambda symbol: TYPICAL_SIZE)
    return typical if isinstance(typical, int) else TYPICAL_SIZE


def _reached(roots: Iterable[Node], stops: set[Node]) -> set[Node]:
    """The roots, and all the nodes that computing them reads when `stops` are given."""
    roots = set(roots)
    return roots.union(*(node.dependencies for node in ancestors(roots, known=stops)))


def _can_be_stored(node: Node, captured: Collection[Node]) -> bool:
    if isinstance(node.type, tuple) or node.nonnegative or node.is_buffer:
        return False
    return all(symbol in captured for symbol in symbols_of(node.shape))


def _is_costly(node: Node) -> bool:
    if not isinstance(node.op, MatMul):
        return isinstance(node.op, Bilinear)
    return estimate(node.inputs[0].shape[-1]) > SMALL
