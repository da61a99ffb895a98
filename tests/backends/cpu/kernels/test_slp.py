"""Expensive functions of a few scalars, which are packed into one vector."""

import numpy as np
import pytest
from support.oracle import agree

import traceonce as to


def chains(x, y):
    first = [np.sin(x[i] * y[i]) for i in range(5)]
    second = np.sin(first[0] + first[4]), np.sin(np.exp(y).sum()), np.sin(first[1])
    return first, second, x[0] ** y[1], x[2] ** y[0], x[3] % y[2], x[1] % y[4]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_calls_that_need_one_another_keep_their_order(dtype):
    x, y = np.array([[0.5, -3, 2, np.inf, 7], [1.5, 2, -1, 0.25, 3]], dtype)
    with np.errstate(invalid="ignore"):
        agree(chains, x, y, modes=["compiled"])


def test_a_call_gives_the_same_bits_alone_and_in_a_pack():
    x = np.array([0.3, 1e22, np.nan, -40.0])
    together = to.function(lambda x: [np.cos(x[i]) for i in range(4)])(x)
    np.testing.assert_array_equal(together, list(map(to.function(lambda x: np.cos(x)), x)))
