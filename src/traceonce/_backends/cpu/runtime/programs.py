"""From a graph to a native function: its machine code, bound to its constants and handlers."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import compilation, entry, link
from traceonce._backends.cpu.runtime.native.invoke import Callee
from traceonce._backends.manifest import Manifest, is_in_pool
from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import Array
from traceonce._schedule.in_place import write_in_place
from traceonce._schedule.prepare import prepare

Loader: TypeAlias = Callable[[Manifest], link.JitLibrary]
"""Compiles and loads a program. The default one asks the caches first."""

_callees: weakref.WeakKeyDictionary[Graph, Manifest] = weakref.WeakKeyDictionary()
"""Each callee's prepared graph, kept because one graph is bound to many values in turn."""


def compile_graph(
    graph: Graph, written: Mapping[int, int], load: Loader | None = None
) -> Callable[..., Any]:
    """The graph as a builtin. `entry.native_function` says what that takes and gives."""
    manifest = Manifest(*write_in_place(prepare(graph), written))
    pool, results = _constant_pool(manifest), manifest.graph.results[len(manifest.aliased) :]
    return entry.native_function(
        (load or compilation.library_for)(manifest),
        _parameters(graph),
        [entry.ResultSpec(node.dtype, node.rank) for node in results],
        pool.ctypes.data,
        manifest.exception,
        functools.partial(_serve_callback, manifest),
        keep_alive=pool,
    )


def compile_callee(graph: Graph, bound: Sequence[Array]) -> tuple[int, object]:
    """The address that `abi.invoke` takes, and what must live for as long as that is used."""
    if (manifest := _callees.get(graph)) is None:
        manifest = _callees[graph] = Manifest(prepare(graph))
    library, pool = compilation.library_for(manifest), _constant_pool(manifest)
    on_callback = functools.partial(_serve_callback, manifest)
    words = Callee.pack(
        run=library[abi.ENTRY],
        constants=pool.ctypes.data,
        on_callback=id(on_callback),
        bound=len(bound),
    )
    record = np.array(words + [array.ctypes.data for array in bound], np.uint64)
    return record.ctypes.data, (record, library, pool, on_callback, bound)


def _constant_pool(manifest: Manifest) -> Array:
    pool = np.zeros(len(manifest.constants), np.uint64)
    for op, position in manifest.constants.items():
        if is_in_pool(op):
            pool[position] = np.frombuffer(op.value.tobytes().ljust(8, b"\0"), np.uint64)[0]
        else:
            pool[position] = op.value.ctypes.data
    return pool


def _parameters(graph: Graph) -> list[entry.Dimension | entry.ArrayParameter]:
    positions: dict[Any, int] = {node: position for position, node in enumerate(graph.parameters)}

    def axis(size: sizes.Size) -> int | entry.SizeOf:
        return size if isinstance(size, int) else entry.SizeOf(positions[sizes.as_factor(size)])

    return [
        entry.Dimension()
        if node.nonnegative
        else entry.ArrayParameter(node.dtype, tuple(map(axis, node.shape)))
        for node in graph.parameters
    ]


def _serve_callback(manifest: Manifest, site: int, words: int) -> None:
    from traceonce._backends.cpu.runtime.callbacks import run_in_python

    run_in_python(manifest.node(site), words)
