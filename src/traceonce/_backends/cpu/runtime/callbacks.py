"""Serves `abi.callback`: runs one node on NumPy, in the memory of a native program."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from traceonce._backends.manifest import callback_operands
from traceonce._errors import GraphError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import Array, ArrayType
from traceonce._ir.ops.effects.draws import RUNNING, StreamOp
from traceonce._ir.ops.shaping import ints


def run_in_python(node: Node, words: int) -> None:
    """`words` points at the address of each operand, and then of each result."""
    if isinstance(node.op, StreamOp) and not node.op.symbols and (quick := _draw_handler(node)):
        quick(words)
        return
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


@functools.lru_cache(maxsize=256)
def _draw_handler(node: Node) -> Callable[[int], None] | None:
    """A fast `run_in_python` for a random draw whose sizes are all constant, or else None.

    A draw may be in a hot loop, where the general way costs twenty times the draw itself.
    """
    if (operands := callback_operands(node)) != list(node.inputs):
        return None
    op, table = cast(StreamOp, node.op), ctypes.c_size_t * (len(operands) + len(node.types))
    readers = [_reader(each.array_type) for each in operands[2:]]
    type = op.value_type
    result, length = _memory(type), math.prod(ints(type.shape)) * type.dtype.itemsize

    def run(words: int) -> None:
        addresses = table.from_address(words)[2:]
        streams, *values = map(operator.call, readers, addresses)
        if (value := op.act(RUNNING[streams], *values)) is not None:
            if len(contents := np.asarray(value, type.dtype).tobytes()) != length:
                raise GraphError(f"{op.name} gave shape {np.shape(value)}, not {type.shape}")
            result.from_address(addresses[-1]).raw = contents

    return run


def _memory(type: ArrayType) -> Any:
    return ctypes.c_char * (math.prod(ints(type.shape)) * type.dtype.itemsize)


def _reader(type: ArrayType) -> Callable[[int], Any]:
    memory, shape = _memory(type), ints(type.shape)

    def read(address: int) -> Any:
        array = np.frombuffer(memory.from_address(address).raw, type.dtype)
        return array.reshape(shape).copy() if shape else array.item()

    return read
