"""`sqrtm`, `logm`, and the equations of Sylvester and Lyapunov in `scipy.linalg`.

SciPy's root or logarithm of a real matrix is complex if an eigenvalue is negative. Here it is real,
and such a matrix raises `TraceError` when the program runs, so that Python can take over.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT32
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import imag
from traceonce._ir.ops.linalg import matrix_functions
from traceonce._ir.ops.linalg.matrices import adjoint, over_matrix
from traceonce._ir.ops.linalg.matrix_functions import SchurForm
from traceonce._ir.ops.shaping import Zero, broadcast, conform, with_rank
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import require, result
from traceonce._scipy.linalg.operands import finite, in_double, square

_UNSET = object()
"""SciPy's own default is a bare object too, which `to.function(sqrtm)` passes on."""


def _matrices(name: str, *values: Any) -> list[Node]:
    """The arguments, in the precision that SciPy works in."""
    nodes = [node_of(value) for value in values]
    if not any(map(recording().evaluator.depends_on, nodes)):  # SciPy then runs, just once.
        raise unsupported(f"scipy.linalg.{name} of a constant")
    if any(node.rank < 2 or node.dtype.itemsize < FLOAT32.itemsize for node in nodes):
        raise unsupported(f"scipy.linalg.{name} of a number, a vector or a narrow dtype")
    dtype = np.result_type(FLOAT32, *(node.dtype for node in nodes))
    return [ew.convert(node, dtype) for node in nodes]


def _only_if(node: Node, condition: Node, message: str) -> Node:
    """The same node, which raises TraceError unless the condition holds, as do its derivatives."""
    return ew.where(
        require(constant(True), condition, TraceError, message), node, Zero(node.dtype)()
    )


def _in_own_dtype(name: str, node: Node, schur: SchurForm) -> Node:
    message = (
        f"scipy.linalg.{name} of this real matrix is complex, since an eigenvalue is negative, "
        "and a dtype must be known when tracing. Pass `a + 0j`"
    )
    return _only_if(node, schur.is_off_the_cut(), message)


@implements("scipy.linalg.sqrtm")
def _sqrtm(A: Any, disp: Any = _UNSET, blocksize: Any = _UNSET) -> Any:
    if type(disp) is not object or type(blocksize) is not object:
        raise unsupported("scipy.linalg.sqrtm with `disp` or `blocksize`")
    schur = SchurForm.of(checked.square(_matrices("sqrtm", A)[0]))
    root = matrix_functions.square_root(schur.form, schur.eigenvalues)
    # The element between two eigenvalues of 0 is a quotient by 0, and must itself be 0.
    are_zeros = ew.equal(schur.eigenvalues, 0) & ew.equal(adjoint(schur.eigenvalues), 0)
    is_coupled = are_zeros & ew.not_equal(root, 0)
    message = "scipy.linalg.sqrtm cannot be traced for this singular matrix, which may have no root"
    value = _only_if(schur.restored(root), ~over_matrix(is_coupled, "add"), message)
    message = "scipy.linalg.sqrtm cannot be traced for a matrix that is not finite"
    value = _only_if(value, ew.equal(schur.status, 0), message)
    return result(_in_own_dtype("sqrtm", value, schur))


@implements("scipy.linalg.logm")
def _logm(A: Any) -> Any:
    (matrix,) = _matrices("logm", A)
    schur = SchurForm.of(in_double(square(finite(matrix))))
    value = schur.restored(matrix_functions.logarithm(schur.form, schur.eigenvalues))
    is_regular = over_matrix(ew.not_equal(schur.eigenvalues, 0), "multiply")
    value = _only_if(value, is_regular, "scipy.linalg.logm cannot be traced for a singular matrix")
    if matrix.dtype == FLOAT32:
        message = (
            "scipy.linalg.logm of this float32 matrix is complex if its rounding errors say so, "
            "and a dtype must be known when tracing. Pass float64, or `a + 0j`"
        )
        are_real = over_matrix(ew.equal(imag(schur.eigenvalues), 0), "multiply")
        value = _only_if(value, are_real, message)
    return result(_in_own_dtype("logm", _found(value, schur), schur))


def _found(node: Node, *forms: SchurForm) -> Node:
    for each in forms:
        node = checked.require_that(node, each.status <= 0, "Schur form not found")
    return node


def _in_one_stack(*nodes: Node) -> list[Node]:
    rank = max(node.rank for node in nodes)
    ranked = [with_rank(node, rank) for node in nodes]
    stack = [sizes.broadcast(*axis) for axis in zip(*(x.shape[:-2] for x in ranked), strict=True)]
    return [broadcast(node, (*stack, *node.shape[-2:])) for node in ranked]


def _solve(a: SchurForm, b: SchurForm, right: Node) -> Any:
    shape = (*a.form.shape[:-1], b.form.shape[-1])
    right = conform(right, shape, "q must fit the other matrices")
    return result(_found(matrix_functions.solve_sylvester(a, b, right), a, b))


@implements("scipy.linalg.solve_sylvester")
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    *matrices, right = _in_one_stack(*_matrices("solve_sylvester", a, b, q))
    first, second = (SchurForm.of(square(finite(each))) for each in matrices)
    return _solve(first, second, right)


@implements("scipy.linalg.solve_continuous_lyapunov")
def _solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    matrix, right = map(finite, _in_one_stack(*_matrices("solve_continuous_lyapunov", a, q)))
    schur = SchurForm.of(square(matrix))
    return _solve(schur, schur.adjoint(), right)
