"""A map whose rows go to an executor in chunks. It is traced here, and workers get the graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._api import executors
from traceonce._errors import TraceError
from traceonce._frontend.control import scan_map
from traceonce._frontend.control.scan_map import call_for_row
from traceonce._frontend.control.stage import as_extent
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import node_of, refusal
from traceonce._function.arguments.leaves import accept
from traceonce._function.execution.checkpoint_dispatch import executable_for
from traceonce._function.traces import FunctionTrace, with_width
from traceonce._function.transient import trace_staged
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import Array
from traceonce._state.call_log import open_call_logs
from traceonce._state.device_array import to_host
from traceonce._state.device_storage import on_host
from traceonce._state.transactions import Transaction

_CHUNKS_PER_WORKER = 8
"""Enough to even out rows of unequal cost, and to lose little with a worker."""
_CHUNK_BYTES = 64 << 20


class _Chunk(NamedTuple):
    """Consecutive rows of each input, from position `first`."""

    rows: Sequence[Array]
    first: np.int64
    repeated: int
    """How many leading rows the chunk before has too. Equal lengths let one program serve all."""

    @property
    def new_rows(self) -> int:
        return len(self.rows[0]) - self.repeated


class _Work:
    """The graph for one chunk, with the arguments that all chunks share."""

    def __init__(self, graph: Graph, shared: Sequence[Any]) -> None:
        self._graph, self._shared = graph, shared
        self._executable = executable_for(graph, {})

    def __call__(self, chunk: _Chunk) -> tuple[Array, ...]:
        return self._executable(*chunk.rows, chunk.first, *self._shared)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Work, (self._graph, self._shared)


def map_on(
    executor: Any, fn: Callable[[Any], Any], elems: Any, threads: int, progress_bar: bool | None
) -> Any:
    """The stacked results, or NotImplemented if `elems` has no rows to share out."""
    executors.check_executor(executor)
    if active_recording() or open_call_logs():
        raise refusal(
            "map_fn cannot use an executor inside a traced function or under a derivative. "
            "Call it outside, and put the derivative in the function that it maps"
        )
    leaves, structure = nests.flatten(elems)
    arrays = list(map(to_host, map(accept, map(snapshot, leaves), structure.paths("elems"))))
    lengths = {len(each) if isinstance(each, np.ndarray) and each.ndim else 0 for each in arrays}
    if len(lengths) != 1 or not (length := lengths.pop()):
        return NotImplemented
    chunks = _chunks(arrays, length, executors.worker_count(executor))
    example = nests.unflatten(structure, chunks[0].rows)
    trace, arguments = trace_staged(_map_chunk, example, chunks[0].first, fn, threads)
    if trace.written or trace.replaced:
        raise TraceError("the function writes to its row, of which a worker has only a copy")
    captured = arguments[len(arrays) + 1 : len(arguments) - len(trace.variables)]

    def run(*variables: Array) -> list[Array]:
        work = _Work(trace.graph, [*captured, *map(on_host, variables)])
        with executors.progress(length, progress_bar, "Mapping", "row") as advance:
            made = executors.spread(
                executor, work, chunks, lambda chunk: advance and advance(chunk.new_rows)
            )
        # Only generators are assigned, and the last chunk leaves them as the whole map would.
        counters = [each.copy() for each in made[-1][len(trace.outputs) :]]
        return [*_joined(trace, chunks, made), *counters]

    assigned = [trace.variables[position] for position in trace.assigned]
    results = Transaction(trace.variables, assigned).run(run)
    for position, least, sources in trace.widths:
        results[position] = with_width(results[position], least, *(arguments[i] for i in sources))
    return nests.unflatten(trace.result_structure, results)


def _map_chunk(rows: Any, first: Any, fn: Callable[[Any], Any], threads: int) -> Any:
    element, start = functools.partial(call_for_row, fn), as_extent(node_of(first))
    return scan_map.map_part(element, scan_map.Rows(rows, "elems"), operator.index(threads), start)


def _chunks(arrays: Sequence[Array], length: int, workers: int) -> list[_Chunk]:
    count = max(_CHUNKS_PER_WORKER * workers, sum(each.nbytes for each in arrays) / _CHUNK_BYTES)
    size, chunks = math.ceil(length / count), []
    for start in range(0, length, size):
        first = min(start, length - size)
        rows = [each[first : first + size] for each in arrays]
        chunks.append(_Chunk(rows, np.int64(first), start - first))
    return chunks


def _joined(trace: FunctionTrace, chunks: list[_Chunk], made: list[Any]) -> list[Array]:
    """The results of the chunks, concatenated without their repeated rows."""
    joined = []
    for position, name in enumerate(trace.result_structure.paths("result")):
        parts = [own[position][chunk.repeated :] for own, chunk in zip(made, chunks, strict=True)]
        if len(shapes := dict.fromkeys(part.shape[1:] for part in parts)) > 1:
            one, other, *_ = shapes
            raise ValueError(f"{name} must have one shape for every element, not {one} and {other}")
        joined.append(np.concatenate(parts))
    return joined
