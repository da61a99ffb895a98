"""The rules for `quad`, `dblquad` and `tplquad`, and their derivative by Leibniz's rule."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._api.derivatives.jacobians import by_rows
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline, rebuild
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.complex_numbers import make_complex
from traceonce._ir.ops.elementwise import add_tangents, convert, equal, where
from traceonce._ir.ops.integrals import Integral, Limits
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import concatenate, full, reshape
from traceonce._ir.ops.warning import Warn
from traceonce._numpy.composing import checked
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import cast, error, flat, new_array
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import EPSILON, float64, is_finite, row, stack, when
from traceonce._solvers.integrate import quadrature
from traceonce._solvers.integrate.functions import as_scalar, trace_function
from traceonce._solvers.integrate.jumps import gain_at_jumps
from traceonce._solvers.integrate.quadrature import Quadrature
from traceonce._solvers.switches import Switches

_TOLERANCE = 1.49e-8
_MORE_FOR_A_DERIVATIVE = 4
"""A derivative is rougher than its integrand, and may take this many times the subintervals."""
_WARNINGS = {
    quadrature.TOO_MANY: "The tolerance was not met within the limit of subdivisions ({limit}).",
    quadrature.NOT_FINITE: "The integrand is not finite at some point of the interval.",
    quadrature.TOO_NARROW: "The integrand is too rough at some point for intervals of any width.",
    quadrature.DIVERGENT: "The integral seems to be divergent, or converges too slowly.",
}


@implements("scipy.integrate.quad")
@higher_order
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: Any = 50,
    points: Any = None,
    *,
    complex_func: Any = False,
) -> Any:
    if full_output:
        raise refusal("quad cannot be traced with `full_output`")
    extra, limit = args if isinstance(args, tuple) else (args,), operator.index(limit)
    if limit < 1:
        raise error(ValueError, "Invalid 'limit' argument. There must be at least one subinterval")
    call = _caller(func, extra)
    return _integrate(call, (func, extra), a, b, epsabs, epsrel, limit, points, complex_func)


@implements("scipy.integrate.dblquad")
@higher_order
def _dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    return _nested(func, [(a, b), (gfun, hfun)], args, epsabs, epsrel)


@implements("scipy.integrate.tplquad")
@higher_order
def _tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
) -> Any:
    return _nested(func, [(a, b), (gfun, hfun), (qfun, rfun)], args, epsabs, epsrel)


def _caller(func: Any, extra: Sequence[Any]) -> Callable[..., Any]:
    if not callable(func):
        raise refusal("a LowLevelCallable cannot be traced. Pass a Python function")
    return lambda *variables: call_user(func, *variables, *extra)


def _nested(func: Any, ranges: Sequence[Any], args: Any, *tolerances: Any) -> Any:
    """The ranges come outermost first, and so do the variables of any function among them."""
    call = _caller(func, args)

    def over(*outer: Any) -> Any:
        a, b = (call_user(x, *outer) if callable(x) else x for x in ranges[len(outer)])

        def inner(x: Any) -> Any:
            return call(x, *outer[::-1]) if len(outer) + 1 == len(ranges) else over(*outer, x)[0]

        return _integrate(inner, (func, ranges, args), a, b, *tolerances)

    return over()


def _integrate(
    call: Callable[[Any], Any],
    reached: Any,
    a: Any,
    b: Any,
    epsabs: Any = _TOLERANCE,
    epsrel: Any = _TOLERANCE,
    limit: int = 50,
    points: Any = None,
    complex_func: Any = False,
) -> Any:
    """The value and the error. `call` runs the user's functions in the nest `reached`."""

    def integrand(x: Node) -> list[Node]:
        value = call(wrap(x, Kind.PYTHON))
        parts = [value.real, value.imag] if complex_func else [value]
        return [stack(map(as_scalar, parts))]

    function = trace_function(integrand, [ArrayType(FLOAT64)], reached, "quad")
    low, high, absolute, relative = (new_array(as_scalar(x)) for x in (a, b, epsabs, epsrel))
    message = "If 'epsabs'<=0, 'epsrel' must be greater than 50*(machine epsilon)."
    is_reachable = (absolute > 0) | (relative >= 50 * EPSILON) | (low == high)
    absolute = checked(absolute, is_reachable, ValueError, message)
    breaks = full((0,), 0, FLOAT64)
    if points is not None:
        breaks = node_of(np.sort(new_array(flat(cast(points, FLOAT64)))))
        message = "Infinity inputs cannot be used with break points."
        absolute = checked(absolute, ~(np.isinf(low) | np.isinf(high)), ValueError, message)
    limits = Limits(node_of(low), node_of(high), breaks, node_of(absolute), node_of(relative))
    value, found = _integral(function, limits, 2 if complex_func else 1, limit)
    for status, text in _WARNINGS.items():
        warn = Warn("IntegrationWarning", text.format(limit=limit))
        value = warn(value, equal(found.status, status))
    return tuple(
        wrap(make_complex(row(x, 0), row(x, 1)) if complex_func else row(x, 0), Kind.PYTHON)
        for x in (value, found.error)
    )


def _integral(function: Closure, limits: Limits, size: Size, limit: int) -> tuple[Node, Quadrature]:
    """An integral with its derivatives, and how it was found."""
    found = Quadrature(function, limits, size, limit)
    arguments = [equal(found.status, quadrature.CONVERGED), *limits, *function.captured]
    op = Integral("quad", 0, 1, len(arguments), 0, (), function.graph, limit)
    return op(found.value, *arguments), found


def integral_tangent(node: Node, tangents: Sequence[Tangent]) -> Tangent:
    """The integrand's Jacobian is integrated as an `Integral` too, so this serves every order."""
    op = node.op
    assert isinstance(op, Integral)
    (converged,), own, captured = op.split_problem(node.inputs)
    limits, function, (size,) = Limits(*own), Closure(op.function, captured), node.shape
    _, (by_a, by_b, *_), by_captured = op.split_problem(tangents)

    def height(x: Node) -> Node:
        nothing = {"height": full(node.shape, 0, FLOAT64)}
        return when(is_finite(x), lambda: {"height": function(x)}, nothing)["height"]

    ends = zip((limits.a, limits.b), (by_a, by_b), (-1, 1), strict=True)
    terms = [height(x) * sign * moved for x, moved, sign in ends if moved is not None]
    moves = {at: moved for at, moved in enumerate(by_captured) if moved is not None}
    if moves:
        direction = concatenate([convert(flat(each), FLOAT64) for each in moves.values()], 0)
        (count,) = direction.shape
        limit = _MORE_FOR_A_DERIVATIVE * op.limit
        jacobian, found = _integral(_jacobian(function, list(moves)), limits, size * count, limit)
        converged &= equal(found.status, quadrature.CONVERGED)
        jacobian = reshape(jacobian, (size, count))
        terms.append(reduce(jacobian * reshape(direction, (1, count)), "add", [1]))
        if switches := Switches.of(function):
            found = Quadrature(function, limits, size, op.limit)
            is_searched = converged & ~equal(limits.a, limits.b)
            gain, is_known = gain_at_jumps(
                function, switches, by_captured, found.samples(), is_searched
            )
            terms.append(gain * where(limits.b < limits.a, float64(-1), 1))
            converged &= is_known
    total = add_tangents(terms)
    return None if total is None else total * where(converged, float64(1), math.nan)


def _jacobian(function: Closure, positions: Sequence[int]) -> Closure:
    """The derivative of each component by each element of some captured values, as one vector."""

    def build(parameters: list[Node]) -> list[Node]:
        (value,), sources = inline(function.graph, parameters), [parameters[at] for at in positions]
        blocks = []
        for source, block in zip(sources, by_rows(sources, [value])[0], strict=True):
            shape = (*value.shape, sizes.product(source.shape))
            blocks.append(
                full(shape, 0, FLOAT64)
                if block is None
                else convert(reshape(block, shape), FLOAT64)
            )
        return [flat(concatenate(blocks, 1))]

    return Closure(rebuild(function.graph, build), function.captured)
