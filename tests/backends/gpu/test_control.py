"""Branches, loops and maps on a device, in threads and from the host."""

import math
import random

import numpy as np
import pytest
import scipy.signal
from fuzz import differential, programs
from fuzz.loops import differential as loops_differential
from fuzz.loops import nests
from support.control_programs import NEEDS_SIZES, PROGRAMS, RAISES
from support.devices import open_specs, schedule_of
from support.loop_nests import NESTS, arguments, outcome
from support.oracle import agree_on
from support.primitives import sample
from support.slices import slice_of

import traceonce as to
from traceonce._schedule.grids.nest_costs import Way


def by_name(fn):
    return fn.__name__


@pytest.mark.parametrize("fn", PROGRAMS, ids=by_name)
def test_the_corpus(fn, device):
    rng = np.random.default_rng(5)
    vectors = [rng.normal(size=3), rng.normal(size=3), [-2, 0.5, 1], [0.5, 2, -1]]
    is_open = fn not in NEEDS_SIZES
    calls = [(np.array(each),) for each in [*vectors, *[rng.normal(size=12)] * is_open]]
    agree_on(fn, calls, open_sizes=is_open, may_raise=RAISES.get(fn, ()), modes=[device])


@pytest.mark.filterwarnings("ignore:a loop was to run on the device")
@pytest.mark.parametrize("program", slice_of(NESTS, 3), ids=by_name)
def test_loop_nests(program, device):
    signature = open_specs(*arguments(1))
    compiled = to.function(program, device=device, input_signature=signature, strict=True)
    for sizes in [(67, 1), (33, 2), (5, 0), (40, -1), (1, 0), (0, 0)]:
        given = arguments(*sizes)
        np.testing.assert_equal(outcome(compiled, given), outcome(program, given))


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def power_method(row):
    """Its state is a whole array, which each iteration makes anew."""
    matrix, v = np.outer(row, row) + np.eye(len(row)), np.ones(len(row))
    while v @ v > 1e-3:
        v = matrix @ v / (2 * (1 + row @ row))
    return np.cumsum(v)


def reshuffle(row):
    if row[0] > 0:
        row = np.concatenate([row[5:], row[:5]])
    while row[1] < 2:
        row = row.reshape(4, -1).T.ravel() + 0.5
    return row


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (collatz, np.arange(1, 700)),
        (power_method, sample((300, 20))),
        (reshuffle, sample((300, 80))),
    ],
    ids=["collatz", "power_method", "reshuffle"],
)
def test_the_elements_of_a_map_run_in_one_kernel(body, rows, device):
    def mapped(rows):
        return to.vectorized_map(body, rows)

    schedule = schedule_of(mapped, rows)
    assert ": threads" in schedule
    assert "on the host" not in schedule
    found = to.function(mapped, device=device, strict=True)(rows)
    np.testing.assert_allclose(found, [body(row) for row in rows], 1e-10)


def test_a_map_that_no_thread_can_run_says_so(device):
    def body(row):
        while row[0] < 4:
            row = np.sort(row)[::-1] + 1
        return row

    rows = sample((50, 30))
    function = to.function(lambda rows: to.vectorized_map(body, rows), device=device)
    np.testing.assert_allclose(function(rows), [body(row) for row in rows])
    assert "runs on the host: it calls sort" in function.explain()


def test_many_small_iterations_are_not_launched_one_by_one(device):
    def doubled(x):
        return np.array([each * 2 for each in x if each > 0])

    function = to.function(doubled, device=device, input_signature=open_specs([1.0]))
    for size in (9, 500):
        np.testing.assert_array_equal(function(sample(size)), doubled(sample(size)))
    assert max(row.runs for row in to.profile(function, sample(500)).kernels) < 9
    assert "on the host if it has many small iterations" in function.explain()


def test_reductions_over_more_iterations_than_threads(device):
    def program(a):
        total, best, where, counts = 0.0, -math.inf, -1, np.zeros(40, np.int64)
        for i in range(len(a)):
            total += a[i]
            counts[int(abs(a[i]))] += 1
            if a[i] > best:
                best, where = a[i], i
        return total, best, where, counts

    calls = [(np.round(sample(size) * 9),) for size in (70_001, 1, 300)]
    assert ": threads" in schedule_of(program, *calls[0])
    agree_on(program, calls, open_sizes=True, modes=[device])


def way_taken(function, *args):
    notes = {note for row in to.profile(function, *args).kernels for note in row.loops}
    (way,) = (way for way in Way if way.value in notes)
    return way


def test_a_serial_loop_runs_as_suits_its_size(device):
    def heat(u):
        for _ in range(min(len(u), 5)):
            u[1:-1] = (u[2:] + u[:-2]) / 2
        return u.sum()

    function = to.function(heat, device=device, input_signature=open_specs([1.0]))
    for size, way in [(9, Way.THREADS), (3000, Way.GROUPS), (900_000, Way.LAUNCHES)]:
        u, plain = sample(size), sample(size)
        assert way_taken(function, u) is way
        assert function(u) == pytest.approx(heat(plain))
        np.testing.assert_array_equal(u, plain)


def test_a_long_recurrence_goes_to_the_host_and_says_so(device):
    def smooth(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] / 2

    function = to.function(smooth, device=device, input_signature=open_specs([1.0]))
    for size, way in [(50, Way.THREADS), (900_000, Way.CPU)]:
        x = sample(size)
        assert way_taken(function, x) is way
        expected = scipy.signal.lfilter([1], [1, -0.5], x)
        function(x)
        np.testing.assert_allclose(x, expected, 1e-9, 1e-12)
    assert "runs on the host if it is long" in function.explain()


def test_a_large_element_of_a_map_is_a_work_group(device):
    def relax(row, at):
        v, rounds = row.copy(), 0
        while (v * v).sum() > 1:
            v[0] = v[-1] / 2
            v = v[at] * 0.7 - v.max() / 8
            rounds += 1
        return v, rounds

    rows, at = sample((5, 700)), np.arange(700)[::-1].copy()
    function = to.function(
        lambda rows, at: to.vectorized_map(lambda row: relax(row, at), rows),
        device=device,
        strict=True,
        input_signature=open_specs(rows, at),
    )
    assert way_taken(function, rows, at) is Way.GROUPS
    plain = zip(*(relax(row, at) for row in rows), strict=True)
    for found, expected in zip(function(rows, at), plain, strict=True):
        np.testing.assert_allclose(found, expected, 1e-9)
    at[300] = 700
    with pytest.raises(IndexError, match="index 700"):
        function(rows, at)


def test_a_loop_that_gives_up_on_valid_input_warns(device):
    def largest(x):
        best = -1.0
        for value in x:
            best = max(best, value)
        return best

    with pytest.warns(to.FallbackWarning, match="ran again on the host"):
        assert np.signbit(to.function(largest, device=device)(np.array([-0.0, 0.0] * 500)))


def test_an_array_that_a_loop_passes_through_is_not_changed_under_it(device):
    def program(x, flag):
        y = x * 2
        kept = to.cond(flag[0] > 0, lambda: y, lambda: np.sort(y))
        y = y.copy()
        y[:30] = 0
        return kept, y

    agree_on(program, [(sample(50), np.array([sign])) for sign in (1, -1)], modes=[device])


@pytest.mark.parametrize("seed", slice_of(range(150), 50))
def test_a_random_program(seed, device):
    case = programs.draw_case(random.Random(seed))
    verdict = differential.compare(case, differential.MODES[1 + seed % 4], device)
    assert not verdict.is_fault, f"{verdict.kind}\n{case}\n{verdict.detail}"


@pytest.mark.parametrize("seed", slice_of(range(300), 50))
def test_a_random_nest(seed, device):
    nest = nests.draw_nest(random.Random(seed))
    verdict = loops_differential.compare(nest, device)
    assert not verdict.is_fault, f"{verdict.kind}\n{nest}\n{verdict.detail}"
