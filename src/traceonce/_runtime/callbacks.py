"""Runs one node on NumPy, in the memory of a native program."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from traceonce._compiler.routines import callback_operands
from traceonce._errors import GraphError
from traceonce._graph import sizes
from traceonce._graph.interpreter import evaluate
from traceonce._graph.node import Node
from traceonce._graph.types import Array, ArrayType
from traceonce._ops.shaping import ints


def run_in_python(node: Node, words: int) -> None:
    """`words` points at the address of each operand, and then of each result."""
    operands = callback_operands(node)
    addresses = iter((ctypes.c_size_t * (len(operands) + len(node.types))).from_address(words))
    values: dict[Node, Any] = {}

    def view(type: ArrayType) -> Array:
        shape = ints(sizes.substitute(size, lambda each: int(values[each])) for size in type.shape)
        memory = ctypes.c_char * (math.prod(shape) * type.dtype.itemsize)
        return np.ndarray(shape, type.dtype, memoryview(memory.from_address(next(addresses))))

    for operand in operands:
        # A traceback can keep an array for longer than the program keeps its memory.
        values[operand] = view(operand.array_type).copy()
    with np.errstate(all="ignore"):
        returned = evaluate(node, values)
    results = returned if isinstance(node.type, tuple) else [returned]
    for type, result in zip(node.types, results, strict=True):
        if np.shape(result) != (shape := (target := view(type)).shape):
            raise GraphError(f"{node.op.name} gave shape {np.shape(result)}, not {shape}")
        target[...] = result
