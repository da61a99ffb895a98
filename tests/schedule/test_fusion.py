"""What shares a kernel, and what is kept out of memory."""

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to
from traceonce._schedule.costs import typical_count
from traceonce._schedule.fusion import plan
from traceonce._schedule.loops import Kernel, Product
from traceonce._schedule.prepare import prepare

MATRIX = to.TensorSpec(("n", "n"), np.float64)


def steps_of(fn, spec=MATRIX):
    return plan(prepare(to.function(fn).get_concrete_function(spec).graph))[:-1]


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
    assert [type(step) for step in steps_of(fn, to.TensorSpec((300, 300), np.float64))] == [Kernel]


def test_a_product_takes_in_its_neighbours():
    (step,) = steps_of(
        lambda x: np.tanh(np.abs(x) @ x.T + x[0]), to.TensorSpec((96, 96), "float32")
    )
    assert isinstance(step, Product)
    assert step.epilogue is not None


@pytest.mark.parametrize("fn", [attraction, to.grad(attraction)])
def test_no_table_of_all_pairs_is_stored(fn):
    steps = steps_of(fn, to.TensorSpec((2000, 3), np.float64))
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
    graph = to.function(form).get_concrete_function(*calls[0]).graph
    assert [node.op.name for node in prepare(graph).nodes].count("block_reduce") == 2
