"""The ops of linear algebra, with the checks of operands and status that NumPy and SciPy share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import real_dtype, squared_size
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.linalg import functions
from traceonce._ir.ops.linalg.factorizations import Cholesky
from traceonce._ir.ops.linalg.matrices import (
    column_sums,
    diagonal,
    largest,
    over_matrix,
    stack_type,
)
from traceonce._ir.ops.linalg.solves import Solve, Solver
from traceonce._ir.ops.linalg.spectral import SVD, Eig, Eigh
from traceonce._ir.ops.shaping import Zero, conform, reshape, with_item, with_rank
from traceonce._numpy.values import broadcast_to, error, require, same_size


def matrices(node: Node, kind: type[Exception] = LinAlgError) -> Node:
    """The node, which must be a stack of matrices."""
    if node.rank < 2:
        message = f"{node.rank}-dimensional array given. Array must be at least two-dimensional"
        raise error(kind, message)
    return node


def square(node: Node, kind: type[Exception] = LinAlgError) -> Node:
    """The node, checked at run time to be a stack of square matrices."""
    sides, message = (
        matrices(node, kind).shape[-2:],
        "Last 2 dimensions of the array must be square",
    )
    node = require(node, same_size(*sides), kind, message)
    return conform(node, (*node.shape[:-2], *[min(sides, key=sizes.complexity)] * 2), message)


def vectors(rows: Node) -> Node:
    """A stack of rows or of columns, as a stack of vectors."""
    return reshape(rows, (*rows.shape[:-2], sizes.product(rows.shape[-2:])))


def numbers(node: Node) -> Node:
    """A stack of 1 by 1 matrices, as a stack of numbers."""
    return reshape(node, node.shape[:-2])


def for_each(value: Any, matrix: Node) -> Node:
    """An argument with one number for all the matrices, or one for each, as 1 by 1 matrices."""
    node = broadcast_to(ew.convert(node_of(value), real_dtype(matrix.dtype)), matrix.shape[:-2])
    return reshape(node, stack_type(matrix, 1, 1).shape)


def require_that(node: Node, condition: Node, message: str, *details: Node) -> Node:
    """The same node, which raises LinAlgError unless the condition holds, as do its derivatives."""
    passed = require(constant(True), condition, LinAlgError, message, *details)
    return ew.where(passed, node, Zero(node.dtype)())


def _converged(factorization: list[Node], message: str) -> list[Node]:
    *factors, status = factorization
    return [require_that(each, status <= 0, message) for each in factors]


def nonsingular(node: Node, factor: Node) -> Node:
    """The same node, which raises if the triangular `factor` has a zero on its diagonal."""
    condition = over_matrix(ew.not_equal(diagonal(factor), 0), "multiply")
    return require_that(node, _fitted(condition, node), "Singular matrix")


def _fitted(numbers: Node, like: Node) -> Node:
    return broadcast_to(numbers, stack_type(like, 1, 1).shape)


def by_columns(right: Node, order: Size, solve: Callable[[Node], Node]) -> Node:
    """Solve for right-hand sides that are a vector, or the columns of a stack of matrices."""
    if not right.rank:
        raise error(ValueError, "the right-hand side does not have enough dimensions")
    columns = reshape(right, (*right.shape, 1)) if right.rank == 1 else right
    what = "the right-hand side must have a row for each equation"
    solution = solve(conform(columns, with_item(columns.shape, columns.rank - 2, order), what))
    return vectors(solution) if right.rank == 1 else solution


def apply(op: Solver, *inputs: Node) -> Node:
    """Apply a solver to stacks that broadcast against each other."""
    rank = max(node.rank for node in inputs)
    return op.applied(*(with_rank(node, rank) for node in inputs))


def solve(matrix: Node, right: Node, *, transposed: bool = False) -> Node:
    factors, swaps = functions.factorize(matrix)

    def solution(columns: Node) -> Node:
        return nonsingular(apply(Solve(transposed), matrix, factors, swaps, columns), factors)

    return by_columns(right, matrix.shape[-1], solution)


def cholesky(matrix: Node, *, lower: bool) -> Node:
    factor, status = results(Cholesky()(matrix if lower else swap(matrix)))
    message = "Matrix is not positive definite: its leading minor of order {} is not"
    return require_that(factor if lower else swap(factor), ew.equal(status, 0), message, status)


def eigh(op: Eigh, matrix: Node) -> list[Node]:
    values, *rest = _converged(results(op(matrix)), "Eigenvalues did not converge")
    return [vectors(values), *rest]


def eig(matrix: Node, *, with_vectors: bool) -> list[Node]:
    *found, status = results(Eig(with_vectors)(matrix))
    message = "Eigenvalues did not converge, or the array contains infs or NaNs"
    values, *rest = _converged([*found, ew.absolute(status)], message)
    return [vectors(values), *rest]


def svd(matrix: Node, *, complete: bool, with_vectors: bool) -> list[Node]:
    """The singular values, between U and the adjoint of V if those are wanted."""
    op = SVD(("complete" if complete else "reduced") if with_vectors else "none")
    values, *bases = _converged(results(op(matrix)), "SVD did not converge")
    return [*bases[:1], vectors(values), *bases[1:]]


def pseudo_inverse(
    matrix: Node, relative: Any, absolute: Any = 0, *, may_truncate: bool
) -> list[Node]:
    """The inverse on the singular values above a threshold, and their number."""
    values, *_, status = results(SVD("reduced")(ew.stop_gradient(matrix)))
    threshold = for_each(absolute, matrix) + for_each(relative, matrix) * largest(values)
    rank = over_matrix(ew.convert(values > threshold, INT64), "add")
    inverse = functions.pseudo_inverse(matrix, rank, may_truncate=may_truncate)
    inverse, rank = _converged([inverse, rank, status], "SVD did not converge")
    return [inverse, numbers(rank)]


def least_squares(matrix: Node, right: Node, cutoff: Any, *, may_truncate: bool) -> list[Node]:
    """For one matrix: the solution, each column's squared residual, the rank, singular values."""
    columns = reshape(right, (*right.shape, 1)) if right.rank == 1 else right
    if (matrix.rank, columns.rank) != (2, 2):
        raise error(LinAlgError, "a least-squares problem needs a matrix, and a vector or a matrix")
    rows, message = matrix.shape[0], "Incompatible dimensions"
    columns = require(columns, same_size(rows, columns.shape[0]), LinAlgError, message)
    columns = conform(columns, (rows, columns.shape[1]), message)
    *found, status = functions.least_squares(
        matrix, for_each(cutoff, matrix), columns, may_truncate=may_truncate
    )
    message = "SVD did not converge in Linear Least Squares"
    x, values, rank = _converged([*found, ew.absolute(status)], message)
    misses = columns - matmul(matrix, x)
    residuals = vectors(column_sums(squared_size(misses)))
    return [vectors(x) if right.rank == 1 else x, residuals, numbers(rank), vectors(values)]
