"""`grad`, `vjp`, Jacobians and Hessians, against closed forms and finite differences."""

import numpy as np
import pytest
import scipy.optimize
from support.derivatives import assert_close, check_derivatives

import traceonce as to

X = np.array([0.5, -1.0, 2.0])
BOTH = ("forward", "reverse")


def row_lengths(rows):
    lengths = np.sqrt(np.sum(rows * rows, axis=1))
    return np.where(lengths > 0.5, lengths, 1.0).sum()


def three_mapped_rounds(t, xs):
    def step(values, _):
        return to.vectorized_map(lambda value: value * t, values), None

    return to.scan(step, xs, length=3)[0].sum()


def copy_blocks(buffer):
    def step(buffer, index):
        buffer[index + 1] = buffer[index]
        return buffer, None

    return to.scan(step, buffer.copy(), np.arange(len(buffer) - 1))[0][-1].sum()


def overwritten(x, positions):
    out = np.zeros_like(x, shape=3)
    out[positions] = x
    return out.sum()


def root_if_positive(x, root):
    return to.cond(x > 0, lambda: root, lambda: x)


def square_until_large(x):
    return to.while_loop(lambda y: y < 100, lambda y: (y * y,), (x,))[0]


GRADIENTS = {
    "cumprod_one_zero": (lambda x: np.cumprod(x).sum(), [0.0, 2, 3], [9, 0, 0]),
    "cumprod_two_zeros": (lambda x: np.cumprod(x).sum(), [2.0, 0, 0, 3], [1, 2, 0, 0]),
    "row_lengths": (
        row_lengths,
        [[1.0, 2], [3, 4], [0, 0]],
        [[5**-0.5, 2 * 5**-0.5], [0.6, 0.8], [0, 0]],
    ),
    "unselected_nan": (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [1.0, 0, -1], [1, 0, 0]),
    "unselected_twice": (
        lambda x: (np.where(x > 0, np.sqrt(x), 0) + np.where(x > 2, np.sqrt(x), 0)).sum(),
        [4.0, 1, -1],
        [0.5, 0.5, 0],
    ),
    "unselected_broadcast": (
        lambda x: np.where(x[:, None] > 0, np.sqrt(x)[:, None] * np.ones((2, 3)), 0).sum(),
        [4.0, -1],
        [0.75, 0],
    ),
    "unselected_sum": (
        lambda x: np.where(x[:, 0] > 0, np.sqrt(x).sum(axis=1), 0).sum(),
        [[4.0, 1], [-1, 0]],
        [[0.25, 0.5], [0, 0]],
    ),
    "unselected_slice": (
        lambda x: np.where(x[::-1] > 0, np.sqrt(x)[::-1], 0).sum(),
        [4.0, -1],
        [0.25, 0],
    ),
    "outranked": (lambda x: np.maximum(np.sqrt(x), 1).sum(), [4.0, 0], [0.25, 0]),
    "mask": (lambda x: np.log(x[x > 0]).sum(), [2.0, 0, -1], [0.5, 0, 0]),
    "many_overwritten": (
        lambda x: overwritten(x, np.arange(90) % 3),
        np.ones(90),
        np.arange(90) > 86,
    ),
    "few_overwritten": (lambda x: overwritten(x, np.array([2, 0, -1])), X, [0, 1, 1]),
    "masked_afterwards": (
        lambda x: np.log(x)[x > 0].sum(),
        [[2.0, 0], [-1, 4]],
        [[0.5, 0], [0, 0.25]],
    ),
    "unused_by_the_branch": (lambda x: root_if_positive(x, np.sqrt(x)), -1.0, 1),
    "repeated_index": (lambda x: x[np.array([0, 0, 2])].sum(), X, [2, 0, 1]),
    "stopped": (lambda x: (x * to.stop_gradient(x)).sum(), X, X),
    "constant": (lambda x: 1.0, X, [0, 0, 0]),
    "closed_over": (lambda x: to.grad(lambda y: (x * y).sum())(x).sum(), X, [1, 1, 1]),
    "mapped_rounds_by_t": (lambda t: three_mapped_rounds(t, np.array([1.0, 2, 3])), 2.0, 72),
    "mapped_rounds_by_xs": (lambda xs: three_mapped_rounds(2.0, xs), [1.0, 2, 3], [8, 8, 8]),
    "copied_blocks": (
        copy_blocks,
        np.ones((6, 10, 10)),
        np.concatenate([np.ones((1, 10, 10)), np.zeros((5, 10, 10))]),
    ),
    "unbounded_loop": (square_until_large, 2.0, 8 * 2**7),
    "loop_that_never_runs": (square_until_large, 200.0, 1),
    "branch": (lambda x: to.cond(x > 0, lambda: np.sqrt(x), lambda: 3 * x), -4.0, 3),
}


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("jit_compile", [False, True])
def test_gradients_with_closed_forms(name, jit_compile):
    fn, point, expected = GRADIENTS[name]
    assert_close(to.function(to.grad(fn), jit_compile=jit_compile)(np.array(point)), expected)


def recurrent(weights, inputs):
    def step(state, row):
        state = np.tanh(weights @ state + row)
        return state, state.sum()

    return to.scan(step, np.zeros(len(weights)), inputs)


def mapped_loops(scale, xs):
    def one(x):
        return to.while_loop(lambda y: y < 3, lambda y: (y * scale + np.sin(y),), (x,))[0]

    return to.vectorized_map(one, xs)


def masked_means(rows):
    return to.vectorized_map(lambda row: np.exp(row[row > 0]).mean(), rows)


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        (recurrent, (RNG.normal(size=(20, 20)) / 4, RNG.normal(size=(3, 20)))),
        (mapped_loops, (np.array(1.5), np.array([0.2, 1.0, 4.0]))),
        (masked_means, (np.array([[1.0, -1, 2], [-3, 0.5, -1]]),)),
    ],
)
def test_control_flow_in_every_order_of_the_modes(fn, args):
    check_derivatives(fn, *args, modes=BOTH)


def test_nests_argnums_and_aux():
    def loss(params, x, scale):
        return scale * (params["w"] * x).sum() + params["b"] ** 2, {"x": x}

    params = {"w": X.astype(np.float32), "b": 3.0}
    (value, aux), (by_params, by_x) = to.value_and_grad(loss, (0, 1), True)(params, X, scale=2)
    assert_close(value, 19.5)
    assert_close([aux["x"], by_params["w"], by_x], [X, 2 * X, 2 * X])
    assert (by_params["w"].dtype, by_params["b"]) == (np.float32, 6.0)
    assert_close(to.grad(loss, 1, has_aux=True)(params, X, 2)[0], 2 * X)


def test_one_trace_serves_every_size_and_sums_where_a_size_is_1():
    signature = [to.TensorSpec([None], np.float64)] * 2
    both = to.function(to.grad(lambda a, b: (a * b).sum(), (0, 1)), input_signature=signature)
    for a, b in [(X, X), (X[:1], X), (X, X[:1]), (X[:0], X[:0])]:
        wide_a, wide_b = np.broadcast_arrays(a, b)
        by_a, by_b = both(a, b)
        assert_close(by_a, wide_b.sum(keepdims=True) if len(a) == 1 else wide_b)
        assert_close(by_b, wide_a.sum(keepdims=True) if len(b) == 1 else wide_a)
    assert both.trace_count == 1


def test_derivatives_outside_a_function_reuse_their_work():
    def both(x):
        value, pullback = to.vjp(lambda x: np.sin(x) * x, x)
        return to.grad(lambda x: np.sin(x).sum())(x), pullback(value)

    both(X)
    traces = to.stats().traces
    assert_close(both(2 * X)[0], np.cos(2 * X))
    assert to.stats().traces == traces


def test_a_pullback_keeps_its_point_and_serves_every_size(capsys):
    def fn(x):
        to.print("ran")
        return {"y": np.sin(x[x > 0]), "count": (x > 0).sum()}

    for size in (3, 4, 5):
        x = np.linspace(-1, 2, size)
        expected = np.where(x > 0, np.cos(x), 0)
        value, pullback = to.vjp(fn, x)
        x[:] = 0
        for scale in (1.0, 2.0):
            (found,) = pullback({"y": np.full_like(value["y"], scale), "count": None})
            assert_close(found, scale * expected)
    assert capsys.readouterr().out == "ran\n" * 3


def test_a_loop_prints_once_under_a_gradient(capsys):
    def fn(x):
        def step(y, _):
            to.print("step")
            return np.sin(y), None

        return to.scan(step, x, length=2)[0]

    assert_close(to.grad(fn)(1.0), np.cos(np.sin(1)) * np.cos(1))
    assert capsys.readouterr().out == "step\n" * 2


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_jacobians_wide_and_tall(rows):
    matrix = RNG.normal(size=(rows, 3))
    by_x, by_scale = to.jacobian(lambda x, scale: scale * (matrix @ np.sin(x)), (0, 1))(X, 2.0)
    assert_close(by_x, 2 * matrix * np.cos(X))
    assert_close(by_scale, matrix @ np.sin(X))


def test_the_jacobian_of_a_matrix_has_the_results_axes_first():
    found = to.jacobian(lambda m: {"t": m.T, "n": np.ones(2)})(np.ones((2, 3)))
    assert_close(found["t"], np.einsum("il,jk->ijkl", np.eye(3), np.eye(2)))
    assert_close(found["n"], np.zeros((2, 2, 3)))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_hessians_alone_and_mapped():
    assert_close(to.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))
    points = RNG.normal(size=(4, 3))
    found = to.vectorized_map(to.hessian(rosenbrock), points)
    assert_close(found, list(map(scipy.optimize.rosen_hess, points)))


def test_flatten_serves_an_optimiser():
    vector, unflatten = to.flatten({"w": np.zeros((2, 2), np.float32), "b": 0.0})

    def loss(vector):
        params = unflatten(vector)
        return ((params["w"] - np.eye(2)) ** 2).sum() + (params["b"] - 3) ** 2

    best = unflatten(scipy.optimize.minimize(to.value_and_grad(loss), vector, jac=True).x)
    assert (best["w"].dtype, np.shape(best["b"])) == (np.float32, ())
    np.testing.assert_allclose([*best["w"].ravel(), best["b"]], [1, 0, 0, 1, 3], atol=1e-4)
    with pytest.raises(ValueError, match="vector of 5 numbers"):
        unflatten(np.zeros(4))


def opaque(x):
    return to.numpy_function(np.sin, [x], to.TensorSpec(x.shape, x.dtype))


def test_an_op_without_a_derivative_is_harmless_off_the_path():
    assert_close(to.grad(lambda x: (x * to.stop_gradient(opaque(x))).sum())(X), np.sin(X))
    assert_close(to.grad(lambda x: (x * opaque(to.stop_gradient(x))).sum())(X), np.sin(X))


ERRORS = {
    r"scalar.*shape \(3,\)": lambda: to.grad(np.sin)(X),
    "scalar.*has_aux=True": lambda: to.grad(lambda x: (x, x))(1.0),
    "scalar.*dtype int64": lambda: to.grad(np.argmax)(X),
    r"return \(value, aux\)": lambda: to.grad(np.sum, has_aux=True)(X),
    r"args\[0\]\['n'\] has dtype int64": lambda: to.grad(lambda p: p["n"] * 1.0)({"n": 3}),
    "names argument 1, but 1": lambda: to.grad(np.sum, 1)(X),
    "twice": lambda: to.grad(np.sum, (0, -1))(X),
    "not of a ndarray": lambda: to.grad(X),
    r"cotangent.*\(2,\).*\(3,\)": lambda: to.vjp(np.sin, X)[1](np.ones(2)),
    "cotangent has the structure": lambda: to.vjp(lambda x: (x, x), X)[1](X),
    "numpy_function has no derivative": lambda: to.grad(lambda x: opaque(x).sum())(X),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_the_cause_and_the_line(message):
    with pytest.raises((TypeError, ValueError), match=f"(?s){message}.*test_reverse.py"):
        ERRORS[message]()


def test_a_try_does_not_branch_on_the_length_of_a_while_loop():
    def doubled(x):
        while x < 10:
            x = x * 2
        return x

    def slope(x):
        try:
            return to.grad(doubled)(x)
        except ValueError:
            return 0.0

    concrete = to.function(slope, jit_compile=False).get_concrete_function(np.float64(3))
    assert concrete(np.float64(3)) == 4
    assert "cond(" not in str(concrete.graph)
