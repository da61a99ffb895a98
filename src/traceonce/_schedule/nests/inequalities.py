"""Proves inequalities between sizes, by Fourier-Motzkin elimination.

A fact is a size that is not negative. A product of symbols counts as one more unknown, so a proof
is always right, but may be missed.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Call, Monomial, Size

_Row: TypeAlias = dict[Monomial, int]

_MOST_ROWS = 120
_MOST_SPLITS = 3


def proves(facts: Sequence[Size], size: Size) -> bool:
    """Whether the facts show that `size >= 0`."""
    if isinstance(size, int):
        return size >= 0
    return size in facts or sizes.is_nonnegative(size, 0) or contradict(facts, [-1 - size])


def contradict(facts: Iterable[Size], claims: Iterable[Size]) -> bool:
    """Whether no integers satisfy both the facts and the claims."""
    kept = list(claims)
    waiting = {fact: _symbols(fact) for fact in facts}
    known = set().union(*map(_symbols, kept))
    while related := [fact for fact, symbols in waiting.items() if not known.isdisjoint(symbols)]:
        for fact in related:
            known |= waiting.pop(fact)
        kept += related
    return _is_empty(kept, _MOST_SPLITS)


@functools.lru_cache(maxsize=256)
def _symbols(size: Size) -> frozenset[sizes.Symbol]:
    return frozenset(sizes.symbols(size))


def _cases(size: Size) -> tuple[list[Size], bool] | None:
    """A size with each argument in place of one `min` or `max`, and whether it is their least."""
    for term, count in sizes.terms(size).items():
        if len(term) == 1 and isinstance(call := term[0], Call) and call.name in ("min", "max"):
            rest = size - count * sizes.of(call)
            is_least = (call.name == "min") == (count > 0)
            return [rest + count * argument for argument in call.arguments], is_least
    return None


def consequences(facts: Sequence[Size], claim: Size) -> list[Size]:
    """A claim as facts that have as few calls of `min` and `max` as can be."""
    if (found := _cases(claim)) is None:
        return [] if sizes.is_nonnegative(claim, 0) else [claim]
    cases, is_least = found
    if not is_least:
        cases = [case for case in cases if not proves(facts, -1 - case)]
        if len(cases) != 1:
            return [claim]
    return [fact for case in cases for fact in consequences(facts, case)]


def _is_empty(claims: list[Size], splits: int) -> bool:
    rows, choices = [], []
    pending = list(claims)
    while pending:
        claim = pending.pop()
        rows.append(claim)
        if found := _cases(claim):
            if found[1]:
                pending += found[0]
            else:
                choices.append((claim, found[0]))
    if _has_no_solution([dict(sizes.terms(row)) for row in (*rows, *_axioms(rows))]):
        return True
    if not splits or not choices:
        return False
    chosen, cases = choices[-1]
    others = [row for row in rows if row != chosen and not (_cases(row) or (0, 0))[1]]
    return all(_is_empty([case, *others], splits - 1) for case in cases)


def _axioms(rows: Iterable[Size]) -> Iterator[Size]:
    """What holds of the unknowns in some rows, by their nature."""
    pending, seen = list(rows), {()}
    while pending:
        for term in sizes.terms(pending.pop()):
            if term in seen:
                continue
            seen.add(term)  # type: ignore[arg-type]
            unknown, call = sizes.from_terms([(term, 1)]), term[0]
            if all(factor.nonnegative for factor in term):
                yield unknown
            if len(term) == 1 and isinstance(call, Call) and call.name == "floordiv":
                dividend, divisor = call.arguments
                if isinstance(divisor, int) and divisor > 0:
                    remainder = dividend - divisor * unknown
                    yield from (remainder, divisor - 1 - remainder)
                    pending.append(dividend)


def _has_no_solution(rows: list[_Row]) -> bool:
    while True:
        tightest: dict[frozenset[tuple[Monomial, int]], int] = {}
        for row in rows:
            constant = row.pop((), 0)
            if not (divisor := math.gcd(*row.values())):
                if constant < 0:
                    return True
                continue
            # Rounding the constant down is what uses that the unknowns are integers.
            key = frozenset((term, count // divisor) for term, count in row.items() if count)
            tightest[key] = min(constant // divisor, tightest.get(key, constant // divisor))
        if not tightest or len(tightest) > _MOST_ROWS:
            return False
        rows = [{**dict(key), (): constant} for key, constant in tightest.items()]
        rows = _eliminate(rows)


def _eliminate(rows: list[_Row]) -> list[_Row]:
    """What follows from the rows without the unknown that is cheapest to do without."""
    bounds: dict[Monomial, tuple[list[_Row], list[_Row]]] = collections.defaultdict(
        lambda: ([], [])
    )
    for row in rows:
        for term, count in row.items():
            if term:
                bounds[term][count < 0].append(row)
    if loose := {term for term, sides in bounds.items() if not all(sides)}:
        return [row for row in rows if loose.isdisjoint(row)]

    def price(term: Monomial) -> tuple[Any, ...]:
        lower, upper = bounds[term]
        largest = max(abs(row[term]) for row in (*lower, *upper))
        return largest, len(lower) * len(upper), [factor.key for factor in term]

    unknown = min(bounds, key=price)
    combined = (
        {
            term: low.get(term, 0) * -up[unknown] + up.get(term, 0) * low[unknown]
            for term in low | up
        }
        for low, up in itertools.product(*bounds[unknown])
    )
    return [*(row for row in rows if unknown not in row), *combined]


def simplified(facts: Sequence[Size], size: Size) -> Size:
    """A size without the arguments of `min` and `max` that the facts rule out."""

    def factor(each: sizes.Factor) -> Size:
        if not isinstance(each, Call):
            return sizes.of(each)
        kept = [simplified(facts, argument) for argument in each.arguments]
        if each.name in ("min", "max"):
            sign = 1 if each.name == "max" else -1
            for position in reversed(range(len(kept))):
                others = kept[:position] + kept[position + 1 :]
                if any(proves(facts, sign * (other - kept[position])) for other in others):
                    kept = others
        return sizes.call(each.name, *kept)

    has_calls = any(isinstance(each, Call) for each in sizes.factors(size))
    return sizes.replace(size, factor) if has_calls else size


def coefficient(size: Size, symbol: sizes.Symbol) -> Size | None:
    """What multiplies a symbol in a size, or None if the size is not linear in it."""
    pairs = sizes.terms(size).items()
    step = sizes.from_terms(
        (tuple(each for each in term if each is not symbol), count)
        for term, count in pairs
        if symbol in term
    )
    return None if symbol in sizes.symbols(step, size - step * sizes.of(symbol)) else step


def lowest(size: Size, ranges: Mapping[Any, Size | None]) -> Size | None:
    """A lower bound of a size, free of the counters in `ranges`, or None if none is found.

    Each counter runs from 0 to its value there, which may depend on the counters before it.
    """
    present = _symbols(size)
    counter = next((each for each in reversed(list(ranges)) if each in present), None)
    if counter is None:
        return size
    if (step := coefficient(size, counter)) is not None:
        first = size - step * sizes.of(counter)
        if sizes.is_nonnegative(step):
            return lowest(first, ranges)
        if (last := ranges[counter]) is None:
            return None
        ends, is_least = [first + step * last] + [first] * (not sizes.is_nonnegative(-step)), True
    elif found := _cases(size):
        ends, is_least = found
    else:
        return _lowest_of_quotient(size, ranges)
    bounds = [bound for end in ends if (bound := lowest(end, ranges)) is not None]
    if len(bounds) < (len(ends) if is_least else 1):
        return None
    return sizes.minimum(*bounds) if is_least else sizes.maximum(*bounds)


def highest(size: Size, ranges: Mapping[Any, Size | None]) -> Size | None:
    bound = lowest(-size, ranges)
    return None if bound is None else -bound


def _lowest_of_quotient(size: Size, ranges: Mapping[Any, Size | None]) -> Size | None:
    for term, count in sizes.terms(size).items():
        if len(term) == 1 and isinstance(call := term[0], Call) and call.name == "floordiv":
            dividend, divisor = call.arguments
            if isinstance(divisor, int) and divisor > 0 and _symbols(dividend) & ranges.keys():
                bound = dividend - (divisor - 1) * (count > 0)
                scaled = lowest(divisor * (size - count * sizes.of(call)) + count * bound, ranges)
                return None if scaled is None else (scaled + divisor - 1) // divisor
    return None
