"""`try` catches what only some runs raise, as Python's does."""

import contextlib

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to

CALLS = [(np.array(x),) for x in ([3.0, 1, 2, 5], [3.0, -1, 0, 2], [-3.0, 1, 2, 1])]


def own_exception(x):
    try:
        if x[0] > 0:
            raise ValueError("positive")
        return x
    except ValueError:
        return -x


def failed_factorization(x):
    try:
        return np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return np.eye(len(x))


def division_by_zero(x):
    try:
        return 1 / float(x[2])
    except ZeroDivisionError:
        return 7.0


def every_clause(x):
    try:
        found = x[int(x[3])]
    except IndexError:
        found = x.sum()
    else:
        found = found * 2
    finally:
        x[0] += 1
    return found


def another_kind_passes_through(x):
    try:
        return x[int(x[3])]
    except KeyError:
        return x[0]


def writes_before_the_failure_stay(x):
    try:
        x[1] = 9
        x[int(x[3])] = 8
        x[0] = 7
    except IndexError:
        x[2] = 6


def in_each_iteration(x):
    total = 0.0
    for value in x:
        try:
            total += 1 / float(value)
        except ZeroDivisionError:
            continue
    return total


@pytest.mark.parametrize(
    "program",
    [
        own_exception,
        failed_factorization,
        division_by_zero,
        every_clause,
        another_kind_passes_through,
        writes_before_the_failure_stay,
        in_each_iteration,
    ],
)
def test_agrees_with_python(program):
    agree_on(program, CALLS, raises=IndexError if program is another_kind_passes_through else ())


def test_suppress_refuses_only_the_runs_that_need_it():
    @to.function(strict=True)
    def program(x):
        with contextlib.suppress(IndexError):
            x = x * x[int(x[3])]
        return x

    np.testing.assert_array_equal(program(*CALLS[2]), CALLS[2][0])
    with pytest.raises(to.TraceError, match="IndexError"):
        program(*CALLS[0])


def test_a_handler_cannot_swallow_a_refusal():
    def program(x):
        try:
            return {x[0]: 1}
        except Exception:
            return None

    with pytest.raises(to.TraceError, match="key"):
        to.function(program, strict=True)(*CALLS[0])
