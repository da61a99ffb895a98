"""A scheduled nest gives Python's answer on every target, and Python's error where it gives up."""

import math

import numpy as np
import pytest
from fuzz.loops.differential import on_threads
from support.loop_nests import NESTS, arguments, outcome, selections

import traceonce as to


def agree(program, calls):
    compiled = to.function(program, strict=True)
    for given in calls:
        np.testing.assert_equal(outcome(compiled, given), outcome(program, given))


@pytest.mark.parametrize("program", NESTS, ids=lambda program: program.__name__)
def test_every_size_and_distance(program):
    sizes = [(67, 1), (33, 2), (5, 0), (40, -1), (2, 1), (1, 0), (35, -2), (0, 0)]
    agree(program, [arguments(*each) for each in sizes])


@pytest.mark.parametrize("vectors", ["avx2", "sse2"], indirect=True)
@pytest.mark.parametrize("program", NESTS, ids=lambda program: program.__name__)
def test_narrower_vectors(program, vectors):
    agree(program, [arguments(37)])


def test_a_selection_passes_over_nan():
    a, x, k = arguments(300)
    a[::3, ::2] = np.nan
    agree(selections, [(a, x, k)])


def test_an_index_error_leaves_a_large_argument_as_python_does():
    def program(out, places):
        for i in range(len(out)):
            for j in range(out.shape[1]):
                out[i, j] = out[i, j] * 2 + places[places[i] + j]

    places = np.arange(900) % 500
    bad = np.where(np.arange(900) == 151, 850, places)
    agree(program, [(np.ones((400, 300)), each) for each in (places, bad)])


def test_the_first_error_is_the_one_raised():
    def program(out, x, places):
        for i in range(len(x)):
            out[i] = x[places[i]] + math.sqrt(x[i])

    x, places = np.ones(200_000), np.arange(200_000)
    x[70_001], places[70_002], places[100_000] = -1, 10**6, 10**6
    agree(program, [(np.zeros(200_000), x, places)])


def test_a_sum_that_overflows_only_when_reordered_is_right():
    def program(n):
        total = 0
        for i in range(n):
            total += (1 - 2 * (i % 2)) * 2**61
        return total

    agree(program, [(100_001,)])


def test_results_do_not_depend_on_the_number_of_threads():
    @to.function
    def program(x):
        total, sums = 0.0, np.zeros(50)
        for i in range(len(x)):
            total += np.sin(x[i])
            sums[int(x[i] * 50)] += x[i]
        return total, sums

    x = np.random.default_rng(0).random(300_001)
    assert "threads" in program.get_concrete_function(x).schedule
    with on_threads(1):
        alone = program(x)
    with on_threads(2):
        np.testing.assert_equal(program(x), alone)
    np.testing.assert_allclose(alone[1], np.bincount((x * 50).astype(int), x))


def test_a_recurrence_loads_nothing_before_the_check_that_guards_it():
    def program(a, k):
        for i in range(1, 40):
            weight = 1000 >> (i + k - 1)
            a[i + k] = a[i + k - 1] * 0.5 + weight

    agree(program, [(np.ones(50), k) for k in (0, 1, 2, -(10**13))])


@pytest.mark.parametrize("cast", [np.int64, np.float64])
def test_a_cast_inside_a_sum_of_products_is_kept(cast):
    def program(a):
        out = np.zeros((len(a), len(a)))
        for i in range(len(a)):
            for j in range(len(a)):
                total = cast(0)
                for k in range(len(a)):
                    total += cast(a[i, k] * a[k, j])
                out[i, j] = total
        return out

    agree(program, [(np.random.default_rng(0).integers(0, 4000, (30, 30)).astype("f4") / 2,)])


def test_a_band_of_dots_takes_no_memory_for_the_square():
    @to.function(input_signature=[to.TensorSpec((None, None), np.float64), to.TensorSpec((), int)])
    def band(q, width):
        out = np.zeros((len(q) - width, width))
        for i in range(len(out)):
            for d in range(width):
                for c in range(q.shape[1]):
                    out[i, d] += q[i, c] * q[i + d, c]
        return out

    assert "matrix product" not in band.get_concrete_function().schedule
    assert (band(np.ones((500_000, 2)), 3) == 2).all()


def test_adding_and_subtracting_still_rounds():
    def program(x):
        for _ in range(50):
            for i in range(len(x)):
                x[i] = (x[i] + 2.0**52) - 2.0**52

    agree(program, [(np.linspace(0, 9, 100),)])


def test_a_maximum_keeps_the_first_zero():
    def program(x):
        top = -np.inf
        for value in x:
            top = max(top, value)
        return np.signbit(top)

    calls = [np.full(300, -1.0) for _ in range(2)]
    calls[0][[7, 64]], calls[1][[7, 64]] = (0.0, -0.0), (-0.0, 0.0)
    agree(program, [(x,) for x in calls])


def test_a_lane_that_never_ends_does_not_hide_an_earlier_error():
    def program(starts):
        out = np.zeros(len(starts))
        for i in range(len(starts)):
            n, steps = starts[i], 0
            while n != 1:
                n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
            out[i] = math.sqrt(100 - steps)
        return out

    agree(program, [(np.array([27, *[0] * 99]),)])
