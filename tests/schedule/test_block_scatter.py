"""Which scatters go by blocks with their own bins, and that their answers stay NumPy's."""

import numpy as np
import pytest
from support.node_programs import prepared
from support.oracle import agree, agree_on

import traceonce as to
from traceonce._schedule.ops import BlockScatter

RANDOM = np.random.default_rng(0)


def tally(ufunc):
    def fn(bins, places, updates):
        ufunc.at(bins, places, updates)

    return fn


@pytest.mark.parametrize(
    ("bins", "count", "is_private"),
    [(10, 100_000, True), (10, 1000, False), (50_000, 100_000, False), (10, None, False)],
)
def test_only_many_updates_to_few_bins_get_copies(bins, count, is_private):
    graph = prepared(tally(np.add), (bins,), to.TensorSpec((count,), np.int64), (count,))
    assert any(isinstance(node.op, BlockScatter) for node in graph.nodes) == is_private


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.maximum, np.minimum])
@pytest.mark.parametrize("dtype", ["f8", "i1"])
@pytest.mark.parametrize(("bins", "places"), [((7,), (70_001,)), ((50, 3), (3, 20_000))])
def test_updates_by_blocks(ufunc, dtype, bins, places):
    updates = RANDOM.integers(-99, 99, places + bins[1:]).astype(dtype)
    start = RANDOM.integers(-99, 99, bins).astype(dtype)
    agree(tally(ufunc), start, RANDOM.integers(-bins[0], bins[0], places), updates)


def test_a_position_outside_raises_and_an_untouched_bin_keeps_its_sign():
    def fn(bins, places):
        np.add.at(bins := bins.copy(), places, 1)
        return np.signbit(bins), bins

    places = RANDOM.integers(0, 5, 50_000)
    calls = [(-np.zeros(9), places), (np.zeros(9), np.append(places[1:], 9))]
    agree_on(fn, calls, raises=IndexError)


def test_bincount_of_any_length_and_range():
    shapes = [(0, 5), (1, 5), (40_000, 3), (100_003, 1000), (70_000, 60_000)]
    calls = [(RANDOM.integers(0, top, count),) for count, top in shapes]
    agree_on(np.bincount, calls, open_sizes=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1"])
@pytest.mark.parametrize("limits", [None, (0.1, 77.7), (3, 3)])
def test_values_on_and_beside_the_edges_of_equal_bins(dtype, limits):
    values = RANDOM.uniform(0, 100, 40_000).astype(dtype)
    edges = np.histogram_bin_edges(values, 49, limits)[1:-1]
    near = [np.nextafter(edges, 0), edges, np.nextafter(edges, 100)]
    values = np.concatenate([values, *near], dtype=dtype, casting="unsafe")
    if limits and values.dtype.kind == "f":
        values[:3] = np.nan, np.inf, -np.inf
    agree(lambda x: np.histogram(x, 49, limits), values)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum])
def test_runs_of_equal_positions_keep_their_order(ufunc):
    places = np.repeat([3, 0, -1, 3, 2, 1], [37, 1, 2, 16, 5, 42])
    updates, found, expected = RANDOM.normal(size=len(places)), np.ones(4), np.ones(4)
    to.function(tally(ufunc), strict=True)(found, places, updates)
    ufunc.at(expected, places, updates)
    assert np.array_equal(found, expected)
