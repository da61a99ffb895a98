"""Linear algebra for very small constant orders, unrolled into elementwise arithmetic.

The steps round as LAPACK's do, so that the two find the same matrices singular.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence

from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.complex_numbers import imag, real
from traceonce._ir.ops.elementwise import absolute, equal, sqrt, where
from traceonce._ir.ops.linalg.matrices import entry, is_finite, join_columns, join_rows, rows_of
from traceonce._ir.ops.shaping import full, ints


def _entries(matrix: Node) -> list[list[Node]]:
    rows, columns = ints(matrix.shape[-2:])
    return [[entry(matrix, i, j) for j in range(columns)] for i in range(rows)]


def _assembled(entries: Sequence[Sequence[Node]]) -> Node:
    return join_rows([join_columns(row) for row in entries])


def _rows(matrix: Node) -> list[Node]:
    return [rows_of(matrix, i, 1) for i in range(*ints([matrix.shape[-2]]))]


def _minus_products(value: Node, pairs: Iterable[tuple[Node, Node]]) -> Node:
    """`value` minus a sum of products. The sum is rounded first, so that equal amounts cancel."""
    products = [left * right for left, right in pairs]
    if not products:
        return value
    total = functools.reduce(operator.add, products)
    # The selection changes no value, but keeps the last two steps from fusing.
    return where(equal(value, total) & is_finite(value), 0, value - total)


def cholesky(matrix: Node) -> list[Node]:
    a = _entries(matrix)
    status = full(a[0][0].shape, 0, INT64)
    for j, row in enumerate(a):
        pivot = _minus_products(row[j], zip(row[:j], row, strict=False))
        status = where(equal(status, 0) & (pivot <= 0), j + 1, status)
        row[j:] = [sqrt(pivot), *[full(pivot.shape, 0, pivot.dtype)] * (len(a) - j - 1)]
        for below in a[j + 1 :]:
            rest = _minus_products(below[j], zip(below[:j], row, strict=False))
            below[j] = rest * (1 / row[j])
    return [_assembled([[where(equal(status, 0), x, math.nan) for x in row] for row in a]), status]


def lu(matrix: Node) -> list[Node]:
    a, swaps = _entries(matrix), []
    order = len(a)
    for j in range(order):
        for i in range(order):
            a[i][j] = _minus_products(a[i][j], ((a[i][k], a[k][j]) for k in range(min(i, j))))
        largest, chosen = _size(a[j][j]), full(a[j][j].shape, j, INT64)
        for i in range(j + 1, order):
            is_larger = _size(a[i][j]) > largest
            largest = where(is_larger, _size(a[i][j]), largest)
            chosen = where(is_larger, i, chosen)
        swaps.append(chosen)
        for i in range(j + 1, order):
            for k in range(order):
                a[j][k], a[i][k] = _exchanged(equal(chosen, i), a[j][k], a[i][k])
        for below in a[j + 1 :]:
            below[j] = below[j] * (1 / where(equal(a[j][j], 0), 1, a[j][j]))
    return [_assembled(a), join_rows(swaps)]


def _size(entry: Node) -> Node:
    """The magnitude by which LAPACK chooses a pivot."""
    if entry.dtype.kind != "c":
        return absolute(entry)
    return absolute(real(entry)) + absolute(imag(entry))


def _exchanged(condition: Node, first: Node, second: Node) -> tuple[Node, Node]:
    return where(condition, second, first), where(condition, first, second)


def swap_rows(swaps: Node, matrix: Node, *, backwards: bool) -> Node:
    rows = _rows(matrix)
    for j, other in list(enumerate(_rows(swaps)))[:: -1 if backwards else 1]:
        for i in range(j + 1, len(rows)):
            rows[j], rows[i] = _exchanged(equal(other, i), rows[j], rows[i])
    return join_rows(rows)


def substitute(matrix: Node, right: Node, *, lower: bool, unit: bool) -> Node:
    """Solve a triangular system by forward or back substitution."""
    a, rows = _entries(matrix), _rows(right)
    order = range(len(a))[:: 1 if lower else -1]
    for done, i in enumerate(order):
        for k in order[:done]:
            rows[i] = rows[i] - a[i][k] * rows[k]
        if not unit:
            rows[i] = rows[i] / a[i][i]
    return join_rows(rows)


def cofactors(matrix: Node) -> Node:
    """The cofactor matrix as polynomials in the entries, so differentiable where singular too."""
    a = _entries(matrix)

    def cofactor(block: list[list[Node]], i: int, j: int) -> Node:
        minor = [row[:j] + row[j + 1 :] for row in block[:i] + block[i + 1 :]]
        if not minor:
            return full(a[0][0].shape, 1, matrix.dtype)
        terms = (x * cofactor(minor, 0, k) for k, x in enumerate(minor[0]))
        total: Node = functools.reduce(operator.add, terms)
        return -total if (i + j) % 2 else total

    return _assembled([[cofactor(a, i, j) for j in range(len(a))] for i in range(len(a))])
