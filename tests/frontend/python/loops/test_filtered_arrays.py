"""Loops that filter an array in each iteration, and sorting by traced keys."""

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to

CALLS = [(np.random.default_rng(n).standard_t(2, n),) for n in (30, 30, 9, 200)]


def clipped(x):
    while True:
        keep = np.abs(x - np.median(x)) < 2 * x.std()
        if keep.all():
            return x.mean(), x
        x = x[keep]


def clipped_from_the_whole(x):
    kept, previous = x[:3], 0
    while len(kept) != previous:
        previous, kept = len(kept), x[np.abs(x - kept.mean()) < 1 + kept.std()]
    return kept


def survivors(x):
    rows, sizes = np.stack([x, -x], axis=1), []
    while rows[:, 0].max(initial=0) > 0.5:
        rows = rows[rows[:, 0] < rows[:, 0].max()] * 0.9
        sizes.append(len(rows))
    return rows, sizes


def grown(x):
    while np.abs(x).sum() < 1e3:
        x = np.concatenate([x, x[x > x.min()] / 2])
    return x


def ranks(x):
    return sorted(range(len(x)), key=lambda i: np.round(x[i]))


def ranks_in_reverse(x):
    return sorted(range(len(x)), key=lambda i: np.round(x[i]), reverse=True)[:4]


def pairs_by_size(x):
    pairs = [(i, value) for i, value in enumerate(x) if value > 0]
    pairs.sort(key=lambda pair: pair[1])
    return pairs[0], sorted(x, key=abs)[-1], sorted(["bb", "a"], key=len)


@pytest.mark.parametrize(
    "program",
    [clipped, clipped_from_the_whole, survivors, grown, ranks, ranks_in_reverse, pairs_by_size],
)
def test_agrees_with_python(program):
    agree_on(program, CALLS)


def test_a_write_that_might_miss_its_array_is_refused():
    def program(x):
        while x.max() > 1:
            x = x[x < x.max()]
        x[0] = 0

    with pytest.raises(to.TraceError, match="whose length"):
        to.function(program, strict=True)(*CALLS[0])


class Samples:
    def __init__(self, values):
        self.values = values


def test_an_outer_object_that_no_iteration_replaced_is_returned_as_itself():
    first = Samples(np.arange(10.0))

    @to.function(strict=True)
    def thinned(limits):
        samples = first
        while limits.sum() > 1:
            samples = Samples(samples.values[samples.values > limits[0]])
            limits = limits * 0.5
        return samples

    assert thinned(np.array([3.0, 2.0])).values.tolist() == [4, 5, 6, 7, 8, 9]
    assert thinned(np.array([0.1, 0.1])) is first
