"""A file of each released format version must load for ever, and answer as plain NumPy does.

Running this module writes the file for the current version into `kept/`.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg as sl
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import scipy.special
from scipy.integrate import quad, solve_ivp

import traceonce as to
from traceonce._io.tensorflow import loading  # noqa: F401
from traceonce._io.tensorflow.conversion.registry import CONVERTERS
from traceonce._io.tonce.container import MANIFEST, VERSION
from traceonce._ir.graph.node import Op
from traceonce._ir.ops.effects.callbacks import PythonOp

KEPT = Path(__file__).with_name("kept")
WEIGHTS = np.arange(6.0).reshape(3, 2) / 7


def arithmetic(x, y):
    return np.where(x > 0, np.exp(x), y / 3).astype(np.float32) * (x.shape[0] // 2 + 1)


def shaping(x, y):
    joined = np.concatenate([x, y[::-1]]).T.reshape(-1)
    joined[1::2] = 0.5
    return joined


def reductions(x, y):
    return np.cumsum(x @ WEIGHTS, axis=0) - y.max()


def indexing(x, y):
    result = np.sort(x, axis=0)
    result[np.argsort(y[:, 0])] = result * 2
    return np.concatenate([result[y > 0], x[np.argmax(y[:, 1])]])


def run_time_size(x, y):
    return np.broadcast_to(x[0], (np.argmax(y[:, 0]) + 1, 3))


def running_sums(x, y):
    return to.scan(lambda total, row: (total + row, total + row), y[0], x, reverse=True)[1]


def halvings(x, y):
    def halve(value):
        return to.while_loop(lambda value: value > 0.1, lambda value: (value / 2,), (value,))[0]

    return to.map_fn(lambda each: to.cond(each > 0, lambda: halve(each), lambda: -each), x[:, 0])


def plain_halvings(x, y):
    value = x[:, 0]
    times = np.maximum(np.ceil(np.log2(np.abs(value) / 0.1)), 0)
    return np.where(value > 0, value / 2**times, -value)


def effects(x, y):
    to.check(np.all(x < 10), "too large")
    to.print("largest:", x.max())
    return x


def gradient(x, y):
    def loss(x):
        return np.sum(np.where(y > 0, np.sin(x[:, :2]).sum() * to.stop_gradient(x), x * y))

    return to.grad(loss)(x)


def plain_gradient(x, y):
    return np.where(y > 0, 0, y) + np.cos(x) * [1, 1, 0] * x[y > 0].sum()


@to.custom_gradient
def sine(x):
    return np.sin(x), lambda upstream: upstream * sine(x + np.pi / 2)


def custom_rule(x, y):
    return sine(x)


def spectra(x, y):
    return np.fft.irfft(np.fft.fft(np.exp(x * 1j) + y).conj(), 5, axis=0)


def with_a_variable(x, y):
    total = to.Variable(np.ones(3))
    return x * total.assign_add(y[0])


def factorizations(x, y):
    gram, wide = x.T @ x + np.diag([1.0, 2, 3]), y.T
    found = [
        np.linalg.solve(np.linalg.cholesky(gram), wide),
        np.linalg.slogdet(gram).logabsdet + np.linalg.det(gram),
        np.linalg.eigvalsh(gram) + np.sort(np.linalg.eigvals(gram + 0j).real),
        np.linalg.qr(x, "r"),
        np.linalg.pinv(x) + np.linalg.lstsq(x, y)[0] @ wide,
        sl.lu_solve(sl.lu_factor(gram), wide),
        sl.solve_banded((0, 1), gram[:2], wide),
    ]
    return np.concatenate([np.ravel(each) for each in found])


def cofactors(x, y):
    return to.grad(np.linalg.det)(np.exp(x @ y.T))


def plain_cofactors(x, y):
    return np.linalg.det(matrix := np.exp(x @ y.T)) * np.linalg.inv(matrix).T


def searching(x, y):
    places = np.searchsorted(np.sort(x[:, 0]), y[:, 0])
    return np.partition(x, 1, axis=1)[:, 1] + places + (y[:, 1].copy().view(np.int64) >> 60)


def sliding(x, y):
    def total(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 2, axis=1)
        return np.sum(windows**2)

    return to.grad(total)(x) + to.nn.conv(y[..., None], WEIGHTS[:, :1, None], padding=1)[..., 0]


def plain_sliding(x, y):
    return x * [2, 4, 2] + [np.correlate(row, WEIGHTS[:, 0], "same") for row in y]


def draws(x, y):
    generator = to.random.Generator(0)
    return to.scan(lambda _, row: (None, row * (generator.random() < 1)), None, x)[1]


def special(x, y):
    return scipy.special.gammaln(x) + to.grad(lambda y: scipy.special.j1(y).sum())(y)


WORDS = np.array([b"a b", b"pear", b"c d e f"], object)
BUCKETS = {b"a b": 1, b"pear": 0, b"c d e f": 4}
"""Their FarmHash fingerprints, modulo 7."""


def words(x, y):
    chosen = WORDS[(x > 0) * 1 + (y > 0)]
    second = to.strings.decode_raw(to.strings.substr(chosen, 1, 1), np.uint8)[..., 0]
    pieces = CONVERTERS["StringSplitV2"]([chosen[0], np.array(b" ", object)], {})[1]
    counts = to.strings.length(chosen) + to.strings.to_hash_bucket_fast(chosen, 7) + second
    return counts + (chosen < chosen[:, ::-1]) + to.strings.length(pieces).sum()


def plain_words(x, y):
    chosen = WORDS[(x > 0) * 1 + (y > 0)]
    count = np.vectorize(lambda word: len(word) + BUCKETS[word] + word[1])
    letters = b"".join(chosen[0]).replace(b" ", b"")
    return count(chosen) + (chosen < chosen[:, ::-1]) + len(letters)


def growing_list(x, y):
    def total(x):
        terms = [x[0, 0]]
        while abs(terms[-1]) > 0.01:
            terms.append(terms[-1] / 2 + 0 * np.sin(terms).sum())
        return sum(terms)

    return to.grad(total)(x)


def plain_growing_list(x, y):
    slopes, halvings = np.zeros_like(x), max(np.ceil(np.log2(abs(x[0, 0]) / 0.01)), 0)
    slopes[0, 0] = 2 - 0.5**halvings
    return slopes


def sparse(x, y):
    matrix = sp.diags_array(3 + x[:, 0] ** 2, format="csc")
    constant = sla.splu(sp.csc_array([[2.0, 1, 0], [0, 3, 1], [1, 0, 4]]))
    return sla.splu(matrix).solve(matrix @ y + 1) + constant.solve(x.T).T


def roots(x, y):
    def cube_root(x, **options):
        return to.custom_root(lambda root: root**3 - x, x, lambda _, x: np.cbrt(x), **options)

    def by_division(x):
        return cube_root(x, linear_solve=lambda _, right, root, transposed: right / (3 * root**2))

    return cube_root(x) + to.jvp(by_division, (x,), (y,))[1]


def recomputed(x, y):
    return to.grad(lambda x: to.checkpoint(np.tanh)(np.maximum(x, y)).sum())(x)


def integrals(x, y):
    decayed = solve_ivp(lambda t, z: -z, (0, 1), x[0], rtol=1e-13, atol=1e-14).y[:, -1]
    return decayed + quad(lambda t: t * y[0, 0], 0, 2)[0]


def through_scipy(x, y):
    return scipy.special.airy(x)[0] + to.grad(lambda y: scipy.special.jv(2, y).sum())(y)


def matrix_functions(x, y):
    matrix = x.T @ y / 9 + 4 * np.eye(3)
    return sl.solve_sylvester(matrix, sl.sqrtm(matrix), sl.logm(matrix))


def nearest_rotation(x, y):
    def polar(matrix):
        u, _, vh = np.linalg.svd(matrix)
        return u @ vh

    return sum(to.jvp(polar, (np.diag(np.ones(3) + 0 * x[0]),), (x.T @ y,)))


PROGRAMS = {
    through_scipy: lambda x, y: scipy.special.airy(x)[0] + scipy.special.jvp(2, y),
    matrix_functions: matrix_functions,
    nearest_rotation: lambda x, y: np.eye(3) + (x.T @ y - y.T @ x) / 2,
    integrals: lambda x, y: x[0] / np.e + 2 * y[0, 0],
    recomputed: lambda x, y: (x > y) / np.cosh(x) ** 2,
    roots: lambda x, y: np.cbrt(x) + y / (3 * np.cbrt(x) ** 2),
    sparse: sparse,
    growing_list: plain_growing_list,
    words: plain_words,
    special: lambda x, y: scipy.special.gammaln(x) + scipy.special.jvp(1, y),
    searching: searching,
    sliding: plain_sliding,
    draws: lambda x, y: x,
    factorizations: factorizations,
    cofactors: plain_cofactors,
    with_a_variable: lambda x, y: x * (1 + y[0]),
    spectra: spectra,
    arithmetic: arithmetic,
    shaping: shaping,
    reductions: reductions,
    indexing: indexing,
    run_time_size: run_time_size,
    running_sums: lambda x, y: y[0] + np.cumsum(x[::-1], axis=0)[::-1],
    halvings: plain_halvings,
    effects: lambda x, y: x,
    gradient: plain_gradient,
    custom_rule: lambda x, y: np.sin(x),
}
"""Each with its meaning in plain NumPy. Add programs, but never change one that a kept file has."""


def write(path):
    specs = [to.TensorSpec((None, 3), np.float64)] * 2
    to.save({fn.__name__: to.function(fn, input_signature=specs) for fn in PROGRAMS}, path)


def missing_ops(path):
    with zipfile.ZipFile(path) as archive:
        graphs = json.loads(archive.read(MANIFEST))["graphs"]
    savable = {
        kind
        for kind, op in Op.kinds.items()
        if op.__module__.startswith(
            ("traceonce._ir.graph", "traceonce._ir.ops", "traceonce._scipy.special.ops")
        )
        and not issubclass(op, PythonOp)
    }
    savable.remove("fresh")  # Simplifying removes it, and only simplified graphs are saved.
    return savable - {node["op"] for graph in graphs for node in graph["nodes"]}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("kept") / "fresh.tonce")
    return path


@pytest.fixture(params=["fresh", *sorted(each.name for each in KEPT.glob("*.tonce"))])
def loaded(request, fresh):
    return to.load(fresh if request.param == "fresh" else KEPT / request.param)


def test_the_programs_hold_every_op(fresh):
    assert not missing_ops(fresh), "add a program with these ops to PROGRAMS"


def test_answers(loaded):
    meanings = {fn.__name__: plain for fn, plain in PROGRAMS.items()}
    assert loaded
    for program, function in loaded.items():
        for rows in (1, 9):
            x, y = np.random.default_rng(rows).normal(size=(2, rows, 3))
            got, expected = function(x, y), meanings[program](x, y)
            np.testing.assert_allclose(got, expected, 1e-6, strict=True, err_msg=program)


def test_custom_rules(loaded):
    x = np.linspace(0, 2, 6).reshape(2, 3)
    slope = to.grad(lambda x: loaded.custom_rule(x, x).sum())
    np.testing.assert_allclose(
        to.jvp(slope, (x,), (np.ones_like(x),)), [np.cos(x), -np.sin(x)], 0, 1e-14
    )


if __name__ == "__main__":
    KEPT.mkdir(exist_ok=True)
    write(target := KEPT / f"format-{VERSION}.tonce")
    print(f"Wrote {target}. Ops that it lacks: {sorted(missing_ops(target)) or 'none'}.")
