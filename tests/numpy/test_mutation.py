"""Writes reach the arrays that they reach in NumPy, and no others."""

import numpy as np
import pytest
from support.oracle import agree_on
from support.primitives import sample

import traceonce as to

VIEWS_AND_COPIES = {
    "slices": lambda x: [x[1:], x[::-1][0], x[:, None], x[x[:, 0].argmax()], x[0, 0, ...]],
    "axes": lambda x: [x.T, x.T[1:].T, np.flip(x), x.real, np.einsum("ii->i", x[:2, :2])],
    "reshapes": lambda x: [x.ravel(), x[1:].reshape(-1), x[:, 0].reshape(-1, 1), x.T.ravel("F")],
    "copying reshapes": lambda x: [x.T.ravel(), x[:, 1:].reshape(-1), x[:, 0].ravel(), x.flatten()],
    "copies": lambda x: [x[[0]], x[x > 0], x[0, 0], +x, x.astype(float), x[np.array(0)]],
    "parts": lambda x: [*np.array_split(x, 2), *x, x.astype(float, copy=False)],
}


@pytest.mark.parametrize("name", VIEWS_AND_COPIES)
def test_views_share_writes_and_copies_do_not(name):
    def fn(x):
        others = VIEWS_AND_COPIES[name](x)
        for amount, other in enumerate(others, 1):
            other += amount
        x *= 2
        return others

    outcomes = agree_on(fn, [(sample(shape),) for shape in [(3, 4), (4, 3)]])
    assert all(isinstance(each, list) for each in outcomes)


TRACED_POSITIONS = [
    lambda x, i: (x, (i, 0)),
    lambda x, i: (x, (-2, i)),
    lambda x, i: (x, np.s_[i, None, ::-2]),
    lambda x, i: (x[i], i),
    lambda x, i: (x[i], -2),
    lambda x, i: (x.T[::-1], np.s_[1:, i]),
    lambda x, i: (x[1:][i], np.s_[..., 1:]),
    lambda x, i: (x[:, None, 1:].T[i], (0, 1)),
]


@pytest.mark.parametrize("place", TRACED_POSITIONS)
def test_a_write_at_a_traced_position_of_a_view(place):
    def fn(x, i):
        view, key = place(x, i[()])
        view[key] = np.cumsum(np.ravel(view[key])).reshape(np.shape(view[key])) + 7
        return view

    shapes = [(3, 4), (4, 3), (1, 1), (2, 1)]
    calls = [(sample(shape), np.array(i)) for shape in shapes for i in (0, 2, -1, -3, 3)]
    agree_on(fn, calls, open_sizes=True, raises=IndexError)


def overlapping(x):
    x[1:] += x[:-1]
    x[0], x[1] = x[1], x[0]
    x[0, 0], x[0, 1] = x[0, 1], x[0, 0]


def outputs(x):
    same = np.add(x, 1, out=x, where=x > 0) is x
    np.sum(x[1:], axis=0, out=x[0])
    np.divmod(x[0], 2, out=(x[1], x[2]))
    np.clip(x, -1, 1, out=x)
    np.copyto(x, 5, where=x < 0)
    return same


def unbuffered(x):
    rows = (x[:, 0] > 0).astype(int)
    for ufunc in (np.add, np.subtract, np.maximum, np.hypot):
        ufunc.at(x, rows, x * 0.5)
    np.negative.at(x, (rows, 0))
    np.add.at(x, 1, 2)
    np.add.at(rows, rows.copy(), 1.5)
    return rows


def methods(x):
    x[0].sort()
    x[1].fill(3)
    np.put_along_axis(x, x.argmax(0, keepdims=True), 9, 0)
    x[:, :3] @= np.eye(3)[::-1]


def casts(x):
    whole = x.astype(np.int8)
    whole[0] = x[1] * 3
    whole[1] = np.array([[2.9]])
    return whole


def wrong_kind(x):
    whole = x.astype(int)
    whole += x


def too_large(x):
    whole = x.astype(np.uint8)
    whole[0] = -x.shape[0]
    return whole


def wrong_shape(x):
    x[0] += x


def read_only(x):
    np.broadcast_to(x, x.shape)[0] = 1


@pytest.mark.parametrize("fn", [overlapping, outputs, unbuffered, methods, casts])
def test_writes(fn):
    outcomes = agree_on(fn, [(sample(shape),) for shape in [(3, 4), (4, 3)]])
    assert not any(isinstance(each, Exception) for each in outcomes)


@pytest.mark.parametrize("fn", [wrong_kind, too_large, wrong_shape, read_only])
def test_bad_writes(fn):
    outcomes = agree_on(fn, [(sample(shape),) for shape in [(3, 4), (4, 3)]], raises=Exception)
    assert all(isinstance(each, Exception) for each in outcomes)


def test_a_reshape_that_may_or_may_not_copy_is_refused_only_if_that_matters():
    def fn(x, returns_both):
        y = x.T + 1
        vector = y.ravel()
        vector[0] = 0
        return (vector, y) if returns_both else vector

    agree_on(fn, [(sample((3, 4)), False)])
    with pytest.raises(to.TraceError, match="shares memory"):
        to.function(fn, strict=True)(sample((3, 4)), True)
