import numpy as np
import pytest

import traceonce as to

FIXED = np.linspace(0, 1, 300)


def shuffled(rounds, x):
    """Its carries change places, and one has a fixed size while the other has the caller's."""

    def body(turn, fixed, other, free):
        return turn + 1, other[::-1] + free.sum(), np.cumsum(fixed) / 300, np.cumsum(free) / 9e3

    _, *carries = to.while_loop(lambda turn, *_: turn < rounds, body, (0, FIXED, -FIXED, x))
    return np.sort(np.concatenate(carries))


@pytest.mark.parametrize("size", [1, 300, 9000])
def test_memory_from_the_stack_mixes_with_memory_from_the_heap(size):
    compiled, x = to.function(shuffled), np.linspace(-1, 2, size)
    for rounds in range(4):
        np.testing.assert_allclose(compiled(np.int64(rounds), x), shuffled(rounds, x), atol=1e-9)
