"""`scipy.sparse.linalg` against SciPy and finite differences."""

import threading

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from support.derivatives import check_derivatives
from support.sparse import agrees, laplacian

import traceonce as to
from traceonce._ir.ops.sparse import superlu
from traceonce.extend import tree_flatten

N = 7
B, K = np.cos(np.arange(N)), 1 + np.arange(N + 1.0) / 4
COLUMNS = np.sin(np.arange(3.0 * N)).reshape(N, 3)
D = (sp.eye_array(N + 1, N) - sp.eye_array(N + 1, N, k=-1)).tocsr()
SKEW = laplacian(N, 0.4)
LU = sla.splu(sp.csc_array(SKEW + sp.eye_array(N, k=3) * 9))
JACOBI = sla.LinearOperator((N, N), lambda r: r / K[1:], dtype=float)
TIGHT = {"rtol": 1e-13}
slow = pytest.mark.slow


def assemble(k):
    return D.T @ sp.diags_array(k) @ D


def skewed(k):
    return assemble(k) + SKEW


class Shifted(sla.LinearOperator):
    def __init__(self, shift):
        super().__init__(float, (N, N))
        self.shift = shift

    def _matvec(self, x):
        return self.shift * x


def _operator(k):
    return sla.LinearOperator((N, N), matvec=lambda x: D.T @ (k * (D @ x)))


def _steps(k, b):
    solve = sla.factorized(skewed(k).tocsc())
    for _ in range(50):
        b = solve(b) + 1
    return b


SHIFTED = Shifted(0.5)
SOLVES = {
    "spsolve": lambda k, b: sla.spsolve(skewed(k), b),
    "spsolve of CSR": lambda k, b: sla.spsolve(skewed(k).tocsr(), COLUMNS * b[:, None], "NATURAL"),
    "spsolve of a column": lambda k, b: sla.spsolve(SKEW, b[:, None]),
    "splu": lambda k, b: [sla.splu(skewed(k)).solve(b, trans) for trans in "NT"],
    "factorized": _steps,
    "captured splu": lambda k, b: (LU.solve(b), LU.solve(COLUMNS * k[0], trans="T")),
    "cg": lambda k, b: sla.cg(assemble(k), b, **TIGHT),
    "cg of an operator": lambda k, b: sla.cg(_operator(k), b, x0=b, M=JACOBI, **TIGHT),
    "cg with a subclass": lambda k, b: sla.cg(assemble(k).tocoo(), b, "Mb", M=SHIFTED, **TIGHT),
    "gmres": lambda k, b: sla.gmres(skewed(k), b, restart=4, **TIGHT),
    "gmres with splu": lambda k, b: sla.gmres(
        skewed(k).toarray(), b, M=sla.LinearOperator((N, N), LU.solve), **TIGHT
    ),
}


@pytest.mark.parametrize("name", SOLVES)
def test_solves(name):
    agrees(SOLVES[name], K, B, modes=[False])


@slow
@pytest.mark.parametrize("name", SOLVES)
def test_compiled_solves(name):
    agrees(SOLVES[name], K, B, modes=[True])


@pytest.mark.parametrize(
    "name", [x if x in ("spsolve", "cg") else pytest.param(x, marks=slow) for x in SOLVES]
)
def test_gradients(name):
    check_derivatives(SOLVES[name], K, B, order=1, modes=["reverse"])


@slow
@pytest.mark.parametrize("name", ["spsolve", "captured splu", "cg of an operator", "gmres"])
def test_second_derivatives(name):
    check_derivatives(SOLVES[name], K, B, modes=["forward", "reverse"])


@slow
@pytest.mark.parametrize(
    "name", ["spsolve", "factorized", "captured splu", "cg", "gmres with splu"]
)
def test_compiled_under_maps_and_saved(name, tmp_path):
    def loss(k):
        return sum(np.sum(x**2) for x in tree_flatten(SOLVES[name](k, B * k[0]))[0])

    rows, gradient = np.stack([K, 2 * K, K[::-1]]), to.function(to.grad(loss))
    steps = 1e-6 * np.eye(N + 1)
    expected = [[(loss(k + h) - loss(k - h)) / 2e-6 for h in steps] for k in rows]
    np.testing.assert_allclose(to.vectorized_map(to.grad(loss), rows), expected, 1e-4, 1e-5)
    total = to.grad(lambda rows: to.vectorized_map(loss, rows).sum())
    np.testing.assert_allclose(total(rows), expected, 1e-4, 1e-5)
    gradient(K)
    to.save(gradient, tmp_path / "f.tonce")
    np.testing.assert_allclose(to.load(tmp_path / "f.tonce")(K), expected[0], 1e-4, 1e-5)


@slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int64])
def test_dtypes(dtype):
    def solves(a, b):
        direct = sla.spsolve(a, b), sla.splu(a.tocsc()).solve(b, "H")
        return direct, sla.gmres(a, b, restart=3), sla.cg(a + a.T.conj(), b)

    scale = 10 + 3j if dtype is np.complex128 else 10
    agrees(solves, (SKEW * scale).astype(dtype), (B * scale).astype(dtype), rtol=1e-4)


@slow
@pytest.mark.parametrize("solver", [sla.cg, sla.gmres, sla.spsolve])
def test_open_sizes(solver):
    def fn(k):
        return solver(sp.diags([k[1:], 4 * k, k[1:]], [-1, 0, 1], format="csr"), np.ones_like(k))

    traced = to.function(fn, input_signature=[to.TensorSpec([None], float)], strict=True)
    for n in (1, 2, 30):
        k = 1 + np.arange(n) / n
        np.testing.assert_allclose(np.hstack(traced(k)), np.hstack(fn(k)), 1e-9)


@pytest.mark.parametrize("solver", [sla.cg, sla.gmres])
def test_an_iteration_that_stops_short_says_so(solver):
    options = {"maxiter": 2} | ({"restart": 2} if solver is sla.gmres else {})

    def fn(b):
        return solver(laplacian(N), b, **options)

    for b in (B, 0 * B):
        agrees(fn, b, modes=[False])
    agrees(lambda b: solver(SKEW, b, maxiter=9), np.where(B > 0.9, np.nan, B), modes=[False])
    assert np.isnan(to.function(to.grad(lambda b: fn(b)[0].sum()), jit_compile=False)(B)).all()


def test_a_singular_matrix_is_reported_as_scipy_does():
    def solve(k):
        return sla.spsolve(sp.diags_array(k, format="csc"), B).sum()

    rows = np.stack([K[1:], K[1:] - K[1]])
    with pytest.warns(sla.MatrixRankWarning):
        values, gradients = to.vectorized_map(to.value_and_grad(solve), rows)
    np.testing.assert_allclose(gradients[0], -B / K[1:] ** 2)
    assert np.isnan(values[1]) and np.isnan(gradients[1]).all()
    factor = to.function(lambda k: sla.splu(sp.diags(k, format="csc")).solve(B), jit_compile=False)
    with pytest.raises(RuntimeError, match="exactly singular"):
        factor(rows[1])


def test_damaged_indices_never_reach_superlu():
    (a := SKEW.copy()).indices[3] = N
    with pytest.raises(ValueError, match="damaged indices"):
        to.function(lambda a: sla.spsolve(a, B), jit_compile=False)(a)


def test_a_callback_falls_back():
    def fn(b):
        seen = []
        return sla.cg(SKEW, b, maxiter=3, callback=lambda x: seen.append(1))[0] * len(seen)

    with pytest.warns(to.FallbackWarning):
        np.testing.assert_array_equal(to.function(fn)(B), fn(B))


def test_derivatives_reuse_the_factorisation(monkeypatch):
    calls, splu = [], sla.splu
    product = to.function(
        lambda k: to.jvp(to.grad(lambda k: (SOLVES["spsolve"](k, B) ** 2).sum()), (k,), (k,)),
        jit_compile=False,
    ).get_concrete_function(K)
    monkeypatch.setattr(sla, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k))
    product(K)
    assert len(calls) == 1


def test_a_handle_is_only_a_hint(monkeypatch):
    monkeypatch.setattr(superlu, "_MOST_BYTES", 0)
    matrices = [((i + 1) * SKEW.data, SKEW.indices, SKEW.indptr) for i in range(4)]
    handles = []
    thread = threading.Thread(
        target=lambda: handles.extend(superlu.factor(each, "COLAMD") for each in matrices)
    )
    thread.start()
    thread.join()
    for handle in (handles[0], handles[3]):  # One has been evicted, and one is another's.
        solution = superlu.find(handle, matrices[0], "COLAMD").solve(B, "T")
        np.testing.assert_allclose(SKEW @ solution, B)


@pytest.mark.parametrize("scale", [1e-200, 0, 1e200])
def test_an_adjoint_of_any_size(scale):
    gradient = to.function(
        to.grad(lambda b, w: w @ sla.cg(laplacian(N), b, **TIGHT)[0]), jit_compile=False
    )
    np.testing.assert_allclose(gradient(B, scale * B), scale * sla.spsolve(laplacian(N), B))


@pytest.mark.parametrize("dtype", [complex, pytest.param(np.complex64, marks=slow)])
def test_a_complex_factorisation_of_a_constant(dtype):
    lu = sla.splu(sp.csc_array(SKEW * (1 - 2j) + 9j * sp.eye_array(N, k=3), dtype=dtype))
    right = (COLUMNS + 1j * B[:, None]).astype(dtype)
    agrees(lambda b: [lu.solve(b, trans) for trans in "NTH"], right, modes=[False])


def test_each_call_warns_about_the_format():
    solve = to.function(lambda a: sla.spsolve(a, B), strict=True, jit_compile=False)
    for _ in range(2):
        with pytest.warns(sp.SparseEfficiencyWarning):
            solve(SKEW.tocoo())


def test_the_transpose_of_an_operator():
    matrix = (1 + 2j) * D
    captured = sla.LinearOperator(D.shape, lambda x: matrix @ x, lambda y: matrix.conj().T @ y)

    def products(k):
        own = sla.aslinearoperator(k[0] * matrix)
        return own.T @ k, own.H @ k, own.T.T @ k[1:], own.T.rmatvec(k[1:]), captured.T @ k

    agrees(products, K + 1j, modes=[False])
