"""A watched array acts as the ndarray that it stands for, whether or not a tape is open."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import traceonce as to
from traceonce._state.watched_array import WatchedArray

X = np.arange(6.0).reshape(2, 3)


def write_through_a_view(x):
    row = x[0]
    row[1:] *= 2
    return x


def view_sees_a_later_write(x):
    column = x.T[1]
    x += 1
    return column


def copy_misses_a_later_write(x):
    earlier = copy.deepcopy(x)
    x.fill(7)
    return earlier


def scalar_is_immutable(x):
    total = same = x.sum()
    total += 1
    return same


@pytest.mark.parametrize("block", [contextlib.nullcontext, to.GradientTape])
@pytest.mark.parametrize(
    ("fn", "is_watched"),
    [
        (lambda x: 2 - x @ x.T, True),
        (lambda x: np.concatenate([x, X]).mean(axis=0), True),
        (lambda x: np.sin(x, out=x), True),
        (write_through_a_view, True),
        (view_sees_a_later_write, True),
        (copy_misses_a_later_write, True),
        (scalar_is_immutable, True),
        (lambda x: x > 1, False),
        (lambda x: x.argmax(), False),
        (lambda x: pickle.loads(pickle.dumps(x)), False),
    ],
)
def test_agrees_with_numpy(fn, is_watched, block):
    with block():
        found = fn(to.watch(X))
    expected = fn(X.copy())
    assert isinstance(found, type(expected))
    assert isinstance(found, WatchedArray) == is_watched
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
