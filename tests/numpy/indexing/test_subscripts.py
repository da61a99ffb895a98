"""`x[key]` and `x[key] = value` against NumPy."""

import itertools

import numpy as np
import pytest
from support.oracle import agree, agree_on
from support.primitives import sample

s = np.s_
KEYS = {
    "basic": lambda x, i: [1, -1, s[1, 2, 0], s[..., 0], s[None, :, -2], s[1, 1, 1, ...], ()],
    "slices": lambda x, i: [s[1:], s[:-1, ::2], s[::-1, 2:0:-1], s[-9:9, 3:1], s[: len(x) - 3]],
    "traced": lambda x, i: [i[0], s[:, i[1]], s[i[0], 1, i[1]], s[i[0] :, : i[1]], s[i[1] :: -1]],
    "arrays": lambda x, i: [i, s[:, i], s[i, :, i], s[0, :, i], s[:, i[:, None], i], [], [0, 0]],
    "apart": lambda x, i: [s[:, i, ..., i], s[:, i, None, 0], s[None, i]],
    "masks": lambda x, i: [x > 0, x[..., 0] > 0, s[:, x[0] > 0], s[x[:, 0, 0] > 0, 1:, 0], True],
}
POSITIONS = np.array([1, -2])


@pytest.mark.parametrize("name", KEYS)
def test_reads_and_writes(name):
    def fn(x, i):
        outcome = []
        for key in KEYS[name](x, i):
            filled, scaled = x.copy(), x.copy()
            filled[key] = 7
            scaled[key] *= 2
            outcome.append((x[key], filled, scaled))
        return outcome

    outcomes = agree_on(fn, [(sample(shape), POSITIONS) for shape in [(3, 4, 2), (2, 3, 5)]])
    assert all(isinstance(each, list) for each in outcomes)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_any_length(step):
    def fn(x):
        n = x.shape[0]
        ends = [None, 1, -2, n - 1, n - 2, n - 3]
        return [x[a:b:step] for a, b in itertools.product(ends, ends)]

    agree_on(fn, [(np.arange(n),) for n in range(6)], open_sizes=True)


@pytest.mark.parametrize("step", [1, -2])
def test_traced_bounds(step):
    calls = [(np.arange(4), np.array(ends)) for ends in itertools.product(range(-6, 7), repeat=2)]
    agree_on(lambda x, ends: x[ends[0] : ends[1] : step], calls)


BAD = [
    lambda x: x[3],
    lambda x: x[-4],
    lambda x: x[0, 0, 0],
    lambda x: x[..., ...],
    lambda x: x[1.0],
    lambda x: x["a"],
    lambda x: x[x],
    lambda x: x[[0, 5]],
    lambda x: x[x[0] > 0],
    lambda x: x[x.argsort(0)[:, 0], x.argsort()[0]],
    lambda x: x[x.argmax() + 9],
]


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("fn", BAD)
def test_bad_keys(fn, open_sizes):
    agree(fn, sample((3, 4)), open_sizes=open_sizes, raises=IndexError)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u1"])
@pytest.mark.parametrize("key", [1, np.s_[:], [0, 1]], ids=str)
def test_a_numpy_scalar_must_fit_a_signed_element(key, dtype):
    def assign(values):
        out = np.zeros(2, dtype)
        out[key] = values[0]
        return out

    floats = [(np.array([x], kind),) for x in (np.nan, 1e30, 2.5) for kind in "fd"]
    whole = [(np.array([x], kind),) for x, kind in ((2**40, "i8"), (2**63, "u8"), (7, "u4"))]
    calls = floats + whole if dtype != "u1" and not isinstance(key, list) else whole
    agree_on(assign, calls, may_raise=(ValueError, OverflowError))
