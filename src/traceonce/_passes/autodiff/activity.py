"""How the values of a graph depend on some of its parameters, found without building anything."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.leaves import Constant, Result
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.buffers import BufferAccess
from traceonce._ir.ops.complex_numbers import Complex
from traceonce._ir.ops.contraction import Bilinear
from traceonce._ir.ops.control import Cond, Control, Sweep, While
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.elementwise import DEFINITIONS, Elementwise, StopGradient, Where
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.shaping import EmptyBuffer, Linear, Zero


class Part(enum.Flag):
    """The kinds of term that a value may be a sum of. With none, it is zero."""

    ZERO = 0
    CONSTANT = enum.auto()
    LINEAR = enum.auto()
    OTHER = enum.auto()


_VARYING = Part.LINEAR | Part.OTHER
_Step: TypeAlias = Callable[[Node, Sequence[Part]], Part]


def active_slots(op: Control, active: Sequence[bool], follows_rules: bool) -> list[list[bool]]:
    """Which inputs of a control op ever have a tangent inside it, and which of its results do."""
    step = functools.partial(_activity, follows_rules)
    given = [Part.LINEAR if flag else Part.ZERO for flag in active]
    return [[bool(part) for part in parts] for parts in _through_control(op, given, step)]


def is_linear(graph: Graph, variables: Sequence[bool]) -> bool:
    """Whether every result is sure to be a linear function of the marked parameters."""
    given = [Part.LINEAR if flag else Part.CONSTANT for flag in variables]
    return all(part in Part.LINEAR for part in _through(graph, given, _linearity))


def _through(graph: Graph, given: Sequence[Part], step: _Step) -> list[Part]:
    known = {node: [part] for node, part in zip(graph.parameters, given, strict=True)}
    for node in graph.nodes:
        op, parts = node.op, [known[each][0] for each in node.inputs if known[each]]
        if isinstance(op, Result):
            part = known[node.inputs[0]][op.position]
            known[node] = [part if is_inexact(node.dtype) else step(node, [part])]
        elif isinstance(op, Control):
            known[node] = _through_control(op, parts, step)[1]
        else:
            known[node] = [step(node, parts)] * len(node.types)
        # A size that varies comes from an integer that does, which nothing linear gives.
        if any(Part.OTHER in known[symbol][0] for symbol in op.symbols):
            known[node] = [Part.OTHER] * len(node.types)
    return [known[node][0] for node in graph.results]


def _through_control(op: Control, given: Sequence[Part], step: _Step) -> list[list[Part]]:
    """The parts of the inputs, with the carries at their fixed point, and those of the results."""
    inputs = list(given)
    if isinstance(op, Cond):
        sides = [_through(graph, inputs[:-1], step) for graph in subgraphs(op)]
        found, choice = list(map(Part.__or__, *sides)), inputs[-1]
    else:
        assert isinstance(op, While | Sweep)
        carried = op.split(range(len(inputs)))[1]
        while True:
            found = _through(op.body, inputs, step)
            pairs = list(zip(carried, found, strict=False))
            if all(part in inputs[index] for index, part in pairs):
                break
            for index, part in pairs:
                inputs[index] |= part
        found[: len(carried)] = [inputs[index] for index in carried]
        choice = found[0] if isinstance(op, While) else Part.ZERO
    return [inputs, [part | (choice & Part.OTHER) for part in found]]


def _activity(follows_rules: bool, node: Node, parts: Sequence[Part]) -> Part:
    op = node.op
    is_flat = isinstance(op, Elementwise) and not DEFINITIONS[op.function].slopes
    is_stopped = follows_rules and isinstance(op, StopGradient)
    if is_flat or is_stopped or not any(is_inexact(type.dtype) for type in node.types):
        return Part.ZERO
    return _union(parts)


def _linearity(node: Node, parts: Sequence[Part]) -> Part:
    op = node.op
    if isinstance(op, Zero | EmptyBuffer) or (isinstance(op, Constant) and not op.value.any()):
        return Part.ZERO
    if isinstance(op, Overridden):
        return parts[op.position]
    for slots in _linear_slots(node, parts):
        if not _union([part for at, part in enumerate(parts) if at not in slots]) & _VARYING:
            return _union([parts[at] for at in slots])
    return Part.OTHER if _union(parts) & _VARYING else Part.CONSTANT


def _linear_slots(node: Node, parts: Sequence[Part]) -> list[Sequence[int]]:
    """Each set of inputs in which the op is linear while the others are held still."""
    op, everything = node.op, range(len(node.inputs))
    if isinstance(node.type, tuple) or not is_inexact(node.dtype):
        return []
    if getattr(op, "combine", "add") not in ("add", "set"):
        return []
    if isinstance(op, Linear | Complex | BufferAccess) or op.name in (
        "add",
        "subtract",
        "negative",
    ):
        return [everything]
    if isinstance(op, Bilinear) or op.name == "multiply":
        return sorted(([at] for at in everything), key=lambda slots: bool(parts[slots[0]]))
    if isinstance(op, Elementwise):
        return [[0]] if op.name == "divide" else []
    if isinstance(op, Where | Scatter):
        return [[1, 2] if isinstance(op, Where) else [0, 1]]
    if type(op).transpose is Op.transpose:
        return []
    return [[at] for at in everything if is_inexact(node.inputs[at].dtype)]


def _union(parts: Sequence[Part]) -> Part:
    return functools.reduce(Part.__or__, parts, Part.ZERO)
