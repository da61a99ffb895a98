"""A transaction commits all of its assignments or none."""

import contextlib

import numpy as np
import pytest

import traceonce as to
from traceonce._state.transactions import Transaction, reading_uncommitted


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda a, b, c: ["result", c, a], [1, 3, 1]),
        (lambda a, b, c: NotImplemented, [1, 2, 3]),
        (lambda a, b, c: 1 / 0, [1, 2, 3]),
    ],
    ids=["returns", "declines", "raises"],
)
def test_the_last_results_are_committed_and_the_locks_released(work, expected):
    variables = [to.Variable(value) for value in (1, 2, 3)]
    transaction = Transaction(variables, variables[1:])
    with contextlib.suppress(ZeroDivisionError):
        transaction.run(work)
    assert transaction.snapshot() == expected
    variables[1].assign(0)


@pytest.mark.parametrize(
    ("first", "second", "conflicts"),
    [("a", "a", False), ("A", "a", True), ("a", "A", True), ("Ab", "Cb", False)],
)
def test_only_an_assignment_conflicts(first, second, conflicts):
    variables = {name: to.Variable(0) for name in "abc"}

    def transaction(names):  # A capital is assigned.
        assigned = [variables[name.lower()] for name in names if name.isupper()]
        return Transaction(map(variables.get, names.lower()), assigned)

    assert transaction(first).conflicts_with(transaction(second)) == conflicts


def test_uncommitted_values_are_read_only_within_the_block():
    variable = to.Variable(1)
    with reading_uncommitted([variable], [np.array(2)]):
        assert variable + 0 == 2
    assert variable + 0 == 1
