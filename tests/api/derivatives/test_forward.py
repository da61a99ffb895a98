"""`jvp`, accumulators in a trace, and `stop_gradient`."""

import numpy as np
import pytest
from support.derivatives import check_derivatives

import traceonce as to

X = np.array([0.3, -1.2, 2.0])


def derivative(fn, order=1):
    for _ in range(order):
        fn = (lambda inner: lambda x: to.jvp(inner, (x,), (np.ones_like(x),))[1])(fn)
    return fn


def accumulated(fn, order):
    def nested(x, depth=order):
        if not depth:
            return fn(x)
        with to.ForwardAccumulator(x, 1.0) as accumulator:
            y = nested(x, depth - 1)
        return accumulator.jvp(y)

    return nested


def cubed_sine(x):
    y = np.sin(x)
    return y * y * y


@pytest.mark.parametrize("nest", [derivative, accumulated])
def test_a_value_used_several_times(nest):
    assert to.function(nest(cubed_sine, 2))(0.7) == pytest.approx(1.4590578095)


@pytest.mark.parametrize("nest", [derivative, accumulated])
def test_the_tenth_derivative(nest):
    tenth = to.function(nest(lambda t: 0.3 * np.sin(t) * t**10, 10))
    assert tenth(1.1) == pytest.approx(-19579430.577, rel=1e-10)


def in_a_scan(t):
    return to.scan(lambda y, _: (np.sin(y) * t, None), t, length=3)[0]


@pytest.mark.parametrize(
    "fn", [lambda t: 0.3 * np.sin(t) * t**10, lambda t: np.tanh(t) / (1 + np.exp(t * t)), in_a_scan]
)
def test_nesting_gives_graphs_of_polynomial_size(fn):
    fifth, tenth = (
        len(to.function(derivative(fn, order)).get_concrete_function(np.array(1.1)).graph)
        for order in (5, 10)
    )
    assert tenth < 2**3 * fifth


def test_jvp_takes_and_gives_nests():
    def fn(pair, scale):
        return {"product": pair["a"] * pair["b"] * scale, "rest": (np.argmax(pair["a"]), None)}

    primals, tangents = ({"a": X, "b": 2.0}, 3.0), ({"b": 1.0, "a": np.ones(3)}, 0)
    value, tangent = to.jvp(fn, primals, tangents)
    np.testing.assert_allclose(value["product"], 6 * X)
    np.testing.assert_allclose(tangent["product"], 6 + 3 * X)
    assert (value["rest"], tangent["rest"]) == ((2, None), (0, None))


def test_a_tangent_takes_the_dtype_of_its_primal():
    _, tangent = to.jvp(lambda x: x * x, (X.astype(np.float32),), (np.ones(3),))
    np.testing.assert_allclose(tangent, 2 * X.astype(np.float32), strict=True)


def test_a_variable_is_not_mistaken_for_an_equal_value():
    @to.function
    def fn(x):
        inner = derivative(lambda y: x * y)(x)
        return inner, derivative(lambda x: x * derivative(lambda y: x + y)(x))(x)

    np.testing.assert_allclose(fn(X), [X, np.ones(3)])


def test_an_accumulator_ignores_work_from_before_it_began():
    @to.function
    def fn(x):
        before = x * x
        with to.ForwardAccumulator(x, np.ones(3)) as accumulator:
            during = x * x
        return accumulator.jvp([before, during, x]), accumulator.jvp(before, "zero")

    (before, during, own), zero = fn(X)
    assert before is None
    np.testing.assert_allclose([during, own, zero], [2 * X, np.ones(3), np.zeros(3)])


def test_an_accumulator_follows_views_and_writes():
    @to.function
    def fn(x):
        column = x[1:]
        with to.ForwardAccumulator(column, np.ones(2)) as accumulator:
            y = column * column
            y[0] *= column[1]
        return accumulator.jvp(y, to.UnconnectedGradients.ZERO)

    x = X.copy()
    np.testing.assert_allclose(fn(x), [2 * X[1] * X[2] + X[1] ** 2, 2 * X[2]])
    np.testing.assert_array_equal(x, X)


def test_an_accumulator_in_a_map_on_a_value_from_outside_it():
    @to.function
    def fn(scale, rows):
        def slope(row):
            with to.ForwardAccumulator(scale, 1.0) as accumulator:
                return accumulator.jvp(np.sin(scale * row))

        return to.vectorized_map(slope, rows) + scale

    np.testing.assert_allclose(fn(np.array(2.0), X), X * np.cos(2 * X) + 2)


def test_an_accumulator_answers_in_branches_and_after_them():
    @to.function
    def fn(x):
        with to.ForwardAccumulator(x, np.ones(3)) as accumulator:
            y = np.sin(x)
        inside = to.cond(x[0] > 0, lambda: accumulator.jvp(y), lambda: -accumulator.jvp(y))
        return inside + accumulator.jvp(y)

    np.testing.assert_allclose(fn(X), 2 * np.cos(X))


def test_stop_gradient():
    assert to.stop_gradient(X) is X
    fn = derivative(lambda x: x * to.stop_gradient({"x": x * x})["x"])
    np.testing.assert_allclose(fn(X), X * X)
    np.testing.assert_allclose(to.vectorized_map(fn, X), X * X)


def test_rounds_of_maps_in_a_loop():
    def total(t, entries):
        def step(round, values):
            return round + 1, to.vectorized_map(lambda value: value * t, values)

        return to.while_loop(lambda round, _: round < 3, step, (0, entries))[1].sum()

    entries = np.array([1.0, 2, 3])
    assert to.jvp(total, (2.0, entries), (1.0, np.zeros(3))) == (48, 72)
    assert to.jvp(total, (2.0, entries), (0.0, np.eye(3)[1])) == (48, 8)


def test_a_loop_prints_once_when_it_is_differentiated(capsys):
    def step(y, _):
        to.print("round")
        return y * y, None

    assert derivative(lambda x: to.scan(step, x, length=2)[0])(np.array(3.0)) == 108
    assert capsys.readouterr().out == "round\n" * 2


def safe_lengths(rows):
    lengths = np.sqrt((rows * rows).sum(axis=1))
    return np.where(lengths <= 0.5, 1, lengths).sum()


@pytest.mark.parametrize(
    ("fn", "point", "expected"),
    [
        (lambda x: np.cumprod(x).sum(), [0, 2, 3], [9, 0, 0]),
        (lambda x: np.cumprod(x).sum(), [2, 0, 0, 3], [1, 2, 0, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (safe_lengths, [[1, 2], [3, 4], [0, 0]], [[5**-0.5, 2 * 5**-0.5], [0.6, 0.8], [0, 0]]),
        (lambda x: np.where(x > 0, np.log(x), 0).sum(), [-1, 0, 2], [0, 0, 0.5]),
        (lambda x: np.maximum(np.sqrt(x), 1).sum(), [0, 4], [0, 0.25]),
        (lambda x: np.abs(x).sum(), [-2, 0, 2], [-1, 0, 1]),
        (lambda x: np.maximum(x, 0).sum(), [-2, 0, 2], [0, 0.5, 1]),
        (lambda x: np.minimum(x, x).sum(), [1], [1]),
        (lambda x: np.clip(x, 0, 1).sum(), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        (lambda x: np.maximum.accumulate(x)[-1], [3, 3, 3], [0.25, 0.25, 0.5]),
        (lambda x: np.sort(x)[0], [2, 1, 1], [0, 1, 0]),
        (lambda x: (np.floor(x) + np.sign(x) + np.round(x)).sum(), [0, 0.5, 1], [0, 0, 0]),
        (lambda x: (x % 2).sum(), [2, 3], [1, 1]),
        (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
        (lambda x: x[0] ** x[1], [0, 0], [0, 0]),
        (lambda x: np.sqrt(x).sum(), [0], [np.inf]),
    ],
)
def test_zeros_kinks_and_ties(fn, point, expected):
    point = np.array(point, float)
    units = np.eye(point.size).reshape(-1, *point.shape)
    found = to.vectorized_map(lambda unit: to.jvp(fn, (point,), (unit,))[1], units)
    np.testing.assert_allclose(found.reshape(point.shape), expected)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.logaddexp(x, 0),
        lambda x: x**2 + x**3 + x**1 + x**0,
        lambda x: np.logaddexp2(x, -x),
        lambda x: np.hypot(x, 1),
    ],
)
def test_a_smooth_function_has_no_kink_at_zero(fn):
    check_derivatives(fn, np.zeros(1), order=3, tolerance=1e-4)


def test_the_unselected_branch_adds_zero_at_higher_orders():
    def entropy(x):
        return np.where(x > 0, x * np.log(x), 0)

    point = np.array([-1.0, 0, 2])
    np.testing.assert_allclose(derivative(entropy, 3)(point), [0, 0, -0.25])
    np.testing.assert_allclose(to.vectorized_map(to.laplacian(entropy), point), [0, 0, 0.5])


def test_open_sizes_that_turn_out_to_broadcast():
    @to.function(input_signature=[to.TensorSpec([None], np.float64)] * 2)
    def fn(x, y):
        return derivative(lambda x: x * x + y)(x)

    np.testing.assert_allclose(fn(X, X), 2 * X)
    np.testing.assert_allclose(fn(X[:1], X), np.full(3, 2 * X[0]), strict=True)
    assert fn.trace_count == 1


def accumulate(primals, tangents, **options):
    with to.ForwardAccumulator(primals, tangents) as accumulator:
        return accumulator.jvp(primals, **options)


def ask_inside_a_later_loop(x):
    with to.ForwardAccumulator(x, np.ones(3)) as accumulator:
        return to.scan(lambda y, _: (y * x, accumulator.jvp(y)), x, length=2)


def write_behind_a_view(x):
    base = x.copy()
    view = base[1:]
    with to.ForwardAccumulator(view, np.ones(2)) as accumulator:
        base[0] = 5
        return accumulator.jvp(view * view)


def through_a_callback(x):
    return to.numpy_function(np.sin, [x], to.TensorSpec((3,), np.float64))


@pytest.mark.parametrize(
    ("fn", "error", "words"),
    [
        (lambda x: to.jvp(np.sin, (x.astype(int),), (x,)), TypeError, r"primals\[0\].*int64"),
        (lambda x: accumulate({"n": x > 0}, {"n": x}), TypeError, r"primals\['n'\].*bool"),
        (lambda x: to.jvp(np.sin, (x,), (x[:2],)), ValueError, r"tangents\[0\].*\(2,\).*\(3,\)"),
        (lambda x: accumulate(x, 1.0), ValueError, r"tangents.*\(\).*\(3,\)"),
        (lambda x: to.jvp(np.add, (x, x), (x,)), ValueError, "structure"),
        (lambda x: to.jvp(np.sin, x, x), TypeError, "tuple or a list"),
        (lambda x: accumulate([x, x], [x, x]), ValueError, "twice"),
        (lambda x: to.ForwardAccumulator(x, x).jvp(x), to.TraceError, "`with`"),
        (lambda x: to.jvp(np.add, (x, x), (x, None)), ValueError, r"tangents\[1\] is None"),
        (write_behind_a_view, to.TraceError, "copy"),
        (ask_inside_a_later_loop, to.TraceError, "after the loop"),
        (derivative(through_a_callback), to.TraceError, "numpy_function has no derivative"),
        (lambda x: to.laplacian(through_a_callback)(x), to.TraceError, "has no derivative"),
        (lambda x: to.laplacian(np.sum, argnums=1)(x), TypeError, "argnums"),
        (lambda x: to.laplacian(np.sum)(x > 0), TypeError, r"args\[0\].*bool"),
    ],
)
def test_errors_name_the_cause_and_the_line(fn, error, words):
    with pytest.raises(error, match=words) as raised:
        to.function(fn, strict=True)(X)
    assert __file__ in str(raised.value)


def test_a_tangent_of_the_wrong_open_size_raises_when_it_runs():
    specs = [to.TensorSpec([None], np.float64)] * 2
    fn = to.function(lambda x, dx: to.jvp(np.sin, (x,), (dx,)), input_signature=specs)
    with pytest.raises(ValueError, match=r"tangents\[0\].*\(1,\).*\(3,\)"):
        fn(X, X[:1])


def test_unconnected_gradients_has_two_values():
    with pytest.raises(ValueError, match='"none" or "zero"'):
        to.function(lambda x: accumulate(x, x, unconnected_gradients="0"))(X)


def test_a_plain_array_cannot_be_followed():
    with pytest.raises(to.TraceError, match="plain ndarray"):
        accumulate(X, X)


def test_an_op_without_a_derivative_is_harmless_off_the_path():
    fn = derivative(lambda x: x * to.stop_gradient(through_a_callback(x)))
    np.testing.assert_allclose(fn(X), np.sin(X))
