"""Picks a program with or without checkpoints, by how much a call's loops would have to store."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import Scan

_REMEMBERED_CALLS = 256


def with_checkpoints(graph: Graph, *, is_long: bool) -> Graph:
    """`checkpoint_loops`, which most programs need not even import."""
    if not _has_two_scans(graph):
        return graph
    from traceonce._passes.autodiff.checkpointing import checkpoint_loops

    return checkpoint_loops(graph, is_long=is_long)


def executable_for(graph: Graph, make: Callable[[Graph], Executable]) -> Executable | ByLength:
    """What runs a whole program, with checkpoints in just the calls that need them."""
    if _has_two_scans(graph):
        from traceonce._passes.autodiff.stacks import excesses

        if found := excesses(graph):
            return ByLength(graph, found, make)
    return make(with_checkpoints(graph, is_long=False))


def _has_two_scans(graph: Graph) -> bool:
    return sum(isinstance(node.op, Scan) for node in graph.walk()) > 1


class ByLength:
    """Two executables, of which each is compiled when a call first needs it.

    So a short call runs the very code that it would if there were no checkpoints.
    """

    def __init__(
        self, graph: Graph, excesses: Sequence[Size], make: Callable[[Graph], Executable]
    ) -> None:
        from traceonce._passes.autodiff.stacks import parameters_of

        self._excesses = excesses
        self._symbols = Graph(parameters_of(excesses), symbols_of(excesses))
        self._places = [_place(node, graph.arguments) for node in self._symbols.parameters]
        self._variant = functools.cache(lambda flag: make(with_checkpoints(graph, is_long=flag)))
        self._for_numbers = functools.lru_cache(_REMEMBERED_CALLS)(self._choose)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        return self._for_arguments([np.asarray(each) for each in arguments])(*arguments)

    def fast(self, *arguments: Any) -> Any:
        try:
            chosen = self._for_arguments(arguments)
        except (AttributeError, LookupError, TypeError, ValueError):  # Nothing has checked them.
            return NotImplemented
        return chosen.fast(*arguments)

    def _for_arguments(self, arguments: Sequence[Any]) -> Executable:
        numbers = [
            arguments[at].shape[axis] if axis is not None else _hashable(arguments[at])
            for at, axis in self._places
        ]
        return self._for_numbers(*numbers)

    def _choose(self, *numbers: Any) -> Executable:
        graph = self._symbols
        pairs = zip(numbers, graph.parameters, strict=True)
        try:
            with np.errstate(all="ignore"):
                found = run(graph, [np.asarray(x, node.dtype) for x, node in pairs])
            values = dict(zip(graph.results, map(int, found), strict=True))
        except Exception:  # The program raises this itself, if it gets that far.
            return self._variant(False)
        excesses = (sizes.substitute(size, values.__getitem__) for size in self._excesses)
        return self._variant(any(isinstance(each, int) and each > 0 for each in excesses))


def _hashable(scalar: Any) -> Any:
    return scalar.item() if isinstance(scalar, np.ndarray) else scalar


def _place(parameter: Node, arguments: Sequence[Node]) -> tuple[int, int | None]:
    """The argument that gives a parameter, and for a dimension the axis."""
    if not parameter.nonnegative:
        return arguments.index(parameter), None
    size = sizes.of(parameter)
    return next((at, x.shape.index(size)) for at, x in enumerate(arguments) if size in x.shape)
