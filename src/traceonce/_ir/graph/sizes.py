"""Integer expressions over symbols, kept in a normal form.

A size is an int, or a polynomial whose factors are symbols and calls such as `max(n - 1, 0)`.
`==` between sizes means *provably* equal; sizes that differ here may still agree in some call.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

SMALL = 16
"""An array with at most this many elements is unrolled, and lives in registers."""

TYPICAL_SIZE = 1000
"""What cost estimates take a symbolic size to be."""

_serials = itertools.count()
_KEY = operator.attrgetter("key")


def next_serial() -> int:
    """A number above the serials of all symbols and nodes so far, and below those to come."""
    return next(_serials)


class Symbol:
    """An integer that is not known until the program runs."""

    __slots__ = ("serial",)

    def __init__(self) -> None:
        self.serial = next(_serials)

    @property
    def nonnegative(self) -> bool:
        return False

    @property
    def key(self) -> tuple[Any, ...]:
        return (0, self.serial)


CallName: TypeAlias = Literal["floordiv", "max", "min", "broadcast"]


class Call:
    """A factor such as `max(a, b)` or `a // b`. Build one with `call`, which simplifies."""

    __slots__ = ("arguments", "key", "name")

    def __init__(self, name: CallName, arguments: Iterable[Size]) -> None:
        self.name, self.arguments = name, tuple(arguments)
        self.key: tuple[Any, ...] = (1, name, *map(_key, self.arguments))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def nonnegative(self) -> bool:
        enough = any if self.name == "max" else all
        return enough(map(is_nonnegative, self.arguments))


Factor: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Factor, ...]


class Polynomial:
    """A size that is not a constant. Arithmetic gives an int whenever the symbols cancel."""

    __slots__ = ("_hash", "key", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        keyed = sorted([(tuple(map(_KEY, term)), term) for term in terms])
        self.terms = {term: terms[term] for _, term in keyed}
        self.key = tuple([(key, terms[term]) for key, term in keyed])
        self._hash = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Polynomial) and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value")

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        return from_terms([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return from_terms(
            (tuple(sorted(left + right, key=_KEY)), first * second)
            for left, first in self.terms.items()
            for right, second in terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        return show(self, lambda symbol: f"s{symbol.serial}")


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def of(factor: Factor) -> Polynomial:
    """The size that consists of one factor."""
    return Polynomial({(factor,): 1})


def terms(size: Size) -> dict[Monomial, int]:
    """The coefficient of each product of factors. The constant term's product is empty."""
    if isinstance(size, Polynomial):
        return size.terms
    return {(): size} if size else {}


def from_terms(pairs: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for term, coefficient in pairs:
        total[term] = total.get(term, 0) + coefficient
    total = {term: coefficient for term, coefficient in total.items() if coefficient}
    return Polynomial(total) if any(total) else total.get((), 0)


def as_factor(size: Size) -> Factor | None:
    """The symbol or call that a size consists of, if it is nothing more."""
    match list(terms(size).items()):
        case [((factor,), 1)]:
            return factor
    return None


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def factors(size: Size) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms(size) for factor in term))


def symbols(*sizes: Size) -> list[Symbol]:
    found: dict[Symbol, None] = {}
    for size in sizes:
        if isinstance(size, Polynomial):
            for factor in factors(size):
                inside = symbols(*factor.arguments) if isinstance(factor, Call) else [factor]
                found.update(dict.fromkeys(inside))
    return list(found)


def replace(size: Size, replacement: Callable[[Factor], Size]) -> Size:
    """Replace each factor of a polynomial, without looking inside calls."""
    if isinstance(size, int):
        return size
    if (factor := as_factor(size)) is not None:
        return replacement(factor)
    return sum(count * product(map(replacement, term)) for term, count in size.terms.items())


def substitute(size: Size, value_of: Callable[[Any], Size]) -> Size:
    """Replace every symbol, inside calls too. With ints for all, the result is an int."""

    def replacement(factor: Factor) -> Size:
        if isinstance(factor, Symbol):
            return value_of(factor)
        return call(factor.name, *(substitute(inner, value_of) for inner in factor.arguments))

    return replace(size, replacement)


def call(name: CallName, *arguments: Size) -> Size:
    if name == "floordiv":
        return _floordiv(*arguments)
    return broadcast(*arguments) if name == "broadcast" else _extreme(name, arguments)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes)


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes)


def broadcast(*sizes: Size) -> Size:
    """The size that these broadcast to. The op must still check that they are compatible."""
    candidates: set[Size] = set()
    for size in sizes:
        factor = as_factor(size)
        nested = isinstance(factor, Call) and factor.name == "broadcast"
        candidates.update(factor.arguments if isinstance(factor, Call) and nested else [size])
    ordered = sorted(candidates - {1}, key=_key) or [1]
    if len(ordered) == 1 or isinstance(ordered[0], int):
        return ordered[0]
    return of(Call("broadcast", ordered))


def _floordiv(dividend: Size, divisor: Size) -> Size:
    if divisor == 0:  # Raises when the program runs, if it ever gets there.
        return of(Call("floordiv", (dividend, divisor)))
    if isinstance(divisor, int):
        if isinstance(dividend, int):
            return dividend // divisor
        whole = from_terms(item for item in dividend.terms.items() if item[1] % divisor == 0)
        rest = dividend - whole
        quotient = from_terms((term, count // divisor) for term, count in terms(whole).items())
        if isinstance(rest, int):
            return quotient + rest // divisor
        return quotient + of(Call("floordiv", (rest, divisor)))
    return of(Call("floordiv", (dividend, divisor)))


def _extreme(name: CallName, arguments: Iterable[Size]) -> Size:
    flat: set[Size] = set()
    for size in arguments:
        inner = next((call for call, count in _linear_calls(size) if count == 1), None)
        if inner is not None and inner.name == name:
            flat.update(size - of(inner) + argument for argument in inner.arguments)
        else:
            flat.add(size)
    sign = 1 if name == "max" else -1
    kept = sorted(flat, key=_key)
    for size in list(kept):
        if any(other != size and is_nonnegative(sign * (other - size)) for other in kept):
            kept.remove(size)
    return kept[0] if len(kept) == 1 else of(Call(name, kept))


def _linear_calls(size: Size) -> list[tuple[Call, int]]:
    return [
        (term[0], count)
        for term, count in terms(size).items()
        if len(term) == 1 and isinstance(term[0], Call)
    ]


def is_nonnegative(size: Size, effort: int = 4) -> bool:
    """Whether `size >= 0` can be proved. False does not prove the opposite."""
    if isinstance(size, int):
        return size >= 0
    if all(
        count > 0 and all(factor.nonnegative for factor in term)
        for term, count in size.terms.items()
    ):
        return True
    for inner, count in _linear_calls(size)[:2] if effort else ():
        rest = size - count * of(inner)
        if inner.name == "floordiv":
            dividend, divisor = inner.arguments
            if not isinstance(divisor, int) or divisor <= 0:
                continue
            bound = dividend - (divisor - 1) if count > 0 else dividend
            # An integer above -1 is not negative, which wins back what the bound gave away.
            cases, enough = [divisor * rest + count * bound + divisor - 1], all
        else:
            cases = [rest + count * argument for argument in inner.arguments]
            enough = any if inner.name == ("max" if count > 0 else "min") else all
        if enough(is_nonnegative(case, effort - 1) for case in cases):
            return True
    return False


def complexity(size: Size) -> int:
    """The number of factors in a size, including those inside calls."""
    return sum(
        1 + (sum(map(complexity, factor.arguments)) if isinstance(factor, Call) else 0)
        for term in terms(size)
        for factor in term
    )


def static_count(shape: Shape) -> int | None:
    """The number of elements, if every size is a valid constant."""
    known = [size for size in shape if isinstance(size, int) and size >= 0]
    return math.prod(known) if len(known) == len(shape) else None


def is_small(shape: Shape, limit: int = SMALL) -> bool:
    """Whether a shape is constant, and has at most `limit` elements."""
    count = static_count(shape)
    return count is not None and count <= limit


def show(size: Size, name: Callable[[Any], str]) -> str:
    """A Python expression for the size, given one for each symbol."""

    def show_factor(factor: Factor) -> str:
        if isinstance(factor, Symbol):
            return name(factor)
        shown = [show(argument, name) for argument in factor.arguments]
        if factor.name == "floordiv":
            return "({} // {})".format(*(f"({part})" if " " in part else part for part in shown))
        return f"{factor.name}({', '.join(shown)})"

    def join(text: str, item: tuple[Monomial, int]) -> str:
        term, count = item
        parts = [str(abs(count))] if abs(count) != 1 or not term else []
        sign = (" - " if count < 0 else " + ") if text else "-" * (count < 0)
        return text + sign + " * ".join([*parts, *map(show_factor, term)])

    constant_last = sorted(terms(size).items(), key=lambda item: not item[0])
    return functools.reduce(join, constant_last, "") or "0"


def _key(size: Size) -> tuple[Any, ...]:
    return (0, size) if isinstance(size, int) else (1, size.key)
