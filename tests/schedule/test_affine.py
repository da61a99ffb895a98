"""Which indirect indices are affine, and what must be tested before the loop."""

import numpy as np
import pytest

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT64, INT64, ArrayType
from traceonce._ir.ops.elementwise import remainder
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import Iota
from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.fusion import plan
from traceonce._schedule.loops import Loop


def gather(index, shape=()):
    """The kernel of `x[index(arange(100), k)]`, for an `x` of 1000 and a `k` of this shape."""
    with new_trace():
        x, k = parameter(ArrayType(FLOAT64, (1000,))), parameter(ArrayType(INT64, shape))
        graph = Graph([x, k], [Gather((0,))(x, index(Iota(100)(), k))])
    return plan(graph)[-2]


def value_of(size, i, k):
    return sizes.substitute(size, lambda symbol: i if isinstance(symbol, Loop) else k)


@pytest.mark.parametrize(
    "index",
    [lambda i, k: i + k, lambda i, k: i * 3 + k + 2, lambda i, k: k - i, lambda i, k: i * k],
)
def test_the_position_and_its_margins_are_those_of_the_index(index):
    affine = AffinePositions(gather(index))
    (position,) = affine.positions.values()
    for k in (-3, -2, -1, 0, 10, 11, 98, 99, 700, 701, 900, 901, 999, 1000):
        wanted = index(np.arange(100), k)
        assert [value_of(position, i, k) for i in (0, 1, 99)] == wanted[[0, 1, 99]].tolist()
        is_inside = wanted.min() >= 0 and wanted.max() < 1000
        assert all(value_of(margin, None, k) >= 0 for margin in affine.margins) == is_inside


@pytest.mark.parametrize(
    ("index", "shape"),
    [
        (lambda i, k: i * i + k, ()),
        (lambda i, k: remainder(i + k, 7), ()),
        (lambda i, k: i * 2654435761 + k, ()),  # A hash counts on wrapping around.
        (lambda i, k: i + 950, ()),  # It is sure to go out of bounds.
        (lambda i, k: i + k, (100,)),
    ],
)
def test_other_indices_stay_indirect(index, shape):
    kernel = gather(index, shape)
    assert kernel.lookups
    assert not AffinePositions(kernel).positions
