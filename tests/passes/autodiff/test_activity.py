"""Activity and linearity analysis, and the choice of residuals, on small graphs."""

import numpy as np
import pytest
from support.rewrites import graph_of

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import cond, scan
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import slice_axis
from traceonce._passes.autodiff.activity import active_slots, is_linear
from traceonce._passes.autodiff.residuals import choose_residuals

SCALAR = np.array(1.0)


def repeated(step, *initial):
    return scan(lambda carries, _: step(*carries), initial, [], 5)


LINEARITY = {
    "scaled": (True, lambda t, c: t * e.sin(c) - t / c),
    "selected": (True, lambda t, c: e.where(c > 0, t, 0)),
    "in a branch": (True, lambda t, c: cond(c > 0, lambda: [t * c], lambda: [-t])),
    "in a loop": (True, lambda t, c: repeated(lambda s: [s * c + t], constant(0.0))),
    "affine": (False, lambda t, c: t + c),
    "squared": (False, lambda t, c: t * t),
    "as a divisor": (False, lambda t, c: c / t),
    "as a condition": (False, lambda t, c: cond(t > 0, lambda: [t], lambda: [-t])),
    "from the second iteration": (False, lambda t, c: repeated(lambda s: [s * t], c)),
}


@pytest.mark.parametrize("name", LINEARITY)
def test_linearity(name):
    expected, build = LINEARITY[name]
    assert is_linear(graph_of(build, SCALAR, SCALAR), [True, False]) is expected


@pytest.mark.parametrize(
    ("step", "follows_rules", "expected"),
    [
        (lambda a, b, c: [a, b, c], True, [True, False, False]),
        (lambda a, b, c: [a, a, b], True, [True, True, True]),
        (lambda a, b, c: [a, e.floor(a), b], True, [True, False, False]),
        (lambda a, b, c: [a, e.stop_gradient(a), c], True, [True, False, False]),
        (lambda a, b, c: [a, e.stop_gradient(a), c], False, [True, True, False]),
    ],
)
def test_a_tangent_spreads_through_the_carries(step, follows_rules, expected):
    loop = graph_of(lambda *carries: repeated(step, *carries), *[SCALAR] * 3).nodes[0]
    assert active_slots(loop.op, [True, False, False], follows_rules) == [expected, expected]


RESIDUALS = {
    "cheap work is recomputed": ("parameter", lambda x, w, g: e.sin(x) * g),
    "a small part": ("slice", lambda x, w, g: slice_axis(x, 0, 0, 1) * g),
    "a summary": ("reduce", lambda x, w, g: reduce(x, "add", [0], keepdims=True) * g),
    "no part beside its whole": ("parameter", lambda x, w, g: slice_axis(x, 0, 0, 1) * g * x),
    "a product": ("matmul", lambda x, w, g: matmul(x, w) * g),
    "nothing for a linear step": ("", lambda x, w, g: w * g),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_residuals(name):
    expected, build = RESIDUALS[name]
    step = graph_of(build, *[np.ones((40, 40))] * 3)
    carried, captured, cotangent = step.parameters
    saved = choose_residuals(step, {captured}, [carried], [cotangent])
    assert " ".join(node.op.name for node in saved) == expected
