"""Tables of calls, each a function and its arguments, that are held to the undecorated call."""

import inspect

import numpy as np
import pytest

from support.derivatives import check_derivatives
from support.oracle import agree

SETTINGS = [
    pytest.param({"modes": ["interpreted"]}, id="interpreted"),
    pytest.param({"modes": ["compiled"]}, id="compiled", marks=pytest.mark.slow),
    pytest.param({"open_sizes": True}, id="open", marks=pytest.mark.slow),
]
"""The oracle's options for every row of a table."""
DERIVATIVE_SETTINGS = [
    pytest.param({"order": 1, "modes": ["reverse"]}, id="first"),
    pytest.param({"modes": ["forward", "reverse"]}, id="second", marks=pytest.mark.slow),
    pytest.param(
        {"order": 1, "modes": ["forward", "reverse"], "jit_compile": True},
        id="compiled",
        marks=pytest.mark.slow,
    ),
]


def normal(*shape, dtype=float, seed=0):
    """Random numbers of any dtype. Integers are small."""
    rng = np.random.default_rng([seed, *shape])
    if (kind := np.dtype(dtype).kind) in "iu":
        return rng.integers(0, 100, shape).astype(dtype)
    values = rng.normal(size=shape)
    return np.asarray(values + 1j * rng.normal(size=shape) if kind == "c" else values, dtype)


def call(function, *args, **options):
    """A row in which the positional arguments are traced, and the keywords are fixed."""
    name = "-".join([function.__name__, *(f"{k}={v}" for k, v in options.items())])

    def run(*traced):
        return function(*traced, **options)

    if function.__name__ == "<lambda>":
        name = f"line{inspect.currentframe().f_back.f_lineno}"
    return pytest.param(run, args, id=name[:80])


def agreement_test(rows, **tolerances):
    """A test that each row gives what SciPy gives."""

    @pytest.mark.parametrize("settings", SETTINGS)
    @pytest.mark.parametrize(("function", "args"), rows)
    def test(function, args, settings):
        agree(_fixed_arity(function, len(args)), *args, **settings, **tolerances)

    return test


def derivative_test(rows):
    """A test of each row's derivatives, by all its arguments, against finite differences."""

    @pytest.mark.parametrize("settings", DERIVATIVE_SETTINGS)
    @pytest.mark.parametrize(("function", "args"), rows)
    def test(function, args, settings):
        check_derivatives(function, *args, **settings)

    return test


def _fixed_arity(function, count):
    """A signature needs named parameters."""
    return [
        lambda a: function(a),
        lambda a, b: function(a, b),
        lambda a, b, c: function(a, b, c),
        lambda a, b, c, d: function(a, b, c, d),
    ][count - 1]
