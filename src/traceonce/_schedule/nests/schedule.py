"""From a graph's loop to a nest with its schedule, or to the reason why it runs as written."""

from __future__ import annotations

from collections.abc import Container, Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.ops.control import Map
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.nests import cleanup, inequalities, promotion
from traceonce._schedule.nests.builder import last_iteration
from traceonce._schedule.nests.contractions import extract_products
from traceonce._schedule.nests.dependence import (
    Conflict,
    allows_lockstep,
    find_conflict,
    written_arrays,
)
from traceonce._schedule.nests.lanes import (
    LARGEST_PRIVATE,
    Machine,
    average_length,
    choose_vectors,
    scalar_cost,
)
from traceonce._schedule.nests.ordering import reorder
from traceonce._schedule.nests.privatization import overwritten_results, privatize
from traceonce._schedule.nests.raising import raise_loop
from traceonce._schedule.nests.reductions import convert_to_sums, find_reductions
from traceonce._schedule.nests.statements import (
    Allocate,
    Backup,
    Block,
    Carry,
    Loop,
    Nest,
    Provisos,
    Scalar,
    Serial,
    Statement,
    Store,
    blocks_of,
    loops_in,
    scalars_in,
    walk,
)

WORK_UNIT = 16
"""`Nest.work` is in this many parts of an instruction, since a lane takes only part of one."""


def schedule_loop(
    node: Node, machine: Machine, unused: Container[int], *, may_use_threads: bool
) -> Nest:
    """A scan or a map as a nest. Raises `Serial` if it must, or had better, run as written.

    `unused` has the positions of the results that nothing reads.
    """
    nest = raise_loop(node)
    root = nest.root
    cleanup.drop_overflow_checks(nest)
    cleanup.drop_idle_stores(nest)
    cleanup.tidy(nest)
    privatize(nest, unused)
    nest.overwritten = overwritten_results(nest)
    extract_products(nest)
    _free_updates(nest)
    for loop in loops_in(nest.body):
        loop.obstacle = _analyse(nest, loop)
    if root.obstacle is not None and not _is_scalar(nest):
        raise Serial(root.obstacle)
    reorder(nest)
    arrays = written_arrays(root).items()
    nest.summed = [x for x, updates in arrays if _are_sums(updates) and _conflicts(root, updates)]
    promotion.carry_recurrences(nest, nest.body)
    cleanup.tidy(nest)
    choose_vectors(nest, machine)
    nest.work = _work(root)
    total = nest.work * average_length(root)
    is_large = not isinstance(total, int) or total >= WORK_UNIT * 4 * GRAIN
    nest.is_threaded = may_use_threads and is_large and not (root.is_ordered or root.obstacle)
    _require_gain(nest, node)
    for loop in loops_in(nest.body):
        if loop.vectors is None and not (loop is root and nest.is_threaded):
            loop.reductions, loop.provisos = [], Provisos()
        nest.margins += loop.provisos.margins
    nest.backups = _backups(nest)
    for source, _, _ in nest.transposed:
        nest.margins.append(nest.spare_bytes - sizes.product(source.shape) * source.dtype.itemsize)
    nest.margins = [x for x in dict.fromkeys(nest.margins) if not sizes.is_nonnegative(x)]
    cleanup.tidy(nest)
    return nest


def _free_updates(nest: Nest) -> None:
    """Turn updates into carries and into stores that add, so that fewer of them conflict."""
    cleanup.tidy(nest)
    promotion.promote(nest, nest.body, nest.root)
    for statements in written_arrays(nest.root).values():
        if not _are_sums(statements) and _conflicts(nest.root, statements):
            convert_to_sums(nest, statements)
    promotion.promote_all(nest, nest.body)
    cleanup.tidy(nest)


def _conflicts(loop: Loop, statements: Sequence[Statement]) -> bool:
    provisos = Provisos()
    return find_conflict(loop, statements, provisos) is not None or bool(provisos)


def _are_sums(statements: Sequence[Statement]) -> bool:
    return all(isinstance(each, Store) and each.is_sum for each in statements)


def _is_scalar(nest: Nest) -> bool:
    """Whether a serial nest is all scalar code, with no loop that could be a nest of its own."""
    return all(loop.is_users and loop.obstacle for loop in loops_in(nest.body))


def _analyse(nest: Nest, loop: Loop) -> str | None:
    """Find a loop's barriers and reductions. Returns why its iterations are not independent."""
    if loop.extent is None:
        return "its length is not known in advance"
    for statements in written_arrays(loop).values():
        if _are_sums(statements):
            continue
        provisos = Provisos(dict(loop.provisos.barriers), list(loop.provisos.margins))
        if (conflict := find_conflict(loop, statements, provisos)) is None:
            loop.provisos = provisos
        elif allows_lockstep(loop, statements, loop.provisos):
            loop.is_ordered = True
        else:
            return _described(conflict)
    found = find_reductions(nest, loop)
    if isinstance(found, Carry):
        return "each iteration needs a value from the one before"
    loop.reductions = found
    return None


def _described(conflict: Conflict) -> str:
    def line(origin: Origin | None) -> str:
        return f"line {origin.line}" if origin else "it"

    verb = "reads" if conflict.is_read else "writes"
    return (
        f"{line(conflict.store.origin)} may write an element that {line(conflict.other.origin)} "
        f"{verb} in another iteration"
    )


def _require_gain(nest: Nest, node: Node) -> None:
    loops = list(loops_in(nest.body))
    if nest.products:
        return
    if nest.root.obstacle:
        if len(loops) == 1 and any(each.is_read for each in _backups(nest)):  # A copy is too dear.
            raise Serial(nest.root.obstacle)
    elif isinstance(node.op, Map):  # It has threads already, and its array ops are fused kernels.
        scratch = [each.array for each in walk(nest.body) if isinstance(each, Allocate)]
        has_vectors = any(loop.vectors and (loop.is_users or not scratch) for loop in loops)
        if not has_vectors or not all(is_small(each.shape, LARGEST_PRIVATE) for each in scratch):
            raise Serial("each element is better run by itself")
    elif not nest.is_threaded and not any(loop.vectors for loop in loops):
        raise Serial("vectors would not be faster, and it is too short for threads")


def _work(loop: Loop, lanes: int = 1) -> Size:
    """The cost of one iteration."""

    def cost(block: Block) -> Size:
        total: Size = 0
        for statement in block:
            if isinstance(statement, Loop):
                total += sizes.maximum(average_length(statement), 1) * _work(statement, lanes)
            else:
                total += sum(
                    map(cost, blocks_of(statement)), WORK_UNIT * scalar_cost(statement) // lanes
                )
        return total

    if loop.vectors is not None:
        lanes = min(loop.vectors.masked_lanes or loop.vectors.lanes, 8)
    return cost(loop.body) + 1


def _backups(nest: Nest) -> list[Backup]:
    """What must be put back, if the nest can give up once it has begun to store."""
    if not nest.may_give_up_midway:
        return []
    ranges = {loop.counter: last_iteration(loop) for loop in loops_in(nest.body)}
    stores = [each for each in walk(nest.body) if isinstance(each, Store)]
    loaded = {x.detail.array for x in walk(nest.body) if isinstance(x, Scalar) and x.kind == "load"}
    backups = []
    for array in dict.fromkeys(x.access.array for x in stores if x.access.array.result is not None):
        own = [each for each in stores if each.access.array is array]
        rows = dict.fromkeys(each.access.at[0] for each in own)
        bounds = [
            bound(row, ranges)
            for row in rows
            for bound in (inequalities.lowest, inequalities.highest)
        ]
        known = [
            x for x in bounds if x is not None and all(map(nest.setup.__contains__, scalars_in(x)))
        ]
        first: Size = 0
        end = array.shape[0]
        if len(known) == len(bounds):
            first = sizes.maximum(sizes.minimum(*known[::2]), 0)
            end = sizes.maximum(sizes.minimum(sizes.maximum(*known[1::2]) + 1, end), first)
        backups.append(Backup(array, first, end, array in loaded or own[0].is_sum))
    return backups
