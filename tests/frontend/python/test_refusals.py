"""What cannot keep its meaning raises `TraceError` if it is strict, with a line and a way out."""

import heapq
import time

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to

X = np.array([3.0, -1, 2, 5])
LOG = []


def recursion(x):
    return x if x.sum() < 1 else recursion(x * 0.99)


def trapping(x):
    with np.errstate(divide="raise"):
        return 1 / x


def keeps_a_view(x):
    LOG.append(x.view(np.int64))


def reads_the_clock(x):
    return x * time.time()


def heap(x):
    items = list(x)
    heapq.heapify(items)
    return items[0]


REFUSED = {
    recursion: "as a loop",
    trapping: "np.isfinite",
    keeps_a_view: "Keep a copy",
    reads_the_clock: "pass the value in",
    heap: "np.where",
    lambda x: f"{x[0]:.1f}": "format it outside",
    lambda x: {int(value) for value in x}: "key",
    lambda x: np.array(["a", "bc"])[(x > 0) * 1].itemsize: "strings",
}


@pytest.mark.parametrize("program", REFUSED, ids=lambda program: program.__name__)
def test_refused(program):
    with pytest.raises(to.TraceError, match=REFUSED[program]) as caught:
        to.function(program, strict=True)(X)
    assert __file__ in str(caught.value)
    assert not LOG


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
@pytest.mark.parametrize(
    "make", [np.random.default_rng, lambda seed: np.random.Generator(np.random.PCG64(seed))]
)
def test_a_seed_of_none_draws_anew_in_each_call(make):
    noisy = to.function(lambda x, seed=None: x + make(seed).normal(size=4), jit_compile=False)
    assert (noisy(X) != noisy(X)).all()
    np.testing.assert_array_equal(noisy(X, 3), X + make(3).normal(size=4))


def test_a_generator_that_an_iteration_makes_for_itself():
    shifted = to.map_fn(lambda value: value + np.random.default_rng(1).normal(), X)
    np.testing.assert_array_equal(shifted, X + np.random.default_rng(1).normal())


def test_a_seeded_generator_resamples_a_traced_array():
    def bootstrap(x):
        rng = np.random.default_rng(1)
        means = [rng.choice(x, len(x)).mean() for _ in range(20)]
        return np.array(means), rng.permutation(np.outer(x, x)), rng.choice(x)

    agree_on(bootstrap, [(X,), (X[:3],), (X * 2,)])
