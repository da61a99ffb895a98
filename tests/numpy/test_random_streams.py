"""Draws from NumPy's and Python's generators: the same bits, and the same state afterwards."""

import pickle
import random
import threading

import numpy as np
import pytest

import traceonce as to
from traceonce._runtime.generators import get_state

X = np.array([0.5, 1.5, 2.0, 4.25])
P = np.array([0.1, 0.2, 0.3, 0.4])
M = np.arange(8.0).reshape(4, 2)


def compiled(fn, **options):
    return to.function(fn, **options)


def assert_same(found, expected, what=""):
    assert type(found) is type(expected), what
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected), what
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, what)
    else:
        np.testing.assert_array_equal(found, expected, what, strict=True)


def state(generator):
    return pickle.dumps(get_state(generator))


NUMPY = [
    "r.random()",
    "r.random((2, 3))",
    "r.random(())",
    "r.standard_normal()",
    "r.standard_normal(x.shape)",
    "r.normal(0.3, 1.7)",
    "r.normal(x, x[::-1])",
    "r.normal(x[1], size=(3, 2))",
    "r.normal(m, x[:, None], (3, 4, 2))",
    "r.uniform(-1, 2.3)",
    "r.uniform(-x, x)",
    "r.exponential(0.3) + 0.1",
    "r.standard_exponential(3)",
    "r.gamma(x, 1.1)",
    "r.gamma(1.0)",
    "r.standard_gamma([0.0, 0.01])",
    "r.beta(0.3, 0.4)",
    "r.beta(x, 2)",
    "r.beta(1e-4, 1e-4)",
    "r.chisquare(x)",
    "r.f(3, 4)",
    "r.gumbel(1, 2)",
    "r.laplace(scale=x)",
    "r.logistic()",
    "r.lognormal(0.1, x)",
    "r.noncentral_chisquare(3, 2)",
    "r.noncentral_f(3, 4, 2)",
    "r.pareto(x)",
    "r.power(2.5)",
    "r.rayleigh(x)",
    "r.standard_cauchy()",
    "r.standard_t(x)",
    "r.triangular(0, x, 5)",
    "r.vonmises(0.5, 2)",
    "r.wald(1, 2)",
    "r.weibull(x)",
    "r.poisson(3.5)",
    "r.poisson(x * 10 - 5)",
    "r.binomial(10, 0.3)",
    "r.binomial([0, 5, 1000, 1000], [0.5, 1.0, 0.3, 0.99])",
    "r.geometric(p)",
    "r.hypergeometric(10, 20, 7)",
    "r.logseries(0.6)",
    "r.negative_binomial(3, p)",
    "r.zipf(2.5)",
    "r.multinomial(10, p, 2)",
    "r.dirichlet(x)",
    "r.multivariate_normal(x[:2], [[2, 0.5], [0.5, 1]], 3)",
    "r.choice(7)",
    "r.choice(x)",
    "r.choice([-1, 1], 3)",
    "r.choice(4, p=p)",
    "r.choice(x, (2, 3), p=p)",
    "r.choice(x, 3, replace=False)",
    "r.choice(20000, 9, replace=False)",
    "r.choice(x, replace=False)",
    "r.choice(x, 2, replace=False, p=p)",
    "r.permutation(6)",
    "r.permutation(m)",
    "(r.shuffle(m), m.copy())[1]",
    "(r.shuffle(m[:, 0]), m.copy())[1]",
]
GENERATOR = [
    "r.integers(10)",
    "r.integers(-5, 5, 3, endpoint=True)",
    "r.integers(len(x), dtype=int)",
    "r.integers([0, 5], [3, 2**40])",
    "r.integers(-100, 100, 7, np.int8)",
    "r.integers(2, size=5, dtype=bool)",
    "r.integers(9, dtype=np.uint32)",
    "r.integers([3, 9], dtype=np.int16)",
    "r.integers(2**63)",
    "r.integers(-(2**63), 2**63 - 1, endpoint=True)",
    "r.random(dtype=np.float32)",
    "r.standard_normal(3, np.float32)",
    "r.standard_gamma(0.7, 2, np.float32)",
    "r.standard_exponential(method='inv')",
    "r.choice(m, 3, axis=1)",
    "r.choice(9, 4, replace=False, shuffle=False)",
    "r.permutation(m, axis=1)",
    "r.permuted(x)",
    "r.permuted(m, axis=0)",
]
LEGACY = [
    "r.rand()",
    "r.rand(2, 3)",
    "r.randn()",
    "r.randn(len(x))",
    "r.random_sample(2)",
    "r.randint(10)",
    "r.randint(1)",
    "r.randint(-5, 2**40, 3)",
    "r.randint([0, 5], 11)",
    "r.randint(200, size=5, dtype=np.uint8)",
]
PYTHON = [
    "r.random()",
    "r.uniform(-1, 2.3)",
    "r.uniform(0, x[1])",
    "r.gauss(0.3, 1.7)",
    "r.normalvariate(0.3, 1.7)",
    "r.expovariate(1.3)",
    "r.randint(-3, 3)",
    "r.randrange(len(x))",
    "r.randrange(1)",
    "r.randrange(2**50)",
    "r.randrange(20, 3, -3)",
    "r.getrandbits(7)",
    "r.getrandbits(63)",
    "r.lognormvariate(0.1, 0.5)",
    "r.gammavariate(0.4, 2.0)",
    "r.gammavariate(1, 2.0)",
    "r.betavariate(x[1], x[2])",
    "r.paretovariate(2.5)",
    "r.weibullvariate(1.5, 2.0)",
    "r.triangular(0, 2)",
    "r.triangular(0, 2, 0.5)",
    "r.vonmisesvariate(1.0, 2.0)",
    "r.choice([-1, 1])",
    "r.choice(range(3, 30, 4))",
    "r.choice([(0, 1), (1, 0), (-1, 0)])[0]",
    "r.choices([1.5, 2.5, 4.0], k=2)[1]",
    "r.choices(range(4), p)[0]",
    "r.choices([3, 4, 5], cum_weights=[1, 1, 4])[0]",
    "np.array(r.sample(range(10), 3))",
    "np.array(r.sample(range(85), 6))",
    "np.array(r.sample(range(86), 6))",
    "(r.shuffle(x), x.copy())[1]",
]
FAMILIES = {
    "Generator": (np.random.default_rng, NUMPY + GENERATOR),
    "RandomState": (np.random.RandomState, NUMPY + LEGACY),
    "Random": (random.Random, PYTHON),
}


def program(tmp_path, rows):
    """One function for many rows, since each compile takes a while."""
    path = tmp_path / "draws.py"
    path.write_text(f"def draws(r, x, p, m):\n    return [{', '.join(rows)}]\n")
    namespace = {"np": np, "__name__": "draws"}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace["draws"]


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_methods(family, jit_compile, tmp_path):
    make, rows = FAMILIES[family]
    plain = program(tmp_path, rows)
    function = compiled(plain, jit_compile=jit_compile)
    for seed in range(2):
        ours, theirs = make(seed), make(seed)
        for _ in range(60 if jit_compile else 2):
            found, expected = (
                function(ours, X.copy(), P, M.copy()),
                plain(theirs, X.copy(), P, M.copy()),
            )
            for row, one, other in zip(rows, found, expected, strict=True):
                assert_same(one, other, row)
        assert state(ours) == state(theirs)
    assert function.trace_count == 1
