"""The library of graphs in a file: each is stored once, after the graphs that it holds."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from traceonce._errors import GraphError
from traceonce._io.tonce import container, limits
from traceonce._io.tonce.arrays import read_array
from traceonce._io.tonce.op_attributes import GRAPH, Reading, Writing, check_shape, codecs_of
from traceonce._io.tonce.records import NEWER, Record, Refused, brief, choose, expect, field, pick
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, new_trace
from traceonce._ir.graph.source_info import Origin, located
from traceonce._ir.ops.effects.callbacks import PythonOp


class GraphWriter:
    """Collects the records of graphs. `store` keeps their arrays.

    With `in_pickle`, it keeps their Python code too, and their origins have whole paths.
    """

    def __init__(self, store: Callable[[Any], Any], *, in_pickle: bool = False) -> None:
        self._store, self._in_pickle = store, in_pickle
        self._records: list[Record] = []
        self._numbers: dict[str, int] = {}

    def add(self, graph: Graph) -> int:
        """The graph's number in the library."""
        positions: dict[Node, int] = {}
        writing = Writing(positions, self.add, self._store)
        nodes = []
        for node in (*graph.parameters, *graph.nodes):
            try:
                nodes.append(_write_node(node, writing, self._in_pickle))
            except Refused as cause:
                raise Refused(located(str(cause), node.origin)) from None
            positions[node] = len(positions)
        record = {
            "parameters": len(graph.parameters),
            "nodes": nodes,
            "results": [positions[node] for node in graph.results],
        }
        # Equal graphs may come from different lines, so the text decides, and not `==`.
        number = self._numbers.setdefault(json.dumps(record), len(self._records))
        if number == len(self._records):
            self._records.append(record)
        return number

    def records(self) -> list[Record]:
        if not self._in_pickle:
            _check_library(self._records)
        return self._records


def read_graphs(file: container.Reader) -> list[Graph]:
    records = field(file.manifest, "graphs", list)
    _check_library(records)
    return build_graphs(records, functools.partial(read_array, file=file))


def build_graphs(
    records: Sequence[Any], fetch: Callable[[Any], Any], *, in_pickle: bool = False
) -> list[Graph]:
    """The graphs of a `GraphWriter`, with each node built anew by its type rule."""
    graphs: list[Graph] = []
    for record in records:
        nodes: list[Node] = []
        reading = Reading(nodes, graphs, fetch)
        with new_trace() as trace:
            for each in field(record, "nodes", list):
                try:
                    trace.origin = _read_origin(each, in_pickle)
                    nodes.append(_read_node(each, reading, in_pickle))
                except (Refused, GraphError) as cause:
                    raise Refused(f"node {len(nodes)} of graph {len(graphs)}: {cause}") from None
        count = field(record, "parameters", int)
        parameters = [pick(nodes, position, "node") for position in range(count)]
        results = [pick(nodes, position, "node") for position in field(record, "results", list)]
        graphs.append(Graph(parameters, results))
    return graphs


def _write_node(node: Node, writing: Writing, in_pickle: bool) -> Record:
    op = node.op
    if isinstance(op, PythonOp) and not in_pickle:
        raise Refused(f"{op.description} runs Python code, and a saved file holds no code")
    if "kind" not in vars(type(op)):
        raise Refused(f"the op {op.name} has no saved form")
    codecs = codecs_of(type(op), in_pickle).items()
    attributes = {name: codec.write(op.attributes[name], writing) for name, codec in codecs}
    for each in node.types:
        check_shape(each.shape)
    inputs = [writing.positions[each] for each in node.inputs]
    record = {"op": op.kind, "inputs": inputs, "attributes": attributes}
    if node.origin is not None:
        file = node.origin.file
        record["origin"] = [file if in_pickle else _base_name(file), node.origin.line]
    return record


def _op_class(record: object, in_pickle: bool = False) -> type[Op]:
    op_class = choose(Op.kinds, field(record, "op", str), "op")
    if issubclass(op_class, PythonOp) and not in_pickle:
        raise Refused(f"the op {op_class.kind!r} runs Python code, and cannot come from a file")
    return op_class


def _read_node(record: object, reading: Reading, in_pickle: bool) -> Node:
    op_class = _op_class(record, in_pickle)
    codecs = codecs_of(op_class, in_pickle)
    attributes = {}
    for name, value in field(record, "attributes", dict).items():
        if (codec := codecs.get(name)) is None:
            raise Refused(f"{op_class.kind} has no attribute {brief(name)}; {NEWER}")
        attributes[name] = codec.read(value, reading)
    inputs = [pick(reading.nodes, each, "node") for each in field(record, "inputs", list)]
    node = op_class(**attributes)(*inputs)
    for each in node.types:
        check_shape(each.shape)
    return node


def _base_name(file: str) -> str:
    return re.split(r"[/\\]", file)[-1].strip("<>")


def _read_origin(record: Record, in_pickle: bool) -> Origin | None:
    if "origin" not in record:
        return None
    file, line = field(record, "origin", list)
    if in_pickle:
        return Origin(file, line)
    # The brackets keep Python from quoting a line of some other file that has this name.
    return Origin(f"<{_base_name(expect(file, str, 'a file name'))}>", expect(line, int, "a line"))


def _check_library(records: Sequence[Any]) -> None:
    """Refuse cycles, and small libraries that stand for vast programs, before building any."""
    counts: list[int] = []
    depths: list[int] = []
    for number, record in enumerate(records):
        nodes = field(record, "nodes", list)
        held = [inner for node in nodes for inner in _held_graphs(node)]
        for inner in held:
            if not 0 <= inner < number:
                raise Refused(
                    f"graph {number} holds graph {inner}, which does not come before it: "
                    "the library is out of order or has a cycle"
                )
        counts.append(len(nodes) + sum(counts[inner] for inner in held))
        depths.append(max((depths[inner] + 1 for inner in held), default=0))
        limits.within(counts[-1], limits.GRAPH_NODES, "the number of nodes in a graph")
        limits.within(depths[-1], limits.GRAPH_DEPTH, "the nesting of branches and loops")


def _held_graphs(node: object) -> list[int]:
    codecs = codecs_of(_op_class(node), False)
    attributes = field(node, "attributes", dict)
    return [field(attributes, name, int) for name, codec in codecs.items() if codec is GRAPH]
