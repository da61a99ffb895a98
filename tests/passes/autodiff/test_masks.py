"""An element that the result does not use adds exactly zero, and a true NaN stays."""

import numpy as np
import pytest
from support.derivatives import assert_close, check_derivatives

import traceonce as to

X = np.array([4.0, 0.0, 1.0])
KEPT = np.array([True, False, True])
HOLED = np.array([[1.0, 2.0], [np.nan, 0.0], [3.0, 1.0]])


def overwritten(index, root=np.sqrt):
    def fn(x):
        y = root(x)
        y[index] = 7.0
        return y

    return fn


def in_a_branch(fn):
    return lambda x: to.cond(x.sum() > 0, lambda: fn(x), lambda: 2 * fn(x))


def slow_root(x):
    return to.cond(x < 9, lambda: np.sqrt(x), lambda: x)


DROPS = {
    "gather": lambda x: np.sqrt(x)[[0, 2]],
    "gather by data": lambda x: np.sqrt(x)[np.argsort(x)[1:]],
    "elements": lambda x: np.sqrt(x)[0] + np.sqrt(x)[-1],
    "strided slice": lambda x: np.sqrt(x)[::2],
    "two slices": lambda x: np.concatenate([np.sqrt(x)[:1], np.sqrt(x)[2:]]),
    "slice of a join": lambda x: np.concatenate([np.sqrt(x[::2]), np.sqrt(x[1:2])])[:2],
    "mask": lambda x: np.sqrt(x)[x > 0],
    "where, then a slice": lambda x: np.where(x > 0, np.sqrt(x), 0)[:],
    "sorted": lambda x: np.sort(np.sqrt(x))[1:],
    "diagonal": lambda x: np.diag(np.sqrt(np.diag(x[::2]))),
    "rows of a sum": lambda x: np.sqrt(x[:, None] * np.ones(2)).sum(axis=1)[::2] / 2,
    "cumulative sum": lambda x: np.cumsum(np.sqrt(x[[0, 2, 1]]))[1],
    "written element": overwritten(1),
    "written slice": overwritten(slice(1, 2)),
    "written by a mask": overwritten(~KEPT),
    "through a product": lambda x: (np.sqrt(x)[:, None] @ np.ones((1, 1)))[::2],
    "after a branch": lambda x: in_a_branch(np.sqrt)(x)[::2],
    "inside a branch": lambda x: in_a_branch(lambda y: y[::2])(np.sqrt(x)),
    "after a checkpoint": lambda x: to.checkpoint(np.sqrt)(x)[::2],
    "inside a checkpoint": lambda x: to.checkpoint(lambda y: y[::2] + 1)(np.sqrt(x)),
    "after a map with a branch": lambda x: to.map_fn(slow_root, x)[::2],
    "inside a loop": lambda x: to.scan(
        lambda c, _: (c + np.sqrt(x + 0 * c)[::2].sum() / 2, None), 0.0, length=2
    )[0],
}


@pytest.mark.parametrize("name", DROPS)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_dropped_element_adds_zero(name, compiled):
    slope = to.grad(lambda x: np.sum(DROPS[name](x)))

    def both(x):
        return slope(x), to.grad(lambda x: slope(x)[::2].sum())(x)

    for shape in [(3,), (None,)]:
        found = to.function(
            both, jit_compile=compiled, input_signature=[to.TensorSpec(shape, float)]
        )(X)
        assert_close(found, [[0.25, 0, 0.5], [-1 / 32, 0, -0.25]])


def test_pairs_above_the_diagonal():
    def energy(points):
        distances = np.sqrt(((points[:, None] - points) ** 2).sum(-1))
        return (1 / distances)[np.triu_indices(2, 1)].sum()

    found = to.grad(energy)(np.array([[0.0, 0.0], [3.0, 4.0]]))
    assert_close(found, [[0.024, 0.032], [-0.024, -0.032]])


PRODUCTS = {
    "where": lambda w: np.where(KEPT, HOLED @ w, 0),
    "nansum": lambda w: np.nansum(HOLED @ w),
    "gather": lambda w: (HOLED @ w)[[0, 2]],
    "columns": lambda w: (w @ HOLED.T)[::2],
    "matrices": lambda w: (HOLED @ np.stack([w, w], 1))[KEPT] / 2,
    "stack": lambda w: (HOLED[:, None, :] @ w[None, :, None])[::2],
    "einsum": lambda w: np.einsum("ij,j->i", HOLED, w)[::2],
    "two layers": lambda w: (np.maximum(HOLED @ np.diag(w), 0) @ np.ones(2))[::2],
    "convolution": lambda w: to.nn.conv(HOLED.reshape(1, 6, 1), w[:, None, None], strides=2)[
        0, ::2
    ],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_dropped_row_of_a_product_adds_zero(name):
    slope = to.grad(lambda w: np.sum(PRODUCTS[name](w)))
    assert_close(to.function(slope, jit_compile=name == "where")(np.ones(2)), [4, 3])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: 0 * np.sqrt(x)[:2],
        lambda x: np.sqrt(x)[:2] * np.sqrt(x[:2] + 0),
        lambda x: np.sqrt(x - 1)[1:] ** 2,
        lambda x: (HOLED.T @ x)[0],
        lambda x: 1 / (1 + 1 / x),
        lambda x: 1 / (1 + np.exp(-np.log(x))),
        lambda x: np.log(1 / (1 + np.exp(800 - x))),
        lambda x: np.linalg.norm(x[1:2]),
    ],
)
def test_a_nan_in_the_derivative_stays(fn):
    assert np.isnan(to.function(to.grad(lambda x: fn(x).sum()), jit_compile=False)(X)[1])


@pytest.mark.parametrize("shape", [(40, 9), (None, None)])
def test_the_shifts_of_a_stencil_are_added_at_once(shape):
    def stencil(u):
        u = np.sin(u)
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

    u = np.random.default_rng(0).normal(size=(40, 9))
    slope = to.grad(lambda u: np.sum(stencil(u) ** 2))
    traced = to.function(slope, input_signature=[to.TensorSpec(shape, float)])
    assert_close(np.vdot(traced(u), u), 2 * np.vdot(stencil(u), to.jvp(stencil, (u,), (u,))[1]))
    if None in shape:
        assert_close(traced(u[:1]), np.zeros((1, 9)))
    else:
        check_derivatives(stencil, u, modes=("reverse",))


@pytest.mark.parametrize(
    "select",
    [
        lambda y, w: np.where(w > 0.0, y, 0.0),
        lambda y, w: np.where(w > 0.5, y, w),
        lambda y, w: np.where(y > 0.0, y, 0.0),
    ],
)
def test_a_threshold_drops_a_row_of_nans(select):
    rows, weights = np.array([[1.0, 2], [np.nan, 0], [3, 4]]), np.array([1.0, 0, 1])
    slope = to.grad(lambda b, w: select(rows @ b, w).sum())
    assert to.function(slope, jit_compile=False)(np.ones(2), weights).tolist() == [4, 6]
