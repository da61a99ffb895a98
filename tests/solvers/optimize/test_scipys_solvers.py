import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from support.oracle import assert_same
from support.solvers import assert_derivatives, assert_like_scipy, raised

import traceonce as to

SLOW = pytest.mark.slow
TIMES = np.linspace(0, 2, 7)
DATA = np.array([2.1, 1.4, 1.1, 0.6, 0.6, 0.2, 0.3])
BOX = [(0, 0.5), (None, None)]
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def equations(x, a):
    return [x[0] * x[0] + x[1] - a, x[0] - 2 * x[1] * x[1] * x[1]]


def slopes(x, a):
    return np.array([[2 * x[0], 1], [1, -6 * x[1] * x[1]]])


def bowl(x, a):
    u, v = x[0] - a, x[1] - x[0] * x[0]
    return u * u + v * v + a * x[1] * x[1]


def bowl_slopes(x, a):
    v = x[1] - x[0] * x[0]
    return np.array([2 * (x[0] - a) - 4 * v * x[0], 2 * v + 2 * a * x[1]])


def bowl_curvatures(x, a):
    return np.array([[2 - 4 * x[1] + 12 * x[0] * x[0], -4 * x[0]], [-4 * x[0], 2 + 2 * a]])


def decay(t, height, rate):
    return height / (1 + rate * t)


def decay_slopes(t, height, rate):
    return np.stack([1 / (1 + rate * t), -height * t / (1 + rate * t) ** 2], axis=1)


def misses(p, a):
    return decay(TIMES, *p) - DATA - a * TIMES / 9


def minimum(method, **options):
    return lambda a: optimize.minimize(bowl, [0, 0], a, method, **options)


def constrained(a, **options):
    constraints = [
        {"type": "ineq", "fun": lambda x: [a / 4 - x @ x, 9 - x[0]]},
        {"type": "eq", "fun": lambda x, b: x[0] - b * x[1], "args": (2 * a,)},
    ]
    return optimize.minimize(bowl, [0.1, 0.1], (a,), constraints=constraints, **options)


def fit(a, **options):
    return optimize.curve_fit(decay, TIMES, DATA + a * TIMES / 9, **options)


def slow(cases):
    return [pytest.param(case, id=name, marks=SLOW) for name, case in cases.items()]


def quick(cases):
    return [pytest.param(case, id=name) for name, case in cases.items()]


# The objectives use only + - * /, so SciPy sees the same bits and takes the same steps.
CALLS = quick(
    {
        "fsolve": lambda a: optimize.fsolve(equations, [1, 1], a, full_output=True),
        "lm": lambda a: optimize.root(equations, [1, 1], (a,), "lm", slopes),
        "bfgs": minimum(None),
        "l-bfgs-b": lambda a: optimize.minimize(bowl, [0, 0], a, bounds=[(0, a / 4), (None, 9)]),
        "slsqp": constrained,
        "trf": lambda a: optimize.least_squares(misses, [1, 1], args=(a,)),
        "curve_fit": lambda a: fit(a, full_output=True),
    }
) + slow(
    {
        "a number": lambda a: optimize.fsolve(lambda x: x * x - a, 1, xtol=a / 1e4),
        "a scalar equation": lambda a: optimize.root(lambda x: x[0] * x[0] - a, 1.0),
        "fprime": lambda a: optimize.fsolve(equations, np.ones((2, 1)), a, slopes, True),
        "joint": lambda a: optimize.root(lambda x: (equations(x, a), slopes(x, a)), [1, 1], jac=1),
        "singular lm": lambda a: optimize.root(lambda x: [x[0] - a, x[0]], [1, 1], method="lm"),
        "broyden": lambda a: optimize.root(equations, [1, 1], a, "broyden1", tol=1e-9),
        "krylov": lambda a: optimize.root(equations, [1, 1], a, "krylov"),
        "df-sane": lambda a: optimize.root(equations, [1, 1], a, "df-sane"),
        **{name: minimum(name) for name in ("CG", "COBYLA")},
        **{name: minimum(name, bounds=BOX) for name in ("Nelder-Mead", "Powell", "TNC", "COBYQA")},
        **{
            name: minimum(name, jac=bowl_slopes, hess=bowl_curvatures)
            for name in ("Newton-CG", "dogleg", "trust-exact", "trust-krylov")
        },
        "hessp": minimum("trust-ncg", jac=bowl_slopes, hessp=lambda x, p, a: 3 * p),
        "jac=True": lambda a: optimize.minimize(
            lambda x: (bowl(x, a), bowl_slopes(x, a)), np.zeros(2), jac=True, method="L-BFGS-B"
        ),
        "a fixed unknown": lambda a: minimum(None, bounds=[(1, 1), (0, 9)])(a).hess_inv,
        "Bounds": lambda a: optimize.minimize(bowl, [0, 0], a, bounds=optimize.Bounds(0, 0.5)),
        "ignored bounds": minimum("BFGS", bounds=BOX),
        "one unknown": lambda a: optimize.minimize(lambda x: (x - a) * (x - a), 0),
        "a Python float": lambda a: optimize.minimize(lambda x: float(bowl(x, a)), [0, 0]),
        "constraints for cobyla": lambda a: optimize.minimize(
            bowl, [0, 0], a, "COBYLA", constraints={"type": "ineq", "fun": lambda x: -x[0]}
        ),
        "robust": lambda a: optimize.least_squares(
            misses, [1, 0.5], "3-point", (0, [9, a]), loss="huber", f_scale=0.1, kwargs={"a": a}
        ),
        "least lm": lambda a: optimize.least_squares(misses, [1, 1], method="lm", args=(a,)),
        "dogbox": lambda a: optimize.least_squares(
            misses, [1, 1], lambda p, a: decay_slopes(TIMES, *p), method="dogbox", args=[a]
        ),
        "bounded fit": lambda a: fit(a, bounds=(0, [9, a]), sigma=1 + TIMES, full_output=True),
        "fit with jac": lambda a: fit(a, p0=(2, a), jac=decay_slopes, absolute_sigma=True),
        "two predictors": lambda a: optimize.curve_fit(
            lambda t, u, v: u * t[0] + v * t[1], (TIMES, TIMES * TIMES), a * DATA
        ),
    }
)


@pytest.mark.parametrize("call", CALLS)
def test_results_are_scipys(call):
    assert not any(raised(assert_like_scipy(call, 1.3, 2.0, tolerance=1e-6)))


def picky(x, a):
    if x[0] > 1:
        raise ZeroDivisionError("too far")
    return bowl(x, a)


@pytest.mark.parametrize(
    "call",
    quick(
        {
            "a warning": lambda a: optimize.fsolve(lambda x: x * x + a, 1),
            "an exception": lambda a: fit(a, maxfev=3),
            "the objective's own": lambda a: optimize.minimize(picky, [0, 0], a),
        }
    )
    + slow(
        {
            "a message": minimum("CG", options={"maxiter": 1}),
            "not finite": lambda a: fit(a * np.inf),
            "no covariance": lambda a: optimize.curve_fit(lambda t, u, v: u * t, TIMES, a * DATA),
            "out of bounds": lambda a: optimize.least_squares(
                misses, [a, a], bounds=(0, 1), args=[a]
            ),
            "an unknown method": minimum("steepest"),
            "an unknown option": minimum("BFGS", options={"speed": 3}),
        }
    ),
)
def test_failures_are_scipys(call):
    assert_like_scipy(call, 3.0, tolerance=1e-6)


def test_a_message_can_be_raised():
    def solution(a):
        found = optimize.root(lambda x: x * x - a, 1.0)
        if not found.success:
            raise RuntimeError(found.message)
        return found.x

    assert raised(assert_like_scipy(solution, 2.0, -2.0, jit_compile=True)) == [
        None,
        "RuntimeError",
    ]


def summary(found, *names):
    return sum(np.sum(np.sin(found[name])) for name in names)


def precise(method, **options):
    def solution(a):
        found = optimize.minimize(bowl, [0, 0], a, method, bowl_slopes, tol=1e-13, **options)
        return summary(found, "x", "fun", "jac")

    return solution


def precise_fit(a, **options):
    return summary(fit(a, jac=decay_slopes, **TIGHT, **options), 0, 1)


def valley(x, a):
    return (x - a) ** 2 + np.exp(x)


def precise_squares(a, *names, **options):
    found = optimize.least_squares(misses, [1, 0.3], "3-point", args=[a], **TIGHT, **options)
    return summary(found, "x", "cost", "fun", "grad", *names)


@pytest.mark.parametrize(
    "solution",
    quick(
        {
            "fsolve": lambda a: optimize.fsolve(equations, [1, 1], a, xtol=1e-13)[0],
            "an active bound": lambda a: precise("L-BFGS-B", bounds=[(0, a / 4), (0, 9)])(a),
        }
    )
    + slow(
        {
            "root": lambda a: summary(optimize.root(equations, [1, 1], a, tol=1e-13), "x", "fun"),
            "lm": lambda a: summary(optimize.root(misses, [1, 1], a, "lm", options=TIGHT), "fun"),
            "leastsq": lambda a: optimize.leastsq(misses, [1, 0.3], a, **TIGHT)[0].sum(),
            "a scalar": lambda a: summary(optimize.minimize_scalar(valley, args=a), "x", "fun"),
            "a scalar at a bound": lambda a: summary(
                optimize.minimize_scalar(valley, None, (a, 9), (a,), options={"xatol": 1e-10}),
                "x",
                "fun",
            ),
            "newton-cg": precise("Newton-CG", hess=bowl_curvatures),
            "idle bounds": precise("L-BFGS-B", bounds=[(0, 9), (0, 9)]),
            "constraints": lambda a: summary(
                constrained(a, jac=bowl_slopes, tol=1e-14), "x", "fun"
            ),
            "least squares": lambda a: precise_squares(a, "jac"),
            "a bound for trf": lambda a: precise_squares(a, "jac", bounds=(0, [9, a / 3])),
            **{
                loss: lambda a, loss=loss: precise_squares(a, loss=loss, f_scale=a / 10)
                for loss in ("soft_l1", "huber", "cauchy", "arctan")
            },
            "curve_fit": lambda a: precise_fit(a, sigma=1 + a * TIMES),
            "correlated": lambda a: precise_fit(a, sigma=np.eye(7) + a / 9, absolute_sigma=True),
        }
    ),
)
def test_derivatives(solution):
    assert_derivatives(solution, 1.3, step=1e-2, tolerance=1e-3)


def test_an_optimum_near_a_bound_is_not_held_by_it():
    def solution(a):
        scaled = optimize.least_squares(lambda x: 1e9 * x - a, 1e-9, lambda x: [[1e9]], (0, 1))
        return 1e9 * scaled.x[0]

    assert np.isclose(to.function(to.grad(solution), jit_compile=False)(3.0), 1)


@pytest.mark.parametrize(
    "solution",
    quick({"a failure": lambda a: minimum("CG", options={"maxiter": 1})(a).fun})
    + slow(
        {
            "a kink": lambda a: optimize.minimize(
                lambda x: abs(x[0] - a) + a * x[0] ** 2 / 9, [0], method="Nelder-Mead"
            ).x[0],
            "a valley": lambda a: optimize.minimize(lambda x: (x.sum() - a) ** 2, [0, 0]).x[0],
        }
    ),
)
def test_no_plausible_derivative(solution):
    assert np.isnan(to.function(to.grad(solution), jit_compile=False)(1.3))


def through_python(a):
    def cost(x):
        return to.numpy_function(bowl, [x, a], float)

    return optimize.minimize(cost, [0, 0]).x[0]


@pytest.mark.parametrize("field", [lambda a: minimum("BFGS")(a).hess_inv[0, 0], through_python])
def test_a_derivative_that_is_not_provided_raises(field):
    assert_like_scipy(field, 1.3, tolerance=1e-6)
    for derivative in (to.grad(field), lambda a: to.jvp(field, (a,), (1.0,))):
        with pytest.raises(to.TraceError, match="minimize has no derivative"):
            derivative(1.3)


def test_a_failure_in_a_map_leaves_the_other_elements_right():
    def height(a):
        try:
            return optimize.curve_fit(lambda t, h: h * decay(t, 1, 1), TIMES, a * DATA)[0][0]
        except ValueError:
            return np.float64(-1)

    heights, a = to.vmap(height), np.array([1.0, np.nan, 3.0])
    found, slopes = to.function(lambda a: (heights(a), to.grad(lambda a: heights(a).sum())(a)))(a)
    assert_same(found, np.array([height(1.0), -1, height(3.0)]), 1e-6)
    assert_same(slopes, np.array([found[0], 0, found[0]]), 1e-6)


@SLOW
def test_whole_results_through_maps_and_loops():
    a = np.linspace(1, 2, 40)
    found = to.vmap(minimum(None, bounds=BOX))(a)
    assert isinstance(found, optimize.OptimizeResult) and found.message.shape == (40,)
    assert_same(found.x[-1], minimum(None, bounds=BOX)(2.0).x, 1e-6)

    def repeated(a):
        for _ in range(int(a * 3)):
            a = optimize.fsolve(equations, [1, 1], a, xtol=1e-13)[0] + 1
        return a

    assert_derivatives(repeated, 1.5)


def test_open_sizes_and_a_pickle():
    def rate(y):
        times = np.arange(len(y)) / 3
        found = optimize.minimize(lambda x: np.sum((x - y[y > 0.5].sum() * y) ** 2), y)
        return optimize.curve_fit(decay, times, y)[0], found.x

    signature = [to.TensorSpec([None], float)]
    assert_like_scipy(rate, DATA, DATA[:4], input_signature=signature, tolerance=1e-5)
    concrete = to.function(
        rate, input_signature=signature, jit_compile=False
    ).get_concrete_function()
    assert_same(pickle.loads(pickle.dumps(concrete))(DATA), rate(DATA), 1e-5, 1e-5)


def test_saving_is_refused(tmp_path):
    solution = to.function(minimum("CG"), input_signature=[to.TensorSpec((), float)])
    with pytest.raises(to.SaveError, match=r"scipy\.optimize\.minimize"):
        to.save(solution, tmp_path / "minimum.tonce")


@SLOW
def test_columns_of_a_frame():
    frame = pd.DataFrame({"t": TIMES, "y": DATA})
    traced = to.function(lambda df: optimize.curve_fit(decay, df.t, df["y"]), strict=True)
    assert_same(traced(frame), optimize.curve_fit(decay, TIMES, DATA), 1e-6)


def guarded(a):
    try:
        return minimum("BFGS")(a)
    except Exception:
        return None


@pytest.mark.parametrize(
    "call",
    [
        minimum("CG", callback=lambda x: None),
        minimum("CG", jac="cs"),
        minimum("CG", options={"return_all": True}),
        minimum("trust-constr"),
        minimum("SLSQP", constraints=optimize.LinearConstraint([1, 1], 0, 1)),
        lambda a: optimize.root(equations, [1, 1], a, "krylov", callback=print),
        lambda a: optimize.fsolve(equations, np.ones(2, np.float32), a),
        lambda a: optimize.least_squares(misses, [1, 1], args=[a], loss=lambda z: z),
        lambda a: fit(a, nan_policy="omit"),
        guarded,
    ],
)
def test_what_is_not_honoured_is_refused(call):
    with pytest.raises(to.TraceError, match=r"traced|catch"):
        to.function(lambda a: call(a[0]), strict=True)(np.ones(1))


def test_a_result_as_a_dict():
    def fields(a):
        found = optimize.root(misses, [1, 1], a, "lm")
        return (
            sorted(found),
            "hess" in found,
            dict(found)["x"],
            {**found}["nfev"],
            found.cov_x is None,
        )

    assert_like_scipy(fields, 1.3)


@SLOW
def test_changes_to_captured_settings_are_seen():
    high, options = np.array([9.0, 9.0]), {"maxiter": 50}
    solution = minimum(None, bounds=optimize.Bounds(np.zeros(2), high), options=options)
    traced = to.function(solution, strict=True, jit_compile=False)
    for change in (lambda: None, lambda: high.fill(0.2), lambda: options.update(maxfun=1)):
        change()
        assert_same(traced(1.3).x, solution(1.3).x, 1e-6)
        assert traced(1.3).nfev == solution(1.3).nfev


def test_a_fit_whose_result_is_not_used_still_raises():
    def validated(data):
        optimize.curve_fit(lambda x, a: a * x, np.arange(2.0), data)
        return data

    with pytest.raises(ValueError, match="infs or NaNs"):
        to.function(validated, strict=True, jit_compile=False)(np.array([1, np.nan]))


@SLOW
@pytest.mark.parametrize("power", [0.7, 1.5])
@pytest.mark.parametrize(
    "model",
    [lambda t, a, b, c: a / (1 + (t / b) ** c), lambda t, a, k, c: a * np.exp(-((k * t) ** c))],
)
def test_a_fit_of_a_power_of_time_that_starts_at_zero(model, power):
    def scale(data):
        return optimize.curve_fit(model, TIMES, data, [2, 1.3, power], **TIGHT)[0][1]

    data, along = model(TIMES, 2, 1.3, power) + 0.01 * np.cos(7 * TIMES), np.sin(TIMES + 1)
    expected = (scale(data + 1e-3 * along) - scale(data - 1e-3 * along)) / 2e-3
    assert to.grad(scale)(data) @ along == pytest.approx(expected, 1e-3)
