"""An argument in Fortran order is not copied for a program that reads it by columns."""

import tracemalloc

import numpy as np
import pytest
from support.oracle import assert_same

import traceonce as to


def laps(x, out):
    for column in range(x.shape[1]):
        part = out[3 * column : 3 * column + len(x)]
        part += x[: len(part), column]


def branching(x, out):
    column = 0
    while column < x.shape[1]:
        if out[column] > 0:
            out[: len(x)] -= x[:, column]
        else:
            out[0] += x[1:, column].sum()
        column += 1


def transposed(x, out):
    return 2 * x.T, x[:, 1] + x[:, [0, 5]].T


def by_rows(x, out):
    for row in range(len(x)):
        out[: x.shape[1]] += x[row]


def both_ways(x, out):
    return x[:, 0].sum() + x[1].sum(), x[2:]


def written(x, out):
    x[:, 1] += x[:, 2]


def fortran(shape):
    return np.asfortranarray(np.random.default_rng(0).normal(size=shape))


@pytest.mark.parametrize("program", [laps, branching, transposed, by_rows, both_ways, written])
def test_agrees_with_numpy(program):
    compiled = to.function(program, strict=True)
    for shape, order in [((90, 70), "F"), ((90, 70), "C"), ((80, 75), "F"), ((60, 99), "F")]:
        ours, theirs = ([np.array(fortran(shape), order=order), fortran(250)] for _ in range(2))
        assert_same((compiled(*ours), ours), (program(*theirs), theirs))


def test_three_axes():
    def program(x):
        total = np.zeros(x.shape[:2])
        for last in range(x.shape[2]):
            total = 0.5 * total + x[..., last]
        return total

    x = fortran((20, 30, 40))
    assert_same(to.function(program, strict=True)(x), program(x))


@pytest.mark.parametrize("program", [laps, branching])
def test_no_copy_is_made(program):
    compiled, x, out = to.function(program, strict=True), fortran((1000, 300)), fortran(2000)
    compiled(x, out)
    tracemalloc.start()
    compiled(x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
