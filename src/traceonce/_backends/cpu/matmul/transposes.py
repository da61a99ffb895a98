"""Transposes by squares of vectors: of an operand's lines, and of a symmetric result's triangle."""

from __future__ import annotations

from traceonce._backends.cpu.matmul.blocking import Blocking
from traceonce._backends.llvm.builder import (
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
    Type,
    Value,
)


def transpose_square(
    vector: Type, source: Value, source_stride: Value | int, target: Value, stride: Value | int
) -> None:
    """Copy as many rows as a vector has lanes, turning them into columns."""
    element, lanes, half = vector.scalar, vector.lanes, vector.lanes // 2
    square = [source.at(element, source_stride * row).load(vector) for row in range(lanes)]
    zipped = [[at + i + lanes * odd for i in range(half) for odd in (0, 1)] for at in (0, half)]
    # Each pass rotates the bits of an element's position by one.
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [upper.shuffle(picks, lower) for upper, lower in pairs for picks in zipped]
    for row, transposed in enumerate(square):
        target.at(element, stride * row).store(transposed)


def transpose_lines(module: ModuleBuilder, blocking: Blocking) -> str:
    """The function that transposes a vector's worth of lines into the columns of a panel."""
    vector, columns, line = key = blocking.vector, blocking.columns, blocking.line

    def build() -> FunctionBuilder:
        code = FunctionBuilder(module, VOID, {"lines": PTR, "panel": PTR, "depth": I64})
        (lines, panel, depth), element = code.arguments, vector.scalar
        with code.loop(0, depth, vector.lanes) as start:
            source, target = lines.at(element, start), panel.at(element, start * columns)
            transpose_square(vector, source, line, target, columns)
        return code

    return module.helper("transpose_lines", key, build)


def mirror(module: ModuleBuilder, vector: Type) -> str:
    """The function that copies some columns of a matrix's lower triangle to its upper one."""
    vector = vector.with_lanes(min(vector.lanes, 8))
    element, lanes = vector.scalar, vector.lanes

    def build() -> FunctionBuilder:
        numbers = dict.fromkeys(("order", "first", "last"), I64)
        code = FunctionBuilder(module, VOID, {"matrix": PTR} | numbers)
        matrix, order, first, last = code.arguments

        def at(row: Value, column: Value) -> Value:
            return matrix.at(element, row * order + column)

        with code.loop(first, last, lanes) as left, code.loop(left, order, lanes) as top:
            right, bottom = (left + lanes).minimum(last), (top + lanes).minimum(order)
            is_whole = (top > left) & (bottom - top).equals(lanes) & (right - left).equals(lanes)
            for is_square in code.cases(is_whole):
                if is_square:
                    transpose_square(vector, at(top, left), order, at(left, top), order)
                    continue
                with code.loop(top, bottom) as row, code.loop(left, right.minimum(row)) as column:
                    at(column, row).store(at(row, column).load(element))
        return code

    return module.helper("mirror", vector, build)
