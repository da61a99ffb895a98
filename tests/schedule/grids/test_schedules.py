"""How programs are mapped to a grid. None of this needs a device."""

import numpy as np
import pytest
from support.devices import launches, open_specs, schedule_of

import traceonce as to
from traceonce._schedule.grids.fusion import plan
from traceonce._schedule.grids.kernels import map_kernel
from traceonce._schedule.grids.limits import GROUP_SIZE
from traceonce._schedule.grids.rewrites import for_kernels, prepare

MATRIX = to.TensorSpec((50_000, 300), np.float32)


def only_kernel(fn, *specs):
    graph = to.function(fn).get_concrete_function(*specs).graph
    kernel, _ = plan(for_kernels(prepare(graph)))
    return map_kernel(kernel)


def test_neighbouring_threads_read_neighbouring_elements():
    along = only_kernel(lambda x: x.sum(1), MATRIX)
    assert along.reads_along
    assert along.lanes([10**7], 300) == 32
    across = only_kernel(lambda x: x.sum(0), to.TensorSpec((300, 50_000), np.float32))
    assert across.reads_across
    assert across.lanes([10**7], 300) == 1
    assert across.lanes([64], 10**6) == GROUP_SIZE // 8


@pytest.mark.parametrize(
    ("fn", "steps"),
    [
        (lambda x: np.tanh(x[::2].T * 2)[1:], ["kernel"]),
        (lambda x: to.vectorized_map(lambda row: row[row > 0].mean(), x), ["kernel"]),
        (lambda x: x / x.sum(), ["kernel"] * 3),
        (lambda x: x.T @ x, ["matmul"]),
    ],
)
def test_what_is_launched(fn, steps):
    assert launches(schedule_of(fn, MATRIX)) == steps


def test_distances_with_an_open_number_of_coordinates_are_not_stored():
    def density(x, y):
        return np.exp(-((x[:, None] - y) ** 2).sum(2)).sum(1)

    schedule = schedule_of(density, *open_specs([[1.0]], [[1.0]]))
    assert launches(schedule) == ["kernel", "kernel"]


def test_nested_loops_are_one_grid():
    def lower_triangle(a):
        out = np.zeros_like(a)
        for i in range(len(a)):
            for j in range(i):
                out[i, j] = a[j, i]
        return out

    assert schedule_of(lower_triangle, *open_specs([[1.0]])).count(": threads") == 2


def test_work_on_the_host_is_named():
    schedule = schedule_of(lambda x: np.linalg.qr(x * 2), MATRIX)
    assert "qr at test_schedules.py" in schedule
    assert "on the host: it has no kernel" in schedule
