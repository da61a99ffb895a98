"""The calls that take another algorithm when their arrays are large."""

import numpy as np
import pytest
from support.oracle import agree, agree_on

import traceonce as to

RANDOM = np.random.default_rng(0)


def with_values(array, places, value):
    array = array.copy()
    array[places] = value
    return array


@pytest.mark.parametrize("length", [1 << 16, 70_001])
def test_the_first_extreme(length):
    x = RANDOM.random(length)
    places = [[0], [4095, 4096], [length - 1], [length - 4000, length - 2], [9000, 60_000]]
    calls = [(with_values(x, at, value),) for at in places for value in (2, -2, np.nan)]
    agree_on(lambda x: (x.argmax(), x.argmin(keepdims=True), np.argmax(x > 1)), calls)


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("method", ["linear", "nearest", "weibull"])
def test_selection(method, open_sizes):
    def fn(x):
        levels = [0, 0.3, 0.5, 1]
        quantiles = (each(x, levels, method=method) for each in (np.quantile, np.nanquantile))
        return np.median(x), np.nanmedian(x), *quantiles

    x = RANDOM.random(20_001)
    arrays = [x, x[1:], x.round(1), with_values(x, [5, 77], np.nan), x * np.nan, x[:1]]
    agree_on(fn, [(each,) for each in arrays], open_sizes=open_sizes)


def test_selection_in_rows_and_its_derivative():
    x = RANDOM.random((3, 20_001))
    agree(lambda x: (np.median(x, 1), np.percentile(x, 20, 1), np.nanmedian(x, 1)), x)
    np.testing.assert_array_equal(to.grad(np.median)(x[0]), x[0] == np.median(x[0]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_integers_that_lie_close_together_or_far_apart(dtype):
    info = np.iinfo(dtype)
    ranges = [(info.min, info.min + 99), (info.max - 99, info.max), (info.min, info.max), (5, 5)]
    calls = [(RANDOM.integers(*each, (3, 2000), dtype, endpoint=True),) for each in ranges]
    agree_on(lambda x: (np.sort(x), np.unique(x)), calls, open_sizes=True)


def test_masks_of_any_length_and_density():
    lengths, shares = (0, 63, 64, 65, 1000), (0, 0.02, 0.5, 1)
    calls = [(RANDOM.random(length) < share,) for length in lengths for share in shares]
    agree_on(lambda mask: (np.flatnonzero(mask), np.packbits(mask)), calls, open_sizes=True)


def test_any_and_all_wherever_the_answer_lies():
    def fn(flags):
        grid = flags.reshape(-1, 20_000)
        return flags.any(), (~flags).all(), grid.any(1), grid[:, 1:].any(), grid.any(0), flags.max()

    places = [[], [0], [8191], [8192], [20_000], [59_999]]
    calls = [(with_values(np.zeros(60_000, bool), at, True),) for at in places]
    agree_on(fn, calls)
    agree_on(fn, calls, open_sizes=True)


@pytest.mark.parametrize("ufunc", [np.fmax, np.fmin])
def test_extremes_that_skip_nans(ufunc):
    def fn(x):
        started = (ufunc.reduce(x, 1, initial=each, where=x != 2) for each in (np.nan, 0.5))
        return ufunc.reduce(x, 1), ufunc.reduce(x, None), ufunc.reduce(x > 1), *started

    x = np.array([[np.nan, 1, 2], [np.nan] * 3, [-np.inf, np.nan, -np.inf], [2, 2, np.nan]])
    agree_on(fn, [(x,), (x[:, :0],)], open_sizes=True, raises=ValueError)
