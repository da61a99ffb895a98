"""Samplers that pick or order positions: permutations, weighted choices and samples."""

from __future__ import annotations

from collections.abc import Callable

from traceonce._backends.cpu.routines.draws.generator import BINOMIAL_WORDS, bounded
from traceonce._backends.cpu.routines.draws.python import below
from traceonce._backends.cpu.routines.draws.samplers import SAMPLERS, WORK, DrawSite, between
from traceonce._backends.llvm.builder import F64, I64, VOID, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY, PYTHON

_FEW = 200
"""Up to this many distinct positions, a search for repeats is quick, and `Generator.choice` uses
Floyd's method whatever the population."""
_POOL = 21
"""`random.sample` takes from a pool if it has at most this many more items than a set has slots."""


def _up_to(site: DrawSite, last: Value) -> Value:
    if site.op.family == PYTHON:
        return below(site.stream, last + 1)
    return bounded(site.stream, last, is_masked=True)


def _count_into(site: DrawSite, positions: Value, count: Value) -> None:
    with site.scope.code.loop(0, count) as at:
        positions.at(I64, at).store(at)


def _shuffle(site: DrawSite, up_to: Callable[[Value], Value]) -> None:
    """Fisher and Yates's method, from the end."""
    count = site.count
    with site.scope.frame.polling_loop(count.like(1), count, WORK) as iteration:
        last = count - iteration
        one, other = site.result.at(I64, last), site.result.at(I64, up_to(last))
        held = one.load(I64)
        one.store(other.load(I64))
        other.store(held)


def _permutation(site: DrawSite) -> None:
    _count_into(site, site.result, site.count)
    _shuffle(site, lambda last: _up_to(site, last))


def _is_among(site: DrawSite, value: Value, count: Value) -> Value:
    code = site.scope.code
    is_found = code.variable(value.differs(value))
    with code.loop(0, count) as at:
        is_found.set(is_found.get() | site.result.at(I64, at).load(I64).equals(value))
    return is_found.get()


def _choice(site: DrawSite) -> None:
    replaces, is_weighted = dict(site.op.options)["replace"], bool(site.op.keywords)
    if replaces and is_weighted and site.operands[1].dtype == FLOAT64:
        _weighted(site)
    elif not replaces and not is_weighted and site.op.family == GENERATOR:
        _floyd(site)
    else:
        site.scope.code.jump(site.in_python)


def _weighted(site: DrawSite) -> None:
    """A weighted choice, by a binary search of the normalised running totals."""
    scope, code, weights = site.scope, site.scope.code, site.operands[1]
    count, totals = scope.size(weights.shape[0]), scope.temporary(weights.array_type)
    total = code.variable(code.constant(0, F64))
    with code.loop(0, count) as at:
        site.require((weight := site.element(weights, at)) >= 0.0)
        total.set(total.get() + weight)
        totals.address.at(F64, at).store(total.get())
    scope.frame.charge(count)
    is_near_one = code.intrinsic("fabs", total.get() - 1.0) < 1e-8
    site.require(is_near_one & count.equals(site.element(site.operands[0])))
    index = memory_type(site.op.type.dtype)  # `RandomState` gives a C `long`.

    def search(position: Value) -> None:
        drawn, low, high = site.stream.double(), code.variable(count.like(0)), code.variable(count)
        with code.forever() as found:
            middle = low.get() + high.get() >> 1
            is_past = drawn < totals.address.at(F64, middle).load(F64) / total.get()
            low.set(is_past.select(low.get(), middle + 1))
            high.set(is_past.select(middle, high.get()))
            code.jump_if(low.get() >= high.get(), found)
        site.result.at(index, position).store(low.get().cast(index))

    site.for_each((), WORK, search)
    scope.release(totals)


def _floyd(site: DrawSite) -> None:
    population, count = site.element(site.operands[0]), site.count
    site.require((count > 0) & (count <= population.minimum(_FEW)))
    with site.scope.code.loop(0, count) as at:
        last = population - count + at
        drawn = bounded(site.stream, last, is_masked=False)
        site.result.at(I64, at).store(_is_among(site, drawn, at).select(last, drawn))
    if dict(site.op.options)["shuffle"]:
        _shuffle(site, lambda last: bounded(site.stream, last, is_masked=False))


def _sample(site: DrawSite) -> None:
    """`random.sample` takes from a pool, or else draws again on a repeat."""
    code, population, count = site.scope.code, site.element(site.operands[0]), site.count
    site.require(count <= population.minimum(_FEW))
    slots = code.variable(count.like(0))
    for power in (4, 16, 64, 256):
        slots.set((count > max(5, power // 3)).select(count.like(4 * power), slots.get()))
    for has_pool in code.cases(population <= slots.get() + _POOL):
        if has_pool:
            _count_into(site, pool := code.stack(I64, 1024 + _POOL), population)
        with code.loop(0, count) as at:
            if has_pool:
                taken = pool.at(I64, below(site.stream, population - at))
                drawn = taken.load(I64)
                taken.store(pool.at(I64, population - at - 1).load(I64))
            else:
                with code.forever() as is_new:
                    drawn = below(site.stream, population)
                    code.jump_if(~_is_among(site, drawn, at), is_new)
            site.result.at(I64, at).store(drawn)


def _multinomial(site: DrawSite) -> None:
    scope, code, (trials, chances) = site.scope, site.scope.code, site.operands
    if chances.dtype != FLOAT64 or site.op.type.rank > 1:
        code.jump(site.in_python)
        return
    total = code.variable(code.constant(0, F64))
    with code.loop(0, site.count) as at:
        site.require(between(0, 1)(chance := site.element(chances, at)))
        total.set(total.get() + (at < site.count - 1).select(chance, 0))
        site.result.at(I64, at).store(at.like(0))
    site.require((total.get() <= 1.0) & (site.count > 0) & (site.element(trials) >= 0))
    arguments = site.element(trials), site.result, scope.address(chances), site.count
    site.stream.numpy("multinomial", VOID, *arguments, code.zeroed_stack(I64, BINOMIAL_WORDS))
    scope.frame.charge(site.count * WORK)


SAMPLERS[GENERATOR, "multinomial"] = _multinomial
SAMPLERS.update({(family, "permutation"): _permutation for family in (GENERATOR, LEGACY, PYTHON)})
SAMPLERS.update({(family, "choice"): _choice for family in (GENERATOR, LEGACY)})
SAMPLERS[PYTHON, "sample"] = _sample
