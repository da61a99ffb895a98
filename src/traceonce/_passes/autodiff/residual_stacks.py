"""Finds the stacks that only pass from one scan to another, and judges when they take too much.

Reverse mode makes such stacks: a forward loop stores residuals, and a backward loop reads them.
`checkpointing.py` then keeps only a block of their rows at a time.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Parameter, Result, as_size
from traceonce._ir.graph.graph import Graph, ancestors, subgraphs
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Control, Scan, While, row_type
from traceonce._ir.ops.effects.draws import has_replay
from traceonce._ir.ops.elementwise import Extent
from traceonce._passes.autodiff.effects import without_effects
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, map_subgraphs
from traceonce._passes.simplify.dead_code import Narrowed, narrowed_to

BUDGET = 256 << 20
"""The most bytes that the stacks of one loop take before they are checkpointed."""
LEAST_RATIO = 16
"""Stacks must be this many times the size of a checkpoint, for checkpoints to halve the memory."""


class OverBudget(Exception):
    """A program that has no checkpoints found that it needs them. It has changed nothing."""


class Chain(NamedTuple):
    """Scans of one length that hand stacks on to each other: two for a gradient, and more after."""

    scans: list[Node]
    stacks: set[Node]
    replays: dict[Node, Narrowed]
    """For each scan that makes some of the stacks, the part of it that does so."""
    total_bytes: Size
    state_bytes: Size
    """The size of one checkpoint."""

    @property
    def excess(self) -> Size:
        """A size that is positive if the stacks should be checkpointed."""
        return self.total_bytes - sizes.maximum(BUDGET, LEAST_RATIO * self.state_bytes)


def find_chains(graph: Graph) -> Iterator[Chain]:
    """The chains among a graph's own nodes, except those that are sure to be within the budget."""
    readers = _readers(graph)
    if _is_within_budget(sum(_bytes(stack.array_type) for stack in readers)):
        return
    made: dict[Node, list[Node]] = collections.defaultdict(list)
    for stack in readers:
        made[stack.inputs[0]].append(stack)
    replays = {scan: each for scan, stacks in made.items() if (each := _replay(scan, stacks))}
    linked: dict[Node, frozenset[Node]] = {}
    for scan in replays:
        members = [scan, *(reader for stack in made[scan] for reader in readers[stack])]
        joined = frozenset(members).union(*(linked.get(each, ()) for each in members))
        linked.update(dict.fromkeys(joined, joined))
    for group in dict.fromkeys(linked[node] for node in graph.nodes if node in linked):
        scans = sorted(group, key=lambda node: node.serial)
        own = {scan: replays[scan] for scan in scans if scan in replays}
        stacks = {stack for scan in own for stack in made[scan]}
        state = (node for scan, replay in own.items() for node in carries_of(scan, replay))
        total = sum(_bytes(stack.array_type) for stack in stacks)
        chain = Chain(scans, stacks, own, total, sum(_bytes(node.array_type) for node in state))
        if not _is_within_budget(total) and not sizes.is_nonnegative(-chain.excess):
            yield chain


def carries_of(scan: Node, replay: Narrowed) -> list[Node]:
    """The initial values of the carries that a replay needs."""
    assert isinstance(replay.op, Scan)
    return [scan.inputs[at] for at in replay.op.split(replay.inputs)[1]]


def row_bytes(chain: Chain) -> Size:
    return sum(_bytes(row_type(stack)) for stack in chain.stacks)


def _bytes(type: ArrayType) -> Size:
    return sizes.product(type.shape) * type.dtype.itemsize


def _is_within_budget(total: Size) -> bool:
    return isinstance(total, int) and total <= BUDGET


def _readers(graph: Graph) -> dict[Node, list[Node]]:
    """Each stack of a scan that only other scans read, row by row, with those scans."""
    readers: dict[Node, list[Node]] = collections.defaultdict(list)
    whole = set(graph.results)
    for node in graph.nodes:
        if isinstance(node.op, Scan):
            captured, carried, sliced = node.op.split(node.inputs)
            whole.update(captured, carried)
            for each in sliced:
                readers[each].append(node)
        else:
            whole.update(node.inputs)
    return {node: scans for node, scans in readers.items() if _is_stack(node) and node not in whole}


def _is_stack(node: Node) -> bool:
    if not isinstance(node.op, Result) or not isinstance(source := node.inputs[0].op, Scan):
        return False
    return node.op.position >= source.carries


def _replay(scan: Node, stacks: Sequence[Node]) -> Narrowed | None:
    """The part of a scan that makes some stacks, or None if it cannot run again from a copy."""
    assert isinstance(scan.op, Scan)
    pure = Node(map_subgraphs(scan.op, without_effects), scan.inputs, scan.type, scan.scope, None)
    replay = narrowed_to(pure, [each.op.position for each in stacks if isinstance(each.op, Result)])
    (body,) = subgraphs(replay.op)
    # Draws are logged only in a program that was known to replay them.
    if body.has_effect or (has_replay(body) and not has_replay(scan.op.body)):
        return None
    return None if any(node.is_buffer for node in carries_of(scan, replay)) else replay


class CallSizes:
    """Expresses the sizes of a graph, at any depth, by values that are known when a call starts."""

    def __init__(self, outer: Mapping[Node, Size | None] | None = None) -> None:
        self._outer = outer
        """The size that each captured parameter holds. It is None for the whole program."""

    @property
    def is_outermost(self) -> bool:
        return self._outer is None

    def inside(self, node: Node, graph: Graph) -> CallSizes:
        """The same for a graph of a control op."""
        op = node.op
        captured = op.split(node.inputs)[0] if hasattr(op, "split") else node.inputs[:-1]
        pairs = zip(graph.parameters, captured, strict=False)
        integers = ((own, x) for own, x in pairs if not x.rank and x.dtype.name == "int64")
        return CallSizes({own: self.of(as_size(value)) for own, value in integers})

    def of(self, size: Size) -> Size | None:
        """The size in the whole program's scalars, or None if it depends on data or on a loop."""
        known = {symbol: self._of_symbol(symbol) for symbol in symbols_of([size])}
        values = {symbol: value for symbol, value in known.items() if value is not None}
        return sizes.substitute(size, values.__getitem__) if len(values) == len(known) else None

    def _of_symbol(self, node: Node) -> Size | None:
        if isinstance(node.op, Extent):
            return self.of(as_size(node.inputs[0]))
        if self._outer is not None:
            return self._outer.get(node)
        return sizes.of(node) if all(map(_is_scalar_arithmetic, ancestors([node]))) else None


def _is_scalar_arithmetic(node: Node) -> bool:
    is_scalar = isinstance(node.type, ArrayType) and not node.rank and not node.is_string
    return is_scalar and not node.op.has_effect and not isinstance(node.op, Control)


def is_counted(size: Size) -> bool:
    """Whether a size comes from a while loop."""
    return any(isinstance(node.op, While) for node in ancestors(symbols_of([size])))


def excesses(graph: Graph, known: CallSizes | None = None) -> list[Size]:
    """The excess of each chain, at any depth, that only a call's sizes and scalars decide."""
    known = known or CallSizes()
    found = [known.of(chain.excess) for chain in find_chains(graph)]
    for node in graph.nodes:
        for inner in subgraphs(node.op) if type(node.op) in LOOPS_AND_BRANCHES else ():
            found += excesses(inner, known.inside(node, inner))
    return [size for size in dict.fromkeys(found) if isinstance(size, sizes.Polynomial)]


def parameters_of(excess: Sequence[Size]) -> list[Node]:
    """The program's parameters that some excesses depend on."""
    return [node for node in ancestors(symbols_of(excess)) if isinstance(node.op, Parameter)]
