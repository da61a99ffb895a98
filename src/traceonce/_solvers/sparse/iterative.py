"""`cg` and `gmres`. A derivative is one more solve by the same method, and not its iterations'."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._api.custom_rules.root import as_root
from traceonce._frontend.control.branch import branch
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.elementwise import Fresh, stop_gradient
from traceonce._ir.ops.shaping import or_zeros
from traceonce._numpy import registry
from traceonce._numpy.composing import checked, conformed, filled, min_size
from traceonce._numpy.values import as_array, new_array
from traceonce._passes.autodiff.vjp import Pullback
from traceonce._scipy.sparse.matrix import Opaque, unsupported
from traceonce._solvers.sparse import krylov
from traceonce._solvers.sparse.krylov import Product, System, norm
from traceonce._solvers.sparse.operators import Operator, as_operator, conjugate_of

Method = Callable[[System, Any, Any], tuple[Any, Any]]
_RESTART = 20


def _vector(value: Any, order: Any, name: str) -> Any:
    array, what = as_array(value), f"shapes of A and {name} are incompatible"
    return conformed(array, (order, 1) if array.ndim == 2 else (order,), what).reshape(order)


def _transpose_of(product: Product) -> Product:
    def transposed(vector: Any) -> Any:
        point = Fresh()(node_of(filled(vector.shape, 0, vector.dtype)))
        made = node_of(product(new_array(point)).astype(vector.dtype))
        return new_array(or_zeros(Pullback([point], [made])([node_of(vector)])[0], point))

    return transposed


def _unchanged(vector: Any) -> Any:
    return vector


def _run(method: Method, system: System, start: Any) -> tuple[Any, Any]:
    """A right-hand side of zeros is its own solution."""
    right = system.right
    residual = right if start is None else (right - system.product(start)).astype(right.dtype)
    is_zero = norm(right) == 0
    first = np.zeros_like(right) if start is None else start
    return branch(  # type: ignore[no-any-return]
        is_zero, lambda: (right.copy(), np.True_), lambda: method(system, first, residual)
    )


def _solve(
    method: Method,
    transpose_of: Callable[[Product], Product],
    operator: Operator,
    b: Any,
    x0: Any,
    tolerances: tuple[Any, Any],
    maxiter: Any,
    preconditioner: Any,
) -> tuple[Any, Any]:
    (order, columns), (rtol, atol) = operator.shape, tolerances
    if atol is None or isinstance(atol, str) or (isinstance(x0, str) and x0 != "Mb"):
        raise unsupported("this value of atol or x0")
    right = checked(_vector(b, order, "b"), order == columns, ValueError, "expected square matrix")
    right = checked(right, np.logical_not(atol < 0), ValueError, "atol must not be negative")
    dtypes = (x if x.char in "fdFD" else np.float64 for x in (operator.dtype, right.dtype))
    right = right.astype(np.result_type(*dtypes))
    precondition: Product = _unchanged
    if preconditioner is not None:
        inverse = as_operator(preconditioner)
        fits = (inverse.shape[0] == order) & (inverse.shape[1] == order)
        right = checked(right, fits, ValueError, "matrix and preconditioner have different shapes")
        precondition = inverse.matvec
    start = x0
    if x0 is not None:
        start = precondition(right) if isinstance(x0, str) else _vector(x0, order, "x0")
        start = start.astype(right.dtype)
    limit = 10 * order if maxiter is None else maxiter
    scale = new_array(stop_gradient(node_of(norm(right))))[()]
    tolerance = np.maximum(atol, rtol * scale)
    x, has_converged = _run(
        method, System(operator.matvec, precondition, right, tolerance, limit), start
    )
    # Derivatives have their own scale, so they get the same tolerance relative to that.
    relative = np.where(rtol > 0, rtol, np.where(scale > atol, atol / scale, _default_rtol(right)))

    def linear_solve(product: Product, change: Any, root: Any, transposed: bool) -> Any:
        own = (
            transpose_of(precondition)
            if transposed and preconditioner is not None
            else precondition
        )
        # The solve may have been short only for its starting point.
        most = np.maximum(limit, 10 * order)
        # The squares of a very small or large change would underflow or overflow.
        unit = abs(change).max(initial=np.finfo(change.dtype).tiny)
        change = change / unit
        found, is_met = _run(
            method, System(product, own, change, relative * norm(change), most), None
        )
        return np.where(is_met, found * unit, np.nan)

    def residual(point: Any) -> Any:
        return operator.matvec(point) - right

    info = np.where(has_converged, 0, limit).item()
    return as_root(residual, x, has_converged, linear_solve), info


def _default_rtol(right: Any) -> Any:
    return np.sqrt(np.finfo(right.dtype).eps)


@registry.implements("scipy.sparse.linalg.cg")
@registry.higher_order
def _cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
    callback: Any = None,
) -> Any:
    operator = _operator_for(A, callback)
    method = krylov.conjugate_gradients
    return _solve(method, conjugate_of, operator, b, x0, (rtol, atol), maxiter, M)


@registry.implements("scipy.sparse.linalg.gmres")
@registry.higher_order
def _gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Any = None,
    callback_type: Any = None,
) -> Any:
    operator = _operator_for(A, callback or callback_type)
    length = min_size(_RESTART if restart is None else restart, operator.shape[0])

    def method(system: System, start: Any, residual: Any) -> tuple[Any, Any]:
        return krylov.gmres(system, length, start, residual)

    return _solve(method, _transpose_of, operator, b, x0, (rtol, atol), maxiter, M)


def _operator_for(matrix: Any, callback: Any) -> Operator:
    if callback is not None:
        raise unsupported("an iterative solver with a callback")
    if not isinstance(matrix, Opaque) and hasattr(matrix, "psolve"):
        raise unsupported("an operator that has a psolve")
    return as_operator(matrix)
