"""Activity and linearity analysis: how a graph's values depend on some of its parameters."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from traceonce._ir.graph.core_ops import Constant, Result
from traceonce._ir.graph.graph import Graph, subgraphs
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


class Dependence(enum.Flag):
    """The kinds of term that a value may be a sum of. This is the lattice of both analyses."""

    ZERO = 0
    CONSTANT = enum.auto()
    LINEAR = enum.auto()
    OTHER = enum.auto()


_VARYING = Dependence.LINEAR | Dependence.OTHER
_Transfer: TypeAlias = Callable[[Node, Sequence[Dependence]], Dependence]
"""A transfer function: a node's dependence, given that of each input."""


def active_slots(op: Control, active: Sequence[bool], follows_rules: bool) -> list[list[bool]]:
    """Flags for the inputs of a control op that ever have a tangent, and flags for its results."""
    step = functools.partial(_activity, follows_rules)
    given = [Dependence.LINEAR if flag else Dependence.ZERO for flag in active]
    return [[bool(part) for part in parts] for parts in _propagate_control(op, given, step)]


def has_floats(node: Node) -> bool:
    """Whether any result of a node can have a tangent."""
    return any(is_inexact(type.dtype) for type in node.types)


def is_linear(graph: Graph, variables: Sequence[bool]) -> bool:
    """Whether every result is sure to be a linear function of the marked parameters."""
    given = [Dependence.LINEAR if flag else Dependence.CONSTANT for flag in variables]
    return all(part in Dependence.LINEAR for part in _propagate(graph, given, _linearity))


def stays_complex(graph: Graph, variables: Sequence[bool]) -> bool:
    """Whether no real value lies between the marked parameters and the results.

    A tangent can be conjugated only by taking it apart, so its function is then holomorphic.
    """

    def step(node: Node, parts: Sequence[Dependence]) -> Dependence:
        found = _activity(False, node, parts)
        is_real = any(type.dtype.kind == "f" for type in node.types)
        return Dependence.OTHER if found and is_real else found

    given = [Dependence.LINEAR if flag else Dependence.ZERO for flag in variables]
    return all(part in Dependence.LINEAR for part in _propagate(graph, given, step))


def _propagate(graph: Graph, given: Sequence[Dependence], step: _Transfer) -> list[Dependence]:
    known = {node: [part] for node, part in zip(graph.parameters, given, strict=True)}
    for node in graph.nodes:
        op, parts = node.op, [known[each][0] for each in node.inputs if known[each]]
        if isinstance(op, Result):
            part = known[node.inputs[0]][op.position]
            known[node] = [part if is_inexact(node.dtype) else step(node, [part])]
        elif isinstance(op, Control):
            known[node] = _propagate_control(op, parts, step)[1]
        else:
            known[node] = [step(node, parts)] * len(node.types)
        # A size that varies comes from an integer that does, which nothing linear gives.
        if any(Dependence.OTHER in known[symbol][0] for symbol in op.symbols):
            known[node] = [Dependence.OTHER] * len(node.types)
    return [known[node][0] for node in graph.results]


def _propagate_control(
    op: Control, given: Sequence[Dependence], step: _Transfer
) -> list[list[Dependence]]:
    """The dependence of the inputs, with the carries at their fixed point, and of the results."""
    inputs = list(given)
    if isinstance(op, Cond):
        sides = [_propagate(graph, inputs[:-1], step) for graph in subgraphs(op)]
        found, choice = list(map(Dependence.__or__, *sides)), inputs[-1]
    else:
        assert isinstance(op, While | Sweep)
        carried = op.split(range(len(inputs)))[1]
        while True:
            found = _propagate(op.body, inputs, step)
            pairs = list(zip(carried, found, strict=False))
            if all(part in inputs[index] for index, part in pairs):
                break
            for index, part in pairs:
                inputs[index] |= part
        found[: len(carried)] = [inputs[index] for index in carried]
        choice = found[0] if isinstance(op, While) else Dependence.ZERO
    return [inputs, [part | (choice & Dependence.OTHER) for part in found]]


def _activity(follows_rules: bool, node: Node, parts: Sequence[Dependence]) -> Dependence:
    op = node.op
    is_piecewise_constant = isinstance(op, Elementwise) and not DEFINITIONS[op.function].partials
    is_stopped = follows_rules and isinstance(op, StopGradient)
    if is_piecewise_constant or is_stopped or not has_floats(node):
        return Dependence.ZERO
    return _union(parts)


def _linearity(node: Node, parts: Sequence[Dependence]) -> Dependence:
    op = node.op
    if isinstance(op, Zero | EmptyBuffer) or (isinstance(op, Constant) and not op.value.any()):
        return Dependence.ZERO
    if isinstance(op, Overridden):
        return parts[op.position]
    for slots in _linear_slots(node, parts):
        if not _union([part for at, part in enumerate(parts) if at not in slots]) & _VARYING:
            return _union([parts[at] for at in slots])
    return Dependence.OTHER if _union(parts) & _VARYING else Dependence.CONSTANT


def _linear_slots(node: Node, parts: Sequence[Dependence]) -> list[Sequence[int]]:
    """Each set of inputs in which the op is linear while the others are held constant."""
    op, everything = node.op, range(len(node.inputs))
    if isinstance(node.type, tuple) or not is_inexact(node.dtype):
        return []
    if getattr(op, "combine", "add") not in ("add", "set"):
        return []
    is_sum = op.name in ("add", "subtract", "negative")
    if is_sum or isinstance(op, Linear | Complex | BufferAccess):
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


def _union(parts: Sequence[Dependence]) -> Dependence:
    return functools.reduce(Dependence.__or__, parts, Dependence.ZERO)
