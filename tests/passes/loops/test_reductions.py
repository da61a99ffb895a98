"""Which carries of a loop's body are reduction variables."""

import numpy as np
import pytest
from support.rewrites import graph_of

from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops.control import cond, scan
from traceonce._passes.loops.reductions import reduction_kind

BODIES = {
    "sum": ("add", lambda t, x: t + x * x),
    "difference": ("add", lambda t, x: t - x),
    "maximum": ("maximum", lambda t, x: e.maximum(t, x)),
    "selected": ("add", lambda t, x: e.where(x > 0, t + x, t)),
    "in a branch": ("add", lambda t, x: cond(x > 0, lambda: [t + x], lambda: [t])),
    "in an inner loop": ("add", lambda t, x: scan(lambda s, _: [s[0] + x], [t], [], 3)),
    "negated": (None, lambda t, x: x - t),
    "doubled": (None, lambda t, x: t + t),
    "two kinds": (None, lambda t, x: e.maximum(t + x, x)),
    "tested": (None, lambda t, x: e.where(t > 0, t + x, t)),
    "reset": (None, lambda t, x: cond(x > 0, lambda: [t + x], lambda: [x])),
    "also stacked": (None, lambda t, x: [t + x, t]),
}


@pytest.mark.parametrize("name", BODIES)
def test_reduction_kind(name):
    expected, build = BODIES[name]
    body = graph_of(build, np.array(0.0), np.array(0.0))
    assert reduction_kind(body, body.parameters[0], 0) == expected
