"""Conjugate gradients (Hestenes and Stiefel) and restarted GMRES (Saad and Schultz).

They stop where SciPy's do, or once the solution is all NaN, which further iterations would not
change. Each gives the solution, and whether it met the tolerance.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.control.loop import loop
from traceonce._numpy.composing import filled

Product = Callable[[Any], Any]


class System(NamedTuple):
    """`product(x) = right`, to within an absolute tolerance on the norm of the residual."""

    product: Product
    precondition: Product
    right: Any
    tolerance: Any
    most_iterations: Any


def _while(goes_on: Callable[..., Any], step: Callable[..., Any], *state: Any) -> Any:
    def advance(now: Any) -> tuple[Any, Any]:
        following = tuple(step(*now))
        return goes_on(*following), following

    return loop(goes_on(*state), advance, state, "the solver's state")


def _squared_norm(x: Any) -> Any:
    return np.vdot(x, x).real


def norm(x: Any) -> Any:
    return np.sqrt(_squared_norm(x))


def conjugate_gradients(system: System, start: Any, residual: Any) -> tuple[Any, Any]:
    def goes_on(count: Any, x: Any, r: Any, p: Any, earlier: Any, squared: Any) -> Any:
        is_done = (np.sqrt(squared) < system.tolerance) | np.isnan(earlier)
        return (count < system.most_iterations) & ~is_done

    def step(count: Any, x: Any, r: Any, p: Any, earlier: Any, squared: Any) -> Any:
        z = system.precondition(r)
        rho = squared.astype(r.dtype) if z is r else np.vdot(r, z)
        p = (rho / earlier * p + z).astype(r.dtype)
        q = system.product(p)
        alpha = rho / np.vdot(p, q)
        x, r = (x + alpha * p).astype(r.dtype), (r - alpha * q).astype(r.dtype)
        return count + 1, x, r, p, rho.astype(r.dtype), _squared_norm(r)

    first = np.zeros_like(start), start.dtype.type(1), _squared_norm(residual)
    count, x, _, _, rho, _ = _while(goes_on, step, 0, start, residual, *first)
    return x, (count < system.most_iterations) & ~np.isnan(rho)


def gmres(system: System, restart: Any, start: Any, residual: Any) -> tuple[Any, Any]:
    """The inner iterations see only the preconditioned residual, so their tolerance adapts.

    It does so by SciPy's rule, so that both stop at the same iteration.
    """
    tolerance, eps = system.tolerance, np.finfo(start.dtype).eps

    def goes_on(count: Any, x: Any, r: Any, is_done: Any, *_: Any) -> Any:
        return (count < system.most_iterations) & ~is_done

    def cycle(count: Any, x: Any, r: Any, is_done: Any, inner: Any, slack: Any) -> Any:
        change, estimate, has_broken_down = _minimize(system, restart, r, inner)
        x = x + change
        r = (system.right - system.product(x)).astype(x.dtype)
        length = norm(r)
        slack = np.where(estimate <= inner, np.maximum(eps, slack / 4), np.minimum(1, 1.5 * slack))
        inner = (estimate * np.minimum(slack, tolerance / length)).astype(inner.dtype)
        is_done = (length <= tolerance) | has_broken_down | np.isnan(estimate)
        return count + 1, x, r, is_done, inner, slack[()]

    share = np.minimum(1, tolerance / norm(system.right))
    inner = (norm(system.precondition(system.right)) * share).astype(eps.dtype)
    state = 0, start, residual, norm(residual) < tolerance, inner, eps.dtype.type(1)
    _, x, r, *_ = _while(goes_on, cycle, *state)
    return x, norm(r) <= tolerance


def _minimize(system: System, restart: Any, residual: Any, tolerance: Any) -> tuple[Any, ...]:
    """One cycle: the step, the estimate of the residual after it, and whether Arnoldi broke down.

    Row j of `upper` is column j of the Hessenberg matrix, after the rotations that make that
    triangular. `reduced` is the right-hand side after the same rotations.
    """
    dtype, eps = residual.dtype, np.finfo(residual.dtype).eps
    first = system.precondition(residual).astype(dtype)
    basis, reduced = filled((restart + 1, first.shape[0]), 0, dtype), filled(restart + 1, 0, dtype)
    reduced[0] = length = norm(first)
    basis[0] = first * (1 / length)

    def goes_on(j: Any, basis: Any, upper: Any, turns: Any, reduced: Any, is_broken: Any) -> Any:
        is_met = (abs(reduced[j]) <= tolerance) & (j > 0)
        return (j < restart) & ~is_met & ~is_broken

    def extend(j: Any, basis: Any, upper: Any, turns: Any, reduced: Any, _: Any) -> Any:
        w = system.precondition(system.product(basis[j].copy())).astype(dtype)
        before = norm(w)
        w, column = _orthogonalize(w, basis, j + 1)
        after = norm(w)
        is_broken = after <= eps * before
        basis[j + 1] = w * np.where(is_broken, 1, 1 / after)
        column = _rotate(column, turns, j)
        cosine, sine, column[j] = _givens(column[j], np.where(is_broken, 0, after))
        turns[j, 0], turns[j, 1], upper[j] = cosine, sine, column
        reduced[j], reduced[j + 1] = cosine * reduced[j], -np.conj(sine) * reduced[j]
        return j + 1, basis, upper, turns, reduced, is_broken

    tables = filled((restart, restart + 1), 0, dtype), filled((restart, 2), 0, dtype)
    count, basis, upper, _, reduced, is_broken = _while(
        goes_on, extend, 0, basis, *tables, reduced, np.False_
    )

    def substitute(j: Any, rest: Any, change: Any) -> Any:
        weight = np.where((upper[j, j] == 0) | (rest[j] == 0), 0, rest[j] / upper[j, j])
        return j - 1, rest - weight * upper[j], change + weight * basis[j]

    change = _while(lambda j, *_: j >= 0, substitute, count - 1, reduced, np.zeros_like(first))[2]
    return change, abs(reduced[count]), is_broken


def _orthogonalize(w: Any, basis: Any, count: Any) -> tuple[Any, Any]:
    """Modified Gram-Schmidt against the first rows of a basis. Also gives the coefficients."""

    def step(k: Any, w: Any, column: Any) -> Any:
        column[k] = share = np.vdot(basis[k], w)
        return k + 1, w - share * basis[k], column

    column = filled(basis.shape[0], 0, w.dtype)
    _, w, column = _while(lambda k, *_: k < count, step, 0, w, column)
    return w, column


def _rotate(column: Any, turns: Any, count: Any) -> Any:
    def step(k: Any, column: Any) -> Any:
        cosine, sine, a, b = turns[k, 0], turns[k, 1], column[k], column[k + 1]
        column[k], column[k + 1] = cosine * a + sine * b, cosine * b - np.conj(sine) * a
        return k + 1, column

    return _while(lambda k, _: k < count, step, 0, column)[1]


def _givens(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The cosine and the sine that rotate a real `b` into `a`, and what `a` becomes."""
    length = np.hypot(abs(a), b)
    phase = np.where(a == 0, 1, a / abs(a))
    cosine = np.where(length == 0, 1, abs(a) / length)
    return cosine, np.where(length == 0, 0, phase * (b / length)), phase * length
