"""Sparse matrices as arguments and results, against SciPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg
from support.derivatives import check_derivatives
from support.sparse import CLASSES, agrees, irregular, laplacian

import traceonce as to

X, Y = np.arange(1.0, 6), np.array([2.0, -1, 0, 3])
WIDE = np.arange(5 * 23.0).reshape(5, 23)

OPERATIONS = {
    "products": lambda a, b: (a @ X, Y @ a, a.T @ Y, a.dot(WIDE), WIDE[:4].T @ a),
    "scaling": lambda a, b: (2 * a, a * X[1], -a, a / 4, a.conj(), abs(a), b.power(2)),
    "sums": lambda a, b: (a + b, a - b, a - a, a + 0, sum([a, b]), a + WIDE[:4, :5]),
    "assembly": lambda a, b: (a.T @ sp.diags_array(Y) @ b, a @ b.T),
    "conversions": lambda a, b: (a.tocsr(), a.tocsc(), a.tocoo(), a.T, a.toarray(), a.todense()),
    "reductions": lambda a, b: (a.sum(), a.sum(0), a.sum(axis=-1), a.mean(1), a.trace()),
    "diagonals": lambda a, b: (a.diagonal(), a.diagonal(3), a.diagonal(-2), a.diagonal(7)),
    "attributes": lambda a, b: (a.shape, a.nnz, a.ndim, a.format, a.data, sp.issparse(a)),
    "elementwise": lambda a, b: (a.multiply(b), a.tocsr().multiply(X), a.astype(np.complex64)),
    "kron": lambda a, b: (sp.kron(a, b), sp.kron(a, laplacian(2), format="csr")),
    "stored": lambda a, b: ((c := a.tocoo().tocsc() - b.tocoo().tocsc()).data, c.indices, c.nnz),
    "stacks": lambda a, b: (sp.vstack([a, b]), sp.hstack([a, np.eye(4)], "csr", complex)),
    "blocks": lambda a, b: (sp.bmat([[a, b], [None, b]], "csc"), sp.block_diag([a, b])),
    "triangles": lambda a, b: (sp.triu(a), sp.tril(a, -1, "csr"), linalg.norm(a.tocsr())),
    "kronsum": lambda a, b: (sp.kronsum(a @ b.T, laplacian(2)), sp.kron(a, np.eye(2), "csr")),
    "matrices": lambda a, b: (np.asarray(a.sum(1)).ravel(), type(a).__name__, sp.csc_array(a)),
}


def _cases():
    for name in CLASSES:
        for at, operation in enumerate(OPERATIONS):
            is_quick = name in ("csr_array", ("coo_matrix", "dia_array", "csc_matrix")[at % 3])
            yield pytest.param(name, operation, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "operation"), list(_cases()))
def test_operations(name, operation):
    agrees(OPERATIONS[operation], irregular(name), irregular(name, seed=1), modes=[False])


@pytest.mark.parametrize("operation", ["products", "assembly"])
def test_compiled(operation):
    agrees(OPERATIONS[operation], irregular(), irregular("csc_array", seed=1), modes=[True])


@pytest.mark.slow
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("name", "other", "dtype", "index"),
    [
        ("csc_matrix", "dia_matrix", np.float32, np.int32),
        ("coo_array", "csr_array", complex, np.int64),
        ("csr_array", "coo_array", np.int64, np.int64),
        ("dia_array", "dia_array", float, np.int32),
    ],
)
def test_dtypes_and_mixed_formats(operation, name, other, dtype, index):
    agrees(OPERATIONS[operation], irregular(name, dtype, index), irregular(other, seed=1))


@pytest.mark.parametrize("name", ["csr_array", "csr_matrix"])
def test_star(name):
    agrees(lambda a, x: (a * x, a * 2), irregular(name), X, modes=[False])
    agrees(lambda a: a * a, getattr(sp, name)(laplacian(3)), modes=[False])


@pytest.mark.parametrize("name", ["csr_array", "csc_matrix"])
def test_indexing(name):
    def parts(a, i, j):
        picked = a[i][:, j], a[np.ix_(i, j)], a[1:, ::-2], a[i > 0], a[2:2]
        return picked, a[i, j], a[0, 3], a[-1, i[0]]

    agrees(parts, irregular(name), np.array([3, 0, -1, 2]), np.array([4, 0, 0, 3]), modes=[False])


def test_a_captured_matrix_takes_traced_indices():
    a = irregular()
    agrees(lambda rows: a[rows] @ X, np.array([3, 0, 3]))
    with pytest.raises(IndexError):
        to.function(lambda rows: a[rows], strict=True, jit_compile=False)(np.array([4]))


def test_derivatives_through_boundary_conditions():
    free = np.array([0, 1, 3])

    def fn(k):
        stiffness = (sp.diags_array(k) @ laplacian(4)).tocsr()[free][:, free]
        border = sp.csr_array(k[:3, None])
        return linalg.spsolve(sp.bmat([[stiffness, border], [border.T, None]], "csc"), Y)

    check_derivatives(fn, X[:4], modes=["reverse"])


def test_a_copy_of_a_constant_takes_traced_values():
    pattern = laplacian(4)

    def fn(values):
        a = pattern.copy()
        a.data = values
        return a, -a, a.tocsr() is a, a @ Y, a.T, a[1:], a.sum(), linalg.spsolve(a, Y)

    agrees(fn, np.arange(1.0, 11), modes=[False])


@pytest.mark.parametrize("convert", [lambda a: a > 0, sp.bsr_matrix, sp.lil_array])
def test_a_constant_of_any_format_multiplies(convert):
    a = convert(irregular())
    traced = to.function(
        fn := lambda x: (a @ x, x[:4] @ a, a.dot(x)), strict=True, jit_compile=False
    )
    for _ in range(2):
        np.testing.assert_equal(traced(X), fn(X))
        (a.data[0] if a.format == "lil" else a.data)[0] *= False


ROW, COLUMN = np.array([2, 0, 2, 1, 2]), np.array([1, 0, 1, 3, 0])
CONSTRUCTIONS = {
    "triples": lambda v: [getattr(sp, x)((v, (ROW, COLUMN)), shape=(4, 4)) for x in CLASSES[:6]],
    "no shape": lambda v: sp.coo_array((v, (ROW.tolist(), COLUMN.tolist())), dtype=np.float32),
    "compressed": lambda v: (
        sp.csr_array((v, COLUMN, [0, 2, 2, 5]), shape=(3, 6)),
        sp.csc_matrix((v, COLUMN, np.array([0, 2, 2, 5]))),
    ),
    "dense": lambda v: [getattr(sp, x)(np.outer(v, v[:3])) for x in CLASSES[:6]],
    "diags": lambda v: (
        sp.diags(v),
        sp.diags(v, 2, format="csr"),
        sp.diags([v[1:], -2 * v, 1.0], [-1, 0, 1], format="csc"),
        (a := sp.diags_array([v, v[0]], offsets=[-1, 2], shape=(7, 4))).data,
        a @ a.T,
        sp.spdiags(np.stack([v, v]), [0, -1], 5, 5),
    ),
    "with constants": lambda v: (sp.eye(5) - v[0] * laplacian(5), laplacian(5).multiply(v)),
    "in place": lambda v: _changed(sp.diags_array(v) @ laplacian(5), v),
    "shared": lambda v: _shared(v.copy()),
}


def _changed(a, v):
    a *= v[0]
    a = a.tocsr()
    a.sort_indices()
    a.data = a.data**2
    return a, a.indices


def _shared(v):
    a = sp.csr_array((v, COLUMN, [0, 2, 2, 5]))
    b, c = a.T, a.copy()
    v[0] = 7
    b.data *= 2
    return a, b, c, v


@pytest.mark.parametrize("construction", CONSTRUCTIONS)
def test_construction(construction):
    agrees(CONSTRUCTIONS[construction], np.array([1.5, 0, -1.5, 2, 3]), modes=[False])


@pytest.mark.slow
@pytest.mark.parametrize("construction", CONSTRUCTIONS)
def test_compiled_construction(construction):
    agrees(CONSTRUCTIONS[construction], np.array([1.5, 0, -1.5, 2, 3]), modes=[True])


@pytest.mark.slow
def test_open_sizes():
    def assemble(k):
        n = len(k)
        d = sp.eye_array(n, n + 1, k=1) - sp.eye_array(n, n + 1)
        return (d.T.tocsr() @ sp.diags_array(k) @ d + sp.identity(n + 1)) @ np.arange(n + 1.0)

    traced = to.function(assemble, input_signature=[to.TensorSpec([None], float)], strict=True)
    for n in (1, 3, 6):
        np.testing.assert_allclose(traced(np.arange(n) + 0.5), assemble(np.arange(n) + 0.5))


def test_one_trace_serves_any_count_of_entries():
    product = to.function(lambda a, x: a @ x, strict=True)
    for n in (2, 3, 4, 9, 1):
        np.testing.assert_array_equal(product(laplacian(n), X[:1].repeat(n)), laplacian(n).sum(1))
    assert product.trace_count == 2
    assert product(sp.csr_array((3, 2)), X[:2]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(0, 5), (3, 5)])
def test_no_entries(shape):
    agrees(lambda a: (a @ X, a + a, a @ a.T, a.tocoo()), sp.csr_array(shape), modes=[True])


def test_no_positions_are_in_bounds_of_an_empty_array():
    def fn(values, positions):
        np.add.at(values, positions, values[positions])
        return values

    agrees(fn, np.zeros(0), np.zeros(0, int), modes=[True])


def test_a_dropped_zero_meets_no_infinity():
    x = np.array([np.inf, 1, 2])
    agrees(lambda k, x: (sp.diags(k).tocsr() @ x, sp.diags(k).tocsc() * x[0]), np.arange(3.0), x)


def test_entries_in_an_unknown_order_are_left_to_scipy():
    a, b = irregular(), irregular(seed=1)
    for fn in (lambda k: (a @ (k * b).T).data, lambda k: (a + k * b).indices):
        with pytest.warns(to.FallbackWarning):
            np.testing.assert_array_equal(to.function(fn, jit_compile=False)(X[1]), fn(X[1]))


@pytest.mark.parametrize("method", ["sum_duplicates", "sort_indices", "eliminate_zeros"])
def test_a_rearranged_matrix_still_shares_its_values(method):
    def fn(k):
        a = k * laplacian(3)
        turned = a.T
        getattr(a, method)()
        turned *= 2
        return a.toarray()

    with pytest.warns(to.FallbackWarning, match="Make a new matrix"):
        np.testing.assert_array_equal(to.function(fn, jit_compile=False)(X[1]), fn(X[1]))


def test_normalizing_the_rows_of_a_matrix_class():
    def fn(k):
        a = k * sp.csr_matrix(laplacian(3))
        return a / a.sum(1), a.multiply(1 / (a.sum(0) + 1)), sp.csr_array(a) ** 2

    agrees(fn, X[1], modes=[False])


def test_what_has_no_rule_takes_an_argument_as_a_constant():
    function = to.function(lambda a, x: a.tocoo().tolil()[0, 0] * x, strict=True)
    for a in (irregular(), irregular(seed=1)):
        np.testing.assert_array_equal(function(a, X), a[0, 0] * X)


def test_a_call_that_needs_a_constant_leaves_other_calls_their_one_trace():
    function = to.function(lambda a, picky: a.max() if picky else a.sum(), jit_compile=False)
    assert function(laplacian(3), True) == 2.5
    count = function.trace_count
    assert [function(k * laplacian(3), False) for k in (1, 2, 3)] == [3.5, 7, 10.5]
    assert function.trace_count == count + 1


def test_undoing_a_call_that_sums_duplicates_leaves_no_stale_flag():
    with pytest.warns(to.FallbackWarning):
        found = to.function(lambda a, x: a.max() + x)(irregular(), X)
    np.testing.assert_array_equal(found, irregular().max() + X)


def test_what_has_no_rule_falls_back():
    def fn(v):
        return sp.diags(v).tolil().toarray() + 1

    with pytest.warns(to.FallbackWarning):
        np.testing.assert_array_equal(to.function(fn)(X), fn(X))


@pytest.mark.parametrize("n", [6, 3000])
def test_a_captured_matrix_is_never_stale(n):
    holder, x = {"a": laplacian(n)}, np.arange(float(n))

    def fn(x):
        a = holder["a"]
        return a @ x + x @ a.T + a.dot(x)[: a.shape[0]]

    def swap(a):
        a.indices[:2] = a.indices[1::-1].copy()

    changes = [
        lambda a: None,
        lambda a: a.data.__imul__(2),
        swap,
        lambda a: setattr(a, "data", a.data + 1),
        lambda a: (a.data.__setitem__(0, 0), a.eliminate_zeros()),
        lambda a: holder.update(a=laplacian(n, 0.5)),
        lambda a: holder.update(a=laplacian(n, 0.25).tocsc()),
    ]
    traced = to.function(fn, strict=True, jit_compile=False)
    for change in changes:
        change(holder["a"])
        np.testing.assert_allclose(traced(x), fn(x))


def test_a_large_captured_matrix_is_an_input_unless_it_must_be_constant():
    a, x = laplacian(3000), np.ones(3000)
    traced = to.function(lambda x: a @ x, strict=True, jit_compile=False)
    picky = to.function(lambda x: a @ x * a.reshape(1, -1).data[0], strict=True, jit_compile=False)
    for _ in range(3):
        a.data *= 2
        np.testing.assert_allclose(traced(x), a @ x)
        np.testing.assert_allclose(picky(x), a @ x * a[0, 0])
    assert traced.trace_count == 1


def test_a_write_reaches_the_argument():
    def scale(a):
        a *= 2

    to.function(scale, strict=True)(a := irregular())
    np.testing.assert_array_equal(a.data, 2 * irregular().data)


DAMAGES = [("indices", 1, 5), ("indices", 1, -1), ("indptr", 2, 1), ("indptr", 1, 99)]
DAMAGES += [("indptr", 0, -1), ("indptr", 4, 99)]


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    "fn", [lambda a: a @ X, lambda a: Y @ a, lambda a: a.toarray(), lambda a: a.tocsc()]
)
def test_damaged_indices_raise(fn, compiles):
    traced = to.function(fn, strict=True, jit_compile=compiles)
    for name, at, value in DAMAGES:
        getattr(a := irregular(), name)[at] = value
        with pytest.raises(ValueError, match="damaged indices"):
            traced(a)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda v: irregular() @ v[1:], "dimension mismatch"),
        (lambda v: sp.diags(v) + laplacian(4), "inconsistent shapes"),
        (lambda v: sp.coo_array((v, (ROW - 1, COLUMN)), shape=(4, 4)), "negative"),
        (lambda v: sp.csr_array((v, COLUMN, [0, 2, 5]), shape=(3, 4)), "indptr"),
        (lambda v: sp.diags([v, v[:2]], [0, 1]), "broadcast"),
    ],
)
def test_misfits_raise(fn, message):
    with pytest.raises(ValueError, match=message):
        to.function(fn, strict=True)(X)


@pytest.mark.parametrize("is_banded", [True, False])
def test_threaded_products(is_banded):
    rng, n = np.random.default_rng(0), 40_000
    a = laplacian(n, 0.3)
    a.data = rng.normal(size=a.nnz)
    if not is_banded:
        a.indices = rng.integers(0, n, a.nnz, np.int32)
    x = rng.normal(size=n)
    traced = to.function(lambda a, x: (a @ x, x @ a), strict=True)
    np.testing.assert_allclose(traced(a, x), (a @ x, x @ a), 1e-14, 1e-14)
    a.indices[n] = n
    with pytest.raises(ValueError, match="damaged indices"):
        to.function(lambda a, x: x @ a, strict=True)(a, x)


def test_loops_and_branches_carry_a_matrix():
    def fn(a, x, n):
        for _ in range(n):
            a = a * 0.5 if x.sum() > 0 else -a
            x = a @ x
        return a, x

    agrees(fn, laplacian(5), X, np.int64(3), modes=[False])


def test_maps():
    a, rows = irregular(), np.arange(15.0).reshape(3, 5)

    def fn(x):
        return a @ x + (a @ sp.diags_array(x)) @ X

    np.testing.assert_allclose(to.vectorized_map(fn, rows), [fn(x) for x in rows])


def test_derivatives_by_a_matrix_keep_its_pattern():
    a = irregular()
    gradient = to.grad(lambda a: Y @ a @ X)(a)
    assert type(gradient) is sp.csr_array
    np.testing.assert_array_equal(gradient.indices, a.indices)
    np.testing.assert_array_equal(gradient.data, Y[a.tocoo().row] * X[a.indices])
    tangent = to.jvp(lambda k: a @ sp.diags_array(k), (0 * X,), (X,))[1]
    np.testing.assert_array_equal(tangent.toarray(), a.toarray() * X)
    np.testing.assert_array_equal(to.vjp(lambda a: a @ X, a)[1](Y)[0], gradient.data)


@pytest.mark.slow
def test_derivatives_of_every_format():
    def fn(v, x):
        a = sp.coo_array((v, (ROW, COLUMN)), shape=(4, 4))
        b = a.tocsr().T @ sp.diags_array(x) @ a - a.tocsc()
        return b @ x, x @ b, a @ x, b.diagonal(), b.multiply(x).sum(0), sp.diags(x, 1) @ v

    check_derivatives(fn, np.array([1.5, 0, -1.5, 2, 3]), Y, modes=["forward", "reverse"])


@pytest.mark.slow
def test_a_new_process_is_not_given_a_stale_trace(tmp_path):
    script = tmp_path / "product.py"
    script.write_text(
        "import sys, numpy as np, scipy.sparse as sp, traceonce as to\n"
        "k = int(sys.argv[1])\n"
        "small, large = sp.eye_array(4, k=k).tocsr(), k * sp.eye_array(9000, k=k).tocsr()\n"
        "def f(x, a): return small @ x[:4] + (large @ x)[:4] + a @ x[:4]\n"
        "args = np.arange(9000.0), small * 2\n"
        "assert np.array_equal(to.function(f, strict=True)(*args), f(*args))\n"
    )
    environment = os.environ | {"TRACEONCE_CACHE_DIR": str(tmp_path / "cache")}
    for k in ("1", "1", "-1", "2"):
        subprocess.run([sys.executable, script, k], env=environment, check=True)


def test_saving(tmp_path):
    a = irregular()
    function = to.function(lambda b, x: (a @ x + (a + b) @ x, 2 * b))
    expected = function(a, X)[0]
    to.save(function, tmp_path / "f.tonce")
    product, doubled = to.load(tmp_path / "f.tonce")(a, X)
    np.testing.assert_array_equal(product, expected)
    np.testing.assert_array_equal(doubled["csr_array"]["data"], 2 * a.data)
    with pytest.raises(to.ArgumentError):
        to.load(tmp_path / "f.tonce")(a.tocsc(), X)
