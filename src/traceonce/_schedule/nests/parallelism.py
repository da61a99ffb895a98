"""Decides which of a nest's loops have independent iterations, and makes more of them so."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.source_info import Origin
from traceonce._schedule.nests import cleanup, promotion
from traceonce._schedule.nests.contractions import extract_products
from traceonce._schedule.nests.dependence import (
    Conflict,
    allows_lockstep,
    find_conflict,
    written_arrays,
)
from traceonce._schedule.nests.reductions import convert_to_sums, find_reductions
from traceonce._schedule.nests.statements import (
    Array,
    Carry,
    Loop,
    Nest,
    NotScheduled,
    RuntimeTests,
    Statement,
    Store,
    loops_in,
)


def find_parallelism(nest: Nest, *, hoists_products: bool = True) -> None:
    """Give each loop its obstacle, or else its reductions and run-time tests."""
    root = nest.root
    promotion.promote(nest, nest.body, root)
    arrays = written_arrays(root).values()
    shared = [each for each in arrays if not _are_sums(each) and _conflicts(root, each)]
    converted = [each for each in shared if convert_to_sums(nest, each)]
    promotion.promote_all(nest, nest.body)
    if hoists_products:
        extract_products(nest)  # More of them show, now that elements have become carries.
    cleanup.tidy(nest)
    for loop in loops_in(nest.body):
        loop.obstacle = _analyse(nest, loop)
    if root.obstacle is not None and converted:  # Sums would be regrouped, and for nothing.
        raise NotScheduled(root.obstacle)


def shared_sums(nest: Nest) -> list[Array]:
    """The arrays in which iterations of the root add to the same elements."""
    arrays = written_arrays(nest.root).items()
    return [array for array, each in arrays if _are_sums(each) and _conflicts(nest.root, each)]


def _conflicts(loop: Loop, statements: Sequence[Statement]) -> bool:
    tests = RuntimeTests()
    return find_conflict(loop, statements, tests) is not None or bool(tests)


def _are_sums(statements: Sequence[Statement]) -> bool:
    return all(isinstance(each, Store) and each.is_sum for each in statements)


def _analyse(nest: Nest, loop: Loop) -> str | None:
    """Find a loop's split points and reductions. Returns why its iterations are not independent."""
    if loop.extent is None:
        return "its length is not known in advance"
    for statements in written_arrays(loop).values():
        if _are_sums(statements):
            continue
        tests = RuntimeTests(dict(loop.tests.split_points), list(loop.tests.margins))
        if (conflict := find_conflict(loop, statements, tests)) is None:
            loop.tests = tests
        elif allows_lockstep(loop, statements, loop.tests):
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
