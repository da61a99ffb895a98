"""Which sequences the transforms take for arrays, and which for nests."""

import numpy as np
import pytest

from traceonce._api.inputs import as_arrays
from traceonce._frontend.tracer.nests import map_leaves


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        ([1, 2.5], "(2,)"),
        ([[1, 2], [3, 4], range(2)], "(3, 2)"),
        (range(3), "(3,)"),
        (["a", "bc"], "(2,)"),
        ((1.0, [2.0]), ("()", "(1,)")),
        ([np.ones(2), np.ones(3)], ["(2,)", "(3,)"]),
        ({"x": [1, 2], "y": None}, {"x": "(2,)", "y": None}),
    ],
)
def test_as_arrays(given, shapes):
    assert map_leaves(lambda leaf: str(np.shape(leaf)), as_arrays(given)) == shapes
