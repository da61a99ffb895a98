"""A kernel's scalar operations. Equal terms are shared, and each is hoisted as far as it can be."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from traceonce._ir.graph.types import INT64, DType
from traceonce._schedule.loops import Loop

GIVEN = ("literal", "zero", "size", "buffer")
"""The kinds of term that are known before a kernel starts."""

ADDRESSING = ("counter", "advance")
"""The kinds that stay scalar in a vector loop, where they describe its first lane."""


class Term:
    """One scalar operation. `kind` is the name of an elementwise function, or one of these.

    literal, zero       a number, in `detail`; a derivative's zero also absorbs what multiplies it
    size, buffer        the value of a size, or the address of a node's elements
    counter             the counter of `loop`
    advance             offset + counter * stride
    position            an offset as a value, with an `AccessPattern`
    load, store         buffer, offset, looked-up offset and any value, with an `AccessPattern`
    lookup, require     checks, with the node to blame
    accumulate, total   the two halves of a `Reduction`: inside its loops, and after them
    where, convert      as in the graph
    """

    __slots__ = ("counters", "detail", "dtype", "kind", "loop", "operands")

    def __init__(
        self, kind: str, dtype: DType, operands: tuple[Term, ...], detail: Any, loop: Loop
    ) -> None:
        self.kind, self.dtype, self.operands, self.detail = kind, dtype, operands, detail
        self.loop = loop
        self.counters: frozenset[Loop] = frozenset().union(*(each.counters for each in operands))
        """The loops along which it varies."""

    @property
    def number(self) -> Any:
        return self.detail[0] if self.kind == "literal" else None

    def is_vector(self, along: Loop | None) -> bool:
        return along in self.counters and self.kind not in ADDRESSING


class AccessPattern(NamedTuple):
    """An offset's stride along each loop, and the constant `shift` that is added to it last."""

    strides: tuple[tuple[Loop, Term], ...]
    shift: int
    combine: str = "set"
    """How a store combines its value with the one in memory."""

    def stride(self, loop: Loop | None) -> Term | None:
        return next((stride for each, stride in self.strides if each is loop), None)


class Reduction(NamedTuple):
    """The function that a reduction combines by, and the loops that it runs over."""

    combine: str
    loops: tuple[Loop, ...]
    is_dot: bool
    """Whether the operands come in pairs, to be multiplied."""


class _Operand(Protocol):
    kind: str
    dtype: DType

    @property
    def number(self) -> Any: ...


T = TypeVar("T", bound=_Operand)


class Algebra(Generic[T]):
    """The base of the builders of scalars, with the algebra that unrolling has made possible."""

    def make(self, kind: str, dtype: DType, *operands: T, detail: Any = None) -> T:
        raise NotImplementedError

    def literal(self, number: Any, dtype: DType = INT64) -> T:
        # The text tells -0.0 from 0.0.
        return self.make("literal", dtype, detail=(number, str(number)))

    def apply(self, name: str, dtype: DType, *operands: T) -> T:
        simpler = self._simplify(name, dtype, operands)
        return self.make(name, dtype, *operands) if simpler is None else simpler

    def _simplify(self, name: str, dtype: DType, operands: tuple[T, ...]) -> T | None:
        first, last = operands[0], operands[-1]
        if name in ("add", "multiply"):
            for one, other in ((first, last), (last, first)):
                if one.kind == "zero":
                    return other if name == "add" else one
                if one.number == 1 if name == "multiply" else one.number == 0 and dtype.kind != "f":
                    return other
        elif name == "multiply_add":
            if any(each.kind == "zero" for each in operands) or 1 in (
                first.number,
                operands[1].number,
            ):
                return self.apply("add", dtype, self.apply("multiply", dtype, *operands[:2]), last)
        elif name == "subtract" and "zero" in (first.kind, last.kind):
            return first if last.kind == "zero" else self.apply("negative", dtype, last)
        elif name in ("negative", "divide", "convert") and first.kind == "zero":
            return self.make("zero", dtype)
        elif name == "where" and (first.kind == "literal" or operands[1] is last):
            return operands[1] if first.number else last
        elif name in ("floor_divide", "remainder") and _is_power_of_two(last):
            if name == "remainder":
                return self.make("bitwise_and", dtype, first, self.literal(last.number - 1, dtype))
            shift = self.literal(last.number.bit_length() - 1, dtype)
            return self.make("right_shift", dtype, first, shift)
        return None


class TermBuilder(Algebra[Term]):
    """Makes terms, with value numbering."""

    def __init__(self, root: Loop) -> None:
        self._root = root
        self._terms: dict[Hashable, Term] = {}

    def in_order(self) -> Iterable[Term]:
        """Every term that was made, each after its operands."""
        return self._terms.values()

    def make(
        self, kind: str, dtype: DType, *operands: Term, detail: Any = None, loop: Loop | None = None
    ) -> Term:
        key = (kind, dtype, operands, detail, loop)
        term = self._terms.get(key)
        if term is None:
            if loop is None:
                loop = self._root
                for operand in operands:
                    loop = operand.loop if len(operand.loop.nest) > len(loop.nest) else loop
            term = self._terms[key] = Term(kind, dtype, operands, detail, loop)
        return term

    def counter(self, loop: Loop) -> Term:
        term = self.make("counter", INT64, loop=loop)
        term.counters = frozenset([loop])
        return term

    def reduce(self, reduction: Reduction, dtype: DType, operands: list[Term]) -> Term:
        loops = reduction.loops
        partial = self.make(
            "accumulate", operands[0].dtype, *operands, detail=reduction, loop=loops[-1]
        )
        partial.counters |= frozenset(loops)
        total = self.make("total", dtype, partial, detail=reduction, loop=loops[0].parent)
        total.counters -= frozenset(loops)
        return total


def _is_power_of_two(term: _Operand) -> bool:
    number = term.number
    return term.dtype.kind in "iu" and number is not None and number > 0 and number.bit_count() == 1
