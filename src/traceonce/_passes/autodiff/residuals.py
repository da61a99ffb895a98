"""Chooses what the forward run of a loop stores for the backward run, which recomputes the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import SMALL
from traceonce._ir.ops.contraction import Bilinear, MatMul

TYPICAL_SIZE = 1000


def choose_tape(
    step: Graph, captured: Collection[Node], carried: Collection[Node], backward: Iterable[Node]
) -> list[Node]:
    """The nodes of one backward step that have to come from a tape.

    The `carried` parameters exist only in the forward run, and the `backward` ones only after it.
    Carries are stored, except where the step needs only a small part or summary of a large one.
    """
    late = set(backward)
    # For each value that needs the tape, the size of the largest entry that it needs.
    bulk = {node: elements(node) for node in carried}
    stops = set(carried)
    for node in step.nodes:
        if not late.isdisjoint(node.dependencies):
            late.add(node)
        elif needs := [bulk[each] for each in node.dependencies if each in bulk]:
            bulk[node] = largest = max(needs)
            if _can_be_stored(node, captured):
                size = elements(node)
                if _is_costly(node) or largest > max(SMALL, 2 * size):
                    bulk[node] = size
                    stops.add(node)
    read = [node for node in _reached(step.results, stops) if node in stops]

    # A part need not be stored if its whole is stored anyway.
    tape, missing = [], set(carried).difference(read)
    for node in ancestors(read):
        is_missing = not missing.isdisjoint(node.dependencies)
        if node in read and (is_missing or node in carried or _is_costly(node)):
            tape.append(node)
        elif is_missing:
            missing.add(node)
    return tape


def elements(node: Node) -> int:
    """Roughly how many elements a value has."""
    return estimate(sizes.product(node.shape))


def estimate(size: sizes.Size) -> int:
    typical = sizes.substitute(size, lambda symbol: TYPICAL_SIZE)
    return typical if isinstance(typical, int) else TYPICAL_SIZE


def _reached(roots: Iterable[Node], stops: set[Node]) -> set[Node]:
    """The roots, and all that computing them reads when the stops are given."""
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
