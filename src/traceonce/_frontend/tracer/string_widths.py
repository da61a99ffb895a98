"""Which dtype NumPy would give an array of strings.

A graph has one type for all of them, so that one trace serves strings of any length. But an array
of a fixed width, such as "U3", stays one when it is moved or joined, and cuts what it is given.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from traceonce._ir.graph.core_ops import Constant, Parameter, Result
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import STRING, DType
from traceonce._ir.ops.control import Control, Sweep, While
from traceonce._ir.ops.effects.callbacks import Effect
from traceonce._ir.ops.effects.host_calls import HostCall
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.strings import Substring

_NARROWEST = np.dtype("S1")
_MAKES_OBJECTS = (Substring, Effect, HostCall, Fresh)


class StringWidth(NamedTuple):
    """An array's dtype: the common one of `least` and of the arguments for `parameters`."""

    least: DType
    parameters: frozenset[Node]


class StringWidths:
    """The dtype in which each constant array of strings entered one trace."""

    def __init__(self) -> None:
        self._constants: dict[Op, DType] = {}

    def add(self, constant: Node, dtype: DType) -> None:
        """Equal constants are one node, which takes the common dtype of them all."""
        self._constants[constant.op] = common_width(dtype, self._constants.get(constant.op, dtype))

    def of(self, strings: Node) -> StringWidth:
        return _infer(strings, self._constants)


def _infer(strings: Node, widths: dict[Op, DType]) -> StringWidth:
    """Walk back from an array of strings to the constants and parameters that it came from."""
    least, parameters = _NARROWEST, set()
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
    return StringWidth(least, frozenset(() if least == STRING else parameters))


def common_width(*dtypes: DType) -> DType:
    """The dtype that NumPy gives when it joins arrays of strings with these dtypes."""
    try:
        return np.result_type(*dtypes)
    except TypeError:  # `StringDType` has nothing in common with bytes.
        known = [each for each in dtypes if each != _NARROWEST]
        return common_width(*known) if len(known) < len(dtypes) else STRING


def _through_control(result: Node, operands: dict[Node, list[Node]]) -> list[Node]:
    """The nodes inside a branch or a loop that one of its results may come from.

    The nodes that each of its parameters may come from are added to `operands`.
    """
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
