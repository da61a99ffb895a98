"""Picks a program with or without checkpoints, by how much a call's loops would have to store."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._backends.cpu.runtime.programs import Loader
from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import Scan
from traceonce._passes.autodiff.residual_stacks import OverBudget, excesses, parameters_of

_REMEMBERED_CALLS = 256


def with_checkpoints(graph: Graph, *, is_long: bool, may_retry: bool = False) -> Graph:
    """`checkpoint_loops`, which most programs need not even import."""
    if not _has_two_scans(graph):
        return graph
    from traceonce._passes.autodiff.checkpointing import checkpoint_loops

    return checkpoint_loops(graph, is_long=is_long, may_retry=may_retry)


def short_program(graph: Graph, written: Mapping[int, int]) -> Graph:
    """The graph for a call that needs no checkpoints. It stops early only if that is harmless."""
    return with_checkpoints(graph, is_long=False, may_retry=not (written or graph.has_effect))


def executable_for(
    graph: Graph, written: Mapping[int, int], load: Loader | None = None
) -> Executable | CheckpointSwitch:
    """What runs a whole program, with checkpoints in just the calls that need them."""
    if not _has_two_scans(graph):
        return Executable(graph, written, load)
    short = short_program(graph, written)
    found = excesses(graph)
    if short is graph and not found:
        return Executable(graph, written, load)
    return CheckpointSwitch(
        Executable(short, written, load),
        lambda: Executable(with_checkpoints(graph, is_long=True), written, load),
        found,
        graph.arguments,
    )


def _has_two_scans(graph: Graph) -> bool:
    return sum(isinstance(node.op, Scan) for node in graph.walk()) > 1


class CheckpointSwitch:
    """Two executables, of which each is compiled when a call first needs it.

    So a short call runs the code that it would if there were no checkpoints. The long one serves
    any call, and takes over for good once the short one has found data that is too much for it.
    """

    def __init__(
        self,
        short: Executable,
        make_long: Callable[[], Executable],
        excesses: Sequence[Size],
        arguments: Sequence[Node],
    ) -> None:
        self._short, self._long, self._excesses = short, functools.cache(make_long), excesses
        self._symbols = Graph(parameters_of(excesses), symbols_of(excesses))
        self._places = [_place(node, arguments) for node in self._symbols.parameters]
        self._is_long = functools.lru_cache(_REMEMBERED_CALLS)(self._exceeds)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        try:
            return self._for_arguments(arguments)(*arguments)
        except OverBudget:
            self._short = self._long()
        return self._short(*arguments)

    def fast(self, *arguments: Any) -> Any:
        try:
            chosen = self._for_arguments(arguments)
        except (LookupError, TypeError, ValueError):  # Nothing has checked them.
            return NotImplemented
        try:
            return chosen.fast(*arguments)
        except OverBudget:
            self._short = self._long()
            return NotImplemented

    def _for_arguments(self, arguments: Sequence[Any]) -> Executable:
        numbers = [
            np.shape(arguments[at])[axis] if axis is not None else _hashable(arguments[at])
            for at, axis in self._places
        ]
        return self._long() if self._is_long(*numbers) else self._short

    def _exceeds(self, *numbers: Any) -> bool:
        graph = self._symbols
        pairs = zip(numbers, graph.parameters, strict=True)
        try:
            with np.errstate(all="ignore"):
                found = run(graph, [np.asarray(x, node.dtype) for x, node in pairs])
            values = dict(zip(graph.results, map(int, found), strict=True))
        except Exception:  # The long program serves any call, and raises this if it gets that far.
            return True
        excesses = (sizes.substitute(size, values.__getitem__) for size in self._excesses)
        return any(isinstance(each, int) and each > 0 for each in excesses)


def _hashable(scalar: Any) -> Any:
    return scalar.item() if isinstance(scalar, np.ndarray) else scalar


def _place(parameter: Node, arguments: Sequence[Node]) -> tuple[int, int | None]:
    """The argument that gives a parameter, and for a dimension the axis."""
    if not parameter.nonnegative:
        return arguments.index(parameter), None
    size = sizes.of(parameter)
    return next((at, x.shape.index(size)) for at, x in enumerate(arguments) if size in x.shape)
