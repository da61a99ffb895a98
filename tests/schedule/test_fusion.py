"""What shares a kernel, and what is kept out of memory."""

import numpy as np
import pytest
from support.node_programs import planned, prepared
from support.oracle import agree_on

import traceonce as to
from traceonce._schedule.costs import typical_count
from traceonce._schedule.steps import CopyOnWrite, Kernel, Step


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def attraction(points):
    gaps = points[:, None] - points[None]
    return np.exp(-(gaps**2).sum(axis=2)).sum()


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.tanh(x * 2 + 1) / (1 + x.T),
        lambda x: (np.exp(x).sum(axis=1), (np.exp(x) * x).sum(axis=1), x.min(axis=1, initial=0)),
        lambda x: x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2],
        lambda x: to.vectorized_map(lambda row: row[row > 0].sum(), x),
        softmax,
    ],
)
def test_one_kernel_is_enough(fn):
    assert [type(step) for step in planned(fn, (300, 300))] == [Kernel]


def updated(x):
    y = np.sort(x)
    y[1:, 1:] = x[:-1, :-1] * 2
    return y


@pytest.mark.parametrize(
    ("fn", "kinds"),
    [
        (lambda x: np.sort(x * 2) + 1, [Kernel, Step, Kernel]),
        (lambda x: (x + 1, x * 2), [Kernel]),
        (lambda x: (x + 1, x[1:] * 2), [Kernel, Kernel]),
        (lambda x: x - x.sum(axis=0), [Kernel, Kernel]),
        (lambda x: np.sort(x).reshape(-1), [Step]),
        (updated, [Step, CopyOnWrite, Kernel]),
    ],
)
def test_where_a_plan_is_cut_into_steps(fn, kinds):
    assert [type(step) for step in planned(fn, (300, 300))] == kinds


@pytest.mark.parametrize(
    ("fn", "stored"),
    [
        (lambda x: (y := x + 1)[1:] - y[:-1], ["subtract"]),
        (lambda x: (y := x**x)[1:] - y[:-1], ["power", "subtract"]),
    ],
)
def test_a_value_with_two_uses_is_stored_only_if_it_is_costly(fn, stored):
    assert [node.op.name for step in planned(fn, (1000,)) for node in step.targets] == stored


@pytest.mark.parametrize(
    ("fn", "shape", "extents", "writes"),
    [
        (lambda x: x + 1, (20, 30, 40), [24000], 1),
        (lambda x: x + x[0, 0], (20, 30, 40), [600, 40], 1),
        (lambda x: x.T + 1, (20, 30), [30, 20], 1),
        (lambda x: x + x[0], (100, 3), [100], 3),
        (lambda x: x + 1, (4, 4), [], 16),
    ],
)
def test_axes_are_collapsed_or_unrolled(fn, shape, extents, writes):
    (kernel,) = planned(fn, shape)
    assert [loop.extent for loop in kernel.writes[0].loop.nest] == extents
    assert len(kernel.writes) == writes


@pytest.mark.parametrize("fn", [attraction, to.grad(attraction)])
def test_no_table_of_all_pairs_is_stored(fn):
    steps = planned(fn, (2000, 3))
    stored = [typical_count(node.shape) for step in steps for node in step.targets]
    assert max(stored) <= 2000 * 3


def test_a_stretched_axis_that_may_be_empty_is_read_inside_its_loop():
    specs = [to.TensorSpec((None, None), np.float64), to.TensorSpec((None,), np.float64)]
    shifted = to.function(lambda a, b: a[:1].sum(-1) + b, input_signature=specs)
    assert shifted(np.ones((0, 10**9)), np.ones(0)).shape == (0,)
    assert shifted(np.ones((2, 3)), np.ones(2)).tolist() == [4, 4]


@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_short_sum_of_long_sums_goes_by_blocks(open_sizes):
    def form(matrix, vector):
        return vector @ (matrix @ vector), np.tanh(matrix.sum(1)).max()

    rng = np.random.default_rng(0)
    calls = [(rng.normal(size=(n, n)), rng.normal(size=n)) for n in (300, 17, 1)]
    agree_on(form, calls, open_sizes=open_sizes)
    names = [node.op.name for node in prepared(form, (300, 300), (300,)).nodes]
    assert names.count("block_reduce") == 2


def test_an_element_that_is_read_before_an_update_costs_no_copy():
    def total(u):
        out = np.zeros_like(u)
        for i in range(1, len(u) - 1):
            out[i] = np.tanh(u[i - 1] + u[i + 1] * u[np.searchsorted(u, u[i]) // 2])
        return (out**2).sum()

    schedule = to.function(to.grad(total)).get_concrete_function(np.ones(50)).schedule
    assert "it calls search" in schedule
    assert "copy of" not in schedule
