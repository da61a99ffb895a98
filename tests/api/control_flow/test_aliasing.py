"""Random programs that alias, swap and write arrays through branches and loops."""

import random

import numpy as np
import pytest
from support.python_control import agree_with_python

import traceonce as to


def random_step(rng, depth, views):
    """A function from `c`, some outer arrays and three variables to three variables."""
    i, j, k = (rng.randrange(3) for _ in range(3))
    rounds, order = rng.randrange(3), rng.sample(range(3), 3)

    def assign(value):
        return lambda c, outer, v: (*v[:i], value(outer, v), *v[i + 1 :])

    def write(target):
        def step(c, outer, v):
            target(outer, v)[k] += v[j][0] + 1
            return v

        return step

    if not depth:
        return rng.choice([
            assign(lambda outer, v: v[j]),
            assign(lambda outer, v: outer[j][::-1] if views else outer[j]),
            assign(lambda outer, v: v[j] + outer[k]),
            lambda c, outer, v: tuple(v[position] for position in order),
            write(lambda outer, v: v[i]),
            write(lambda outer, v: v[i]),
            write(lambda outer, v: outer[i]),
        ])  # fmt: skip
    first, second = (random_step(rng, depth - 1, views) for _ in range(2))

    def both(c, outer, v):
        return second(c, outer, first(c, outer, v))

    def branch(c, outer, v):
        return c.cond(v[i][j] % 2 == 0, lambda: first(c, outer, v), lambda: second(c, v, v))

    def loop(c, outer, v):
        def body(left, w):
            return left - 1, both(c, outer, w)

        return c.while_loop(lambda left, w: left > 0, body, (outer[i][j] % 2 + rounds, v))[1]

    def scan(c, outer, v):
        return c.scan(lambda w, _: (both(c, v, w), None), v, length=rounds + 1)[0]

    return rng.choice([both, both, branch, branch, loop, scan])


def random_program(seed, depth, views):
    step = random_step(random.Random(seed), depth, views)

    def program(c, *outer):
        a, b, last = step(c, outer, (outer[0], outer[1] * 2, outer[0]))
        a += 1
        return a, b, last

    return program


def random_calls(seed):
    numbers = np.random.default_rng(seed).integers(0, 9, (4, 3, 3))
    return [tuple(map(np.copy, arrays)) for arrays in numbers]


@pytest.mark.parametrize("seed", range(1, 7))
def test_whole_arrays_are_shared_as_in_python(seed):
    agree_with_python(random_program(seed, 3, views=False), *random_calls(seed))


def test_views_are_shared_as_in_python_or_refused():
    refusals = []
    for seed in range(12):
        try:
            agree_with_python(random_program(seed, 2, views=True), *random_calls(seed))
        except to.TraceError as error:
            refusals.append(str(error))
    assert len(refusals) <= 6
    assert all(" a copy" in message for message in refusals)
