"""Loops over whole arrays, which a nest needs before and after its own."""

from __future__ import annotations

from traceonce._backends.llvm import arithmetic, dtypes
from traceonce._backends.llvm.builder import Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess
from traceonce._ir.graph.types import DType

_TILE = 64


def transpose(
    target: Value, source: Value, dtype: DType, shape: tuple[Value, Value, Value]
) -> None:
    """Swap the last two axes of an array of this shape."""
    code, element, (count, rows, columns) = target.code, dtypes.memory_type(dtype), shape
    with code.loop(0, count) as matrix, code.loop(0, rows, _TILE) as top:
        old, new = (each.at(element, matrix * rows * columns) for each in (source, target))
        with code.loop(0, columns) as column, code.loop(top, (top + _TILE).minimum(rows)) as row:
            new.at(element, column * rows + row).store(
                old.at(element, row * columns + column).load(element)
            )


def add_or_clear(target: Value, source: Value | None, dtype: DType, count: Value) -> None:
    """Add one array to another. Without a source, make the target ready for sums."""
    code, element = target.code, dtypes.memory_type(dtype)
    width = code.module.target.vector_bits // max(element.bits, 32)

    def add(*stored: Value) -> Value:
        values = (dtypes.from_memory(each, dtype) for each in stored)
        return dtypes.to_memory(arithmetic.apply("add", dtype, *values), dtype)

    with code.loop(0, count, width) as first:
        lanes = Lanes.limited(width, count - first)
        place = VectorAccess(element, lanes, target.at(element, first), first.like(1))
        if source is None:
            place.store(code.constant(-0.0, element))
        else:
            place.store(
                VectorAccess(element, lanes, source.at(element, first), first.like(1)).load(), add
            )
