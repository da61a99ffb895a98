"""Reads, writes and strides through chains of views, against NumPy's own views."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from traceonce._errors import Unsupported
from traceonce._frontend.tracer import views
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    become_view,
    node_of,
    strides_of,
    view_of,
    wrap,
    write,
)
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import current_trace
from traceonce._ir.ops.indexing import Scatter


def picked(axis, position):
    return views.Picked((axis,), (node_of(position),))


FLIP = views.Transposed((1, 0))
CORNER = views.Sliced((1, 0), (1, 2), (2, 2))
# The views to take of a 3 x 4 array, in order, and the same in NumPy.
CHAINS = {
    "a slice": (lambda: [CORNER], lambda a: a[1:, ::2]),
    "a reversal": (lambda: [views.Sliced((2, 0), (-1, 1), (3, 4))], lambda a: a[::-1]),
    "a transpose": (lambda: [FLIP], lambda a: a.T),
    "a reshape": (lambda: [views.Reshaped((2, 2, 3))], lambda a: a.reshape(2, 2, 3)),
    "a row": (lambda: [picked(0, 1)], lambda a: a[1]),
    "a row from the end": (lambda: [picked(0, -1)], lambda a: a[-1]),
    "an element": (lambda: [picked(0, 2), picked(0, 1)], lambda a: a[2][1, ...]),
    "a column of a slice": (lambda: [CORNER, picked(1, 1)], lambda a: a[1:, ::2][:, 1]),
    "a row of a transpose": (lambda: [FLIP, picked(0, 3)], lambda a: a.T[3]),
    "a row with a new axis": (
        lambda: [picked(0, 1), views.Reshaped((4, 1))],
        lambda a: a[1, :, None],
    ),
    "a diagonal": (
        lambda: [CORNER, views.Diagonal((0, 0))],
        lambda a: np.einsum("ii->i", a[1:, ::2]),
    ),
    "a traced step": (lambda: [views.Stepped(1, node_of([3, 1]))], lambda a: a[:, ::-2]),
}


def value(tracer):
    return recording().evaluator.value(node_of(tracer))


def start(chain):
    array = np.arange(12.0).reshape(3, 4)
    base = view = wrap(node_of(array.copy()), Kind.ARRAY)
    for each in chain:
        view = view_of(view, each)
    return array, base, view


@pytest.mark.parametrize(("chain", "in_numpy"), CHAINS.values(), ids=CHAINS)
def test_writes_pass_both_ways(chain, in_numpy):
    array, base, view = start(chain())
    real = in_numpy(array)
    assert_array_equal(value(view), real)
    write(view, node_of(-real))
    real *= -1
    assert_array_equal(value(base), array)
    write(base, node_of(array + 100))
    assert_array_equal(value(view), real + 100)


@pytest.mark.parametrize(("chain", "in_numpy"), CHAINS.values(), ids=CHAINS)
def test_strides_are_numpys_or_unknown(chain, in_numpy):
    array, _, view = start(chain())
    real, strides = in_numpy(array), strides_of(view)
    for size, ours, theirs in zip(real.shape, strides or (), real.strides, strict=False):
        assert size == 1 or ours * array.itemsize == theirs
    assert recording().observed.strides


def test_a_write_through_a_traced_position_is_one_scatter():
    _, base, view = start([FLIP, picked(0, 2), picked(0, 1)])
    write(view, node_of(7.0))
    assert sum(isinstance(node.op, Scatter) for node in ancestors([node_of(base)])) == 1


@pytest.mark.parametrize("view", [views.ReadOnly(), views.Broadcasted((2, 3, 4))])
def test_a_read_only_view_refuses_writes(view):
    _, _, tracer = start([view])
    with pytest.raises(ValueError, match="read-only"):
        write(tracer, node_of(tracer))


def test_setting_a_shape_leaves_earlier_views_as_they_were():
    array, base, row = start([picked(0, 1)])
    become_view(base, lambda earlier: view_of(earlier, views.Reshaped((12,))))
    write(base, node_of(-array.ravel()))
    assert_array_equal(value(row), -array[1])
    with current_trace().nested(), pytest.raises(Unsupported, match="in a traced branch"):
        become_view(base, lambda earlier: earlier)
