"""`solve_ivp` and `odeint` give what SciPy gives."""

import math
import re
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from support.odes import GROUND, STIFF, event, fall, lotka_volterra
from support.oracle import agree, agree_on, assert_same

import traceonce as to
from traceonce._backends.llvm.target import host

slow = pytest.mark.slow
START, TIMES = np.array([1.0, 2.0]), np.linspace(0, 3, 7)
RISES = event(lambda t, y: y[0] - 2, direction=1)
THIRD = event(lambda t, y: y[1] - 1.5, terminal=3)


def fields(result):
    events = result.t_events, result["y_events"]
    return result.t, result.y, events, result.nfev, result.status, result.success, result.message


def solved(y0, span=(0, 3), fun=lotka_volterra, **options):
    return fields(solve_ivp(fun, span, y0, **options))


def dense(y0, span=(0, 3), **options):
    sol = solve_ivp(lotka_volterra, span, y0, dense_output=True, **options).sol
    return sol(1.25), sol([2.5, -0.01, 1.0, 3.01]), sol.t_min, sol.t_max, sol.ts


def switched(t, y):
    if t < 1:
        return -y
    return math.cos(t) * y


SAME_STEPS = {
    "steps": solved,
    "samples": lambda y0: solved(y0, t_eval=TIMES, args=(y0[1], 1.0), method="RK23"),
    "events": lambda y0: solved(y0, (0, 20), events=[RISES, THIRD], t_eval=TIMES * 6),
}
MORE_SAME_STEPS = {
    "DOP853": lambda y0: solved(y0, method=scipy.integrate.DOP853, t_eval=TIMES, rtol=1e-8),
    "backwards": lambda y0: solved(y0, (y0[1] + 1, 0), t_eval=TIMES[::-1], events=RISES),
    "steps to an event": lambda y0: solved(y0, (0, np.inf), events=(THIRD, RISES)),
    "dense": dense,
    "dense backwards": lambda y0: dense(y0, (3, 0), method="DOP853", t_eval=[1]),
    "step bounds": lambda y0: solved(y0, first_step=0.01, max_step=y0[0] / 8, atol=[1e-3, 1e-9]),
    "no time": lambda y0: solved(y0, (1, 1)),
    "no state": lambda y0: solved(y0[:0], fun=lambda t, y: y)[1].shape[0] + y0,
    "at rest": lambda y0: solved(0 * y0),
    "complex": lambda y0: solved(y0 * (1 + 1j), fun=lambda t, y: 1j * y[::-1], t_eval=TIMES),
    "vectorized": lambda y0: solved(y0, fun=lambda t, y: np.vstack([y[1], -y[0]]), vectorized=True),
    "a branch": lambda y0: solved(y0, fun=switched),
    "a scalar slope": lambda y0: solved(y0.astype(int), fun=lambda t, y: t),
    "only a closure": lambda y0: solved([1], fun=lambda t, y: -y0[1] * y),
    "large": lambda y0: solved(np.arange(40) * y0[1], fun=lambda t, y: np.roll(y, 1) - y),
    "steps that make NaN": lambda y0: solved(
        y0, (0, 1.99), lambda t, y: -np.sqrt(y), first_step=1.99
    ),
    "blows up": lambda y0: solved(y0, fun=lambda t, y: y**2, t_eval=TIMES / 4)[:3],
    "the last state": lambda y0: solve_ivp(lotka_volterra, (0, 3), y0).y[:, -1],
}


@pytest.mark.parametrize(
    "name", [*SAME_STEPS, *(pytest.param(name, marks=slow) for name in MORE_SAME_STEPS)]
)
def test_explicit_methods_take_scipys_steps(name):
    agree((SAME_STEPS | MORE_SAME_STEPS)[name], START, rtol=1e-7, atol=1e-9)


@slow
@pytest.mark.parametrize("fun", [lotka_volterra, lambda t, y: -y * y[::-1]])
def test_open_sizes(fun):
    def both(y0, times):
        found = solve_ivp(fun, (0, 3), y0, "BDF", times, rtol=1e-9, atol=1e-9).y
        return (
            solve_ivp(fun, (0, 3), y0, t_eval=times).y,
            found,
            odeint(fun, y0, times, tfirst=True),
        )

    agree_on(both, [(START, TIMES), (START, TIMES[:2])], open_sizes=True, rtol=1e-5, atol=1e-5)


@slow
def test_the_result_is_scipys_own():
    def run(y0):
        never = event(lambda t, y, gravity: 1.0)
        return solve_ivp(fall, (0, 9), y0, events=[GROUND, never], args=(9.8,), dense_output=True)

    found, expected = to.function(run, strict=True)(START), run(START)
    assert (type(found), type(found.sol)) == (type(expected), type(expected.sol))
    assert found.keys() == expected.keys()
    assert_same(fields(found), fields(expected), 1e-9, 1e-9)
    assert_same(
        [found.sol(0.3), found.sol(TIMES / 5)], [expected.sol(0.3), expected.sol(TIMES / 5)]
    )


@pytest.mark.parametrize(
    "name", ["robertson", *(pytest.param(name, marks=slow) for name in ("van der pol", "hires"))]
)
def test_stiff_problems(name):
    fun, times, y0, parameter = STIFF[name]

    def run(parameter, rtol, method):
        span = (0, times[-1])
        return solve_ivp(
            fun, span, y0, method, times, args=(parameter,), rtol=rtol, atol=rtol / 1e4
        )

    expected, compiled = run(parameter, 1e-11, "LSODA").y, to.function(run, strict=True)
    for rtol in (1e-3, 1e-6, 1e-8):
        found = compiled(parameter, rtol, "Radau")
        np.testing.assert_allclose(found.y, expected, 10 * rtol, rtol / 1e3)
        assert found.success and 0 < found.nlu < 30 * rtol**-0.25


HARD = {
    "a jump in the forcing": (lambda t, y: 1.0 * (t > 1.1), lambda t: np.maximum(t - 1.1, 0)),
    "stiff and smooth": (
        lambda t, y: 1e7 * (np.sin(5 * t) - y) + 5 * np.cos(5 * t),
        lambda t: np.sin(5 * t),
    ),
    "an infinite Jacobian": (lambda t, y: np.sqrt(y) + t, lambda t: t**2),
}


@slow
@pytest.mark.parametrize("name", HARD)
def test_the_stiff_method_is_accurate_between_steps(name):
    (fun, exact), times = HARD[name], np.linspace(0, 3, 100)
    run = to.function(lambda y0: solve_ivp(fun, (0, 3), y0, "BDF", times, rtol=1e-7, atol=1e-7).y)
    np.testing.assert_allclose(run(np.zeros(1))[0], exact(times), 1e-5, 1e-5)


@slow
def test_lsoda_factorizes_a_large_system_only_if_it_is_stiff():
    mode = np.sin(np.pi * np.arange(1, 41) / 41)

    @to.function(strict=True)
    def heat(rate):
        def slope(t, y):
            return rate * np.diff(y, 2, prepend=0, append=0)

        return solve_ivp(slope, (0, 3), mode, "LSODA", TIMES, rtol=1e-7, atol=1e-9)

    for rate in (1.0, 1e5):
        exact = np.outer(mode, np.exp(-4 * rate * np.sin(np.pi / 82) ** 2 * TIMES))
        np.testing.assert_allclose((found := heat(rate)).y, exact, atol=1e-6)
        assert (found.nlu > 0) == (rate > 1) and found.nfev < 20_000


ODEINT = {
    "args": lambda y0: odeint(lambda y, t, k: lotka_volterra(t, y, k), y0, TIMES, (y0[1],)),
    "repeated times": lambda y0: odeint(lotka_volterra, y0, [2, 2, 1, 1, 0], tfirst=True),
    "a scalar": lambda y0: odeint(lambda y, t: -y[0], y0[1], TIMES, h0=0.01, hmax=0.5, mxstep=900),
    "one time": lambda y0: odeint(lambda y, t: -y, y0, [1.0], rtol=1e-9, atol=[1e-9, 1e-8]),
}


@pytest.mark.parametrize("name", ["args", *(pytest.param(x, marks=slow) for x in [*ODEINT][1:])])
def test_odeint(name):
    agree(ODEINT[name], START, rtol=1e-6, atol=1e-6, modes=["compiled"])


@slow
@pytest.mark.parametrize("fun", [lambda y, t: y**2, lambda y, t: -np.sign(y)])
def test_odeint_warns_when_it_fails(fun):
    with pytest.warns(ODEintWarning):
        found = to.function(lambda y0: odeint(fun, y0, [0, 0.5, 1e3]), strict=True)(1.0)
    assert np.isfinite(found[:2]).all() and np.isnan(found[2])


def positive(t, y):
    if y[0] < 0:
        raise ArithmeticError("it went negative")
    return [-1, 0]


ERRORS = {
    ValueError: [
        lambda y0: solved(y0, t_eval=y0 * 2),
        lambda y0: solved(y0, t_eval=y0[::-1]),
        lambda y0: solved(y0, t_eval=y0[None]),
        lambda y0: solved(y0 / 0),
        lambda y0: solved(y0[None]),
        lambda y0: solved(y0 * 1j, method="Radau"),
        lambda y0: solved(y0, method="Euler"),
        lambda y0: solved(y0, atol=-y0),
        lambda y0: solved(y0, atol=np.ones(3)),
        lambda y0: solved(y0, max_step=0),
        lambda y0: solved(y0, first_step=4),
        lambda y0: solved(y0, fun=lambda t, y: [1, 2, 3]),
        lambda y0: solved(y0, events=event(lambda t, y: t, terminal=1.5)),
        lambda y0: odeint(lambda y, t: y, y0, [0, 2, 1]),
    ],
    TypeError: [lambda y0: solved(y0, args=1.0)],
    RuntimeError: [lambda y0: odeint(lambda y, t: 1.0, y0, TIMES)],
    ArithmeticError: [lambda y0: solved(y0, fun=positive)],
}


@slow
@pytest.mark.parametrize(("kind", "program"), [(k, x) for k in ERRORS for x in ERRORS[k]])
def test_errors(kind, program):
    agree(program, START, raises=kind)


def counted(y0):
    calls = 0

    def slope(t, y):
        nonlocal calls
        calls += 1
        return -y

    return solved(y0, fun=slope), calls


def clipped(t, y):
    y[0] = 0
    return -y


REFUSED = {
    "over 200 states": lambda y0: odeint(lambda y, t: -y, y0.repeat(101), TIMES, ml=0, mu=0),
    "`min_step`": lambda y0: solved(y0, method="LSODA", min_step=1e-9),
    "'tcrit'": lambda y0: odeint(lambda y, t: -y, y0, TIMES, tcrit=[1.0]),
    "changes something outside": counted,
    "writes to its state": lambda y0: solved(y0.copy(), fun=clipped),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_is_not_honoured_is_left_to_scipy(reason):
    with pytest.warns(to.FallbackWarning, match=re.escape(reason)):
        assert_same(to.function(REFUSED[reason])(START), REFUSED[reason](START))


def stiffly(y0, **options):
    return solve_ivp(lotka_volterra, (0, 3), y0, t_eval=TIMES, rtol=1e-8, atol=1e-10, **options).y


def rough(t, y):
    return [[1.5 - y[1], 0], [0, y[0] - 3]]


HINTED = {
    "approximate": lambda y0: stiffly(y0, method="Radau", jac=rough),
    "constant": lambda y0: stiffly(y0, method="BDF", jac=-np.eye(2)),
    "sparse": lambda y0: stiffly(y0, method="BDF", jac=lambda t, y: scipy.sparse.diags_array(y)),
    "a pattern": lambda y0: stiffly(y0, method="Radau", jac_sparsity=np.ones((2, 2))),
    "a band": lambda y0: stiffly(y0, method="LSODA", lband=1, uband=1, min_step=0.0),
    "Dfun": lambda y0: odeint(lotka_volterra, y0, TIMES, Dfun=rough, tfirst=True),
}


@slow
@pytest.mark.parametrize("name", HINTED)
def test_a_jacobian_of_any_quality_gives_the_same_solution(name):
    assert_same(
        to.function(HINTED[name], strict=True)(START),
        stiffly(START).T if name == "Dfun" else stiffly(START),
        1e-5,
        1e-5,
    )


@slow
def test_a_jacobian_of_the_wrong_shape_raises_and_a_needless_one_warns():
    with (
        pytest.raises(ValueError, match="`jac` is expected"),
        warnings.catch_warnings(action="ignore"),
    ):
        to.function(lambda y0: stiffly(y0, method="BDF", jac=np.eye(3)))(START)
    with pytest.warns(UserWarning, match="no effect for a chosen solver: `jac`"):
        to.function(lambda y0: stiffly(y0, jac=rough), strict=True)(START)


@slow
def test_an_events_settings_are_guarded():
    crossing = event(lambda t, y: y[0] - 2, direction=1, terminal=False)
    run = to.function(program := lambda y0: solved(y0, (0, 9), events=crossing), strict=True)
    for settings in ({}, {"direction": -1}, {"terminal": True}):
        event(crossing, **settings)
        assert_same(run(START), program(START), 1e-7, 1e-9)


def test_each_element_of_a_map_takes_its_own_steps_and_may_fail():
    def one(y0):
        found = solve_ivp(lambda t, y: [y[0] ** 2, np.cos(t)], (0, 3), y0, t_eval=TIMES)
        return found.y, found.status, found.nfev

    starts = np.stack([np.linspace(-2, 0.3, 37), np.ones(37)], axis=1)
    starts[5, 0] = 0.8
    mapped = to.function(to.vmap(one), strict=True)
    for start, y, status, count in zip(starts, *mapped(starts), strict=True):
        expected = one(start)
        reached = expected[0].shape[1]
        np.testing.assert_allclose(y[:, :reached], expected[0], 1e-9)
        assert status == expected[1] and np.isnan(y[:, reached:]).all()
        assert count == expected[2] or status == -1


@slow
@pytest.mark.parametrize("times", [None, TIMES, np.linspace(0, 3, 200)])
def test_an_ensemble_runs_on_vector_lanes(times):
    def one(y0):
        found = solve_ivp(lotka_volterra, (0, 3), y0, t_eval=times).y
        return found[:, -1] if times is None else found

    starts = np.random.default_rng(0).uniform(0.5, 3, (100, 2))
    mapped = to.function(to.vmap(one), strict=True)
    np.testing.assert_allclose(mapped(starts), list(map(one, starts)), 1e-8)
    if np.size(times) < 200 or host().vector_bits == 512:  # Few lanes do not repay many samples.
        assert "each lane runs it" in mapped.get_concrete_function(starts).schedule


@slow
def test_events_in_a_map():
    def landing(y0):
        return solve_ivp(fall, (0, 9), y0, events=GROUND, args=(2.0,)).t_events[0][0]

    heights = np.linspace(1, 9, 20)
    found = to.vmap(landing)(np.stack([heights, 0 * heights], axis=1))
    np.testing.assert_allclose(found, np.sqrt(heights))


@slow
@pytest.mark.parametrize("is_formatted", [False, True])
def test_the_message_of_a_failure_can_be_raised(is_formatted):
    @to.function(strict=True)
    def end(y0):
        found = solve_ivp(lambda t, y: y**2, (0, 1), [y0])
        if not found.success:
            raise RuntimeError(f"failed: {found.message}" if is_formatted else found.message)
        return found.y[0, -1]

    assert end(0.5) == pytest.approx(1, 1e-3)
    with pytest.raises(RuntimeError, match="Required step size is less than spacing"):
        end(2.0)


@slow
def test_a_loop_of_solves():
    def bounces(y0):
        t, y = 0.0, y0
        for _ in range(50):
            found = solve_ivp(fall, (t, t + 9), y, events=GROUND, args=(9.8,))
            if not found.success:
                raise RuntimeError(found.message)
            t, y = found.t[-1], np.array([0.1, -0.9 * found.y[1, -1]])
        return t, y

    agree(bounces, START, rtol=1e-8, modes=["compiled"])


@slow
def test_a_tolerance_that_is_too_small_warns():
    run = to.function(lambda rtol: solve_ivp(lambda t, y: -y, (0, 1), [1], rtol=rtol, atol=0).y)
    with pytest.warns(UserWarning, match="`rtol` is too small"):
        assert run(1e-20)[0, -1] == pytest.approx(np.exp(-1), 1e-12)
