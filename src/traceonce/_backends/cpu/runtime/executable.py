"""A graph as a callable, which compiles the variants of its program as calls need them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.programs import Loader, compile_graph
from traceonce._backends.cpu.runtime.strings import StringProgram
from traceonce._backends.cpu.runtime.symbols import NativeUnavailable
from traceonce._backends.cpu.strings.split import has_strings
from traceonce._errors import FallbackWarning
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import bind_arguments, interpret
from traceonce._ir.graph.types import Array
from traceonce._locks import cached_property
from traceonce._passes.lower.layout import is_read_by_columns, transpose_parameters
from traceonce._passes.lower.unify import assume_equal_sizes

_MIN_TRANSPOSED_SIZE = 1 << 12
"""A smaller argument in Fortran order is copied, which costs less than another program."""


class Executable:
    """Runs a whole program, given an array or a number for each of `graph.arguments`.

    Nothing is compiled before the first call. The specialized program assumes that sizes which
    broadcast together are equal. The general one, in which any of them may be 1 or wrong, waits
    until a call needs it.

    `written` gives the argument whose new contents a result is. The native entry may change that
    argument in place, and then gives a scalar for the result.
    """

    def __init__(
        self, graph: Graph, written: Mapping[int, int] | None = None, load: Loader | None = None
    ) -> None:
        self.graph, self._load = graph, load
        self._written = {at: to for at, to in (written or {}).items() if graph.results[at].rank}
        self.fast: Callable[..., Any] = lambda *arguments: NotImplemented
        """The native entry. It returns NotImplemented for anything that needs `__call__`."""
        self._transposing: dict[tuple[int, ...], Executable] = {}
        """The programs that take the transposes of some arguments, by the positions of those."""

    @cached_property
    def _specialized(self) -> Callable[..., Any]:
        try:
            self.fast = self._compile(is_specialized=True)
        except NativeUnavailable as reason:
            return self._interpreted(reason)
        return self.fast

    @cached_property
    def _general(self) -> Callable[..., Any]:
        try:
            return self._compile(is_specialized=False)
        except NativeUnavailable as reason:
            return self._interpreted(reason)

    def _compile(self, *, is_specialized: bool) -> Callable[..., Any]:
        graph, load = self.graph, self._load
        if not has_strings(graph):
            return compile_graph(graph, self._written, load, is_specialized=is_specialized)
        program = StringProgram(assume_equal_sizes(graph) if is_specialized else graph)
        return functools.partial(program.run, compile_graph(program.graph, {}, load))

    def _interpreted(self, reason: NativeUnavailable) -> Callable[..., Any]:
        if self._load:  # A profile needs the machine code.
            raise reason
        message = f"{reason}, so this function runs on NumPy, as with jit_compile=False"
        warnings.warn(message, FallbackWarning, stacklevel=1)
        return functools.partial(interpret, self.graph)

    @cached_property
    def _read_by_columns(self) -> list[int]:
        return [
            at
            for at, node in enumerate(self.graph.arguments)
            if node.rank > 1
            and not node.is_string
            and at not in self._written.values()
            and is_read_by_columns(self.graph, node)
        ]

    def _call_transposing(self, positions: tuple[int, ...], *arguments: Any) -> tuple[Array, ...]:
        if positions not in self._transposing:
            places = [self.graph.parameters.index(self.graph.arguments[at]) for at in positions]
            graph = transpose_parameters(self.graph, places)
            self._transposing[positions] = Executable(graph, self._written, self._load)
        given = (each.T if at in positions else each for at, each in enumerate(arguments))
        return self._transposing[positions](*given)

    def __call__(self, *arguments: Any) -> tuple[Array, ...]:
        if any(map(_is_fortran, arguments)) and (
            positions := tuple(at for at in self._read_by_columns if _is_fortran(arguments[at]))
        ):
            return self._call_transposing(positions, *arguments)
        results: tuple[Array, ...] = self._specialized(*arguments)
        if results is NotImplemented:
            values = bind_arguments(self.graph, arguments)
            plain = [np.require(values[node], None, ["C", "A"]) for node in self.graph.arguments]
            results = self._specialized(*plain)
            if results is NotImplemented:
                results = self._general(*plain)
            results = tuple(
                plain[self._written[at]] if at in self._written and not result.ndim else result
                for at, result in enumerate(results)
            )
        return results


def _is_fortran(argument: Any) -> bool:
    """Whether an array is in Fortran order, and large enough for a copy of it to matter."""
    return (
        type(argument) is np.ndarray
        and argument.flags.fnc
        and argument.size >= _MIN_TRANSPOSED_SIZE
    )
