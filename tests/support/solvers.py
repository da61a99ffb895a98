"""Holds a traced call of a solver to SciPy's own, with its result objects and its warnings."""

import warnings

import numpy as np
import scipy.optimize

import traceonce as to
from support.oracle import assert_same


def comparable(value):
    """A nest in which each of SciPy's objects is its class's name and its contents."""
    if isinstance(value, scipy.optimize.LbfgsInvHessProduct):
        return "operator", value.todense()
    if isinstance(value, dict):
        return type(value).__name__, {key: comparable(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return type(value).__name__, *map(comparable, value)
    return value


def outcome(fn, *args):
    """The result or the exception, and the warnings that are not about floating point."""
    with warnings.catch_warnings(record=True, action="always") as seen, np.errstate(all="ignore"):
        try:
            found = comparable(fn(*args))
        except to.TraceError:
            raise
        except (ValueError, TypeError, RuntimeError, ZeroDivisionError) as error:
            found = "raises", type(error).__name__, str(error).partition("\n  File")[0]
    return found, [(each.category.__name__, str(each.message)) for each in seen]


def assert_like_scipy(fn, *calls, tolerance=1e-9, **options):
    """Compare for each value of `fn`'s one argument. Gives the plain outcomes."""
    traced = to.function(fn, strict=True, **{"jit_compile": False} | options)
    expected = [outcome(fn, each) for each in calls]
    for each, wanted in zip(calls, expected, strict=True):
        assert_same(outcome(traced, each), wanted, tolerance, tolerance, f"for {each}")
    return [found for found, _ in expected]


def raised(outcomes):
    """The name of the exception in each outcome, or None."""
    return [x[1] if type(x) is tuple and x[0] == "raises" else None for x in outcomes]


def slopes_and_curvatures(fn, x, jit_compile):
    """For a function of one number: its derivative in both modes, and its second in all four."""

    def forward(f):
        return lambda x: to.jvp(f, (x,), (1.0,))[1]

    def both(f):
        return lambda x: np.stack([forward(f)(x), to.grad(f)(x)])

    def every(x):
        return *to.jvp(both(fn), (x,), (1.0,)), to.grad(forward(fn))(x), to.grad(to.grad(fn))(x)

    slopes, curvatures, *others = to.function(every, strict=True, jit_compile=jit_compile)(x)
    return slopes, np.append(curvatures, others)


def assert_derivatives(fn, x, *, step=1e-3, tolerance=1e-4, jit_compile=False):
    """Compare with central differences of the undecorated function."""
    below, at, above = (fn(x + each) for each in (-step, 0, step))
    slopes, curvatures = slopes_and_curvatures(fn, x, jit_compile)
    np.testing.assert_allclose(slopes, (above - below) / (2 * step), tolerance, tolerance)
    bend = (above - 2 * at + below) / step**2
    np.testing.assert_allclose(curvatures, bend, 10 * tolerance, 10 * tolerance)
