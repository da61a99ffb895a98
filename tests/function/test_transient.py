"""Outside `function`, a fresh lambda reuses the work of the one before it."""

import functools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import traceonce as to

ROWS = np.arange(6.0).reshape(3, 2)
OFFSET = 0.0


def scaled(factor, row):
    return row * factor


def nested(value):
    def inner(row):
        return row * value

    return lambda row: inner(row) + 1


# How to make a function of one row from a number, and the most traces that five of them may take.
FRESH = {
    "nothing captured": (lambda t: lambda row: row + 1, 1),
    "a float": (lambda t: lambda row: row * t, 1),
    "an array": (lambda t: (lambda w: lambda row: row * w)(np.full(2, t)), 1),
    "arrays in a nest": (lambda t: (lambda w: lambda r: r * w["k"][0])({"k": [np.full(2, t)]}), 1),
    "arrays of new sizes": (lambda t: (lambda w: lambda row: row * w.sum())(np.ones(int(t))), 2),
    "an int": (lambda t: (lambda n: lambda row: row * n)(int(t)), 2),
    "a default": (lambda t: lambda row, t=t: row * t, 1),
    "a partial": (lambda t: functools.partial(scaled, t), 1),
    "a closure in a closure": (nested, 1),
    "a string": (lambda t: (lambda text: lambda row: row * len(text))("x" * int(t)), 5),
    "data that SciPy needs": (
        lambda t: (lambda w: lambda row: row * scipy.linalg.expm(w)[0])(np.eye(2) * t),
        6,
    ),
}


@pytest.mark.parametrize(("make", "most"), FRESH.values(), ids=FRESH)
def test_fresh_functions_are_right_and_share_traces(make, most):
    before = to.stats().traces
    for t in (1.0, 2.0, 3.0, 4.0, 5.0):
        assert_allclose(to.vectorized_map(make(t), ROWS), [make(t)(row) for row in ROWS])
    assert to.stats().traces - before <= most


def test_a_changing_global_costs_two_traces(monkeypatch):
    before = to.stats().traces
    for offset in (1.0, 2.0, 3.0, 4.0):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        assert_allclose(to.vectorized_map(lambda row: row + OFFSET, ROWS), ROWS + offset)
    assert to.stats().traces - before == 2


def test_a_write_to_a_captured_array_reaches_it():
    total = np.zeros(2)

    def add(carry, row):
        total[...] += row
        return carry, None

    for calls in (1, 2):
        to.scan(add, 0.0, ROWS)
        assert_allclose(total, ROWS.sum(axis=0) * calls)
