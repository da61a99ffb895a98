"""A loop that returns what it has gathered stays one loop."""

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to

CALLS = [(np.random.default_rng(n).normal(size=n) * 3,) for n in (6, 2, 40)]


def until_small(x):
    history = []
    while True:
        x = x / 2
        history.append(np.abs(x).max())
        if history[-1] < 0.01:
            return x, np.array(history)


def or_gives_up(x):
    history = []
    for _ in range(8):
        history.append(step := np.abs(x).max())
        if step < 0.03:
            return np.array(history) + step
        x = x / 2
    raise RuntimeError("no convergence")


def nested(x):
    seen = []
    for a in x:
        for b in x:
            if a + b > 8:
                return np.array(seen), 1
            if a * b < -20:
                break
            seen.append(a - b)
        else:
            if a < -4:
                return np.array(seen[::2]), 2
    return np.array(seen), 0


def the_list_itself(x):
    sums = [np.float64(0)]
    for value in x:
        if sums[-1] > 4:
            return sums
        sums.append(sums[-1] + abs(value))
    return sums


@pytest.mark.parametrize("program", [until_small, or_gives_up, nested, the_list_itself])
def test_one_trace_for_every_size(program):
    agree_on(program, CALLS, open_sizes=True, raises=RuntimeError if program is or_gives_up else ())
    function = to.function(program, input_signature=[to.TensorSpec([None], np.float64)])
    function.get_concrete_function()
    assert program is or_gives_up or "unrolled" not in function.explain()
