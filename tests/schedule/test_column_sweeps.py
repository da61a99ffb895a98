"""Which loops get their arrays transposed, and that their answers stay NumPy's."""

import numpy as np
import pytest
from support.node_programs import prepared
from support.oracle import agree, agree_on

from traceonce._ir.ops.indexing import Indexed


def smoothed(x):
    y = np.empty_like(x)
    y[..., 0] = x[..., 0]
    for t in range(1, x.shape[-1]):
        y[..., t] = 0.5 * y[..., t - 1] + x[..., t]
    return y


def there_and_back(x):
    y = smoothed(x)
    y[1:, -1] = 0
    for t in range(x.shape[1] - 2, -1, -1):
        x[1:-1, t] = y[2:, t] - x[1:-1, t + 1] / 2
    return y * 2 + x, y[3]


def repeated(x):
    for _ in range(60):
        for t in range(1, x.shape[1]):
            x[:, t] = (x[:, t - 1] + x[:, t]) / 2
        x[:, 0] = x[:, -1]


def also_by_rows(x):
    for t in range(1, x.shape[1]):
        x[:, t] = x[:, t - 1] / 2 + x.sum(axis=1) / 100


def too_far(x):
    for t in range(x.shape[1]):
        x[:, t] = x[:, t + 1]


@pytest.mark.parametrize(
    ("fn", "shape", "is_turned"),
    [
        (smoothed, (50, 70), True),
        (smoothed, (5, 9, 70), True),
        (smoothed, (5, 70), False),
        (there_and_back, (50, 70), True),
        (repeated, (50, 70), True),
        (also_by_rows, (50, 70), False),
    ],
)
def test_columns_become_rows(fn, shape, is_turned):
    accesses = [node for node in prepared(fn, shape).walk() if isinstance(node.op, Indexed)]
    assert {0 in node.op.axes and node.inputs[0].shape[0] == 70 for node in accesses} == {is_turned}
    agree(fn, np.random.default_rng(0).random(shape))


def test_a_column_outside_raises():
    agree(too_far, np.ones((50, 70)), raises=IndexError)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
def test_transposes_by_tiles(dtype):
    def fn(x):
        return x.transpose(0, 2, 1).copy(), x.transpose(2, 0, 1).copy(), (x * x).T.copy()

    shapes = [(1, 130, 67), (3, 8, 200), (2, 3, 90), (2, 70, 1), (0, 9, 9), (2, 400, 301)]
    calls = [(np.random.default_rng(0).integers(0, 9, shape).astype(dtype),) for shape in shapes]
    agree_on(fn, calls, open_sizes=True, modes=["compiled"])
    agree(fn, *calls[0])
