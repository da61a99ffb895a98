"""Which operands of a product in a loop are computed once, ahead of the loop."""

import numpy as np
import pytest

import traceonce as to
from traceonce._ir.ops.contraction import MatMul
from traceonce._schedule.prepare import prepare


def recurrent(h, w):
    for _ in range(300):
        h = np.tanh(h @ w.T + 0.5)
    return h


def until_settled(h, w):
    while np.abs(h).max() > 1e-3:
        h = h @ (w * (w > 0)).T / 9 + w[0] * h.mean() / 9
    return h


def never_run(h, w):
    while h[0, 0] > 100:
        h = h @ w.T
    return h


def stacked(h, w):
    return to.scan(lambda h, x: (np.tanh(h @ w.T + x), h.sum()), h, w)[1]


def learning(h, w):
    for _ in range(300):
        h = np.tanh(h @ w.T + 0.5)
        w[0] = h[0] / 9
    return h


@pytest.mark.parametrize("rows", [20, "n"])
@pytest.mark.parametrize("program", [recurrent, until_settled, never_run, stacked, learning])
def test_loops(program, rows):
    def operands():
        rng = np.random.default_rng(0)
        return rng.uniform(-1, 1, (20, 70)), rng.uniform(-0.1, 0.1, (70, 70))

    signature = [to.TensorSpec((rows, 70), np.float64), to.TensorSpec((70, 70), np.float64)]
    function = to.function(program, input_signature=signature)
    np.testing.assert_allclose(function(*operands()), program(*operands()), atol=1e-12)
    graph = prepare(function.get_concrete_function().graph)
    (product,) = (node for node in graph.walk() if isinstance(node.op, MatMul))
    assert (not product.inputs[1].inputs) == (program is not learning)
