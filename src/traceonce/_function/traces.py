"""One trace of a function, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from traceonce._backends.cpu.runtime.streams import StreamPlan
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.tracer import Kind
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import Array, DType, dtype_name


@dataclass(frozen=True)
class Data:
    """A leaf that the graph takes as an argument. Sizes of one name are equal."""

    kind: Kind
    dtype: DType
    shape: tuple[int | str, ...] = ()
    is_list: bool = False
    """Whether the caller and the body have it as a list of strings or of Python's numbers."""

    def __str__(self) -> str:
        if self.kind is Kind.PYTHON:
            return f"a Python {type(self.dtype.type().item()).__name__}"
        if self.kind is Kind.SCALAR:
            return "a string" if self.dtype.hasobject else f"a NumPy {self.dtype} scalar"
        if self.is_list:
            return f"a list of {'strings' if self.dtype.hasobject else 'numbers'}"
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Static:
    """A leaf that is the same in every call."""

    value: Any

    def __str__(self) -> str:
        text = repr(self.value)
        return text if len(text) <= 60 else f"{text[:57]}..."


class Made(Static):
    """A result that the body made and that could be changed, so each call gets its own copy."""


@dataclass(frozen=True, eq=False)
class Outer:
    """A leaf that is some other object. It is guarded by what the body may read of it.

    As a result, it stands for whichever object was passed in its place.
    """

    label: str
    reference: Callable[[], Any]
    """Gives the object that was traced with, or None once that has gone."""

    def __str__(self) -> str:
        return self.label


class Width(NamedTuple):
    """A result of strings has the common dtype of `least` and of some arguments."""

    result: int
    least: DType
    arguments: tuple[int, ...]
    """Positions among the graph's `arguments`."""


Pattern: TypeAlias = Data | Static | Outer
Output: TypeAlias = Kind | Static | Outer
"""A `Kind` stands for the graph's next result."""


@dataclass(frozen=True, eq=False)
class FunctionTrace:
    """Which calls a graph serves, and how its results get back to the caller.

    The graph's parameters are a dimension for each size name, in order of first appearance, then
    one for each `Data` pattern, then the token if `has_effects`, then the address of the
    `streams` if any, then the `variables`. Its results are
    one for each `Kind` in `outputs`, then the new contents of each `written` leaf, then the
    token, then the new value of each `assigned` variable.
    """

    structure: Structure
    """Of a dict with a value for each of the function's parameters, defaults filled in."""
    patterns: tuple[Pattern, ...]
    """One for each leaf of `structure`. Arrays that the body captured by reference come after."""
    guard: Graph
    """It has parameters like the graph's, and reads only dimensions and scalars."""
    expected: tuple[Array, ...]
    """What `guard` must give, bit for bit."""
    graph: Graph
    result_structure: Structure
    outputs: tuple[Output, ...]
    """One for each leaf of `result_structure`, then one for each of `replaced`."""
    written: tuple[int, ...] = ()
    """Positions in `patterns` of the arrays that the body wrote to."""
    replaced: tuple[int, ...] = ()
    """Positions in `patterns` of the leaves whose list, dict or dataclass gets a new value."""
    has_effects: bool = False
    variables: tuple[Holder, ...] = ()
    assigned: tuple[int, ...] = ()
    """Positions in `variables`."""
    widths: tuple[Width, ...] = ()
    """For the results of strings that need not be arrays of objects."""
    streams: StreamPlan | None = None
    """For a graph that draws from NumPy's or Python's generators."""
    generators: tuple[Source, ...] = ()
    """Where a call finds the outer ones."""

    @property
    def size_names(self) -> list[str]:
        return size_names(self.patterns)

    @property
    def written_results(self) -> dict[int, int]:
        """For each result that is the new contents of an argument, that argument's position."""
        data = [at for at, pattern in enumerate(self.patterns) if isinstance(pattern, Data)]
        first = sum(isinstance(output, Kind) for output in self.outputs)
        return dict(enumerate(map(data.index, self.written), first))


def size_names(patterns: Iterable[Pattern]) -> list[str]:
    shapes = (pattern.shape for pattern in patterns if isinstance(pattern, Data))
    return list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))
