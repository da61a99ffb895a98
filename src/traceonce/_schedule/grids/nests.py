"""Maps a loop of the graph to a grid: a thread takes an iteration, with all that is inside it.

As on the CPU, a nest never raises. It gives up, and the loop is run again another way.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import copy_node, inline, rebuild
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import TYPICAL_SIZE, Size, is_small
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.contraction import MatMul, summed_products
from traceonce._ir.ops.reductions import Cumulate
from traceonce._ir.ops.shaping import Concatenate
from traceonce._passes.rewriting import map_subgraphs
from traceonce._schedule.grids import nest_costs
from traceonce._schedule.grids.limits import SHARED_WORDS
from traceonce._schedule.grids.nest_costs import Way
from traceonce._schedule.nests import cleanup, inequalities, promotion
from traceonce._schedule.nests.builder import last_iteration
from traceonce._schedule.nests.dependence import is_invariant, written_arrays
from traceonce._schedule.nests.estimates import typical_length
from traceonce._schedule.nests.ordering import reorder
from traceonce._schedule.nests.parallelism import find_parallelism
from traceonce._schedule.nests.privatization import privatize
from traceonce._schedule.nests.raising import raise_loop
from traceonce._schedule.nests.statements import (
    Allocate,
    Array,
    Block,
    Branch,
    Check,
    Fold,
    Loop,
    Nest,
    NotScheduled,
    Scalar,
    access_of,
    blocks_of,
    loops_in,
    scalars_in,
    walk,
)
from traceonce._schedule.ops import JoinRows

LARGEST_PRIVATE = 64
"""A thread keeps a scratch array of up to so many elements to itself, and others in the pool."""
_LEAST_SPREAD = 48
"""A work group gains little from sharing fewer iterations."""


class GridNest(NamedTuple):
    """A nest's schedule. Its sizes are in the graph's symbols, so the host can compute them."""

    nest: Nest
    rows: dict[Loop, Size]
    """The loops whose iterations are dealt to threads, each with a bound on its extent."""
    split_points: list[Size]
    """The iterations of the root that need a launch of their own."""
    spread: dict[Loop, list[Loop]]
    """The loops inside those that a work group would share, each with all that it flattens."""
    scratch: dict[Way, dict[Array, Size]]
    """The arrays of which each worker needs a copy in the pool, with a bound on their elements."""
    costs: dict[Way, Size]
    """There is just one, if the choice does not depend on the sizes of a call."""
    has_open_loop: bool
    """Whether data decides the length of any loop."""


def map_loop(node: Node, unused: Container[int]) -> GridNest:
    """Raises `NotScheduled` if a loop cannot run in threads. Nothing reads its `unused` results."""
    node = Node(
        map_subgraphs(node.op, _for_threads), node.inputs, node.type, node.scope, node.origin
    )
    nest = _raised(node, unused)
    try:
        find_parallelism(nest, hoists_products=False)
        reorder(nest)
    except NotScheduled as reason:  # Its sums have been rewritten for threads.
        nest = _raised(node, unused)
        for loop in loops_in(nest.body):
            loop.obstacle = str(reason)
    rows = _rows(nest)
    # A work group has no part in the root's reductions.
    spread = {} if rows and nest.root.carries else dict(_spread([nest.root, *rows][-1].body))
    for loop in loops_in(nest.body):
        if loop in rows:
            nest.margins += loop.tests.margins
        elif loop not in spread:
            loop.reductions = []
    promotion.carry_recurrences(nest, nest.body)
    cleanup.tidy(nest)
    points = [_in_graph(each) for each in nest.root.tests.split_points] if rows else []
    scratch = {Way.THREADS: _scratch(nest, ()), Way.GROUPS: _scratch(nest, spread)}
    extents = (loop.extent for loop in loops_in(nest.body))
    is_open = any(
        x is None or any(y.kind != "counter" and _in_graph(y.size) is None for y in scalars_in(x))
        for x in extents
    )
    split_points = [each for each in points if each is not None]
    return GridNest(
        nest, rows, split_points, spread, scratch, _costs(node, nest, rows, spread), is_open
    )


def _costs(
    node: Node, nest: Nest, rows: dict[Loop, Size], spread: Container[Loop]
) -> dict[Way, Size]:
    found: dict[Way, Size] = {}
    for way, cost in nest_costs.costs(nest.root, rows, spread).items():
        # A size that only the device knows is taken to be typical.
        known = {x: _in_graph(x.size) for x in scalars_in(cost)}
        typical = {x: TYPICAL_SIZE if size is None else size for x, size in known.items()}
        found[way] = sizes.substitute(cost, typical.__getitem__)
    if Way.CPU in found:
        types = (type for each in (node, *node.inputs) for type in each.types)
        found[Way.CPU] += nest_costs.copying(
            sum(sizes.product(x.shape) * x.dtype.itemsize for x in types)
        )
    fixed = {way: cost for way, cost in found.items() if isinstance(cost, int)}
    return {min(fixed, key=fixed.__getitem__): 0} if len(fixed) == len(found) else found


def _spread(block: Block) -> Iterator[tuple[Loop, list[Loop]]]:
    """The outermost loops of a block that a work group can share."""
    for statement in block:
        chain = [statement] if isinstance(statement, Loop) and _can_spread(statement) else []
        while chain and (inner := _flattenable(chain[-1])) and inner.extent is not None:
            if inner.tests or not is_invariant(chain[0], inner.extent):
                break
            chain.append(inner)
        if chain and math.prod(map(typical_length, chain)) >= _LEAST_SPREAD:
            yield chain[0], chain
        else:
            for inner_block in blocks_of(statement):
                yield from _spread(inner_block)


def _can_spread(loop: Loop) -> bool:
    arrays = (each.array for each in walk(loop.body) if isinstance(each, Allocate))
    is_light = all(is_small(array.shape, LARGEST_PRIVATE) for array in arrays)
    return loop.obstacle is None and _obstacle(loop) is None and not loop.tests and is_light


def _for_threads(graph: Graph) -> Graph:
    """A graph without the ops that only whole kernels can run."""

    def rule(op: Op, inputs: Sequence[Node]) -> Node:
        if isinstance(op, MatMul):
            return summed_products(*inputs)
        if isinstance(op, Cumulate):
            return op.decompose(*inputs)
        if isinstance(op, JoinRows):
            return Concatenate(0)(*inputs)
        return copy_node(map_subgraphs(op, _for_threads), inputs)

    if not any(isinstance(node.op, MatMul | Cumulate | JoinRows) for node in graph.walk()):
        return graph
    return rebuild(graph, lambda parameters: inline(graph, parameters, rule))


def _raised(node: Node, unused: Container[int]) -> Nest:
    try:
        nest = raise_loop(node)
    except NotScheduled:
        nest = raise_loop(node, may_copy=True)
    cleanup.drop_overflow_checks(nest)
    cleanup.drop_idle_stores(nest)
    cleanup.tidy(nest)
    privatize(nest, unused)
    cleanup.tidy(nest)
    return nest


def _rows(nest: Nest) -> dict[Loop, Size]:
    """The root, if threads can share it, and the loops inside that can be flattened with it."""
    root = nest.root
    if root.obstacle is None:
        root.obstacle = _obstacle(root)
    if root.obstacle is not None or root.extent is None:
        return {}
    length = _in_graph(root.extent)
    assert length is not None
    rows, outer = {root: length}, root
    while (inner := _flattenable(outer)) and inner.extent is not None:
        if (bound := _bound(inner.extent, list(rows))) is None:
            break
        rows[inner], outer = bound, inner
    return rows


def _obstacle(root: Loop) -> str | None:
    """Why threads cannot share a loop whose iterations the vectors of a CPU could."""
    points = root.tests.split_points
    if root.is_ordered or (points and (root.carries or None in map(_in_graph, points))):
        return "iterations share elements"
    if any(len(each.carries) > SHARED_WORDS for each in root.reductions):
        return "it keeps too many values from its best iteration"
    return None


def _flattenable(outer: Loop) -> Loop | None:
    """The loop that ends a body, if each of its iterations can repeat all that comes before it."""
    before, inner = outer.body[:-1], outer.body[-1] if outer.body else None
    if not isinstance(inner, Loop) or inner.obstacle or inner.is_ordered:
        return None
    folds = [*outer.reductions, *inner.reductions]
    if inner.tests.split_points or not all(isinstance(each, Fold) for each in folds):
        return None
    handed = {(each.initial, each.final) for each in inner.carries}
    if handed != {(each.inside, each.next) for each in outer.carries}:
        return None
    written = written_arrays(outer)
    for each in walk(before):
        access = access_of(each)
        if not isinstance(each, Scalar | Check | Branch) or (access and access.array in written):
            return None
    return inner


def _scratch(nest: Nest, spread: Collection[Loop]) -> dict[Array, Size]:
    """A thread can keep a small array to itself, unless others of its group fill it too."""
    loops, found, within = list(loops_in(nest.body)), {}, set(walk([*spread]))
    for each in walk([*nest.setup, *nest.body]):
        if not isinstance(each, Allocate):
            continue
        if not is_small(each.array.shape, LARGEST_PRIVATE) or (spread and each not in within):
            bounds = [_bound(size, loops) for size in each.array.shape]
            if None in bounds:
                raise NotScheduled("it makes an array whose size depends on data")
            found[each.array] = sizes.product(sizes.maximum(x, 0) for x in bounds if x is not None)
    return found


def _bound(size: Size, loops: Sequence[Loop]) -> Size | None:
    """The most that a size can be in some loops, or None if the host cannot tell."""
    highest = inequalities.highest(size, {loop.counter: last_iteration(loop) for loop in loops})
    return None if highest is None else _in_graph(highest)


def _in_graph(size: Size) -> Size | None:
    """A nest's size in the symbols of the graph, or None if only a thread can compute it."""
    known: dict[Scalar, Size] = {}
    for scalar in scalars_in(size):
        node = scalar.detail.array.node if scalar.kind == "input" else None
        if node is None or node.type != SIZE:
            return None
        known[scalar] = sizes.of(node)
    return sizes.substitute(size, known.__getitem__)
