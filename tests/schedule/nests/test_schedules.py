"""Each kind of loop gets the schedule that it should, and says so."""

import numpy as np
import pytest
from support.loop_nests import NESTS, arguments, correlate, product_by_rows, recurrence

import traceonce as to


@pytest.mark.parametrize("program", NESTS, ids=lambda program: program.__name__)
def test_the_schedule_says(program):
    a, x, k = arguments(400)
    schedule = to.function(program).get_concrete_function(a, x, np.int64(k)).schedule
    assert [phrase for phrase in NESTS[program] if phrase not in schedule] == [], schedule
    assert schedule.count("copy of an array") == 0


def test_a_profile_gives_the_reasons():
    profile = to.profile(to.function(recurrence), *arguments(100))
    line = recurrence.__code__.co_firstlineno + 3
    reason = f"serial: line {line} may write an element that line {line} reads in another iteration"
    assert any(reason in loop for kernel in profile.kernels for loop in kernel.loops)
    assert reason in repr(profile)


def test_array_code_has_a_schedule_too():
    concrete = to.function(lambda a: np.tanh(a).sum(1)).get_concrete_function(np.ones((900, 700)))
    assert "loop over 900  # threads" in concrete.schedule
    assert "reduce over 700  # vectors of" in concrete.schedule


def gradient(program):
    return to.function(to.grad(lambda a, x: (program(a, x, 1) ** 2).sum()))


@pytest.mark.parametrize("program", [correlate, product_by_rows])
def test_a_gradient_is_scheduled_as_well(program):
    a, x, _ = arguments(200)
    schedule = gradient(program).get_concrete_function(a, x).schedule
    assert "# serial" not in schedule
    assert "copy of an array" not in schedule


@pytest.mark.parametrize("program", [correlate, product_by_rows])
@pytest.mark.parametrize("n", [2, 31])
def test_a_gradient_matches_finite_differences(program, n):
    a, x, _ = arguments(n)
    direction = np.random.default_rng(0).normal(size=a.shape)
    above, below = ((program(a + h * direction, x, 1) ** 2).sum() for h in (1e-5, -1e-5))
    slope = (gradient(program)(a, x) * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-6, abs=1e-6)
