"""Every row of `everyday` against NumPy: at open and constant sizes, empty, and with NaN."""

import numpy as np
import pytest
from derivatives import check_derivatives
from everyday import (
    NOT_FOR_EMPTY,
    ON_MATRICES,
    ON_VECTORS,
    SMOOTH_ON_MATRICES,
    SMOOTH_ON_VECTORS,
    UNDISPATCHED,
)
from oracle import agree_on
from primitives import sample

MATRICES = [[shape] for shape in [(4, 3), (5, 5), (3, 6), (1, 4), (7, 1), (0, 3), (2, 0)]]
VECTORS = [[(m,), (n,)] for m, n in [(9, 4), (4, 7), (2, 6), (5, 5), (1, 1), (0, 3), (3, 0)]]
CASES = {
    **dict.fromkeys(ON_MATRICES, MATRICES),
    **dict.fromkeys([*ON_VECTORS, *UNDISPATCHED], VECTORS),
}


def rows(functions):
    return pytest.mark.parametrize(
        "fn", functions, ids=[f"line {fn.__code__.co_firstlineno}" for fn in functions]
    )


def arguments(shapes, dtype=np.float64):
    return [sample(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]


def calls(fn, dtype):
    plain = [arguments(shapes, dtype) for shapes in CASES[fn]]
    if fn in NOT_FOR_EMPTY:
        plain = [call for call in plain if all(min(each.shape) > 1 for each in call)]
    if np.dtype(dtype).kind != "f":
        return plain
    with_nan, with_ties = arguments(CASES[fn][1], dtype), np.round(plain[0][0])
    with_nan[0].flat[[1, 2]] = with_nan[0][-1] = np.nan
    return [*plain, with_nan, [with_ties, *map(np.round, plain[0][1:])]]


@rows(CASES)
def test_open_sizes(fn):
    outcomes = agree_on(fn, calls(fn, np.float64), open_sizes=True, modes=["interpreted"])
    assert not all(isinstance(each, Exception) for each in outcomes)


@rows(CASES)
def test_constant_sizes(fn):
    agree_on(fn, calls(fn, np.int32)[:1], modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
@rows(CASES)
def test_compiled(fn, dtype):
    agree_on(fn, calls(fn, dtype), open_sizes=True, modes=["compiled"])
    for call in calls(fn, dtype):
        agree_on(fn, [call], modes=["interpreted"])


@pytest.mark.slow
@rows([*SMOOTH_ON_MATRICES, *SMOOTH_ON_VECTORS])
def test_derivatives(fn):
    shapes = [(3, 3)] if fn in SMOOTH_ON_MATRICES else VECTORS[0]
    check_derivatives(fn, *arguments(shapes), order=1, modes=("forward", "reverse"))
