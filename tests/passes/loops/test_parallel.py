"""A counted loop gives the Python loop's answer, and is reordered only where that is the same."""

import numpy as np
import pytest
from support.python_control import agree_with_python

import traceonce as to


def loop(c, start, count, body, *carries, step=1):
    """`count` rounds of `carries = body(i, *carries)`."""
    if c is not to:
        for turn in range(count):
            carries = body(start + step * turn, *carries)
        return carries
    state = to.scan(lambda s, _: ((s[0] + step, *body(*s)), None), (start, *carries), None, count)
    return state[0][1:]


def writing(statement, start=0, step=1, shorter=0):
    def program(c, x, y):
        def body(i, y):
            statement(i, x, y)
            return (y,)

        count = x.shape[0] - shorter
        return loop(c, start if step > 0 else count - 1, count, body, y, step=step)[0]

    return program


def totalling(update, start=0.0):
    def program(c, x, y):
        return loop(c, 0, x.shape[0], lambda i, total: (update(c, i, x, total),), start)[0]

    return program


def stencil(c, x, y):
    def row(i, y):
        def cell(j, y):
            y[i, j] = x[i - 1, j] + x[i, j - 1] * x[i, j]
            return (y,)

        return loop(c, 1, x.shape[1] - 1, cell, y)

    return loop(c, 0, x.shape[0], row, y)[0]


def triangle(c, x, y):
    def row(i, total):
        # The last round has an index that is out of range, and no inner round that uses it.
        def pair(j, total):
            return (total + x[i + 1, 0] * x[j, 1],)

        return loop(c, i + 1, x.shape[0] - i - 1, pair, total)

    return loop(c, 0, x.shape[0], row, np.float64(0))[0]


def put(array, key, value):
    array[key] = value


INDEPENDENT = {
    "rows": writing(lambda i, x, y: put(y, i, x[i] * i)),
    "own row": writing(lambda i, x, y: put(y, i, y[i] + x[i - 1])),
    "backwards": writing(lambda i, x, y: put(y, i, y[i] * 2), step=-1),
    "two writes": writing(lambda i, x, y: (put(y, (i, 0), x[i, 1]), put(y, (i, -1), x[i, 2]))),
    "window": writing(lambda i, x, y: put(y, np.s_[i, 1:-1], x[i, 2:])),
    "adds twice": writing(lambda i, x, y: put(y, i, y[i] + 1), start=-3, shorter=-3),
    "shifted": writing(lambda i, x, y: put(y, i - 1, x[i])),
    "sum": totalling(lambda c, i, x, total: total - x[i, 0] * i, np.float64(1)),
    "maximum": totalling(lambda c, i, x, total: np.maximum(total, x[i, 3]), np.float64(-9)),
    "count": totalling(lambda c, i, x, n: c.cond(x[i, 0] > 0, lambda: n + 1, lambda: n), 0),
    "stencil": stencil,
    "triangle": triangle,
}
DEPENDENT = {
    "recurrence": writing(lambda i, x, y: put(y, i, y[i - 1] + x[i])),
    "reads ahead": writing(lambda i, x, y: put(y, i, y[i + 1] + x[i]), shorter=1),
    "wraps around": writing(lambda i, x, y: put(y, i, y[i] * 2), start=-3, shorter=-3),
    "overlapping": writing(lambda i, x, y: (put(y, i, x[i]), put(y, i - 1, -x[i]))),
    "one place": writing(lambda i, x, y: put(y, i % 2, y[i % 2] * x[i])),
    "decay": totalling(lambda c, i, x, total: total / 2 + x[i, 0], np.float64(0)),
    "looks": totalling(lambda c, i, x, t: t + np.where(t > 0, -1, x[i, 0] ** 2), np.float64(0)),
}


def arrays(rows):
    return tuple(np.random.default_rng(rows).normal(size=(2, rows, 20)))


@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_the_answer_is_the_loops(name):
    program = (INDEPENDENT | DEPENDENT)[name]
    agree_with_python(program, arrays(19), arrays(4), arrays(37))
    concrete = to.function(lambda x, y: program(to, x, y)).get_concrete_function(*arrays(3000))
    is_tied = "another iteration" in concrete.schedule or "the one before" in concrete.schedule
    assert is_tied == (name in DEPENDENT)


def test_an_index_out_of_range_still_raises():
    program = writing(lambda i, x, y: put(y, i, x[i + 1]))
    with pytest.raises(IndexError, match="index 19 is out of bounds"):
        to.function(lambda x, y: program(to, x, y))(*arrays(19))


def test_a_python_int_still_overflows():
    @to.function
    def scaled(x):
        return loop(to, 0, x.shape[0], lambda i, total: (total + x[i] * (i * 2**60),), 0.0)

    with pytest.raises(OverflowError):
        scaled(np.ones(20))
