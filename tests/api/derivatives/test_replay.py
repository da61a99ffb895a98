"""Derivatives by variables, modules and watched arrays, in and outside `function`."""

import contextlib
import gc
import math
import threading

import numpy as np
import pytest
from scipy import special
from scipy.optimize import minimize

import traceonce as to
from traceonce._state.call_log import LoggedValue

X = np.array([0.5, -1.0, 2.0])


def interpreted(fn):
    return to.function(fn, jit_compile=False, strict=True)


both_sides = pytest.mark.parametrize("decorate", [lambda fn: fn, interpreted], ids=["out", "in"])


def differences(fn, x, step=1e-6):
    units = np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(fn(x + step * unit) - fn(x - step * unit)) / (2 * step) for unit in units]
    return np.reshape(slopes, x.shape)


@interpreted
def sine_times(x, scale):
    return {"y": np.sin(x) * scale, "n": x.size}


@interpreted
def square_in_place(x):
    x *= x


def through_writes(x):
    y = x * 1
    tail = y[1:]
    y[2] = y[0] * y[1]
    tail *= x[:2]
    y[:2] += 1
    square_in_place(y)
    return (y * tail[0]).sum()


def through_a_later_write_to_a_constant(x):
    weights = np.arange(3.0)
    y = x * weights
    weights += 1
    return y @ weights


def through_python_control(x):
    y = x.sum()
    while y < 10:
        y = y * 1.5 + x[0] if y > 3 else y * y + 1
    return y


def through_staged_control(x):
    y = to.while_loop(lambda y: y.sum() < 9, lambda y: y * 1.2 + 1, (x,))[0]
    return to.cond(y[0] > 0, lambda: to.scan(lambda c, r: (c * r, c), x[0], y)[0], lambda: y[1])


class Cube(to.Primitive):
    def shape(self, x):
        return x.shape, x.dtype

    def evaluate(self, x):
        return x**3

    def jvp(self, args, result, tangents):
        return 3 * args[0] ** 2 * tangents[0]


FUNCTIONS = {
    "operators": lambda x: (-x * x / (2 + x**2) - abs(x)) @ X,
    "members": lambda x: x.reshape(3, 1).T.cumsum().max() * x[x > 0].mean(),
    "several results": lambda x: np.prod(np.stack(np.split(x, 3)[::2])) + sum(x),
    "integer arrays": lambda x: np.split(x**2, np.array([1]))[1].sum() + x[np.array([0, 0])].sum(),
    "where": lambda x: np.where(x > 0, np.sqrt(x), x).sum(),
    "writes": through_writes,
    "constant written": through_a_later_write_to_a_constant,
    "python control": through_python_control,
    "staged control": through_staged_control,
    "a call": lambda x: sine_times(x, 2.0)["y"] @ sine_times(X, x[1])["y"],
    "a map": lambda x: to.vectorized_map(lambda row: np.tanh(row * x).sum(), x).sum(),
    "a gradient": lambda x: to.grad(lambda y: np.sum(y**3 * x))(x).sum(),
    "a pullback": lambda x: to.vjp(np.sin, x)[1](x)[0].sum(),
    "a primitive": lambda x: Cube()(x).sum(),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_modes_outside_function_match_differences(name):
    fn, x, v = FUNCTIONS[name], to.watch(X), to.Variable(X)
    with to.GradientTape() as tape:
        y = fn(v)
    with to.ForwardAccumulator(x, X + 1) as accumulator:
        z = fn(x)
    expected = differences(fn, X)
    gradient = tape.gradient(y, v)
    assert type(gradient) is np.ndarray
    np.testing.assert_allclose([y, z], fn(X))
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(accumulator.jvp(z), expected @ (X + 1), rtol=1e-6)


def nested_accumulators(fn, at, order):
    x = to.watch(at)
    with contextlib.ExitStack() as stack:
        accumulators = [stack.enter_context(to.ForwardAccumulator(x, 1.0)) for _ in range(order)]
        y = fn(x)
    for accumulator in reversed(accumulators):
        y = accumulator.jvp(y)
    return y


def sine_cubed(x):
    y = np.sin(x)
    return y * y * y


@to.custom_gradient
def square(x):
    return x * x, lambda dy: 2 * x * dy


@both_sides
@pytest.mark.parametrize(
    ("fn", "at", "order", "expected"),
    [
        (sine_cubed, 0.7, 2, 1.4590578095),
        (lambda x: square(square(x)), 3.0, 1, 108),
        (lambda x: square(square(x)), 3.0, 2, 108),
        (lambda x: square(square(x)), 3.0, 3, 72),
        (lambda t: 0.3 * np.sin(t) * t**10, 1.1, 10, -19579430.577),
    ],
)
def test_accumulators_nest(decorate, fn, at, order, expected):
    assert decorate(lambda: nested_accumulators(fn, at, order))() == pytest.approx(expected, 1e-9)


def gradient_by(fn, *sources, **options):
    with to.GradientTape(**options) as tape:
        y = fn()
    return tape.gradient(y, list(sources))


def test_zeros_in_a_product_and_behind_where():
    x, rows = to.watch([2.0, 0, 0, 3]), to.watch([[3.0, 4], [0, 0]])
    assert gradient_by(lambda: np.cumprod(x), x)[0].tolist() == [1, 2, 0, 0]

    def lengths():
        found = np.sqrt((rows**2).sum(axis=1))
        return np.where(found > 0.5, found, 1)

    np.testing.assert_allclose(gradient_by(lengths, rows)[0], [[0.6, 0.8], [0, 0]])


@both_sides
def test_tapes_and_accumulators_mix(decorate):
    v = to.Variable(X)

    def body():
        with to.ForwardAccumulator(v, np.ones(3)) as outer, to.GradientTape() as middle:
            with to.GradientTape() as inner:
                y = np.sum(v**4)
            first = inner.gradient(y, v)
        with to.GradientTape(persistent=True) as tape:
            with to.ForwardAccumulator(v, X) as accumulator:
                z = v**3
            along = accumulator.jvp(z)
            again = tape.gradient(along, v)
        second = middle.gradient(first, v, output_gradients=X)
        return outer.jvp(second), outer.jvp(v), tape.gradient(again, v), tape.jacobian(z, v)

    expected = 24 * X**2, np.ones(3), 6 * X, np.diag(3 * X**2)
    for found, right in zip(decorate(body)(), expected, strict=True):
        np.testing.assert_allclose(found, right)


@both_sides
def test_what_a_tape_watches(decorate):
    v, frozen, unused = to.Variable(2.0), to.Variable(3.0, trainable=False), to.Variable(X)

    def body():
        before = v * 5
        with to.GradientTape(persistent=True) as tape:
            y = before * v * frozen + to.stop_gradient(v) + v.numpy()
        with to.GradientTape(watch_accessed_variables=False) as picky:
            picky.watch(frozen)
            z = v * frozen
        assert tape.watched_variables() == [v]
        zeros = tape.gradient(y, unused, unconnected_gradients="zero")
        return tape.gradient(y, [v, frozen, unused]), picky.gradient(z, [v, frozen]), zeros.sum()

    assert decorate(body)() == ([30, None, None], [None, 2], 0)


@both_sides
@pytest.mark.parametrize("call", [lambda fn: fn, interpreted], ids=["inline", "called"])
def test_every_read_counts_and_no_assignment_does(decorate, call):
    v = to.Variable(2.0)

    def step(total, row):
        to.cond(row > 0, lambda: v.assign(v * 2), lambda: v)
        return total + v * v, None

    def body():
        return v * 10 + to.scan(step, 0.0, np.array([-1.0, 1.0, 1.0]))[0]

    assert decorate(lambda: gradient_by(call(body), v))() == [10 + 2 * (2 + 4 + 8)]
    assert v.numpy() == 8


def test_training_steps_inside_one_loop():
    v = to.Variable(1.0)

    def step(carry, _):
        return carry, v.assign_sub(0.25 * gradient_by(lambda: v * v, v)[0])

    assert to.scan(step, None, length=3)[1].tolist() == [0.5, 0.25, 0.125]


def test_an_intermediate_value_is_a_source():
    x = to.watch(X)
    with to.GradientTape() as tape:
        y = x * 2
        z = y * y + x
    np.testing.assert_allclose(tape.gradient(z, {"x": x, "y": y})["y"], 4 * X)


class Line(to.Module):
    def __init__(self):
        self.slope, self.calls, self.offset = to.Variable(1.0), to.Variable(0), None

    def __call__(self, x):
        if self.offset is None:
            self.offset = to.Variable(np.zeros(1))
        self.calls.assign_add(1)
        return self.slope * x + self.offset


def loss(model, x):
    return np.sum((model(x) - 3 * x - 2) ** 2)


@both_sides
def test_derivatives_by_a_module_line_up_with_its_variables(decorate):
    def body(model):
        tangent = to.jvp(lambda m: loss(m, X), (model,), ([1.0, np.ones(1)],))[1]
        pulled = to.vjp(lambda m: loss(m, X), model)[1](1.0)[0]
        second = to.hessian(loss)(model, X)[0][0], to.laplacian(loss)(model, X)
        return (
            to.grad(loss)(model, X),
            pulled,
            gradient_by(lambda: loss(model, X), model)[0],
            tangent,
            second,
        )

    model, errors = Line(), -2 * X - 2
    *gradients, tangent, second = decorate(body)(model)
    for by_slope, by_offset in gradients:
        assert (by_slope, by_offset.tolist()) == (2 * errors @ X, [2 * errors.sum()])
    assert tangent == 2 * errors @ (X + 1)
    assert second == (2 * X @ X, 2 * X @ X + 6)
    assert model.calls.numpy() == 6


def test_a_variable_argument_is_differentiated_as_its_value():
    v = to.Variable(3.0)
    assert to.grad(lambda y: v * y)(v) == 3


def test_a_flat_module_suits_scipy():
    model = Line()
    model(X)
    start, unflatten = to.flatten(model)
    objective = to.value_and_grad(lambda vector: loss(unflatten(vector), X))
    assert unflatten(minimize(objective, start, jac=True).x) is model
    np.testing.assert_allclose(to.flatten(model)[0], [3, 2], atol=1e-5)


@both_sides
def test_a_custom_gradient_covers_the_variables_that_it_reads(decorate):
    w = to.Variable(2.0)

    @to.custom_gradient
    def scaled(x):
        def grad_fn(dy, variables):
            assert variables == [w]
            return 10 * w * dy, [100 * x * dy]

        return x * w, grad_fn

    @to.custom_gradient
    def partial(x):
        return x * w, lambda dy: 10 * w * dy

    def body():
        x = to.watch(3.0)
        with to.ForwardAccumulator(w, 1.0) as accumulator:
            y = scaled(x)
        both = gradient_by(lambda: scaled(x), x, w)
        return both, accumulator.jvp(y), gradient_by(lambda: partial(x), x)

    assert decorate(body)() == ([20, 300], 300, [20])
    with pytest.raises(to.TraceError, match="partial"):
        decorate(lambda: gradient_by(lambda: partial(to.watch(3.0)), w))()


def into_a_plain_array(x):
    out = np.zeros(2)
    out[0] = x
    return out * x


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: math.sin(x) * x, "became a plain"),
        (lambda x: np.array([x, x]).sum(), "became a plain"),
        (into_a_plain_array, "became a plain"),
        (lambda x: special.struve(0, x) * x, "struve has no derivative"),
        (interpreted(lambda x: x * to.numpy_function(float, [x > 0], float)), "second time"),
        (lambda x: x > 0, "dtype bool"),
    ],
)
def test_what_cannot_be_followed_raises_with_the_line(fn, words):
    x = to.watch(1.0)
    with pytest.raises(to.TraceError, match=f"(?s){words}.*test_replay.py"):
        gradient_by(lambda: fn(x), x)


def test_looking_at_values_is_harmless():
    x = to.watch(2.0)
    with to.GradientTape() as tape:
        y = x * x
        np.testing.assert_allclose(y, 4)
        z = y * 0.5
        assert (float(z), f"{z:.1f}", z.item()) == (2, "2.0", 2)
    assert tape.gradient(z, x) == 2 == pytest.approx(z)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda: to.GradientTape().watch(X), to.TraceError, "plain ndarray.*to.watch"),
        (lambda: gradient_by(lambda: X, X), to.TraceError, "plain ndarray.*to.watch"),
        (lambda: to.watch(np.arange(3)), to.TraceError, "int64"),
        (lambda: to.ForwardAccumulator(to.watch(X), X[:2]).__enter__(), ValueError, r"\(2,\)"),
        (lambda: interpreted(to.GradientTape().watch)(X), to.TraceError, "in and outside"),
    ],
)
def test_misuse_is_named(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()
    assert type(to.Variable(X) * 2) is np.ndarray


def test_a_tape_sees_only_its_own_thread():
    v, seen = to.Variable(X), []
    with to.GradientTape():
        thread = threading.Thread(target=lambda: seen.extend([v * 2, sine_times(v, 1.0)["y"]]))
        thread.start()
        thread.join()
    assert list(map(type, seen)) == [np.ndarray] * 2


def test_a_training_loop_stops_tracing_and_keeps_no_old_log():
    v, state, counts = to.Variable(X), to.watch(X), []
    for iteration in range(20):
        with to.GradientTape() as tape:
            state = np.tanh(state * v + 0.1 * iteration)
        v.assign_sub(0.1 * tape.gradient(state, v))
        if iteration in (3, 19):
            gc.collect()
            counts.append(
                (to.stats().traces, sum(type(x) is LoggedValue for x in gc.get_objects()))
            )
    assert counts[0] == counts[1]


@pytest.fixture
def eagerly():
    to.run_functions_eagerly(True)
    yield
    to.run_functions_eagerly(False)


def test_eager_functions_see_real_values(eagerly):
    seen = []

    @to.function(input_signature=[to.TensorSpec([None], np.float32)])
    def double(x):
        seen.append((type(x), x.dtype))
        x *= 2

    x = X.copy()
    double(x)
    double(x)
    assert (seen, double.trace_count) == ([(np.ndarray, np.float32)] * 2, 0)
    assert x.tolist() == (4 * X).tolist()
    assert to.grad(to.function(np.sin))(0.0) == 1


def test_eager_functions_can_watch_their_arguments(eagerly):
    @to.function
    def slope(x):
        with to.GradientTape() as tape:
            tape.watch(x)
            y = x**2
        x += 1
        return y, tape.gradient(y, x)

    x = X.copy()
    results = slope(x)
    assert list(map(type, results)) == [np.ndarray] * 2
    np.testing.assert_allclose([*results, x], [X**2, 2 * X, X + 1])
