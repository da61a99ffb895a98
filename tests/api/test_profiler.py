"""A profile finds the steps of a function, counts their runs, and knows their lines."""

import linecache

import numpy as np
import pytest

import traceonce as to

GRID = np.random.default_rng(0).normal(size=(200, 200))


def smooth(grid, steps):
    for _ in range(steps):
        grid[1:-1] = np.tanh(grid[2:] + grid[:-2])
    product = grid @ grid
    return np.sort(product, axis=1)


def rows_with(profile, text):
    return [
        kernel
        for kernel in profile.kernels
        if any(text in linecache.getline(*line) for line in kernel.lines)
    ]


@pytest.mark.parametrize("decorate", [to.function, lambda fn: fn])
def test_steps_runs_and_lines(decorate):
    grid = GRID.copy()
    profile = to.profile(decorate(smooth), grid, steps=np.int64(70))
    assert 70 in {kernel.runs for kernel in rows_with(profile, "np.tanh")}
    assert [(each.kind, each.runs) for each in rows_with(profile, "grid @ grid")] == [("matmul", 1)]
    assert "sort" in {kernel.kind for kernel in rows_with(profile, "np.sort")}
    times = [kernel.seconds for kernel in profile.kernels]
    assert times == sorted(times, reverse=True)
    assert times[-1] >= 0 < profile.seconds
    assert "product = grid @ grid" in str(profile)
    np.testing.assert_array_equal(grid, GRID)


def test_a_threaded_map_is_one_row():
    def halvings(row):
        count = 0
        while row.max() > 0.01:
            row, count = row / 2, count + 1
        return count

    profile = to.profile(lambda rows: to.map_fn(halvings, rows), GRID)
    assert [kernel.runs for kernel in rows_with(profile, "row / 2")] == [1]


def test_variables_keep_their_values():
    total = to.Variable(np.zeros(200))
    assert to.profile(lambda grid: total.assign_add(grid.sum(0)), GRID).kernels
    assert not total.numpy().any()


def test_a_loaded_function(tmp_path):
    square = to.function(lambda x: x @ x)
    square(GRID)
    to.save(square, tmp_path / "f.tonce")
    kinds = [kernel.kind for kernel in to.profile(to.load(tmp_path / "f.tonce"), GRID).kernels]
    assert "matmul" in kinds


def test_refused_inside_a_trace():
    with pytest.raises(to.TraceError, match="outside"):
        to.function(lambda x: to.profile(np.sum, x), strict=True)(GRID)
