"""The square root and the logarithm of a matrix, and Sylvester's equation, by the Schur form."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from traceonce._ir.graph.core_ops import constant, results
from traceonce._ir.graph.node import Node
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import conjugate, imag, parts, real
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import scan, while_loop
from traceonce._ir.ops.linalg.functions import factorize
from traceonce._ir.ops.linalg.matrices import (
    adjoint,
    column_sums,
    identity_like,
    largest,
    magnitude,
    on_diagonal,
    over_matrix,
    positions,
    scaled,
    stack_type,
)
from traceonce._ir.ops.linalg.schur import CompleteRoot, Schur, SquareRoot, Sylvester
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast, flip, full

_DEGREE, _MAX_NORM = 8, 0.25
"""The Padé approximant of log(1 + x) of this degree is exact to rounding up to this norm."""
_MOST_ROOTS = 1100
"""Each root halves the logarithm, whose elements are below 2**1024 unless they overflow."""


class SchurForm(NamedTuple):
    """A matrix as `basis @ form @ adjoint(basis)`. Only the form has a derivative."""

    form: Node
    eigenvalues: Node
    basis: Node
    status: Node

    @classmethod
    def of(cls, matrix: Node) -> SchurForm:
        form, values, basis, status = results(Schur()(ew.stop_gradient(matrix)))
        form = ew.Surrogate()(form, matmul(matmul(adjoint(basis), matrix), basis))
        return cls(form, values, basis, status)

    def adjoint(self) -> SchurForm:
        """That of the adjoint, which is upper triangular again with the basis in reverse."""
        rows, columns = self.form.rank - 2, self.form.rank - 1
        form = flip(flip(adjoint(self.form), rows), columns)
        values = flip(conjugate(self.eigenvalues), rows)
        return SchurForm(form, values, flip(self.basis, columns), self.status)

    def restored(self, form: Node) -> Node:
        """A function of the matrix, given that function of the form."""
        return matmul(matmul(self.basis, form), adjoint(self.basis))

    def is_off_the_cut(self) -> Node:
        """Whether the root and the logarithm of each matrix can have its own dtype."""
        x, y = parts(self.eigenvalues)
        is_on_it = (x < 0) & ew.equal(y, 0) & constant(self.form.dtype.kind == "f")
        return ~over_matrix(is_on_it, "add")


def solve_sylvester(a: SchurForm, b: SchurForm, right: Node) -> Node:
    """The solution of `a @ x + x @ b = right`, by the method of Bartels and Stewart."""
    inner = matmul(matmul(adjoint(a.basis), right), b.basis)
    solution = Sylvester(perturbs=True)(a.form, b.form, inner)
    return matmul(matmul(a.basis, solution), adjoint(b.basis))


def _with_blocks(others: Node, form: Node, eigenvalues: Node, images: Node) -> Node:
    """A function of each diagonal block of a form, given its `images` of the eigenvalues."""
    if form.dtype.kind == "c":
        return ew.where(on_diagonal(form), images, others)
    (row, column), height = positions(form), imag(eigenvalues)
    # Of a pair, the eigenvalue with the positive imaginary part comes first.
    is_beside = ((height > 0) & ew.equal(column, row + 1)) | (
        (height < 0) & ew.equal(column, row - 1)
    )
    beside = ew.where(is_beside, form * (imag(images) / height), others)
    return ew.where(on_diagonal(form), real(images), beside)


def square_root(form: Node, eigenvalues: Node) -> Node:
    """The principal root of a Schur form."""
    fixed = ew.stop_gradient(form)
    root = CompleteRoot()(_with_blocks(fixed, fixed, eigenvalues, ew.sqrt(eigenvalues)))
    return SquareRoot()(root, form)


def logarithm(form: Node, eigenvalues: Node) -> Node:
    """The principal logarithm of a Schur form, by inverse scaling and squaring.

    See Al-Mohy and Higham, "Improved inverse scaling and squaring algorithms for the matrix
    logarithm", 2012. The approximant's partial fractions are those of Gauss's quadrature.
    """
    identity = identity_like(form)
    is_regular = over_matrix(ew.not_equal(eigenvalues, 0), "multiply")

    def is_far(root: Node, count: Node) -> Node:
        norm = largest(column_sums(magnitude(ew.stop_gradient(root) - identity)))
        return (norm > _MAX_NORM) & (norm < math.inf) & (count < _MOST_ROOTS) & is_regular

    def state(root: Node, values: Node, count: Node) -> list[Node]:
        return [reduce(is_far(root, count), "add", range(root.rank)), root, values, count]

    def step(carries: list[Node]) -> list[Node]:
        _, root, values, count = carries
        goes_on = is_far(root, count)
        taken = (square_root(root, values), ew.sqrt(values), count + 1)
        return state(*(ew.where(goes_on, *pair) for pair in zip(taken, carries[1:], strict=True)))

    none = full(stack_type(form, 1, 1).shape, 0, real(eigenvalues).dtype)
    _, root, _, count = while_loop(step, state(form, eigenvalues, none))
    small = root - identity

    def add_fraction(totals: list[Node], rule: list[Node]) -> list[Node]:
        point, weight = rule
        below = identity + scaled(small, point)
        return [totals[0] + scaled(Solve()(below, *factorize(below), small), weight)]

    points, weights = np.polynomial.legendre.leggauss(_DEGREE)
    rule = [constant(each / 2, count.dtype) for each in (points + 1, weights)]
    (total,) = scan(add_fraction, [full(form.shape, 0, form.dtype)], rule, _DEGREE)
    value = scaled(total, ew.exp2(count))
    # The roots have lost digits of the diagonal blocks, which have a closed form.
    exact = _with_blocks(
        ew.stop_gradient(value), ew.stop_gradient(form), eigenvalues, ew.log(eigenvalues)
    )
    return ew.Surrogate()(broadcast(exact, value.shape), value)
