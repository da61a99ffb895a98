"""Chooses which loops run on vectors: at most one on each path, wherever that costs least."""

from __future__ import annotations

import math
from typing import NamedTuple

from traceonce._backends.cpu.kernels.interleaving import short_stride
from traceonce._backends.llvm.arithmetic import is_expensive
from traceonce._backends.llvm.dtypes import register_type
from traceonce._backends.llvm.target import Target
from traceonce._ir.graph import sizes
from traceonce._schedule.costs import op_cost, typical_count
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import LoopNest
from traceonce._schedule.terms import ADDRESSING, GIVEN, Term

BAND_ROWS = 8
"""How many rows of an array can be read side by side, with the processor prefetching in each."""
STRIP_COLUMNS = 1024
"""How many columns of such a band are read at once. Their totals stay in the L1 cache."""

_MAX_LANES = 64
_FOLD = 8
"""The cost of combining the lanes of a vector."""
_MASKING = 80
"""A loop is masked throughout if it does this much work for each vector that it loads or stores."""
_LIGHT, _MEDIUM, _HEAVY = 12, 60, 800
"""Costs of a loop's body, which decide how far it is unrolled."""


class Vectorization(NamedTuple):
    """The widths of a vector loop: of its main part, and of its masked remainder."""

    lanes: int
    """For the unmasked iterations. With 0, every iteration is masked, which halves the code."""
    masked_lanes: int
    """For the iterations that are left. With 0, there never are any."""
    native: int
    """How many lanes one instruction handles."""

    @property
    def step(self) -> int:
        return self.lanes or self.masked_lanes


def choose_vectors(nest: LoopNest, target: Target, block: int | None) -> dict[Loop, Vectorization]:
    """The loops to vectorize. With `block`, they may run in part, on ranges as short as that."""

    def best(loop: Loop) -> tuple[float, dict[Loop, Vectorization]]:
        cost = float(loop.trips * body_cost(nest, loop))
        chosen: dict[Loop, Vectorization] = {}
        for child in nest.children(loop):
            child_cost, child_choice = best(child)
            cost += child_cost
            chosen |= child_choice
        if loop is not nest.root and _can_vectorize(nest, loop):
            vector_cost, vectors = _vectorize(nest, loop, target, block)
            if vector_cost < cost:
                return vector_cost, {loop: vectors}
        return cost, chosen

    return best(nest.root)[1] if len(nest.bodies) > 1 else {}


def body_cost(nest: LoopNest, loop: Loop, along: Loop | None = None, lanes: int = 1) -> int:
    """The cost of one iteration, without the loops inside: on scalars, or on vectors `along`."""
    terms = (item for item in nest.bodies[loop] if isinstance(item, Term))
    return 1 + int(sum(_vector_cost(t, along, lanes) if along else _scalar_cost(t) for t in terms))


def is_probably_one(stride: Term) -> bool:
    """Whether a stride is that of an axis which is broadcast only if its size turns out to be 1."""
    factor = sizes.as_factor(stride.detail) if stride.kind == "size" else None
    return isinstance(factor, sizes.Call) and factor.name == "min" and 1 in factor.arguments


def _can_vectorize(nest: LoopNest, loop: Loop) -> bool:
    if any(loop in extent.counters for extent in nest.extents.values()):
        return False
    stores = (term for term in nest.terms(loop) if term.kind == "store")
    return not nest.is_ordered or all(store.loop is loop for store in stores)


def _vectorize(
    nest: LoopNest, loop: Loop, target: Target, block: int | None
) -> tuple[float, Vectorization]:
    """The cost of a loop and of those inside it if it runs on vectors, and the best widths."""
    terms = list(nest.terms(loop))
    varying = [term for term in terms if term.is_vector(loop)]
    widest = max((_bits(term) for term in varying), default=64)
    native = target.vector_bits // widest
    length = typical_count([loop.longest])
    share = math.ceil(length / native) / length
    costs = {term: _vector_cost(term, loop, native) for term in terms}
    cost = share * (loop.trips + sum(term.loop.trips * each for term, each in costs.items()))
    partials = [term for term in varying if term.kind == "accumulate"]
    cost += sum(_FOLD * _entries(term.loop) for term in partials if loop in term.detail.loops)

    hottest = max((term.loop for term in varying), key=lambda each: each.trips, default=loop)
    unroll = _unroll([term for term in varying if term.loop is hottest], costs, target)
    while unroll > 1 and unroll * native > min(length, block or _MAX_LANES):
        unroll //= 2
    lanes = native * unroll
    accesses = [term for term in varying if term.kind in ("load", "store")]
    # Where the processor cannot mask an access, it takes code for every lane.
    is_maskable = all(target.can_mask(8 * term.dtype.itemsize) for term in accesses)
    masked = native if is_maskable else min(native, 8)
    if isinstance(loop.extent, int) and loop.extent % lanes == 0 and not block:
        return cost, Vectorization(lanes, 0, native)
    if isinstance(loop.extent, int) and loop.extent < lanes:
        return cost, Vectorization(0, masked, native)
    if cost >= _MASKING * share * sum(term.loop.trips for term in accesses) and masked == native:
        return cost, Vectorization(0, lanes, native)
    return cost, Vectorization(lanes, masked, native)


def _unroll(body: list[Term], costs: dict[Term, float], target: Target) -> int:
    """How many vectors to take at once, so that the processor has work while it waits for one."""
    work, sums = sum(costs[term] for term in body), sum(t.kind == "accumulate" for t in body)
    if any(is_expensive(term.kind, term.dtype) for term in body):
        return 2 if work <= _HEAVY else 1
    if work <= _LIGHT and 0 < 4 * sums <= target.vector_registers // 2:
        return 4
    is_worthwhile = work <= (_MEDIUM if sums else _LIGHT)
    return 2 if is_worthwhile and 2 * sums <= target.vector_registers // 2 else 1


def column_reduction(nest: LoopNest, loop: Loop, vectors: Vectorization) -> Loop | None:
    """The reduction inside a vector loop, if it would walk down the columns of a wide array."""
    body, children = nest.bodies[loop], nest.children(loop)
    if len(children) != 1 or nest.children(inner := children[0]) or loop.is_reduction:
        return None
    is_wide = typical_count([loop.longest]) > 2 * vectors.step
    is_tall = typical_count([inner.longest]) > 2 * BAND_ROWS
    is_pure = not any(
        term.kind == "store" for term in body[: body.index(inner)] if isinstance(term, Term)
    )
    sums = [term for term in nest.terms(inner) if term.kind == "accumulate"]
    is_plain = 0 < len(sums) <= 8 and nest.extents[inner].loop is not loop
    loads = (term for term in nest.terms(inner) if term.kind == "load")
    walks = any(term.detail.stride(loop) and term.detail.stride(inner) for term in loads)
    return inner if is_wide and is_tall and is_plain and is_pure and walks else None


def _entries(loop: Loop) -> int:
    return loop.parent.trips if loop.parent else 1


def _bits(term: Term) -> int:
    return max(register_type(term.dtype).bits, 8) if term.kind != "total" else 8


def _scalar_cost(term: Term) -> int:
    if term.kind in GIVEN or term.kind in ADDRESSING:
        return 0
    if term.kind == "accumulate":
        return len(term.operands)
    return 3 if term.kind == "lookup" else op_cost(term.kind)


def _vector_cost(term: Term, loop: Loop, lanes: int) -> float:
    if not term.is_vector(loop):
        return _scalar_cost(term)
    if term.kind in ("load", "store"):
        stride = term.detail.stride(loop)
        if term.operands[2].is_vector(loop) or stride is None:
            return 2 * lanes
        if stride.number in (1, -1, 2) or is_probably_one(stride):
            return 1 if stride.number == 1 else 2
        return 1.25 * min(abs(short_stride(term, loop)) or lanes, lanes)
    if term.dtype.kind != "f" and term.kind in ("floor_divide", "remainder", "fmod"):
        return _scalar_cost(term) * lanes  # No processor divides vectors of integers.
    return _scalar_cost(term)
