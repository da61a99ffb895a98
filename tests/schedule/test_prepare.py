"""Which multiply-adds are chosen, and which reductions go by blocks."""

import numpy as np
import pytest
from support.node_programs import prepared

import traceonce as to
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.ops.elementwise import MultiplyAdd
from traceonce._schedule.ops import BlockReduce


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.walk())


def assert_keeps_its_meaning(graph, fn, *shapes):
    arrays = [np.random.default_rng(at).normal(size=shape) for at, shape in enumerate(shapes)]
    np.testing.assert_allclose(interpret(graph, *arrays)[0], fn(*arrays), rtol=1e-9)


@pytest.mark.parametrize(
    ("fn", "fused"),
    [
        (lambda x, y: x * y + x, 1),
        (lambda x, y: x * y - x, 1),
        (lambda x, y: x - x * y, 1),
        (lambda x, y: x * x + y * y, 1),
        (lambda x, y: (x * y + x) / (x * y), 0),  # The product has another use.
        (lambda x, y: x[0] * y[0] + x, 0),  # It would be computed for every element.
        (lambda x, y: x.astype(int) * 3 + 1, 0),
    ],
)
def test_multiply_adds(fn, fused):
    assert count(prepared(fn, (50,), (50,)), MultiplyAdd) == 0
    graph = prepared(to.function(fn, fastmath=True), (50,), (50,))
    assert count(graph, MultiplyAdd) == fused
    assert_keeps_its_meaning(graph, fn, (50,), (50,))


@pytest.mark.parametrize(
    ("fn", "shape", "blocks"),
    [
        (lambda x: x.sum(), (1000,), []),
        (lambda x: x.sum(), (20_000,), [(3, 1)]),
        (lambda x: x.max(), (600_000,), [(64, 1)]),
        (lambda x: x.sum(axis=0), (5000, 8), [(5, 1, 8)]),
        (lambda x: x.sum(axis=1), (40, 3000), []),  # Blocks would cut the rows into short pieces.
        (lambda x: x.T.sum(axis=1), (3000, 40), [(15, 40, 1)]),
        (lambda x: x.sum(axis=1), (300, 300), []),  # There are enough results for the threads.
    ],
)
def test_long_reductions_to_few_results_go_by_blocks(fn, shape, blocks):
    graph = prepared(fn, shape)
    assert [node.shape for node in graph.nodes if isinstance(node.op, BlockReduce)] == blocks
    assert_keeps_its_meaning(graph, fn, shape)


def test_a_reduction_in_a_map_has_no_blocks():
    def totals(x):
        return to.vectorized_map(
            lambda row: to.while_loop(lambda t: t < 9, lambda t: (t + (row * t).sum(),), (row[0],)),
            x,
        )

    assert count(prepared(totals, (50, 20_000)), BlockReduce) == 0
