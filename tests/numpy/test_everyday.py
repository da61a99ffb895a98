"""Every row of `everyday` against NumPy: at open and constant sizes, empty, and with NaN."""

import numpy as np
import pytest
from optree import tree_leaves
from support.derivatives import check_derivatives
from support.everyday import (
    NOT_FOR_EMPTY,
    ON_MATRICES,
    ON_VECTORS,
    SMOOTH_ON_MATRICES,
    SMOOTH_ON_VECTORS,
    UNDISPATCHED,
)
from support.oracle import agree_on, assert_same
from support.primitives import sample

import traceonce as to

MATRICES = [[shape] for shape in [(4, 3), (5, 5), (3, 6), (1, 4), (7, 1), (0, 3), (2, 0)]]
VECTORS = [[(m,), (n,)] for m, n in [(9, 4), (4, 7), (2, 6), (5, 5), (1, 1), (0, 3), (3, 0)]]
CASES = {
    **dict.fromkeys(ON_MATRICES, MATRICES),
    **dict.fromkeys([*ON_VECTORS, *UNDISPATCHED], VECTORS),
}
BAD_SIZES = (ValueError, IndexError, TypeError, ZeroDivisionError)
"""What a row may raise in some calls, such as those with empty arrays."""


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


def first_valid_call(fn, dtype):
    given = calls(fn, dtype)
    outcomes = agree_on(fn, given, modes=[], may_raise=BAD_SIZES)
    return next(x for x, y in zip(given, outcomes, strict=True) if not isinstance(y, Exception))


@rows(CASES)
def test_open_sizes(fn):
    agree_on(fn, calls(fn, np.float64), open_sizes=True, modes=["interpreted"], may_raise=BAD_SIZES)


@rows(CASES)
def test_constant_sizes(fn):
    agree_on(fn, [first_valid_call(fn, np.int32)], modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@rows(CASES)
def test_compiled(fn, dtype):
    close = dict.fromkeys(("rtol", "atol"), 1e-4 if dtype == "f4" else None)
    given = calls(fn, dtype)
    found = agree_on(fn, given, open_sizes=True, modes=["compiled"], may_raise=BAD_SIZES, **close)
    agree_on(fn, [first_valid_call(fn, dtype)], modes=["compiled"], **close)
    for call, outcome in zip(given, found, strict=True):
        raises = type(outcome) if isinstance(outcome, Exception) else ()
        agree_on(fn, [call], modes=["interpreted"], raises=raises, **close)


@pytest.mark.slow
@rows(CASES)
def test_needs_no_size_and_saves(fn, tmp_path):
    call = first_valid_call(fn, np.float64)
    signature = [to.TensorSpec((None,) * each.ndim, each.dtype) for each in call]
    to.save(to.function(fn, input_signature=signature, jit_compile=False), tmp_path / "row")
    (expected,) = agree_on(fn, [call], modes=[])
    assert_same(*map(tree_leaves, (to.load(tmp_path / "row")(*call), expected)))


@pytest.mark.slow
@rows([*SMOOTH_ON_MATRICES, *SMOOTH_ON_VECTORS])
def test_derivatives(fn):
    shapes = [(3, 3)] if fn in SMOOTH_ON_MATRICES else VECTORS[0]
    check_derivatives(fn, *arguments(shapes), order=1, modes=("forward", "reverse"))


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_native_search(dtype):
    def places(table, keys):
        return np.searchsorted(table, keys), np.searchsorted(table, keys, "right")

    cases = []
    for size, count in [(0, 9), (1, 9), (2, 0), (7, 1), (100, 20_001), (20_001, 100)]:
        table, keys = (sample(n, dtype, seed=n).round(1) for n in (size, count))
        if dtype == "f8":
            table[:4], keys[:4] = ([np.nan, np.inf, np.nan, -np.inf][:n] for n in (size, count))
        cases += [(np.sort(table), each) for each in (keys, np.sort(keys), np.sort(keys)[::-1])]
    agree_on(places, cases, open_sizes=True, modes=["compiled"])


def test_nested_joins_and_bits_compile():
    def fn(x):
        joins = np.pad(x, (1, 2), "reflect"), np.roll(x, (1, x.shape[0]), (0, 1))
        return joins, x.view(np.int64), (x.astype(np.float16).view(np.uint16) + 1).view(np.float16)

    agree_on(fn, [[sample((30, 41))], [sample((1, 2))]], open_sizes=True, modes=["compiled"])


def test_counts_and_ranks_do_not_feel_fused_rounding():
    def fn(x):
        methods = ("inverted_cdf", "averaged_inverted_cdf", "closest_observation")
        ranks = [np.quantile(x[:30], x[:11] - x[0], method=method) for method in methods]
        return ranks, np.histogram(x, 60)[0]

    agree_on(fn, [[np.arange(-30, 31) / 10], [np.arange(61) * 0.1]], modes=["compiled"])


def test_infinities_stay_where_numpy_has_them():
    values = np.array([1, np.inf, np.inf, 2, -np.inf, np.inf, 3, np.nan, 4])

    def fn(x):
        between = np.interp(np.arange(-2, 20) / 2, np.arange(9), x)
        return between, np.convolve(np.ones(12), x[:2]), np.isclose(x, x[:, None]), np.nan_to_num(x)

    agree_on(fn, [[values]], modes=["interpreted"])


def test_fits():
    def fn(x, y):
        line = np.polyfit(x, y, 1, w=abs(x), cov=True)
        return line, np.polyfit(x, y[:, None], 2, cov="unscaled"), np.polyfit(x, y, 3)

    cases = [arguments(shapes) for shapes in ([9, 9], [9, 8], [0, 0])]
    agree_on(fn, cases, open_sizes=True, modes=["interpreted"], rtol=1e-9, raises=TypeError)


REJECTED = [
    lambda x: np.quantile(x, 2),
    lambda x: np.quantile(x, 0.5, method="middle"),
    lambda x: np.quantile(x, 0.5, weights=-abs(x), method="inverted_cdf"),
    lambda x: np.nanargmax(x * np.nan),
    lambda x: np.partition(x, 5),
    lambda x: np.partition(x, 0.5),
    lambda x: np.digitize(x, x),
    lambda x: np.histogram(x, x),
    lambda x: np.histogram(x / 0),
    lambda x: np.histogram(x, 0),
    lambda x: np.bincount(x),
    lambda x: np.average(x, weights=0 * x),
    lambda x: np.average(x, weights=x[1:]),
    lambda x: np.interp(x, x, x[1:]),
    lambda x: np.pad(x, -1),
    lambda x: np.pad(x, 1.5),
    lambda x: np.pad(x, 1, "edge", constant_values=1),
    lambda x: np.delete(x, 5),
    lambda x: np.insert(x, 6, 0),
    lambda x: np.choose((x > 0) * 2, [x, x]),
    lambda x: np.select([x], [x]),
    lambda x: np.unravel_index(x.argmax() + 5, x.shape),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 6),
    lambda x: np.diagonal(x[None]).fill(0),
    lambda x: np.cross(x, x),
    lambda x: np.add.reduceat(x, [5]),
]


@rows(REJECTED)
def test_raises_what_numpy_raises(fn):
    agree_on(fn, [[sample(5)]], open_sizes=True, modes=["interpreted"], raises=Exception)


def test_one_variable_needs_a_known_size():
    spec = to.TensorSpec((None, None), float)
    covariance = to.function(lambda x: np.cov(x)).get_concrete_function(spec)
    with pytest.raises(to.TraceError, match="covariance of one variable"):
        covariance(sample((1, 4)))


def smooth_summary(x):
    ramp = np.cumsum(abs(x))
    return (
        np.partition(x, 2),
        np.nanmedian(x) * np.quantile(x, [0.2, 0.7]),
        np.interp(3 * x, ramp, x),
        np.convolve(x, x[:3], "same") * np.searchsorted([-1, 0, 1], x),
        np.pad(np.sinc(x - x[0]), 2, "reflect"),
    )


def test_derivatives_to_second_order():
    check_derivatives(smooth_summary, sample(7), modes=("forward", "reverse"))


@pytest.mark.slow
def test_maps_and_saving(tmp_path):
    batch = sample((5, 7))
    expected = tuple(map(np.stack, zip(*map(smooth_summary, batch), strict=True)))
    mapped = to.function(lambda rows: to.vectorized_map(smooth_summary, rows), jit_compile=False)
    assert_same(mapped(batch), expected)
    to.save(mapped, tmp_path / "summary")
    assert_same(to.load(tmp_path / "summary")(batch), expected)


def test_new_ops_batch():
    def fn(x):
        return np.searchsorted(np.sort(x), x), np.searchsorted([0, 1], x), np.partition(x, 2)

    batch = sample((5, 7))
    expected = tuple(map(np.stack, zip(*map(fn, batch), strict=True)))
    assert_same(to.function(to.vmap(fn), jit_compile=False)(batch), expected)


def test_lambdas_on_one_line_that_differ_only_in_a_keyword():
    for fn in (lambda a: np.clip(a, min=2), lambda a: np.clip(a, max=2)):
        agree_on(fn, [[np.array([3, 3, 1])]], modes=["interpreted"])
