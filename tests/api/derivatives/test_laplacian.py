"""`laplacian` against closed forms, alone and under other transforms."""

import numpy as np
import pytest
from support.derivatives import check_derivatives

import traceonce as to

RNG = np.random.default_rng(0)
X = np.array([0.3, -1.2, 2.0])
SQUARE = X @ X


def cubed_by_a_loop(x):
    return to.while_loop(lambda n, _: n < 2, lambda n, y: (n + 1, y * x), (0, x))[1].sum()


@to.custom_gradient
def opaque_sine(x):
    return to.stop_gradient(np.sin(x)), lambda upstream: upstream * np.cos(x)


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: 1 / np.sqrt(x @ x), 0),
        (lambda x: np.exp(-x @ x), (4 * SQUARE - 6) * np.exp(-SQUARE)),
        (lambda x: 2 * x + 1, np.zeros(3)),
        (lambda x: np.sin(x), -np.sin(X)),
        (lambda x: np.outer(x, x), 2 * np.eye(3)),
        (lambda x: (x[x > 0] ** 3).sum(), 6 * 2.3),
        (lambda x: to.cond(x[0] > 0, lambda: (x**3).sum(), lambda: x.sum()), 6 * X.sum()),
        (lambda x: opaque_sine(x * x), 2 * np.cos(X * X) - 4 * X * X * np.sin(X * X)),
        (lambda x: x * x * to.stop_gradient(x), 2 * X),
        (to.grad(lambda x: (x**4).sum()), 24 * X),
        (cubed_by_a_loop, 6 * X.sum()),
        (lambda x: to.scan(lambda y, row: (y + row**2, y), 0.0, x)[1], [0, 2, 4]),
        (to.laplacian(lambda x: (x @ x) ** 2), 120),
    ],
)
def test_closed_forms(fn, expected):
    np.testing.assert_allclose(to.laplacian(fn)(X), expected, atol=1e-12)


def test_nests_and_chosen_arguments():
    def fn(scale, point, time, *, power):
        return {"u": scale * (point["x"] ** power).sum() + point["y"] ** 2 + time**2}

    arguments = (2.0, {"x": X, "y": 1.0}, 5.0)
    assert to.laplacian(fn, 1)(*arguments, power=2) == {"u": pytest.approx(14)}
    assert to.laplacian(fn, (1, -1))(*arguments, power=2) == {"u": pytest.approx(16)}
    assert to.laplacian(fn, (1, 1))(*arguments, power=2) == {"u": pytest.approx(14)}


def test_one_trace_serves_any_number_of_directions():
    spec = to.TensorSpec([None], np.float32)
    fn = to.function(to.laplacian(lambda x: (x * x).sum() ** 2), input_signature=[spec])
    for size in (0, 1, 5):
        assert fn(np.ones(size, np.float32)) == (8 + 4 * size) * size
    assert fn.trace_count == 1


def network(weights, x):
    for matrix in weights[:-1]:
        x = np.tanh(x @ matrix)
    return x @ weights[-1]


def laplacians(weights, points):
    return to.vectorized_map(to.laplacian(lambda x: network(weights, x)), points)


def test_a_layer_multiplies_the_value_the_gradient_and_one_more_row():
    weights = [RNG.normal(size=shape) for shape in [(3, 20), (20, 24), (24, 28), 28]]
    graph = to.function(laplacians).get_concrete_function(weights, np.ones((100, 3))).graph
    products = [node.shape for node in graph.walk() if node.op.name == "matmul"]
    assert sum(rows for rows, columns in products if columns == 28) == (1 + 3 + 1) * 100


def test_a_mapped_laplacian_can_be_differentiated():
    weights = [RNG.normal(size=shape) for shape in [(3, 4), (4, 5), 5]]
    points = RNG.normal(size=(6, 3))
    check_derivatives(laplacians, weights, points, order=1, modes=("forward", "reverse"))


def test_a_laplacian_through_loops_and_branches_can_be_differentiated():
    def field(rate, x):
        def step(y, row):
            y = to.cond(row > 0, lambda: np.sin(rate * y), lambda: y * row)
            return y, y.prod()

        return cubed_by_a_loop(to.scan(step, x, x)[1] + rate)

    modes = ("forward", "reverse")
    check_derivatives(to.laplacian(field, 1), 0.7, X, order=1, modes=modes, jit_compile=True)
