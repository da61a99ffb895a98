"""Forward and back substitution with a sparse triangular matrix."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.routines.sparse.rows import Matrix, Vector, tiles
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import Value
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.sparse.solves import SparseSubstitute


@routine(SparseSubstitute)
def _substitute(
    scope: GraphScope, node: Node, op: SparseSubstitute, results: Sequence[Value]
) -> None:
    whole, count = Matrix.of(scope, node, node.shape[0]), scope.size(node.shape[1])
    scope.copy(results[0], scope.address(node.inputs[3]), node.array_type)

    def all_rows(frame: Frame, begin: Value, end: Value) -> None:
        code, matrix, width = frame.code, whole.inside(frame), frame.capture(count)
        solution = Vector(results[0], matrix.values.element).inside(frame)
        with code.loop(begin, end) as turn:
            row = turn if op.lower != op.transposed else end - 1 - turn
            span = matrix.span(row, row + 1)

            def is_used(column: Value) -> Value:
                return column < row if op.lower else column > row

            for offset, lanes in tiles(width):
                rest = code.variable(solution(row * width + offset, lanes))
                pivot = code.variable(code.constant(0, solution.element))
                with matrix.each_entry(*span) as (column, value):
                    with code.when(column.equals(row), rarely=True):
                        pivot.set(pivot.get() + value)
                    if not op.transposed:
                        with code.when(is_used(column)):
                            rest.set(rest.get() - value * solution(column * width + offset, lanes))
                solution.store(row * width + offset, found := rest.get() / pivot.get())
                if op.transposed:
                    with matrix.each_entry(*span) as (column, value), code.when(is_used(column)):
                        at = column * width + offset
                        solution.store(at, solution(at, lanes) - value * found)

    scope.frame.run(scope.frame.task(all_rows), whole.rows)
    scope.frame.charge(whole.entries * count)
