"""Pickles a graph in the saved format, with a side table for what a file could not hold.

The table has the arrays, the callbacks and the user's exception classes. It is part of the pickle
around the graph, so its objects stay shared with the rest of that.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io import pickles
from traceonce._io.tonce.container import VERSION
from traceonce._io.tonce.graphs import GraphWriter, build_graphs
from traceonce._io.tonce.records import NEWER, Refused
from traceonce._ir.graph.graph import Graph


def reduce_graph(graph: Graph) -> Any:
    table: list[Any] = []
    positions: dict[int, int] = {}

    def store(value: Any) -> int:
        if positions.setdefault(id(value), len(table)) == len(table):
            table.append(pickles.reference_to(value))
        return positions[id(value)]

    writer = GraphWriter(store, in_pickle=True)
    try:
        writer.add(graph)
    except Refused:  # It is past a limit, or has an op that means nothing outside this version.
        return graph.__reduce_ex__(4)
    text = json.dumps(writer.records(), separators=(",", ":"))
    return pickles.call, (rebuild_graph, VERSION, text, *table)


def rebuild_graph(version: int, text: str, *table: Any) -> Graph:
    """The last of the graphs in `text`, which holds the others."""
    if version > VERSION:
        raise LoadError(f"a pickled graph has format version {version}; {NEWER}")
    objects: Sequence[Any] = [_as_constant(x) if type(x) is np.ndarray else x for x in table]
    try:
        return build_graphs(json.loads(text), objects.__getitem__, in_pickle=True)[-1]
    except Refused as cause:
        raise LoadError(f"cannot unpickle a graph: {cause}") from None


def _as_constant(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A read-only view. An array from an out-of-band buffer may have to be aligned first."""
    view: np.ndarray[Any, Any] = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view
