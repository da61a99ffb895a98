"""Tidies a nest: drops needless overflow checks and unused statements, and flattens branches."""

from __future__ import annotations

from collections.abc import Iterator

from traceonce._ir.graph import sizes
from traceonce._schedule.costs import op_cost
from traceonce._schedule.nests.dependence import written_arrays
from traceonce._schedule.nests.statements import (
    Block,
    Branch,
    Loop,
    Nest,
    Scalar,
    Store,
    blocks_of,
    can_give_up,
    replace,
    uses,
    walk,
)
from traceonce._schedule.toposort import topological_order

_CHEAP_ARMS = 12
"""Arms that cost no more than this are both computed."""
_SMALL_STEP, _MODEST = 1 << 12, 1 << 61
"""No program runs for long enough to take a modest number to overflow by small steps."""


def drop_overflow_checks(nest: Nest) -> None:
    """Trust each count: a modest number that only ever has small steps added to it."""
    for statement in walk(nest.body):
        if isinstance(statement, Scalar) and statement.kind == "checked":
            behind = topological_order([statement], lambda each: _counted_from(each) or ())
            if all(_counted_from(each) is not None for each in behind):
                statement.kind = "size"
                for start in (
                    sizes.of(each) for each in behind if not each.depth and each.kind != "literal"
                ):
                    nest.margins += [_MODEST - start, _MODEST + start]


def _counted_from(scalar: Scalar) -> list[Scalar] | None:
    """The values that a scalar is a small step from. None if it is not, and may be large."""
    if scalar.kind == "literal":
        return [] if abs(scalar.number) < _MODEST else None
    if scalar.kind == "counter" or not (scalar.depth or scalar.kind == "final"):
        return []
    if scalar.kind in ("size", "checked"):
        step = sizes.terms(scalar.detail).get((), 0)
        start = sizes.as_factor(scalar.detail - step)
        return [start] if isinstance(start, Scalar) and abs(step) < _SMALL_STEP else None
    if scalar.kind in ("where", "merge"):
        return list(scalar.operands[1:])
    return uses(scalar) if scalar.kind in ("carried", "final") else None


def drop_idle_stores(nest: Nest) -> None:
    """Remove an array's one store if it puts back what was loaded, as a derivative's may."""
    for statements in written_arrays(nest.root).values():
        store, *others = (each for each in statements if isinstance(each, Store))
        if not others and store.value.kind == "load" and store.value.detail[:2] == store.access[:2]:
            blocks = (block for each in walk(nest.body) for block in blocks_of(each))
            next(block for block in blocks if store in block).remove(store)


def tidy(nest: Nest) -> None:
    """Remove what nothing needs, and turn cheap branches into selections."""
    changed = True
    while changed:
        statements = [*nest.setup, *walk(nest.body)]
        needed = [x for each in nest.results.values() for x in each]
        for each in statements:
            if can_give_up(each) or not isinstance(each, Scalar):
                needed += [each] if isinstance(each, Scalar) else uses(each)
            if isinstance(each, Loop):
                needed += [carry.inside for one in each.reductions for carry in one.carries]
        live = set(topological_order([*needed, *nest.given], uses))
        _sweep(nest.setup, live)
        changed = _sweep(nest.body, live)
        blocks = (block for each in walk(nest.body) for block in blocks_of(each))
        if repeated := dict(pair for block in blocks for pair in _repeats(block)):
            replace(walk(nest.body), repeated)
            changed = True


def _sweep(block: Block, live: set[Scalar]) -> bool:
    """Keep a block's live statements. Returns whether a loop or a branch went."""
    kept: Block = []
    changed = False
    for statement in block:
        for inner in blocks_of(statement):
            changed |= _sweep(inner, live)
        if isinstance(statement, Loop):
            statement.carries = [x for x in statement.carries if live & {x.inside, x.final}]
            for carry in statement.carries:
                carry.is_needed_after = carry.final in live
            if not statement.body and not statement.carries and statement.counter.depth > 1:
                changed = True
                continue
        elif isinstance(statement, Branch):
            statement.merges = [each for each in statement.merges if each in live]
            if (flat := _flattened(statement)) is not None:
                kept, changed = kept + flat, True
                continue
        if not isinstance(statement, Scalar) or statement in live:
            kept.append(statement)
    block[:] = kept
    return changed


def _is_always_safe(scalar: Scalar) -> bool:
    return bool(scalar.detail.is_always_safe) if scalar.kind == "load" else not can_give_up(scalar)


def _repeats(block: Block) -> Iterator[tuple[Scalar, Scalar]]:
    """Each value that equals an earlier one, as those of flattened arms may, with that one."""
    seen: dict[object, Scalar] = {}
    for scalar in (x for x in block if isinstance(x, Scalar) and _is_always_safe(x)):
        if scalar.kind == "add" and str(scalar.operands[0].number) == (
            "-0.0" if scalar.dtype.kind == "f" else "0"
        ):
            yield scalar, scalar.operands[1]
            continue
        detail = scalar.detail[:2] if scalar.kind == "load" else scalar.detail
        first = seen.setdefault((scalar.kind, scalar.dtype, scalar.operands, detail), scalar)
        if first is not scalar:
            yield scalar, first


def _flattened(branch: Branch) -> Block | None:
    inside = [*branch.arms[0], *branch.arms[1]]
    pure = [x for x in inside if isinstance(x, Scalar) and _is_always_safe(x)]
    if len(pure) < len(inside) or sum(op_cost(each.kind) for each in pure) > _CHEAP_ARMS:
        return None
    for each in pure:
        each.depth -= 1
    for each in branch.merges:
        each.kind = "where"
    return [*pure, *branch.merges]
