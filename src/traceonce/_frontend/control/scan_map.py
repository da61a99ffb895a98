"""Stages a scan or a map over the rows of arrays. A map is parallel unless its order could show."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from traceonce._frontend.control.carries import Carries, CarryHints
from traceonce._frontend.control.rng_counters import CounterStride, stride_of
from traceonce._frontend.control.stage import as_extent
from traceonce._frontend.control.values import is_data, is_packed, show_shape
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.recording import active_recording, call_user, recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    exact_node_of,
    node_of,
    refusal,
    storage_of,
    wrap,
    write,
)
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant, from_size, parameter
from traceonce._ir.graph.graph import ancestors, subgraphs
from traceonce._ir.graph.node import Node, current_trace, require_visible
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops import control
from traceonce._ir.ops.control import cond, row_type, scan_of
from traceonce._ir.ops.prng import COUNTER
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import Iota, conform, reshape, slice_axis
from traceonce._passes.batching.batch import vectorize
from traceonce._passes.loops.preallocate import inline_preallocated
from traceonce._user_code import is_ours

ScanStep = Callable[[Any, Any], tuple[Any, Any]]


def scan(
    step: ScanStep,
    state: Any,
    rows: Rows,
    name: str | list[str],
    *,
    reverse: bool,
    hints: CarryHints | None = None,
    preallocate: Callable[[], Mapping[Node, Node]] = dict,
) -> tuple[Any, Any]:
    """`state, y = step(state, row)` for each row. Gives the last state, and the stacked `y`s.

    Once the body is traced, `preallocate` may give arrays to carry in place of its buffers.
    """
    loop = _RowLoop(step, Carries(state, name, hints), rows, reverse)
    arrays = preallocate()
    return loop.finish(loop.preallocated(arrays) if arrays else loop.sequential())


@contextlib.contextmanager
def stacking() -> Iterator[None]:
    """Mark a body whose results are stacked. See `Recording.is_stacking`."""
    record = recording()
    outer, record.is_stacking = record.is_stacking, True
    try:
        yield
    finally:
        record.is_stacking = outer


@stacking()
def map_rows(function: Callable[[Any], Any], rows: Rows, threads: int) -> tuple[Any, list[str]]:
    """The stacked results of `function` for each row, and why any part of it stays a loop."""
    loop = _RowLoop(lambda _, row: (None, function(row)), Carries(None, ""), rows, reverse=False)
    if (why := loop.why_sequential()) is None:
        made, reasons = loop.parallel(threads)
    else:
        made, reasons = loop.sequential(), [located(f"the map runs in order: {why}", user_line())]
    return loop.finish(made)[1], reasons


@stacking()
def map_part(function: Callable[[Any], Any], rows: Rows, threads: int, first: Size) -> Any:
    """Like `map_rows`, for a longer map's rows from `first` on. They get the same random draws."""
    loop = _RowLoop(lambda _, row: (None, function(row)), Carries(None, ""), rows, reverse=False)
    if why := loop.why_sequential():
        raise refusal(f"this map must run in order, and so cannot use an executor: {why}")
    return loop.finish(loop.parallel(threads, first)[0])[1]


def call_for_row(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function of a map or a scan, and note the scope of a user's one meanwhile."""
    record = active_recording()
    if record is None or is_ours(getattr(fn, "__module__", None)):
        return call_user(fn, *args, **kwargs)
    record.maps.append(current_trace().scope)
    try:
        return call_user(fn, *args, **kwargs)
    finally:
        record.maps.pop()


class Rows:
    """What a scan or a map goes over: a nest of arrays with one leading size."""

    def __init__(self, nest: Any, name: str, length: Size | None = None) -> None:
        leaves, self.structure = flatten(nest)
        names = self.structure.paths(name)
        for leaf, path in zip(leaves, names, strict=True):
            if not is_data(leaf) or not node_of(leaf).rank:
                found = "a scalar" if is_data(leaf) else f"a {type(leaf).__name__}"
                message = f"{path} is {found}, but must be an array with an axis to loop over"
                raise ValueError(located(message, user_line()))
        self.arrays = [
            leaf if isinstance(leaf, Tracer) else wrap(node_of(leaf), Kind.ARRAY) for leaf in leaves
        ]
        self.copies = {
            storage_of(array): path
            for array, leaf, path in zip(self.arrays, leaves, names, strict=True)
            if array is not leaf
        }
        """The storages that are copies of real ndarrays, which a write would not reach."""
        nodes = dict(zip(names, map(node_of, self.arrays), strict=True))
        claims = {
            f"{path} has shape {show_shape(n.shape)}": n.shape[0] for path, n in nodes.items()
        }
        if length is not None:
            reference, self.length = f"length is {length}", length
        elif claims:
            reference, self.length = min(
                claims.items(), key=lambda claim: sizes.complexity(claim[1])
            )
        else:
            raise ValueError(located(f"{name} holds no array to loop over", user_line()))
        for claim, size in claims.items():
            if isinstance(gap := size - self.length, int) and gap:
                raise ValueError(
                    located(f"leading sizes differ: {reference}, {claim}", user_line())
                )
        self.nodes = [
            conform(node, (self.length, *node.shape[1:]), f"the leading size of {path} differs")
            for path, node in nodes.items()
        ]


class _RowLoop:
    """The traced body of a scan or a map, and the ways to emit it.

    Each row is a parameter of the body. But if a write could be seen through both a row and its
    array, the parameter is the index, and the row is a view of the array.
    """

    def __init__(self, step: ScanStep, carries: Carries, rows: Rows, reverse: bool) -> None:
        self._step, self._rows, self._reverse = step, rows, reverse
        self._carries = carries
        self._uses_views = False
        while True:
            is_fixed_point = carries.run(self._one_iteration)
            if not self._uses_views and self._has_aliased_writes():
                self._uses_views = True
            elif is_fixed_point:
                break
        for base in [*carries.written, *(storage_of(rows.arrays[at]) for at in self._written_rows)]:
            if base in rows.copies:
                raise refusal(
                    f"the function writes to a row of {rows.copies[base]}, which is not traced. "
                    "Pass that array as an argument, or write to a copy of the row"
                )
        self._sliced = [Iota(rows.length)()] if self._uses_views else rows.nodes
        self._initial = carries.initial()
        self._parameters = [*carries.parameters(), *self._row_parameters]
        stacked = [
            *self._written_rows.values(),
            *map(self._with_uniform_shape, self._names, self._outputs),
        ]
        self._body = carries.stage.body(self._parameters, [*carries.results(stacked), *stacked])

    def _one_iteration(self, state: Any) -> Any:
        arrays = self._rows.arrays
        if self._uses_views:
            self._row_parameters = [parameter(row_type(Iota(self._rows.length)()))]
            rows = [
                cast(Any, array)[wrap(self._row_parameters[0], Kind.PYTHON)] for array in arrays
            ]
        else:
            self._row_parameters = [parameter(row_type(node)) for node in self._rows.nodes]
            rows = [
                wrap(node, Kind.ARRAY if node.rank else Kind.SCALAR)
                for node in self._row_parameters
            ]
            for row, array in zip(rows, arrays, strict=True):
                storage_of(row).is_in_c_order = is_packed(array, start=1)
        state, outputs = self._step(state, unflatten(self._rows.structure, rows))
        leaves, self._structure = flatten(outputs)
        self._names = self._structure.paths("result")
        for leaf, name in zip(leaves, self._names, strict=True):
            if not (is_data(leaf) or is_string(leaf)):
                raise refusal(f"{name} is {leaf!r}, and only arrays and numbers can be stacked")
            require_visible(exact_node_of(leaf))
        self._outputs = list(map(exact_node_of, leaves))
        self._written_rows: dict[int, Node] = {}
        for position, row in enumerate(() if self._uses_views else rows):
            if node_of(row) is not self._row_parameters[position]:
                self._written_rows[position] = node_of(row)
            self._alias_row(row, arrays[position])
        return state

    @staticmethod
    def _alias_row(row: Tracer, array: Tracer) -> None:
        """Make a row and its aliases alias the array, in case they outlive the iteration."""
        if node_of(row).rank:
            aliases, always = recording().aliases, Alias(constant(True), False)
            sharers = {storage_of(row): always, **aliases.of(storage_of(row))}
            for base in [storage_of(array), *aliases.of(storage_of(array))]:
                for sharer, alias in sharers.items():
                    if sharer is not base:
                        aliases.add(sharer, base, Alias(alias.when, False))

    def _has_aliased_writes(self) -> bool:
        """Whether the rows' arrays are written, or a written row is also reached another way."""
        carries, stage = self._carries, self._carries.stage
        bases = [storage_of(array) for array in self._rows.arrays]
        if not set(bases).isdisjoint(carries.written):
            return True
        if not self._written_rows:
            return False
        given = (value.node for value in stage.values.values())
        roots = [*self._outputs, *self._written_rows.values(), *stage.written.values(), *given]
        read = set(ancestors(roots))
        return any(
            base.node in read
            or bases.count(base) > 1
            or recording().aliases.of(base)
            or carries.may_hold(base)
            for base in (bases[position] for position in self._written_rows)
        )

    def _with_uniform_shape(self, name: str, output: Node) -> Node:
        """Check that an output whose shape depends on data has that of the first iteration."""
        stage, length = self._carries.stage, self._rows.length

        def first(size: Size) -> list[Node]:
            start = length - 1 if self._reverse else 0
            rows = (reshape(slice_axis(node, 0, start, 1), node.shape[1:]) for node in self._sliced)
            arguments = dict(zip(self._parameters, [*self._initial, *rows], strict=True))
            return [stage.measure(size, arguments, name)]

        def known(size: Size) -> Size:
            if not stage.makes(size):
                return size
            if isinstance(length, int):
                return as_extent(first(size)[0]) if length else 0
            nothing = [constant(0, INT64)]
            return as_extent(cond(from_size(length) > 0, lambda: first(size), lambda: nothing)[0])

        shape = tuple(map(known, output.shape))
        with stage.reopened():
            return conform(output, shape, f"{name} must have one shape for every element")

    def why_sequential(self) -> str | None:
        """Why the iterations cannot run in parallel, or None if they can."""
        if self._uses_views:
            return "it writes to an array that it maps over, and may read other rows of it"
        others = [each for each in self._carries.storages if each is not recording().token]
        if len(others) > len(self._counters):
            return "it writes to an array or a variable from outside"
        inside = (node for node in ancestors(self._body.results) if node.scope is self._body.scope)
        for op in (node.op for node in inside):
            if op.has_effect or any(graph.has_effect for graph in subgraphs(op)):
                return "it prints or calls back into Python"
        return None

    def sequential(self) -> list[Node]:
        """Emit a `Scan`, and give its results."""
        return scan_of(self._body, self._initial, self._sliced, self._rows.length, self._reverse)

    def preallocated(self, arrays: Mapping[Node, Node]) -> list[Node]:
        """Emit a `Scan` that carries these arrays in place of the body's growing buffers."""
        (graph,), captured = close(self._body)
        pairs = zip(self._parameters, self._initial, strict=False)
        return control.scan(
            lambda carries, rows: inline_preallocated(graph, [*captured, *carries, *rows]),
            [arrays.get(taken, first) for taken, first in pairs],
            self._sliced,
            self._rows.length,
            self._reverse,
        )

    def parallel(self, threads: int, first: Size = 0) -> tuple[list[Node], list[str]]:
        """Emit the batched body. Gives its results, and why any part of it stays a loop."""
        # Checks need no order among themselves, so every row starts from the same token.
        initial, counters, length = self._initial, self._counters, self._rows.length
        if not initial:
            return vectorize(self._body, self._sliced, length, threads)
        (graph,), captured = close(self._body)
        starts = (counters[at].starts(initial[at], first, length) for at in counters)
        sliced = [*starts, *self._sliced]

        def element(rows: list[Node]) -> list[Node]:
            own = iter(rows)
            carried = [next(own) if at in counters else node for at, node in enumerate(initial)]
            results = inline(graph, [*captured, *carried, *own])
            return [node for at, node in enumerate(results) if at not in counters]

        made, reasons = vectorize(
            trace_body(map(row_type, sliced), element), sliced, length, threads
        )
        stacked = iter(made)
        ends = [
            counters[at].end(node, first + length)
            if at in counters
            else node & reduce(next(stacked), "multiply", [0])
            for at, node in enumerate(initial)
        ]
        return [*ends, *stacked], reasons

    @functools.cached_property
    def _counters(self) -> dict[int, CounterStride]:
        """The carries of a map that only random generators move, by position."""
        if not any(node.dtype == COUNTER for node in self._initial):
            return {}
        (graph,), captured = close(self._body)
        found = (
            stride_of(graph, len(captured) + at, at, captured) for at in range(len(self._initial))
        )
        return {at: stride for at, stride in enumerate(found) if stride}

    def finish(self, nodes: list[Node]) -> tuple[Any, Any]:
        """The last state and the stacked outputs. Written rows go back to their arrays."""
        state = self._carries.finish(nodes[: len(self._initial)])
        stacked = iter(wrap(node, Kind.ARRAY) for node in nodes[len(self._initial) :])
        for position in self._written_rows:
            array = self._rows.arrays[position]
            write(array, conform(node_of(next(stacked)), node_of(array).shape, "written rows"))
        return state, unflatten(self._structure, stacked)
