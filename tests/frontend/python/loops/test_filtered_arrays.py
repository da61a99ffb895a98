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


def escape_times(x):
    times, left, z = np.zeros(len(x), int), np.arange(len(x)), x / 2
    for step in range(40):
        if not len(z):
            break
        np.multiply(z, z, z)
        z += 0.1
        times[left[z > 2]] = step + 1
        left, z = left[z <= 2], z[z <= 2]
    return times, z


def written_after(x):
    while x.max() > 3:
        x = x[x < x.max()]
    x[0] = 0  # It is the argument, if no iteration ran.
    return x


def written_before_it_is_filtered(x):
    first = x
    for _ in range(12):
        x *= 1.1
        x = x[x < 4]
    return first, x


def under_two_names(x):
    x = other = x + 0
    for step in range(12):
        x += 0.25
        total = other.sum()
        x = x[x < 3]
        other = x if step % 2 else x.copy()
    return total, x, other


def counts_that_part(x):
    low, high = x, x + 1
    for _ in range(12):
        low, high = low[low < 1] * 1.2, high[high > 0] - 0.1
    return low, high


def in_a_nest(x):
    total = 0.0
    for limit in range(10):
        kept = x
        for _ in range(10):
            kept = kept[kept < limit] + 0.5
        total += kept.sum()
    return total


@pytest.mark.parametrize(
    "program",
    [
        escape_times,
        written_after,
        written_before_it_is_filtered,
        under_two_names,
        counts_that_part,
        in_a_nest,
    ],
)
def test_a_loop_that_filters_stays_a_loop(program):
    agree_on(program, CALLS[1:3])
    function = to.function(program)
    function.get_concrete_function(CALLS[0][0])
    assert "unrolled" not in str(function.explain())


def test_a_derivative_goes_through_the_filter():
    def total(x):
        for _ in range(10):
            x = x[x < 2] * 1.1
        return x.sum()

    (x,) = CALLS[0]
    np.testing.assert_allclose(to.grad(total)(x), (x * 1.1**9 < 2) * 1.1**10)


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


def writes_through_a_first_view(x):
    part = x[1:]
    for _ in range(10):
        part += 1
        part = part[part < 12]
    return part


def writes_through_prefixes(x):
    part = x
    for _ in range(10):
        part = part[: (part < 6).sum()]
        part += 0.5
    return part.sum()


@pytest.mark.parametrize("fn", [writes_through_a_first_view, writes_through_prefixes])
def test_a_counted_loop_that_writes_through_a_view_is_unrolled_instead(fn):
    ours, theirs = np.arange(8.0), np.arange(8.0)
    np.testing.assert_array_equal(to.function(fn, strict=True)(ours), fn(theirs))
    np.testing.assert_array_equal(ours, theirs)
