"""One trace of a function as plain data: its graph, and patterns for the calls that it serves.

Pickles and saved files hold these classes, so their fields keep their names.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from traceonce._backends.cpu.runtime.random_streams import StreamPlan
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.string_widths import common_width
from traceonce._frontend.tracer.tracer import Kind
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import Array, DType, dtype_name


@dataclass(frozen=True)
class DataPattern:
    """A leaf that the graph takes as an argument. Sizes of one name are equal."""

    kind: Kind
    dtype: DType
    shape: tuple[int | str, ...] = ()
    is_list: bool = False
    """Whether the caller and the body see a list of strings or Python numbers, not an array."""

    def __str__(self) -> str:
        if self.kind is Kind.PYTHON:
            return f"a Python {type(self.dtype.type().item()).__name__}"
        if self.kind is Kind.SCALAR:
            return "a string" if self.dtype.hasobject else f"a NumPy {self.dtype} scalar"
        if self.is_list:
            return f"a list of {'strings' if self.dtype.hasobject else 'numbers'}"
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class StaticLeaf:
    """A leaf that is the same in every call."""

    value: Any

    def __str__(self) -> str:
        text = repr(self.value)
        return text if len(text) <= 60 else f"{text[:57]}..."


class CopiedLeaf(StaticLeaf):
    """A constant result that the body made and that is mutable, so each call gets its own copy."""


@dataclass(frozen=True, eq=False)
class Outer:
    """A leaf that is neither data nor a constant. Guards cover what the body reads of the object.

    As a result, it stands for whichever object was passed in its place.
    """

    label: str
    reference: Callable[[], Any]
    """Gives the object that was traced with, or None once that has gone."""

    def __str__(self) -> str:
        return self.label


class ResultWidth(NamedTuple):
    """The dtype of a result of strings: the widest among `least` and some of the arguments."""

    result: int
    least: DType
    arguments: tuple[int, ...]
    """Positions among the graph's `arguments`."""


def with_width(strings: Array, least: DType, *sources: Array) -> Array:
    """A result of strings, in the dtype that NumPy would have given it."""
    return strings.astype(common_width(least, *(each.dtype for each in sources)), copy=False)


Pattern: TypeAlias = DataPattern | StaticLeaf | Outer
Output: TypeAlias = Kind | StaticLeaf | Outer
"""A `Kind` stands for the graph's next result."""


@dataclass(frozen=True, eq=False)
class FunctionTrace:
    """Which calls a graph serves, and how its results get back to the caller.

    The graph's parameters are a dimension for each size name, in order of first appearance, then
    one for each `DataPattern`, then the token if `has_effects`, then the address of the `streams`
    if any, then the `variables`. Its results are one for each `Kind` in `outputs`, then the new
    contents of each `written` leaf, then the token, then the new value of each `assigned` variable.
    """

    structure: Structure
    """That of a dict with a value for each of the function's parameters, defaults filled in."""
    patterns: tuple[Pattern, ...]
    """One for each leaf of `structure`. Arrays that the body captured by reference come after."""
    guard: Graph
    """Computes the values that the body needed while tracing, from dimensions and scalars."""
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
    variables: tuple[BaseVariable, ...] = ()
    assigned: tuple[int, ...] = ()
    """Positions in `variables`."""
    widths: tuple[ResultWidth, ...] = ()
    """For the results of strings that need not be arrays of objects."""
    streams: StreamPlan | None = None
    """For a graph that draws from NumPy's or Python's generators."""
    generators: tuple[Source, ...] = ()
    """Where a call finds the generators that the body did not make itself."""

    @property
    def size_names(self) -> list[str]:
        shapes = (pattern.shape for pattern in self.patterns if isinstance(pattern, DataPattern))
        return list(dict.fromkeys(x for shape in shapes for x in shape if isinstance(x, str)))

    @property
    def written_results(self) -> dict[int, int]:
        """For each result that is the new contents of an argument, that argument's position."""
        data = [at for at, pattern in enumerate(self.patterns) if isinstance(pattern, DataPattern)]
        first = sum(isinstance(output, Kind) for output in self.outputs)
        return dict(enumerate(map(data.index, self.written), first))


@dataclass(frozen=True, eq=False)
class ExportedFunction:
    """A function as data that needs no source, as a file or a pickle holds it.

    The traces hold what the body captured as constants, and have no `Outer` leaves.
    """

    name: str
    signature: inspect.Signature
    traces: tuple[FunctionTrace, ...]
