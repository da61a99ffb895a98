"""From a graph's loop to a nest with its schedule, or to the reason why it runs as written."""

from __future__ import annotations

from collections.abc import Container

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Map
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.nests import cleanup, promotion
from traceonce._schedule.nests.contractions import extract_products
from traceonce._schedule.nests.estimates import WORK_UNIT, average_length, iteration_work
from traceonce._schedule.nests.lanes import Machine, choose_vectors, fits_lanes
from traceonce._schedule.nests.ordering import reorder
from traceonce._schedule.nests.parallelism import find_parallelism, shared_sums
from traceonce._schedule.nests.privatization import overwritten_results, privatize
from traceonce._schedule.nests.raising import raise_loop
from traceonce._schedule.nests.rollback import find_backups
from traceonce._schedule.nests.statements import (
    Allocate,
    Nest,
    NotScheduled,
    RuntimeTests,
    loops_in,
    walk,
)


def schedule_loop(
    node: Node, machine: Machine, unused: Container[int], *, may_use_threads: bool
) -> Nest:
    """A scan or a map as a nest. Raises `NotScheduled` if it must, or had better, run as written.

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
    cleanup.tidy(nest)
    find_parallelism(nest)
    if root.obstacle is not None and not _is_scalar(nest):
        raise NotScheduled(root.obstacle)
    reorder(nest)
    nest.summed = shared_sums(nest)
    promotion.carry_recurrences(nest, nest.body)
    cleanup.tidy(nest)
    choose_vectors(nest, machine)
    nest.work = iteration_work(root)
    total = nest.work * average_length(root)
    is_large = not isinstance(total, int) or total >= WORK_UNIT * 4 * GRAIN
    nest.is_threaded = may_use_threads and is_large and not (root.is_ordered or root.obstacle)
    _require_gain(nest, node)
    for loop in loops_in(nest.body):
        if loop.vectors is None and not (loop is root and nest.is_threaded):
            loop.reductions, loop.tests = [], RuntimeTests()
        nest.margins += loop.tests.margins
    nest.backups = find_backups(nest)
    for source, _, _ in nest.transposed:
        nest.margins.append(nest.spare_bytes - sizes.product(source.shape) * source.dtype.itemsize)
    nest.margins = [x for x in dict.fromkeys(nest.margins) if not sizes.is_nonnegative(x)]
    cleanup.tidy(nest)
    return nest


def _is_scalar(nest: Nest) -> bool:
    """Whether a serial nest is all scalar code, with no loop that could be a nest of its own."""
    return all(loop.is_users and loop.obstacle for loop in loops_in(nest.body))


def _require_gain(nest: Nest, node: Node) -> None:
    loops = list(loops_in(nest.body))
    if nest.products:
        return
    if nest.root.obstacle:
        if len(loops) == 1 and any(
            each.is_read for each in find_backups(nest)
        ):  # A copy is too dear.
            raise NotScheduled(nest.root.obstacle)
    elif isinstance(node.op, Map):  # It has threads already, and its array ops are fused kernels.
        scratch = [each.array for each in walk(nest.body) if isinstance(each, Allocate)]
        has_vectors = any(loop.vectors and (loop.is_users or not scratch) for loop in loops)
        if not has_vectors or not all(fits_lanes(each, nest.root) for each in scratch):
            raise NotScheduled("each element is better run by itself")
    elif not nest.is_threaded and not any(loop.vectors for loop in loops):
        raise NotScheduled("vectors would not be faster, and it is too short for threads")
