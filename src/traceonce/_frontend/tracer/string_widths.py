"""Which dtype NumPy would give an array of strings.

A graph has one type for all of them, so that one trace serves strings of any length. But an array
of a fixed width, such as "U3", stays one when it is moved or joined, and cuts what it is given.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from traceonce._frontend.tracer.recording import recording
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.leaves import Constant, Parameter, Result
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import STRING, DType
from traceonce._ir.ops.control import Control, Sweep, While
from traceonce._ir.ops.effects.host import Effect
from traceonce._ir.ops.effects.listed import HostCall
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.strings import Substring

_NARROWEST = np.dtype("S1")


class Sources(NamedTuple):
    """The array has the common dtype of `least` and of what these parameters are given."""

    least: DType
    parameters: frozenset[Node]


def sources_of(strings: Node) -> Sources:
    widths, least, parameters = recording().widths, _NARROWEST, set()
    operands: dict[Node, list[Node]] = defaultdict(list)
    pending, seen = [strings], {strings}
    while pending and least != STRING:
        node = pending.pop()
        op = node.op
        earlier = _through_control(node, operands) if isinstance(op, Result) else node.inputs
        if isinstance(op, Constant):
            least = common_width(least, widths.get(op, STRING))
        elif isinstance(op, Parameter):
            earlier = operands[node]
            parameters |= set() if earlier else {node}
        elif isinstance(node.inputs[0].op if isinstance(op, Result) else op, _MAKES_OBJECTS):
            least = STRING
        pending += (fresh := {each for each in earlier if each.is_string} - seen)
        seen |= fresh
    return Sources(least, frozenset(() if least == STRING else parameters))


_MAKES_OBJECTS = (Substring, Effect, HostCall, Fresh)


def common_width(*dtypes: DType) -> DType:
    try:
        return np.result_type(*dtypes)
    except TypeError:  # `StringDType` has nothing in common with bytes.
        known = [each for each in dtypes if each != _NARROWEST]
        return common_width(*known) if len(known) < len(dtypes) else STRING


def _through_control(result: Node, operands: dict[Node, list[Node]]) -> list[Node]:
    """What a result is inside a branch or a loop. `operands` learns what its parameters are."""
    assert isinstance(result.op, Result)
    (node,), position = result.inputs, result.op.position
    if not isinstance(op := node.op, Control):
        return []
    for graph in subgraphs(op):
        for parameter, operand in zip(graph.parameters, node.inputs, strict=False):
            operands[parameter].append(operand)
    found = [graph.results[position] for graph in subgraphs(op)]
    if isinstance(op, While | Sweep):
        carried = op.split(op.body.parameters)[1]
        for parameter, following in zip(carried, op.body.results, strict=False):
            operands[parameter].append(following)
        found += carried[position : position + 1]
    return found
