"""What threads do together: reductions across the lanes of a work group, and atomic updates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._ir.graph.types import DTYPES, DType
from traceonce._schedule.grids.limits import GROUP_SIZE, SHARED_WORDS


class GroupLanes(NamedTuple):
    """A power of two of a group's threads that work together, as expressions."""

    own: str
    width: str
    spacing: str
    """From one lane's thread to the next."""


WHOLE_GROUP = GroupLanes("THREAD", str(GROUP_SIZE), "1")


class Partial(NamedTuple):
    """The variables that hold one lane's part of a reduction, and how to merge two such parts."""

    variables: Sequence[str]
    dtypes: Sequence[DType]
    combine: Callable[[Sequence[str], Sequence[str]], Sequence[str]]

    @staticmethod
    def of(code: KernelBuilder, combine: str, variable: str, dtype: DType) -> Partial:
        def merged(one: Sequence[str], other: Sequence[str]) -> list[str]:
            return [arithmetic.apply(code, combine, dtype, *one, *other)]

        return Partial([variable], [dtype], merged)

    def merge(self, code: KernelBuilder, other: Sequence[str]) -> None:
        """Merge another part into the variables."""
        values = [*map(code.let, self.dtypes, self.combine(self.variables, other))]
        for variable, value in zip(self.variables, values, strict=True):
            code.line(f"{variable} = {value};")


class GroupReducer:
    """Merges the lanes' parts as a tree, in a fixed order. Every thread of the group must do it."""

    def __init__(self, code: KernelBuilder, lanes: GroupLanes) -> None:
        self._code, self._lanes = code, lanes
        self._slots: list[str] = []

    def fold(self, partials: Sequence[Partial], *, to_all: bool = False) -> None:
        """Leave the totals in the first lane's variables, or with `to_all` in every lane's."""
        batch: list[Partial] = []
        for partial in partials:
            if sum(len(each.variables) for each in (*batch, partial)) > SHARED_WORDS:
                self._fold(batch, to_all)
                batch = []
            batch.append(partial)
        if batch:
            self._fold(batch, to_all)

    def _fold(self, partials: Sequence[Partial], to_all: bool) -> None:
        code, (lane, count, spacing) = self._code, self._lanes
        if self._slots:
            code.line("BARRIER();")
        held = [x for each in partials for x in zip(each.variables, each.dtypes, strict=True)]
        self._slots += [code.shared("u64", GROUP_SIZE) for _ in held[len(self._slots) :]]
        slots = {variable: slot for (variable, _), slot in zip(held, self._slots, strict=False)}

        def publish(condition: str) -> None:
            with code.block(f"if ({condition})"):
                for variable, dtype in held:
                    code.line(f"{slots[variable]}[THREAD] = {dtypes.to_bits(variable, dtype)};")
            code.line("BARRIER();")

        def read(variable: str, dtype: DType, thread: str) -> str:
            return code.let(dtype, dtypes.from_bits(f"{slots[variable]}[{thread}]", dtype))

        # Each lane publishes once, so one barrier in a round is enough.
        half = code.name("half")
        with code.block(f"for (i32 {half} = {count} >> 1; {half} > 0; {half} >>= 1)"):
            publish(f"{lane} >= {half} && {lane} < 2 * {half}")
            with code.block(f"if ({lane} < {half})"):
                for each in partials:
                    pairs = zip(each.variables, each.dtypes, strict=True)
                    each.merge(code, [read(*x, f"THREAD + {half} * {spacing}") for x in pairs])
        if to_all:
            publish(f"{lane} == 0")
            for variable, dtype in held:
                code.line(f"{variable} = {read(variable, dtype, f'THREAD - {lane} * {spacing}')};")


def update_atomically(
    code: KernelBuilder, array: str, offset: str, dtype: DType, combine: str, value: str
) -> None:
    """Combine a value into an element that other threads may be updating too."""
    word = "u64" if dtype.itemsize == 8 else "u32"
    if combine != "add" or dtype.itemsize < 4:
        _compare_and_swap(code, array, offset, dtype, combine, value)
    elif dtype.kind != "f":
        code.line(f"atomic_add_{word}((GLOBAL {word}*){array} + {offset}, ({word}){value});")
    else:
        code.line("#ifdef NATIVE_ATOMIC_ADD")
        code.line(f"NATIVE_ATOMIC_ADD({array} + {offset}, {value});")
        code.line("#else")
        _compare_and_swap(code, array, offset, dtype, combine, value)
        code.line("#endif")


def _compare_and_swap(
    code: KernelBuilder, array: str, offset: str, dtype: DType, combine: str, value: str
) -> None:
    """An element of under 32 bits is updated through the word that holds it."""
    word = DTYPES["uint64" if dtype.itemsize == 8 else "uint32"]
    type, each = dtypes.memory_type(word), word.itemsize // dtype.itemsize
    place = f"(GLOBAL {type}*){array} + {offset} / {each}"
    shift = code.let(word, f"{offset} % {each} * {8 * dtype.itemsize}")
    mask = f"(({type})U64({2 ** (8 * dtype.itemsize) - 1}) << {shift})"
    seen = code.variable(word, f"*({place})")
    with code.block("for (;;)"):
        old = code.let(word, seen)
        element = code.let(dtype, dtypes.from_bits(f"{old} >> {shift}", dtype))
        joined = code.let(dtype, arithmetic.apply(code, combine, dtype, element, value))
        new = code.let(
            word, f"({old} & ~{mask}) | ({type}){dtypes.to_bits(joined, dtype)} << {shift}"
        )
        code.line(f"if ({new} == {old}) break;")
        code.line(f"{seen} = compare_and_swap_{type}({place}, {old}, {new});")
        code.line(f"if ({seen} == {old}) break;")
