"""`custom_gradient` and `custom_jvp` in both modes, to any order, mapped and saved."""

import subprocess
import sys

import numpy as np
import pytest
from support.derivatives import assert_close, check_derivatives

import traceonce as to

X = np.array([0.5, -1.0, 2.0])
BOTH = ("forward", "reverse")


def forward(fn):
    return lambda x: to.jvp(fn, [x], [np.ones_like(x)])[1]


def reverse(fn):
    return to.grad(lambda x: np.sum(fn(x)))


def hide(value):
    """Leaves the rule as the only way to a derivative."""
    return to.stop_gradient(value)


@to.custom_gradient
def square(x):
    return hide(x * x), lambda dy: 2 * x * dy


@to.custom_gradient
def exp(x):
    y = hide(np.exp(x))
    return y, lambda dy: dy * y


@to.custom_gradient
def with_intermediate(x):
    e = np.exp(x)
    return hide(np.log1p(e)), lambda dy: dy * e / (1 + e)


@to.custom_gradient
def shifted_sine(x):
    return hide(np.sin(x)), lambda dy: dy * shifted_sine(x + np.pi / 2)


@to.custom_gradient
def flip(x):
    return hide(x[::-1]), lambda dy: flip(dy)


@to.custom_gradient
def polar(radius, angle):
    def grad_fn(dx, dy):
        along = dx * np.cos(angle) + dy * np.sin(angle)
        return along, radius * (dy * np.cos(angle) - dx * np.sin(angle))

    return hide((radius * np.cos(angle), radius * np.sin(angle))), grad_fn


@to.custom_gradient
def running_sum(x):
    def grad_fn(dy):
        return to.scan(lambda total, row: (total + row,) * 2, 0.0, dy, reverse=True)[1]

    return hide(np.cumsum(x)), grad_fn


@to.custom_jvp
def sine(x):
    return hide(np.sin(x))


@to.custom_jvp
def cosine(x):
    return hide(np.cos(x))


sine.defjvp(lambda primals, tangents: (sine(*primals), cosine(*primals) * tangents[0]))
cosine.defjvp(lambda primals, tangents: (cosine(*primals), -sine(*primals) * tangents[0]))


def repeated_sine(count, x):
    return to.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, np.sin(y)), (0, x))[1]


sines = to.custom_jvp(lambda count, x: hide(repeated_sine(count, x)), nondiff_argnums=[0])
sines.defjvp(lambda count, *both: to.jvp(lambda x: repeated_sine(count, x), *both))


def closing_over(x):
    rate = hide(x.sum()) * 0 + 0.5

    @to.custom_jvp
    def wave(x):
        return hide(np.sin(rate * x))

    wave.defjvp(lambda xs, dxs: (wave(*xs), rate * wave(xs[0] + np.pi / 2 / rate) * dxs[0]))
    return wave(x)


TRUE_RULES = {
    "argument": square,
    "result": exp,
    "intermediate": with_intermediate,
    "itself_elsewhere": shifted_sine,
    "itself_on_the_cotangent": lambda x: flip(x * x) * x,
    "several": lambda x: np.multiply(*polar(x[0], x * x)),
    "loop_in_gradient": lambda x: running_sum(x * x),
    "mutual": sine,
    "loop_in_jvp": lambda x: sines(2, x),
    "closure": closing_over,
    "in_a_loop": lambda x: to.scan(lambda y, _: (sine(square(y)), None), x, length=2)[0],
}


@pytest.mark.parametrize("name", TRUE_RULES)
def test_a_true_rule_holds_in_every_order_of_the_modes(name):
    check_derivatives(TRUE_RULES[name], X, modes=BOTH)


@pytest.mark.parametrize("name", TRUE_RULES)
def test_a_true_rule_holds_under_a_map(name):
    check_derivatives(to.vmap(TRUE_RULES[name]), np.array([X, X / 2]), order=1, modes=BOTH)


def test_a_shared_argument_under_nested_maps():
    def fn(radius, angles):
        return to.vmap(to.vmap(lambda angle: polar(radius, angle)))(angles)

    check_derivatives(fn, np.array(2.0), np.array([X, X / 2]), modes=BOTH)


@pytest.mark.parametrize("derive", [forward, reverse])
def test_higher_orders(derive):
    def twice(x):
        return square(square(x))

    assert_close([derive(twice)(3.0), derive(derive(twice))(3.0)], [108, 108])
    assert_close(derive(derive(derive(twice)))(3.0), 72)
    for fn in (sine, shifted_sine):
        for _ in range(6):
            fn = derive(fn)
        assert_close(fn(X), -np.sin(X))


def test_the_laplacian_follows_the_rules():
    assert_close(to.laplacian(lambda x: (exp(x) + sine(x)).sum())(X), (np.exp(X) - np.sin(X)).sum())
    assert_close(
        to.laplacian(lambda x: with_intermediate(x).sum())(X), (0.5 / (1 + np.cosh(X))).sum()
    )


def test_an_unselected_side_adds_zero_through_a_rule():
    by_gradient = to.custom_gradient(lambda x: (np.log(x), lambda dy: dy / x))
    by_jvp = to.custom_jvp(np.log)
    by_jvp.defjvp(lambda xs, dxs: (np.log(*xs), dxs[0] / xs[0]))
    for log in (by_gradient, by_jvp):
        assert_close(
            reverse(lambda x, log=log: np.where(x > 0, log(x), 0))(np.array([0.0, 2])), [0, 0.5]
        )


def test_a_change_to_what_a_rule_reads_is_seen():
    settings = {"slope": 2.0}
    by_gradient = to.custom_gradient(lambda x: (x, lambda dy: settings["slope"] * dy))
    by_jvp = to.custom_jvp(lambda x: x)
    by_jvp.defjvp(lambda xs, dxs: (xs[0], settings["slope"] * dxs[0]))
    slope = to.grad(lambda x: by_gradient(x) + by_jvp(x))
    assert slope(1.0) == 4
    settings["slope"] = 3.0
    assert slope(1.0) == 6
    by_jvp.defjvp(lambda xs, dxs: (xs[0], dxs[0]))
    assert slope(1.0) == 4


def test_a_rule_that_keeps_changing_a_constant_holds_to_the_fourth_order():
    power = to.custom_jvp(lambda x, n: hide(x**n), nondiff_argnums=[1])
    power.defjvp(lambda n, xs, dxs: (power(*xs, n), n * power(*xs, n - 1) * dxs[0]))
    fourth = to.grad(to.grad(to.grad(to.grad(lambda x: power(x, 6)))))
    assert fourth(2.0) == 6 * 5 * 4 * 3 * 2**2
    with pytest.raises(to.TraceError, match="no derivative of this order"):
        to.grad(fourth)(2.0)


@to.custom_gradient
def rounded(x):
    return np.round(x), lambda dy: dy


def test_rules_survive_saving(tmp_path):
    for name, fn in {"round": lambda x: 3 * rounded(x), "sine": lambda x: sine(x)}.items():
        to.save(to.function(fn, input_signature=[to.TensorSpec([], np.float64)]), tmp_path / name)
    script = """
import traceonce as to
for f in map(to.load, ["round", "sine"]):
    first = lambda x: to.jvp(f, [x], [1.0])[1]
    third = to.grad(to.grad(to.grad(f)))
    print(*(each(1.4) for each in (f, to.grad(f), first, to.grad(first), third)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    sin, cos = np.sin(1.4), np.cos(1.4)
    assert_close(list(map(float, printed.split())), [3, 3, 3, 0, 0, sin, cos, cos, -sin, -cos])


@pytest.mark.parametrize(
    "grad_fn",
    [
        lambda dy: np.clip(dy, -1, 1),
        lambda dy: dy * dy / 9,
        lambda dy: dy - 2,
        lambda dy: np.ones(3),
        lambda dy: np.where(dy > 0, dy / 3, 0),
        lambda dy: to.cond(dy.sum() > 0, lambda: dy / 3, lambda: dy),
    ],
)
def test_a_gradient_that_is_not_linear_works_only_in_reverse(grad_fn):
    fn = to.custom_gradient(lambda x: (x, grad_fn))
    assert_close(reverse(lambda x: 3 * fn(x))(X), np.ones(3))
    assert to.jacobian(fn)(X).shape == (3, 3)
    with pytest.raises(to.TraceError, match=r"(?s)forward mode.*linear.*test_decorators.py"):
        forward(fn)(X)


def test_a_gradient_function_sees_all_cotangents_at_once():
    @to.custom_gradient
    def both(x):
        return (x, 2 * x), lambda first, second: first * second

    assert_close(reverse(lambda x: 2 * both(x)[0])(X), np.zeros(3))
    assert_close(reverse(lambda x: np.dot([2.0, 3.0], np.stack(both(x))))(X), np.full(3, 6))


def test_callbacks_and_prints_in_a_function_and_its_rule(capsys):
    calls = []

    def outside(fn, x):
        return to.numpy_function(
            lambda x: calls.append(fn) or fn(x), [x], to.TensorSpec(x.shape, x.dtype)
        )

    @to.custom_gradient
    def foreign(x):
        def grad_fn(dy):
            to.print("backward")
            return dy * outside(np.cos, x)

        return outside(np.sin, x), grad_fn

    assert_close(to.function(foreign)(X), np.sin(X))
    assert_close(reverse(foreign)(X), np.cos(X))
    assert calls == [np.sin, np.sin, np.cos]
    assert capsys.readouterr().out == "backward\n"
    assert_close(forward(foreign)(X), np.cos(X))


@pytest.mark.parametrize("condition", [lambda x: False, lambda x: x > 1e9])
def test_a_check_in_a_rule_fails_only_the_derivative(condition):
    @to.custom_gradient
    def double(x):
        return 2 * x, lambda dy: to.check(condition(x), "no gradient here") or 2 * dy

    assert_close(to.function(double)(X), 2 * X)
    with pytest.raises(to.CheckError, match="no gradient here"):
        reverse(double)(X)


def test_methods_and_arguments_without_derivatives():
    class Scaler:
        @to.custom_gradient
        def apply(self, x, power, *, scale):
            return scale * x**power, lambda dy: 7 * dy

    assert_close(Scaler().apply(X, 2, scale=3.0), 3 * X**2)
    assert_close(reverse(lambda x: Scaler().apply(x, 2, scale=3.0))(X), np.full(3, 7))


def closes_over_a_variable(x):
    return to.custom_gradient(lambda y: (x * y, lambda dy: dy * x))(x)


def writes(x):
    x[0] = 1
    return x, lambda dy: dy


nonlinear = to.custom_jvp(np.sin)
nonlinear.defjvp(lambda xs, dxs: (xs[0], np.sin(dxs[0])))

ERRORS = {
    "not among its arguments": closes_over_a_variable,
    r"must return \(y, grad_fn\)": to.custom_gradient(np.sin),
    "gradient of .* must have the shape": to.custom_gradient(lambda x: (x, lambda dy: dy[1:])),
    "gradient of .* has the structure": lambda x: to.custom_gradient(
        lambda a, b: (a * b, lambda dy: dy)
    )(x, x),
    "must not write": to.custom_gradient(writes),
    "no rule yet": to.custom_jvp(np.sin),
    "reverse mode.*linear": nonlinear,
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_the_cause_and_the_line(message):
    with pytest.raises((TypeError, ValueError), match=f"(?s){message}.*test_decorators.py"):
        reverse(ERRORS[message])(X)
