"""From a graph to a native function: its machine code, bound to its constants and handlers."""

from __future__ import annotations

import marshal
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._backends import disk_cache
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import compilation, entry, link
from traceonce._backends.cpu.runtime.native.invoke import Callee
from traceonce._backends.llvm.target import code_key, host
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import Array
from traceonce._locks import cached_property
from traceonce._passes.lower.unify import assume_equal_sizes
from traceonce._slow_notice import slow_notice

if TYPE_CHECKING:
    from traceonce._backends.manifest import Manifest

Loader: TypeAlias = Callable[["Manifest"], link.JitLibrary]
"""Compiles and loads a program. The default one asks the caches first."""

_LARGE = 4096
"""A constant of more bytes is not copied to disk, if the graph has it too."""
_callees: weakref.WeakKeyDictionary[Graph, _Program] = weakref.WeakKeyDictionary()
"""Kept because one graph is bound to many values in turn."""


class _Record(NamedTuple):
    """All that it takes to call a graph's machine code. It holds only what `marshal` can."""

    code: str
    """The key of the machine code."""
    parameters: list[Any]
    """None for a dimension, or a dtype and its axes. A list of a position stands for that size."""
    results: list[tuple[str, int]]
    constants: list[bytes | int]
    """In the order of the pool: the bytes of each, or the position of its node in the graph."""


class _Program:
    """A graph's machine code and constants.

    A record on disk, under the graph's digest, spares a later process all the passes. It runs them
    only to explain a failure or to serve a callback.
    """

    def __init__(
        self, graph: Graph, written: Mapping[int, int], is_specialized: bool, load: Loader | None
    ) -> None:
        self._parts, self._written = (graph.parameters, graph.results), written
        self._is_specialized = is_specialized
        self._expected: str | None = None
        key = None
        if load is None and disk_cache.is_enabled() and graph.portable_digest:
            variant = sorted(written.items()), is_specialized
            key = f"program {graph.portable_digest} {variant} {code_key(host())}"
        if not (key and self._restore(key, graph)):
            self._compile(key, graph, load or compilation.library_for)
        self.pool = np.array(list(map(_word, self._constants)), np.uint64)

    def _restore(self, key: str, graph: Graph) -> bool:
        if (payload := disk_cache.read(key)) is None:
            return False
        record = _Record(*marshal.loads(payload))
        if (library := compilation.cached_library(record.code)) is None:
            return False
        nodes = list(graph.walk()) if int in map(type, record.constants) else []
        self._constants = [
            nodes[x].op.evaluate() if isinstance(x, int) else np.frombuffer(x, np.uint8).copy()
            for x in record.constants
        ]
        self.record, self.library, self._expected = record, library, record.code
        return True

    def _compile(self, key: str | None, graph: Graph, load: Loader) -> None:
        with slow_notice():
            manifest = self._manifest
            self.library = load(manifest)
        self._constants = [op.value for op in manifest.constants]
        results = manifest.graph.results[len(manifest.aliased) :]
        self.record = _Record(
            compilation.key_of(manifest),
            _describe_parameters(self._source),
            [(node.dtype.char, node.rank) for node in results],
            _describe_constants(list(manifest.constants), graph) if key else [],
        )
        if key:
            disk_cache.write(key, marshal.dumps(tuple(self.record)))

    @cached_property
    def _source(self) -> Graph:
        graph = Graph(*self._parts)  # The given one may be a weak key to this program.
        return assume_equal_sizes(graph) if self._is_specialized else graph

    @cached_property
    def _manifest(self) -> Manifest:
        from traceonce._backends.manifest import Manifest  # A warm start needs no pass.

        manifest = Manifest.prepared(self._source, self._written)
        if self._expected not in (None, compilation.key_of(manifest)):
            raise SystemError("cached code does not fit its graph. Run `traceonce cache clear`")
        return manifest

    def exception(self, site: int, details: Sequence[int]) -> Exception:
        return self._manifest.exception(site, details)

    def serve_callback(self, site: int, words: int) -> None:
        from traceonce._backends.cpu.runtime.callbacks import run_in_python

        run_in_python(self._manifest.node(site), words)


def compile_graph(
    graph: Graph,
    written: Mapping[int, int],
    load: Loader | None = None,
    *,
    is_specialized: bool = False,
) -> Callable[..., Any]:
    """The graph as a builtin. `entry.native_function` says what that takes and gives."""
    program = _Program(graph, written, is_specialized, load)
    return entry.native_function(
        program.library,
        list(map(_parameter, program.record.parameters)),
        [entry.ResultSpec(np.dtype(code), rank) for code, rank in program.record.results],
        program.pool.ctypes.data,
        program.exception,
        program.serve_callback,
        keep_alive=program,
    )


def compile_callee(graph: Graph, bound: Sequence[Array]) -> tuple[int, object]:
    """The address that `abi.invoke` takes, and what must live for as long as that is used."""
    if (program := _callees.get(graph)) is None:
        program = _callees[graph] = _Program(graph, {}, False, None)
    on_callback = program.serve_callback
    words = Callee.pack(
        run=program.library[abi.ENTRY],
        constants=program.pool.ctypes.data,
        on_callback=id(on_callback),
        bound=len(bound),
    )
    record = np.array(words + [array.ctypes.data for array in bound], np.uint64)
    return record.ctypes.data, (record, on_callback, bound)


def _word(constant: Array) -> int:
    """A constant's word in the pool: its value, or else its address."""
    if abi.is_in_pool(constant):
        return int.from_bytes(constant.tobytes().ljust(8, b"\0"), sys.byteorder)
    return constant.ctypes.data


def _describe_constants(constants: Sequence[Constant], graph: Graph) -> list[bytes | int]:
    ops = (node.op for node in graph.walk())
    large = {
        op: position
        for position, op in enumerate(ops)
        if isinstance(op, Constant) and op.value.nbytes > _LARGE
    }
    return [large[op] if op in large else op.value.tobytes() for op in constants]


def _describe_parameters(graph: Graph) -> list[Any]:
    positions: dict[Any, int] = {node: position for position, node in enumerate(graph.parameters)}

    def axis(size: sizes.Size) -> int | list[int | None]:
        # Only a callee has parameters whose sizes are formulas, and nothing checks its arguments.
        return int(size) if isinstance(size, int) else [positions.get(sizes.as_factor(size))]

    return [
        None if node.nonnegative else (node.dtype.char, *map(axis, node.shape))
        for node in graph.parameters
    ]


def _parameter(described: Any) -> entry.Dimension | entry.ArrayParameter:
    if described is None:
        return entry.Dimension()
    code, *axes = described
    shape = (size if isinstance(size, int) else entry.SizeOf(*size) for size in axes)
    return entry.ArrayParameter(np.dtype(code), tuple(shape))
