"""Square-root checkpointing of long loops (Griewank, 1992; Chen et al., 2016).

Each scan of a chain (see `residual_stacks.py`) becomes a loop over blocks of its iterations.
One that made stacks now keeps just its carries at the start of each block. One that read them first
recomputes a block of their rows from those checkpoints.

This runs on finished programs, so derivatives, maps and saved files see only the plain loops.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.closures import is_progression
from traceonce._ir.graph.core_ops import Result, as_size, from_size, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import Nodes, Scan, scan
from traceonce._ir.ops.elementwise import (
    Elementwise,
    Extent,
    Require,
    convert,
    maximum,
    sqrt,
    where,
)
from traceonce._ir.ops.shaping import Iota, UpdateSlice, full, slice_axis
from traceonce._passes.autodiff.residual_stacks import (
    CallSizes,
    Chain,
    OverBudget,
    find_chains,
    is_counted,
    row_bytes,
)
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, map_subgraphs

_TINY_ROW = 256
"""Where data decides the length, rows of so few bytes are not worth more code in every program."""

_FITS = Require(OverBudget, "a loop needs checkpoints")


def checkpoint_loops(
    graph: Graph, *, is_long: bool, may_retry: bool = False, known: CallSizes | None = None
) -> Graph:
    """The graph with checkpoints in the loops that may pass the budget, or itself if none may.

    Where a call's sizes and scalars decide that (see `excesses`), they are added only if the
    call `is_long`. Where data does, and the caller `may_retry` a call as a long one, the loop gets
    only a check that raises `OverBudget`.
    """
    here = known or CallSizes()

    def with_checkpoints(node: Node) -> Op:
        def inner(body: Graph) -> Graph:
            inside = here.inside(node, body)
            return checkpoint_loops(body, is_long=is_long, may_retry=may_retry, known=inside)

        return map_subgraphs(node.op, inner)

    ops = {n: with_checkpoints(n) for n in graph.nodes if type(n.op) in LOOPS_AND_BRANCHES}
    chains, checked = _choose(graph, here, is_long, may_retry)
    if not chains and not checked and all(op is node.op for node, op in ops.items()):
        return graph

    def build(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))
        blocked = {node: each for each in (_Blocks(c, copy) for c in chains) for node in each.scans}
        picked: dict[Node, list[Node]] = {node: [] for node in blocked}
        for node in graph.nodes:
            if isinstance(node.op, Result) and node.inputs[0] in blocked:
                picked[node.inputs[0]].append(node)
        for node in graph.nodes:
            current_trace().origin = node.origin
            op = ops.get(node, node.op).map_sizes(copy.size)
            if node in blocked:
                assert isinstance(op, Scan)
                blocked[node].add(node, op, picked[node])
            elif not (isinstance(op, Result) and node.inputs[0] in blocked):
                inputs = [copy[each] for each in node.inputs]
                if node in checked:
                    at, excess = checked[node]
                    inputs[at] = _FITS(inputs[at], from_size(copy.size(excess)) <= 0)
                copy[node] = copy_node(op, inputs)
        return [copy[node] for node in graph.results]

    return rebuild(graph, build)


def _choose(
    graph: Graph, known: CallSizes, is_long: bool, may_retry: bool
) -> tuple[list[Chain], dict[Node, tuple[int, Size]]]:
    """The chains to rewrite, and the scans to check, each with an input to do it on and a size."""
    chains, checked = [], {}
    for chain in find_chains(graph):
        is_tiny = isinstance(row := row_bytes(chain), int) and row <= _TINY_ROW
        if (excess := known.of(chain.excess)) is not None:
            is_wanted = excess > 0 if isinstance(excess, int) else is_long
        elif not known.is_outermost and (is_tiny or not is_counted(chain.total_bytes)):
            is_wanted = False  # An inner loop that may be part of a nest is left as it is.
        elif may_retry and not is_long and (at := _needed_carry(chain)) is not None:
            is_wanted, checked[chain.scans[0]] = False, (at, chain.excess)
        else:
            is_wanted = is_long or not is_tiny
        chains += [chain] if is_wanted else []
    return chains, checked


def _needed_carry(chain: Chain) -> int | None:
    """The position of an input that the first scan must have before it makes its stacks."""
    replay = chain.replays[chain.scans[0]]
    assert isinstance(replay.op, Scan)
    return next(iter(replay.op.split(replay.inputs)[1]), None)


def _block_count(excess: Size, total_bytes: Size, checkpoint_bytes: Size) -> Size:
    """The number of blocks at which the checkpoints take as much memory as one block's rows."""
    if isinstance(total_bytes, int) and isinstance(checkpoint_bytes, int):
        return math.isqrt(total_bytes // max(checkpoint_bytes, 1))
    total, each = (convert(from_size(size), FLOAT64) for size in (total_bytes, checkpoint_bytes))
    count = convert(sqrt(total / maximum(each, 1)), INT64)
    return as_size(Extent()(where(from_size(excess) > 0, maximum(count, 1), 1)))


class _Blocks:
    """Copies the scans of one chain into the current trace, each as a loop over blocks."""

    def __init__(self, chain: Chain, copy: NodeMap) -> None:
        self.scans, self._chain, self._copy = chain.scans, chain, copy
        self._checkpoints: dict[Node, list[Node]] = {}
        """For each scan so far, the carries that its replay needs, stacked over the blocks."""

    def add(self, node: Node, op: Scan, picked: Nodes) -> None:
        """Copy one scan, and map the nodes that pick its results."""
        chain, copy = self._chain, self._copy
        checkpoint_bytes = sizes.maximum(chain.state_bytes, row_bytes(chain))
        count = _block_count(*map(copy.size, (chain.excess, chain.total_bytes, checkpoint_bytes)))
        wanted = {
            each.op.position: each
            for each in picked
            if isinstance(each.op, Result) and each not in chain.stacks
        }
        stacked = [at for at in wanted if at >= op.carries]
        replay = chain.replays.get(node)
        kept = [at for at in replay.results if at < op.carries] if replay else []
        captured, carried, sliced = op.split(node.inputs)
        earlier = [each for stacks in self._checkpoints.values() for each in stacks]

        def one_block(state: list[Node], rows: list[Node]) -> list[Node]:
            block, remaining = as_size(rows[0]), iter(rows[1:])
            start = block * op.length // count
            length = (block + 1) * op.length // count - start
            if not wanted:  # No checkpoint follows the last block.
                length *= sizes.minimum(block if op.reverse else count - 1 - block, 1)
            states = {at: [next(remaining) for _ in xs] for at, xs in self._checkpoints.items()}
            inputs = [*(copy[each] for each in captured), *state[: op.carries]]
            inputs += _Block(chain, copy, states, start, length).rows(sliced)
            made = results(dataclasses.replace(op, length=length)(*inputs))
            filled = [
                UpdateSlice((start, *(0,) * (x.rank - 1)), (1,) * x.rank)(x, made[at])
                for x, at in zip(state[op.carries :], stacked, strict=True)
            ]
            return [*made[: op.carries], *filled, *(state[at] for at in kept)]

        types = (copy.type(node.types[at]) for at in stacked)
        initial = [*(copy[each] for each in carried), *(full(t.shape, 0, t.dtype) for t in types)]
        made = scan(one_block, initial, [Iota(count)(), *earlier], count, op.reverse)
        self._checkpoints[node] = made[len(initial) :]
        for at, each in wanted.items():
            copy[each] = made[at if at < op.carries else op.carries + stacked.index(at)]


class _Block:
    """One block of the arrays that a chain's scans run along."""

    def __init__(
        self, chain: Chain, copy: NodeMap, states: dict[Node, list[Node]], start: Size, length: Size
    ) -> None:
        self._chain, self._copy, self._states = chain, copy, states
        self._start, self._length = start, length

    def rows(self, arrays: Sequence[Node]) -> list[Node]:
        return [
            self._recomputed(each) if each in self._chain.stacks else self._cut(self._copy[each])
            for each in arrays
        ]

    def _recomputed(self, stack: Node) -> Node:
        (source,) = stack.inputs
        replay, copy = self._chain.replays[source], self._copy
        assert isinstance(stack.op, Result) and isinstance(replay.op, Scan)
        captured, _, sliced = replay.op.split([source.inputs[at] for at in replay.inputs])
        op = dataclasses.replace(replay.op, length=self._length)
        with current_trace().at_origin(source.origin):
            made = op(*(copy[x] for x in captured), *self._states[source], *self.rows(sliced))
        return Result(replay.results.index(stack.op.position))(made)

    def _cut(self, array: Node) -> Node:
        # A loop's index has to stay affine, or its reads and writes could not be told apart.
        if isinstance(array.op, Iota):
            return Iota(self._length)() + from_size(self._start)
        if isinstance(array.op, Elementwise) and is_progression(array):
            return array.op(*(self._cut(x) if x.rank else x for x in array.inputs))
        return slice_axis(array, 0, self._start, self._length)
