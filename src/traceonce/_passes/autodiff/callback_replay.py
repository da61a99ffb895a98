"""Records what the callbacks in a branch or loop return, so that reverse mode need not call again.

The recording is a copy of the control op with more results. It has the original's inputs, token
included, so simplifying fuses the two (`merge.py`), and each callback is left in the graph once.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from traceonce._errors import GraphError
from traceonce._ir.graph.cloning import NodeMap, copy_node, inline, rebuild
from traceonce._ir.graph.core_ops import Bundle, Result, as_size, constant, parameter, results
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent, new_trace
from traceonce._ir.graph.types import INT64, UNBOUNDED, ArrayType
from traceonce._ir.ops.buffers import ReadBuffer, WriteBuffer
from traceonce._ir.ops.control import Cond, Control, Nodes, Scan, Sweep, While, while_loop
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.effects.callbacks import Callback
from traceonce._ir.ops.shaping import reshape, zeros
from traceonce._passes.autodiff.effects import without_effects
from traceonce._passes.autodiff.residuals import counted_size
from traceonce._records import record


@record
class Recorded(Overridden):
    """A callback's result, from a transcript. It keeps the arguments, and so has no derivative."""

    name = "recorded"

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        raise NoRule(f"{self.label} has no derivative")


def transcribed(node: Node) -> tuple[Control, list[Node]] | None:
    """A control op that reads the results of a node's callbacks from more inputs, and its inputs.

    Those come last, but ahead of a branch's condition. It is None if there is nothing to record, or
    if the results differ in size from one iteration to the next.
    """
    op = node.op
    if not _count(op):
        return None
    try:
        if isinstance(op, While):
            return _counted(op, node.inputs)
        transcript = results(_recording(op)(*node.inputs))[len(node.types) :]
    except GraphError:
        return None
    return _replaying(op), _with_transcript(op, node.inputs, transcript)


def _count(op: Op) -> int:
    """How many arrays the transcript of an op has."""
    if isinstance(op, Callback):
        return len(op.types)
    graphs = subgraphs(op) if isinstance(op, Control) else ()
    return sum(_count(node.op) for graph in graphs if graph.has_effect for node in graph.nodes)


def _with_transcript(op: Op, inputs: Nodes, transcript: Nodes) -> list[Node]:
    end = len(inputs) - isinstance(op, Cond)
    return [*inputs[:end], *transcript, *inputs[end:]]


def _record(graph: Graph, operands: Nodes) -> tuple[list[Node], list[Node]]:
    """Clone a graph into the current trace. Gives its results and its transcript."""
    transcript: list[Node] = []

    def copy(op: Op, inputs: Nodes) -> Node:
        count = _count(op)
        node = copy_node(_recording(op) if count and isinstance(op, Control) else op, inputs)
        transcript.extend(results(node)[-count:] if count else ())
        return node

    return inline(graph, operands, copy), transcript


def _recording_graph(graph: Graph) -> Graph:
    return rebuild(graph, lambda parameters: itertools.chain(*_record(graph, parameters)))


def _transcript_types(graph: Graph, parameters: Nodes) -> list[ArrayType]:
    """The types in a graph's transcript, in the sizes of some other parameters."""
    recording = _recording_graph(graph)
    copy = NodeMap(zip(recording.parameters, parameters, strict=True))
    try:
        return [copy.type(node.array_type) for node in recording.results[len(graph.results) :]]
    except KeyError:
        raise GraphError("a callback's result has a size that is made in the body") from None


def _recording(op: Op) -> Op:
    """The op, with its transcript after its own results."""
    if isinstance(op, Sweep):
        return dataclasses.replace(op, body=_recording_graph(op.body))
    op.expect(isinstance(op, Cond), "a number of iterations that is known outside")

    def side(graph: Graph, position: int) -> Graph:
        def build(parameters: list[Node]) -> list[Node]:
            made, own = _record(graph, parameters)
            blanks = [list(map(zeros, _transcript_types(g, parameters))) for g in subgraphs(op)]
            blanks[position] = own
            return [*made, *itertools.chain(*blanks)]

        return rebuild(graph, build)

    return Cond(*(side(graph, position) for position, graph in enumerate(subgraphs(op))))


def _replaying(op: Op) -> Control:
    graphs = subgraphs(op)
    replays = [_replaying_graph(graphs, position) for position in range(len(graphs))]
    return dataclasses.replace(op, body=replays[0]) if isinstance(op, Sweep) else Cond(*replays)


def _replaying_graph(graphs: Sequence[Graph], position: int) -> Graph:
    """One of an op's graphs, with the transcripts of them all as further parameters."""
    with new_trace():
        own = NodeMap().add_parameters(graphs[position].parameters)
        added = [list(map(parameter, _transcript_types(graph, own))) for graph in graphs]
        made = _replay(graphs[position], own, iter(added[position]))
        return without_effects(Graph([*own, *itertools.chain(*added)], made))


def _replay(graph: Graph, operands: Nodes, transcript: Iterator[Node]) -> list[Node]:
    def copy(op: Op, inputs: Nodes) -> Node:
        if isinstance(op, Result) and isinstance(inputs[0].op, Bundle):
            return inputs[0].inputs[op.position]
        values = list(itertools.islice(transcript, _count(op)))
        if not values:
            return copy_node(op, inputs)
        if isinstance(op, Control):
            return _replaying(op)(*_with_transcript(op, inputs, values))
        token, *arguments = inputs
        recorded = Recorded(op.name, 0, 1, len(arguments), 0, ())
        return Bundle()(token, *(recorded(value, *arguments) for value in values))

    return inline(graph, operands, copy)


def _counted(op: While, inputs: Nodes) -> tuple[Control, list[Node]]:
    """A while loop as a scan that replays. The recording counts, and keeps its rows in buffers."""
    captured, carried = op.split(inputs)
    types = _transcript_types(op.body, inputs)

    def step(state: list[Node]) -> list[Node]:
        made, rows = _record(op.body, [*captured, *state[: len(carried)]])
        count, *buffers = state[len(carried) :]
        write = WriteBuffer((as_size(count),), "set")
        pairs = zip(buffers, rows, strict=True)
        return [*made, count + 1, *(write(to, reshape(x, (1, *x.shape))) for to, x in pairs)]

    empty = [zeros(ArrayType(type.dtype, (UNBOUNDED, *type.shape))) for type in types]
    count, *buffers = while_loop(step, [*carried, constant(0, INT64), *empty])[len(carried) :]
    length = counted_size(count)
    scan = Scan(op.body, length, len(captured), len(carried), reverse=False)
    return _replaying(scan), [*inputs, *map(ReadBuffer((0,), length), buffers)]
