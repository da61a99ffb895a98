"""Writes the text of one kernel."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager

from traceonce._backends.gpu.c import dtypes
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._ir.graph.types import INT64, DType
from traceonce._schedule.grids.limits import GROUP_SIZE

GLOBAL_THREAD = f"(GROUP * {GROUP_SIZE} + THREAD)"
_DEFINED = re.compile(rf"\b({'|'.join(dtypes.DEFINITIONS)})\b")


def groups_for(threads: int) -> int:
    """How many work groups hold so many threads."""
    return -(-threads // GROUP_SIZE)


class KernelBuilder:
    """A kernel under construction. Values are C expressions, as strings.

    No text of the user's ever enters one: names are numbered, and numbers are formatted.
    """

    def __init__(self) -> None:
        self._parameters: list[str] = []
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._helpers: dict[str, None] = {}
        self._numbers, self._depth = itertools.count(), 1

    def name(self, stem: str = "v") -> str:
        return f"{stem}_{next(self._numbers)}"  # Without the gap, `i32` and `half2` are types.

    def array(self, dtype: DType, *, is_written: bool = False) -> str:
        """A new parameter that points to elements. None that is written may overlap another."""
        qualifier, name = "" if is_written else "const ", self.name("p")
        self._parameters.append(f"GLOBAL {qualifier}{dtypes.memory_type(dtype)}* RESTRICT {name}")
        return name

    def integer(self, stem: str = "n") -> str:
        """A new int64 parameter."""
        self._parameters.append(f"i64 {(name := self.name(stem))}")
        return name

    @property
    def parameter_count(self) -> int:
        return len(self._parameters)

    def shared(self, type: str, count: int) -> str:
        """A new array in the memory that a work group shares."""
        self._declarations.append(f"  SHARED {type} {(name := self.name('shared'))}[{count}];")
        return name

    def include(self, definition: str) -> None:
        """Put a function ahead of the kernel."""
        self._helpers[definition] = None

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def let(self, dtype: DType, value: str) -> str:
        """A name for a value, which is computed here."""
        self.line(f"const {dtypes.register_type(dtype)} {(name := self.name())} = {value};")
        return name

    def index(self, value: str) -> str:
        return self.let(INT64, value)

    def variable(self, dtype: DType, value: str | None = None) -> str:
        start = "" if value is None else f" = {value}"
        self.line(f"{dtypes.register_type(dtype)} {(name := self.name('x'))}{start};")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, begin: str | int, end: str | int, step: str | int = 1) -> Iterator[str]:
        i = self.name("i")
        with self.block(f"for (i64 {i} = {begin}; {i} < {end}; {i} += {step})"):
            yield i

    def unflatten(self, flat: str, extents: list[str]) -> list[str]:
        """The index at a position in C order. The first extent is not needed."""
        index = []
        for extent in extents[:0:-1]:
            quotient = self.index(f"(u64){flat} / (u64){extent}")
            index.append(self.index(f"{flat} - {quotient} * {extent}"))
            flat = quotient
        return [flat, *reversed(index)][: len(extents)]

    def finish(self, stem: str) -> KernelSource:
        lines = "\n".join([*self._declarations, *self._lines])
        rest = f"({', '.join(self._parameters)}) {{\n{lines}\n}}"
        name = f"{stem}_{hashlib.sha256(rest.encode()).hexdigest()[:24]}"
        named = (dtypes.DEFINITIONS[each] for each in dict.fromkeys(_DEFINED.findall(rest)))
        return KernelSource(name, f"KERNEL {name}{rest}", (*named, *self._helpers))
