"""A concatenation of many arrays, which is copied piece by piece and not fused."""

import numpy as np
import pytest
from support.oracle import agree_on


@pytest.mark.parametrize("join", [np.stack, np.concatenate])
@pytest.mark.parametrize("dtype", [bool, np.float32, complex])
def test_it_is_numpys(join, dtype):
    rng = np.random.default_rng(0)
    shapes = [(2, 3), (4, 1), (0, 2)]
    calls = [([(rng.normal(size=s) > 0).astype(dtype) for _ in range(17)],) for s in shapes]
    agree_on(lambda pieces: join(pieces)[::-1], calls, modes=["compiled"])
