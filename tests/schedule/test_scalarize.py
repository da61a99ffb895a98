"""The terms of a kernel, and the loops that they are placed in."""

import collections

import numpy as np
import pytest
from support.node_programs import planned

import traceonce as to
from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import scalarize
from traceonce._schedule.terms import ADDRESSING, GIVEN

POSITIONS = to.TensorSpec((40,), np.int64)


def nest_of(fn, *arguments):
    return scalarize(planned(fn, *arguments)[-1], AffinePositions())


def outline(nest, loop):
    """The kinds of term that do work, in order, with a list for each inner loop."""
    return [
        outline(nest, item) if isinstance(item, Loop) else item.kind
        for item in nest.bodies[loop]
        if isinstance(item, Loop) or item.kind not in (*GIVEN, *ADDRESSING)
    ]


@pytest.mark.parametrize(
    ("fn", "arguments", "expected"),
    [
        (lambda x: np.exp(x), [(40,)], [["load", "exp", "store"]]),
        (lambda x: x.T, [(40, 50)], [[["load", "store"]]]),
        (lambda x, s: x / np.exp(s), [(40,), ()], ["load", "exp", ["load", "divide", "store"]]),
        (
            lambda x, y: np.exp(x)[:, None] / y,
            [(40,), (50,)],
            [["load", "exp", ["load", "divide", "store"]]],
        ),
        (lambda x: x.max(axis=1), [(40, 50)], [[["load", "accumulate"], "total", "store"]]),
        (lambda x: (x * x).sum(), [(40,)], [["load", "accumulate"], "total", "store"]),
        (lambda x, at: x[at], [(40,), POSITIONS], [["load", "lookup", "load", "store"]]),
        (lambda at: at // 8, [POSITIONS], [["load", "right_shift", "store"]]),
    ],
)
def test_each_term_is_in_the_outermost_loop_that_can_hold_it(fn, arguments, expected):
    nest = nest_of(fn, *arguments)
    assert outline(nest, nest.root) == expected


def test_unrolled_elements_share_equal_terms():
    nest = nest_of(lambda x: np.exp(x)[:, None] / x, (3,))
    counts = collections.Counter(outline(nest, nest.root))
    assert counts == {"load": 3, "exp": 3, "divide": 9, "store": 9}


@pytest.mark.parametrize(
    ("fn", "strides", "shift"),
    [
        (lambda x: -x.T, [1, 50], 0),
        (lambda x: -x[2:, 3::2], [50, 2], 103),
        (lambda x: -x[::-1], [-50, 1], 39 * 50),
    ],
)
def test_a_view_is_the_strides_of_a_load(fn, strides, shift):
    nest = nest_of(fn, (40, 50))
    (load,) = (term for term in nest.terms(nest.root) if term.kind == "load")
    assert [stride.number for _, stride in load.detail.strides] == strides
    assert load.detail.shift == shift


def test_no_position_of_an_empty_array_is_checked():
    tally = to.function(lambda x: np.bincount(x.astype(int), weights=x), strict=True)
    assert tally(np.zeros(0)).shape == (0,)
