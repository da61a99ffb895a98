"""Derivatives at repeated eigenvalues and singular values are right, or else NaN."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la
from support.derivatives import check_derivatives
from support.oracle import assert_same

import traceonce as to

ROTATION = np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
BASIS = la.qr(np.random.default_rng(0).normal(size=(5, 5))).Q
REPEATED = BASIS * [1, 1, 2, 3, 7] @ BASIS.T


def polar(a):
    u, _, vh = la.svd(a, full_matrices=False)
    return u @ vh


def transposed_polar(a):
    u, _, vh = sl.svd(a)
    return np.dot(vh.T, u.T)


def slope(fn, a):
    return to.function(to.grad(fn), jit_compile=False)(a)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_nearest_rotation_to_a_rotation(dtype):
    def fn(a):
        u, _, vh = la.svd(a)
        return (u @ vh)[0, 1]

    expected = np.array([[0.14116, 0.45633], [-0.45633, 0.14116]], dtype)
    assert_same(slope(fn, ROTATION.astype(dtype)), expected, atol=1e-5)


POLAR = {
    "square": (polar, BASIS[:3, :3]),
    "transposed": (transposed_polar, ROTATION),
    "tall": (polar, BASIS[:, :2]),
    "wide": (polar, BASIS[:2]),
    "stack": (polar, np.array([ROTATION, np.eye(2)])),
    "complex": (lambda a: polar(a * (1 + 2j) + 0.1j * (a - BASIS[:, :2]) ** 2).imag, BASIS[:, :2]),
}


@pytest.mark.parametrize(
    ("order", "modes"),
    [(1, ["reverse"]), pytest.param(2, ["forward", "reverse"], marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", POLAR)
def test_the_polar_factor(name, order, modes):
    check_derivatives(*POLAR[name], order=order, modes=modes)


def test_the_polar_factor_at_open_sizes():
    def fn(a):
        return (polar(a) ** 3).sum()

    spec = to.TensorSpec((None, None), np.float64)
    opened = to.function(to.grad(fn), input_signature=[spec], jit_compile=False)
    for a in (BASIS[:2], BASIS[:, :3], ROTATION):
        direction = np.cos(np.arange(a.size)).reshape(a.shape)
        expected = (fn(a + 1e-6 * direction) - fn(a - 1e-6 * direction)) / 2e-6
        assert (opened(a) * direction).sum() == pytest.approx(expected, abs=1e-7)
    assert np.isfinite(opened(np.diag([1.0, 1, 0]))).all()
    assert not np.isfinite(opened(np.ones((3, 3)))).all()


def test_the_laplacian_of_the_polar_factor_under_a_map():
    def both(a):
        def fn(a):
            return (polar(a) ** 3).sum()

        return to.laplacian(fn)(a), np.einsum("ijij", to.hessian(fn)(a))

    mapped = to.function(lambda a: to.vectorized_map(both, a), jit_compile=False)
    found, expected = mapped(np.array([BASIS[:, :2], BASIS[:, 2:4] + 1]))
    np.testing.assert_allclose(found, expected, equal_nan=False)


@pytest.mark.slow
def test_the_polar_factor_compiled():
    check_derivatives(polar, BASIS[:3], modes=["reverse"], jit_compile=True)


def test_a_derivative_by_a_basis_itself():
    def by_both(a):
        with to.GradientTape(persistent=True) as tape:
            tape.watch(a)
            u, _, vh = la.svd(a)
            total = (u @ vh).sum()
        by_each = tape.jacobian(total * np.ones(20), u)[0]
        return (*tape.gradient(total, [a, u]), by_each), np.ones((3, 3)) @ vh.T

    a = REPEATED[:3, :3] + np.eye(3, k=1)
    (by_a, *by_u), expected = to.function(by_both, jit_compile=False)(a)
    assert_same(by_u, [expected, expected])
    assert_same(by_a, slope(lambda a: polar(a).sum(), a))


def rebuilt(values, vectors):
    return (vectors * np.log(values) @ vectors.T)[0, 1].real


def from_svd(a):
    u, s, vh = la.svd(a)
    return (u * s @ vh)[0, 1]


@pytest.mark.parametrize(
    "a", [REPEATED, REPEATED.astype(np.float32), np.eye(3)], ids=lambda a: a.dtype
)
@pytest.mark.parametrize(
    "fn",
    [
        lambda a: rebuilt(*la.eigh(a)),
        lambda a: rebuilt(*sl.eigh(a)),
        lambda a: rebuilt(*la.eig(a + 0j)),
        from_svd,
    ],
)
def test_arbitrary_vectors_give_nan(fn, a):
    assert np.isnan(slope(fn, a)).any()
    assert np.isnan(to.function(lambda a: to.jvp(fn, (a,), (a * a,))[1], jit_compile=False)(a))


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: la.eigh(a).eigenvectors[:, -1] ** 2,
        lambda a: la.eigh(a).eigenvectors[0, 2:] ** 2,
        lambda a: la.svd(a).U[:, 0] ** 2 + la.svd(a).Vh[1] ** 2,
        lambda a: la.eigvalsh(a)[-1],
        lambda a: la.pinv(a, rcond=0.2),
        lambda a: to.grad(lambda a: la.eigvalsh(a)[-1])(a),
        lambda a: to.vectorized_map(lambda b: la.eigh(b)[1][:, -1] ** 2, np.stack([a, 2 * a])),
        lambda a: to.scan(lambda b, _: (2 * b, la.eigh(b)[1][:, -1] ** 2), a, np.arange(2))[1],
    ],
)
def test_repeated_values_that_are_not_used_do_no_harm(fn):
    check_derivatives(fn, REPEATED, order=1, modes=["forward", "reverse"])


def test_a_tape_sees_a_factor_whose_product_is_in_a_branch():
    def by_factor(a):
        with to.GradientTape() as tape:
            tape.watch(a)
            u, _, vh = np.linalg.svd(a)
            y = np.trace(u @ vh) if a[0, 0] > 0 else 0.0
        return tape.gradient(y, [a, u])[1], vh.T

    found, expected = to.function(by_factor, jit_compile=False)(np.array([[1.0, 2], [3, 5]]))
    np.testing.assert_allclose(found, expected)
