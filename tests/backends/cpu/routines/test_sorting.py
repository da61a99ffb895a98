"""Partitions leave NumPy's own arrangement, with no Python in between."""

import sys

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to
from traceonce._backends.cpu.control import contends_for_gil
from traceonce._backends.cpu.runtime import callbacks
from traceonce._ir.ops.control import Map
from traceonce._schedule.prepare import prepare


@pytest.fixture(autouse=True)
def _no_callbacks(monkeypatch):
    monkeypatch.delattr(callbacks, "run_in_python")


def both(x, ranks):
    return np.partition(x, ranks), np.argpartition(x, ranks)


def with_ties(shape, dtype):
    x = np.random.default_rng(0).integers(0, 40, shape).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[3::97] = np.nan
    return x


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", "f4", "f8", "c16"])
def test_every_dtype(dtype):
    calls = [(with_ties((3, 300), dtype), np.array(ranks)) for ranks in ([14], [-1, 5, 200])]
    agree_on(both, calls, open_sizes=True, modes=["compiled"])


def test_sizes_and_ranks_at_their_limits():
    shapes, ranks = [(0, 5), (2, 0), (1, 1), (2, 5), (301, 300)], [[], [0], [-5, 4], [5], [-6]]
    calls = [(with_ties(shape, "f8"), np.array(each, int)) for shape in shapes for each in ranks]
    agree_on(both, calls, open_sizes=True, modes=["compiled"], raises=ValueError)


def nearest(x, k):
    found = np.zeros((len(x), 4), int)
    for row in range(len(x)):
        found[row] = np.argpartition(x[row], k)[:4]
    return found


def test_each_row_in_a_loop():
    calls = [(with_ties((200, 300), "f4"), np.int64(k)) for k in (3, -1, 300)]
    agree_on(nearest, calls, modes=["compiled"], raises=ValueError)


@pytest.mark.parametrize(("width", "is_shared"), [(300, False), (100_000, True)])
def test_only_long_rows_are_shared_among_threads(width, is_shared):
    spec = to.TensorSpec((200, width), np.float32)
    graph = to.function(nearest).get_concrete_function(spec, 3).graph
    (loop,) = (node.op for node in prepare(graph).nodes if isinstance(node.op, Map))
    assert contends_for_gil(loop) != is_shared


def test_no_array_is_leaked():
    compiled, x = to.function(nearest), with_ties((2000, 30), "f4")
    compiled(x, 3)
    before = sys.getallocatedblocks()
    compiled(x, 3)
    assert sys.getallocatedblocks() - before < 500
