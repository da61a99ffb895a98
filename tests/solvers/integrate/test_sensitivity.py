"""Derivatives through `solve_ivp` and `odeint`, against closed forms and finite differences."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp
from support.odes import GROUND, STIFF, event, fall

import traceonce as to

slow = pytest.mark.slow
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
POINT = np.array([0.7, 1.3, 0.2, 2.1])
"""A rate, an initial state, and two times."""


def decay(p, **options):
    return solve_ivp(lambda t, y: -p[0] * t * y, p[2:], p[1:2], **TIGHT, **options)


def exact(p, t):
    return p[1] * np.exp(-p[0] * (t**2 - p[2] ** 2) / 2)


def drop(p, **options):
    return solve_ivp(fall, (p[2], 9), [p[1], 0], events=GROUND, args=(p[0],), **TIGHT, **options)


def landing(p):
    return p[2] + np.sqrt(2 * p[1] / p[0])


def crossings(p):
    level = event(lambda t, y: y[0] - p[2], direction=-1)
    found = solve_ivp(lambda t, y: p[1] * np.cos(p[0] * t), (0, 15), [0], events=level, **TIGHT)
    return found.t_events[0].sum()


def end_of(slope, end, y0=0.0, **options):
    return solve_ivp(slope, (0, end), [y0], **TIGHT, **options).y[0, -1]


def threshold(p):
    return lambda t, y: [p[0] if y[0] < p[1] else 3.0]


def time_at_threshold(p):
    reached = event(lambda t, y: y[0] - p[1], terminal=True)
    return solve_ivp(threshold(p), (0, 9), [0], events=reached, **TIGHT).t[-1]


def since_last_dose(t, period):
    while t > period:
        t = t - period
    return t


def doses_given(t, p):
    count, at = 0.0, 0
    while at < 2 + (t > 9):
        count, at = count + np.floor(t / p[at]), at + 1
    return count


CLOSED_FORMS = {
    "a lag": (
        lambda p: end_of(lambda t, y: (t > p[2]) - p[0] * y, p[3]),
        lambda p: -np.expm1(p[0] * (p[2] - p[3])) / p[0],
    ),
    "a threshold": (
        lambda p: end_of(threshold(p), p[3]),
        lambda p: p[1] + 3 * (p[3] - p[1] / p[0]),
    ),
    "an event at a threshold": (time_at_threshold, lambda p: p[1] / p[0]),
    "a period": (
        lambda p: end_of(lambda t, y: t * (t % p[1] < p[2]), 2, max_step=0.1),
        lambda p: p[2] ** 2 + p[1] * p[2],
    ),
    "a schedule": (
        lambda p: end_of(lambda t, y: np.array([1.0, 3, 2])[np.searchsorted(p[:2], t)] * t, 2),
        lambda p: 4 - p[0] ** 2 + p[1] ** 2 / 2,
    ),
    "switches in a loop": (
        lambda p: end_of(lambda t, y: to.scan(lambda n, at: (n + (t > at), ()), 0.0, p)[0], 3),
        lambda p: np.sum(3 - p),
    ),
    "the test of a while loop": (
        lambda p: end_of(lambda t, y: since_last_dose(t, p[0]), 2, max_step=0.1),
        lambda p: p[0] ** 2 + (2 - 2 * p[0]) ** 2 / 2,
    ),
    "roundings in a while loop": (
        lambda p: end_of(lambda t, y: doses_given(t, p), 2, max_step=0.1),
        lambda p: 6 - 3 * p[0] - p[1],
    ),
    "a kink that stays": (
        lambda p: end_of(lambda t, y: p[0] ** 2 * np.maximum(t - 1, 0), 2),
        lambda p: p[0] ** 2 / 2,
    ),
    "a branch and a long first step": (
        lambda p: end_of(lambda t, y: -p[0] * y if t < 9 else y, 1, p[1], first_step=0.05),
        lambda p: p[1] * np.exp(-p[0]),
    ),
    "the last state": (lambda p: decay(p).y[0, -1], lambda p: exact(p, p[3])),
    "an event": (lambda p: drop(p).t_events[0][0], landing),
    "samples": (lambda p: decay(p, t_eval=p[:2]).y.sum(), lambda p: exact(p, p[:2]).sum()),
    "DOP853": (lambda p: decay(p, method="DOP853", t_eval=[1]).y[0, 0], lambda p: exact(p, 1)),
    "stiff": (lambda p: decay(p, method="BDF").y[0, -1], lambda p: exact(p, p[3])),
    "backwards": (
        lambda p: decay(p[[0, 1, 3, 2]]).y[0, -1],
        lambda p: exact(p[[0, 1, 3, 2]], p[2]),
    ),
    "dense": (lambda p: decay(p, dense_output=True).sol(p[1])[0], lambda p: exact(p, p[1])),
    "dense, in no order": (
        lambda p: decay(p, dense_output=True).sol(p[[1, 3, 0, 1]])[0] @ np.arange(1.0, 5),
        lambda p: exact(p, p[[1, 3, 0, 1]]) @ np.arange(1.0, 5),
    ),
    "samples backwards": (
        lambda p: decay(p[[0, 1, 3, 2]], t_eval=[1.5, 0.5]).y[0] @ np.array([1.0, 3]),
        lambda p: exact(p[[0, 1, 3, 2]], np.array([1.5, 0.5])) @ np.array([1.0, 3]),
    ),
    "the ends": (
        lambda p: decay(p).t[0] * decay(p).t[-1] + drop(p).t[-1],
        lambda p: p[2] * p[3] + landing(p),
    ),
    "the state at an event": (
        lambda p: drop(p).y_events[0][0, 1] + drop(p).y[1, -1],
        lambda p: -2 * np.sqrt(2 * p[0] * p[1]),
    ),
    "several events": (crossings, lambda p: (4 * np.pi - 2 * np.arcsin(p[2] * p[0] / p[1])) / p[0]),
    "odeint": (
        lambda p: odeint(lambda y, t: -p[0] * t * y, p[1], p[2:], **TIGHT)[1, 0],
        lambda p: exact(p, p[3]),
    ),
    "complex": (
        lambda p: (
            solve_ivp(lambda t, y, k: k * y, p[2:], [p[1] + 0j], args=(1j * p[0],), **TIGHT)
            .y[0, -1]
            .imag
        ),
        lambda p: p[1] * np.sin(p[0] * (p[3] - p[2])),
    ),
    "a map": (
        lambda p: to.vmap(lambda k: decay(p * k, t_eval=[1]).y)(np.array([1, 1.2])).sum(),
        lambda p: exact(p, 1) + exact(1.2 * p, 1),
    ),
    "no time": (lambda p: decay(p[[0, 1, 2, 2]]).y[0, -1], lambda p: p[1]),
}
MODES = {
    "reverse": to.grad,
    "forward": lambda f: lambda p: to.jvp(f, (p,), (POINT[::-1],))[1],
    "hessian": to.hessian,
}
RARE_MODES = {
    "reverse twice": lambda f: to.grad(lambda p: to.grad(f)(p) @ POINT),
    "forward twice": lambda f: MODES["forward"](MODES["forward"](f)),
    "laplacian": to.laplacian,
    "mapped gradient": lambda f: lambda p: to.vmap(to.grad(f))(np.stack([p, 1.1 * p])),
}
QUICK = [("the last state", "reverse")]
CASES = [(name, mode) for name in CLOSED_FORMS for mode in ("reverse", "hessian")]
CASES += [(name, mode) for name in ("an event", "samples") for mode in ("forward", *RARE_MODES)]


@pytest.mark.parametrize(
    ("name", "mode"), [pytest.param(*x, marks=() if x in QUICK else slow) for x in CASES]
)
def test_closed_forms(name, mode):
    found, expected = (
        to.function((MODES | RARE_MODES)[mode](each), strict=True, jit_compile=at == 0)(POINT)
        for at, each in enumerate(CLOSED_FORMS[name])
    )
    tolerance = 1e-7 if mode in ("forward", "reverse") else 1e-5
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("method", ["RK45", pytest.param("Radau", marks=slow)])
def test_a_state_at_rest_whose_sensitivity_moves(method):
    def end(p):
        def slope(t, y):
            return [y[1], -25 * y[0], p[1] * np.cos(40 * t)]

        return solve_ivp(slope, (0, 3), [p[0], 0, 0], method, [3], rtol=1e-7, atol=1e-9).y[:, 0]

    expected = [[np.cos(15), 0], [-5 * np.sin(15), 0], [0, np.sin(120) / 40]]
    np.testing.assert_allclose(to.jacobian(end)(np.zeros(2)), expected, 1e-5, 1e-7)


@slow
def test_rejected_steps_that_make_nan_do_no_harm():
    def left(k):
        options = {"first_step": 1.9, "t_eval": [1.9], **TIGHT}
        return solve_ivp(lambda t, y: -k * np.sqrt(y), (0, 1.9), [1], **options).y[0, 0]

    assert to.grad(left)(1.0) == pytest.approx(-1.9 * 0.05, 1e-6)


@slow
@pytest.mark.parametrize("name", STIFF)
def test_stiff_sensitivities(name):
    fun, times, y0, parameter = STIFF[name]

    def run(factor, rtol):
        options = {"args": (factor * parameter,), "rtol": rtol, "atol": rtol / 1e4}
        return solve_ivp(fun, (0, times[-1]), y0, "LSODA", times, **options).y

    expected = (run(1 + 1e-4, 1e-12) - run(1 - 1e-4, 1e-12)) / 2e-4
    slope = to.function(lambda rtol: to.jvp(lambda x: run(x, rtol), (1.0,), (1.0,))[1])
    for rtol in (1e-3, 1e-6):
        np.testing.assert_allclose(slope(rtol), expected, 30 * rtol, 3 * rtol * abs(expected).max())


@slow
def test_a_large_system_by_all_its_parameters():
    rates = np.geomspace(0.1, 1e5, 20)
    found = to.grad(lambda k: odeint(lambda y, t: -k * y, np.ones(20), [0, 2.0])[1].sum())(rates)
    np.testing.assert_allclose(found, -2 * np.exp(-2 * rates), atol=1e-6)


@slow
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_small_jacobian_with_a_zero_column_and_no_absolute_tolerance(method):
    def end(p):
        return solve_ivp(lambda t, y: -p[0] * y, (0, 2), p[1:2], method, [2], rtol=1e-8, atol=0).y

    found = to.jacobian(end)(POINT)[0, 0]
    np.testing.assert_allclose(found, np.exp(-1.4) * np.array([-2.6, 1, 0, 0]), 1e-6)


@slow
@pytest.mark.parametrize("times", [None, [1.0]])
def test_a_failure_has_no_derivative_and_spares_the_other_elements(times):
    def end(y0):
        return solve_ivp(lambda t, y: y**2, (0, 1), [y0], t_eval=times, **TIGHT).y[0, -1]

    found = to.vmap(to.grad(end))(np.array([0.5, 2.0, -1.0]))
    np.testing.assert_allclose(found, [4, np.nan, 0.25], 1e-6)


@slow
def test_a_failure_spoils_the_derivative_by_what_is_not_read_at_the_start():
    def end(k):
        return end_of(lambda t, y: y**2 + np.maximum(k * (t - 0.1), 0), 1, 2.0)

    assert np.isnan(to.grad(end)(1.0))


@slow
def test_coincident_switches_have_a_derivative_only_if_they_move_together():
    def end(first, second):
        return end_of(lambda t, y: 1.0 * (t < first) + 2.0 * (2 * t < 2 * second), 1)

    assert np.isnan(to.grad(lambda p: end(*p))(np.full(2, 0.5))).all()
    assert to.grad(lambda p: end(p, p))(0.5) == pytest.approx(3)


@slow
@pytest.mark.parametrize("excess", [lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, x, 0)])
def test_a_moving_kink_has_the_right_second_derivative_or_none(excess):
    def end(p):
        return end_of(lambda t, y: 1 + excess(y - p), 2)  # It is p - 1 + exp(2 - p).

    assert to.grad(end)(0.5) == pytest.approx(1 - np.exp(1.5))
    assert np.isnan(second := to.hessian(end)(0.5)) or second == pytest.approx(np.exp(1.5))


@slow
def test_a_signed_square_is_no_kink():
    second = to.hessian(lambda p: end_of(lambda t, y: (t - p) * abs(t - p), 2))(0.7)
    assert second == pytest.approx(1.2, 1e-3)


@slow
def test_a_small_problem_follows_a_kink_to_the_second_order():
    def end(p):
        return end_of(lambda t, y: 1 + np.maximum(y - p, 0), 2, t_eval=[2.0])

    assert to.hessian(end)(0.5) == pytest.approx(np.exp(1.5))


@slow
def test_switches_that_part_in_a_while_loop_have_no_derivative():
    slopes = to.grad(lambda p: end_of(lambda t, y: doses_given(t, p), 1))(np.full(3, 0.6))
    assert np.isnan(slopes[:2]).all()


@slow
def test_an_iteration_in_the_function_is_no_jump():
    def root(x):
        guess = 1.0 + x
        while abs(guess * guess - x) > 1e-13:
            guess = (guess + x / guess) / 2
        return guess

    slope = to.grad(lambda k: end_of(lambda t, y: k * root(y[0]), 2, 1.0))(3.0)
    assert slope == pytest.approx(8)


@slow
def test_extrapolation_has_no_derivative():
    assert np.isnan(to.grad(lambda p: decay(p, dense_output=True).sol(3.0)[0])(POINT)[0])


@slow
def test_a_loaded_function_has_derivatives_in_a_new_process(tmp_path):
    def both(p):
        return drop(p).t_events[0][0] + quad(lambda x: p[0] * x, 0, p[3])[0]

    spec = [to.TensorSpec((4,), np.float64)]
    to.save(to.function(both, input_signature=spec), path := tmp_path / "f.tonce")
    script = (
        f"import numpy as np, traceonce as to; f = to.load({str(path)!r}); "
        f"p = np.array({POINT.tolist()}); print(f(p), *to.grad(f)(p))"
    )
    found = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    value, slopes = to.value_and_grad(lambda p: landing(p) + p[0] * p[3] ** 2 / 2)(POINT)
    np.testing.assert_allclose(np.array(found, float), [value, *slopes], 1e-7)
