"""The derivative and batching rules of linear algebra."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la
from support.derivatives import check_derivatives
from support.matrices import RECTANGULAR, SQUARE, UNSTACKED, conditioned, dominant, positive, random
from support.oracle import assert_same

import traceonce as to
from traceonce._frontend.tracer.nests import flatten

BOTH = ("forward", "reverse")


def projectors(basis):
    """What is left of some vectors when their signs and phases are forgotten."""
    return basis[..., :, None, :] * basis.conj()[..., None, :, :]


def eigenspaces(found):
    return found[0], projectors(found[1])


def singular_spaces(a, complete):
    u, values, vh = la.svd(a, complete)
    count = values.shape[-1]
    pairs = u[..., :, None, :count] * vh.mT[..., None, :, :count]
    return values, pairs, positive(u[..., count:]), positive(vh.mT[..., count:])


def column_spaces(a):
    q, r = la.qr(a, "complete")
    return q[..., : r.shape[-1]], r, positive(q[..., r.shape[-1] :])


def banded(a, b):
    return sl.solve_banded((0, 2), a[:3] / 8 + np.array([[0], [0], [2]]), b)


# These replace the rows whose results LAPACK chooses among several that are equally right.
SQUARES = SQUARE | {
    "eigh": lambda a, b: (eigenspaces(la.eigh(a)), eigenspaces(la.eigh(a, "U"))),
    "hermitian": lambda a, b: la.pinv(dominant(a), hermitian=True),
    "scipy eigh": lambda a, b: eigenspaces(sl.eigh(a, subset_by_index=[1, 2])),
    "scipy generalized": lambda a, b: eigenspaces(sl.eigh(a, dominant(a))),
    "scipy banded": banded,
}
RECTANGLES = (RECTANGULAR | UNSTACKED) | {
    "svd": lambda a, b: singular_spaces(a, complete=False),
    "complete svd": lambda a, b: singular_spaces(a, complete=True),
    "complete qr": lambda a, b: column_spaces(a),
}
ROWS = SQUARES | RECTANGLES
QUICK = {
    **dict.fromkeys(("solve", "det", "cholesky", "eigh", "eig", "scipy banded"), (5, 5)),
    **dict.fromkeys(("scipy triangular", "scipy lu", "scipy eigh"), (3, 3)),
    "complete qr": (5, 3),
    "complete svd": (2, 4),
    "scipy lstsq": (5, 3),
}
"""A shape for enough rows to reach every rule."""


def cases():
    for name in ROWS:
        for shape in [(3, 3), (5, 5)] if name in SQUARES else [(5, 3), (2, 4)]:
            for dtype in ("float64", "complex128"):
                is_quick = QUICK.get(name) == shape and dtype == "float64"
                marks = () if is_quick else pytest.mark.slow
                yield pytest.param(name, shape, dtype, marks=marks, id=f"{name} {shape} {dtype}")


def on_reals(fn, *args):
    """A function of the arguments' real and imaginary parts, and those parts."""

    def parts(nest):
        leaves = flatten(nest)[0]
        return [y for x in leaves for y in ((x.real, x.imag) if np.iscomplexobj(x) else (x,))]

    def function(*reals):
        pairs = zip(reals[::2], reals[1::2], strict=True)
        return parts(fn(*((x + 1j * y for x, y in pairs) if len(reals) > len(args) else reals)))

    return function, *parts(args)


def operands(shape, dtype="float64"):
    return conditioned(*shape, dtype=dtype), random(*shape[:-1], 2, dtype=dtype)


@pytest.mark.parametrize(("name", "shape", "dtype"), list(cases()))
def test_second_order_in_every_order_of_modes(name, shape, dtype):
    check_derivatives(*on_reals(ROWS[name], *operands(shape, dtype)), modes=BOTH)


@pytest.mark.parametrize(("name", "shape", "dtype"), list(cases()))
def test_under_a_map(name, shape, dtype):
    fn, (stack, rights) = ROWS[name], operands((2, *shape), dtype)

    def element(a, b, shared_a, shared_b):
        return flatten([fn(a, b), fn(a, shared_b), fn(shared_a, b)])[0]

    if name != "lstsq":  # The number of its residuals may differ by element.
        mapped = to.function(to.vmap(element, (0, 0, None, None)), jit_compile=False)
        rows = [element(a, b, stack[0], rights[0]) for a, b in zip(stack, rights, strict=True)]
        expected = [np.stack(each) for each in zip(*rows, strict=True)]
        assert_same(mapped(stack, rights, stack[0], rights[0]), expected, atol=1e-10)
    check_derivatives(*on_reals(to.vmap(fn), stack, rights), order=1, modes=BOTH)


@pytest.mark.parametrize("name", ["det", "complete qr", "complete svd", "scipy lstsq"])
def test_gradients_with_open_sizes(name):
    def total(a, b):
        return sum(np.sin(abs(each)).sum() for each in flatten(ROWS[name](a, b))[0])

    slopes, given = to.grad(total, (0, 1)), operands(QUICK[name])
    specs = [to.TensorSpec((None, None), float)] * 2
    found = to.function(slopes, input_signature=specs, jit_compile=False)(*given)
    assert_same(found, to.function(slopes, jit_compile=False)(*given))


def test_the_exponential_against_its_known_derivative():
    a, direction = random(2, 3, 3) * 4
    slope = to.function(
        lambda a, da: to.jvp(lambda a: sl.expm(a), (a,), (da,))[1], jit_compile=False
    )
    for matrix in (a, np.triu(a), np.zeros_like(a)):
        assert_same(slope(matrix, direction), sl.expm_frechet(matrix, direction)[1], 1e-10)


def test_a_truncated_pseudo_inverse():
    check_derivatives(lambda a: la.pinv(a, 0.45), conditioned(4, 3), order=1, modes=BOTH)


def test_a_pseudo_inverse_along_matrices_of_low_rank():
    check_derivatives(lambda x, y: la.pinv(x @ y, 1e-9), random(5, 2), random(2, 4), order=1)


def cofactors(a):
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return la.det(minors) * (-1) ** np.add.outer(range(len(a)), range(len(a)))


@pytest.mark.parametrize("order", [3, 5])
def test_the_determinant_at_singular_matrices(order):
    slope = to.function(to.grad(la.det), jit_compile=False)
    curvature = to.function(lambda a, da: to.jvp(slope, (a,), (da,))[1], jit_compile=False)
    direction = random(order, order, seed=1)
    for missing in (1, 2, order):
        a = random(order, order) * (np.arange(order) >= missing)
        assert_same(slope(a), cofactors(a))
        expected = cofactors(a + 1e-6j * direction).imag / 1e-6
        assert_same(curvature(a, direction), expected, atol=1e-8)


def test_repeated_eigenvalues():
    def slope(fn):
        return to.function(to.grad(fn), jit_compile=False)(np.eye(3))

    assert_same(slope(lambda a: np.sum(la.eigh(a).eigenvalues ** 2)), 2 * np.eye(3))
    assert_same(slope(lambda a: la.norm(a, "nuc")), np.eye(3))
    assert_same(slope(lambda a: la.pinv(a).sum()), -np.ones((3, 3)))
    assert not np.isfinite(slope(lambda a: la.eigh(a).eigenvectors.sum())).all()


def test_the_laplacian_of_a_determinant_and_a_solve():
    def fn(a):
        return la.slogdet(a).logabsdet + la.solve(a, a[0] ** 2).sum() + la.cholesky(a).sum()

    def both(a):
        return to.laplacian(fn)(a), np.einsum("ijij", to.hessian(fn)(a))

    np.testing.assert_allclose(*to.function(both, jit_compile=False)(positive(conditioned(5, 5))))


def test_the_compiled_gradient_of_a_gaussian_likelihood():
    def likelihood(root, y):
        factor = la.cholesky(root @ root.T)
        whitened = sl.solve_triangular(factor, y, lower=True)
        return -0.5 * whitened @ whitened - np.log(np.diagonal(factor)).sum()

    root, y = conditioned(40, 40), random(40)
    precision = la.inv(root @ root.T)
    expected = (np.outer(precision @ y, precision @ y) - precision) @ root
    assert_same(to.function(to.grad(likelihood))(root, y), expected)
