"""The user's `+ - * /` and `sqrt` give NumPy's bits, and `fastmath=True` lets them fuse."""

import heapq
import math
import pickle

import numpy as np
import pytest
import scipy.stats

import traceonce as to
from traceonce._backends.llvm.target import host
from traceonce._function.options import FunctionOptions
from traceonce._ir.ops.elementwise import MultiplyAdd
from traceonce._schedule.prepare import prepare

HAS_FMA = not {"fma", "neon"}.isdisjoint(host().features)
needs_fma = pytest.mark.skipif(not HAS_FMA, reason="the processor has no multiply-add")
A, B, C = np.random.default_rng(0).normal(size=(3, 201))


def in_loops(a, b, c):
    out, level = np.zeros_like(a), a[0]
    for i in range(len(a)):
        out[i] += a[i] * b[i] - c[i] * c[i]
    for i in range(len(a)):
        level = level * 0.3 + out[i] * b[i]
        c[i] -= level * a[i]
    return out, level, c


def on_python_floats(a, b, c):
    x, y, z = float(a[0]), float(b[0]), float(c[0])
    return [x * y + z, x * x - y * y, math.sqrt(x * x + y * y), z - x * y / 3]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, c: (a * b + c, c - a * c, np.sqrt(a * a - a.copy() * (a + 0))),
        lambda a, b, c: (-(a * b) + c, c - -(b * b), (-a) * (-c) + b),
        lambda a, b, c: (a**2 - b**2, np.square(c) + a, a / 3 + b, a / 4 - c, c**-1 + a),
        lambda a, b, c: (np.add(np.multiply(a, b), c), np.subtract.outer(a * c, b * c)),
        lambda a, b, c: (np.deg2rad(a) - b, a * 0.1 * 0.7 + 0.3, np.full_like(a, 0.1) * 0.7 + a),
        lambda a, b, c: np.cross(a.reshape(-1, 3), (a + 0).reshape(-1, 3)),
        lambda a, b, c: (np.diff(a * b), np.polyval(c[:5], a), np.outer(a, c) + b),
        lambda a, b, c: (np.linspace(a[0], b[0], 33), np.gradient(a * b), (a * c)[1:] + b[1:]),
        in_loops,
        on_python_floats,
    ],
)
def test_real_arithmetic(fn, dtype):
    compiled = to.function(fn)
    for size in (201, 99):
        got, wanted = (f(*(x[:size].astype(dtype) for x in (A, B, C))) for f in (compiled, fn))
        np.testing.assert_equal(got, wanted)


def complex_scalars(z, w):
    out = np.empty((2, len(z)), z.dtype)
    for i in range(len(z)):
        out[0, i] = z[i] * w[i] + z[i]
        out[1, i] = z[i] / w[i]
    return out


def python_complex(z, w):
    return [(complex(z[i]) * complex(w[i]), complex(z[i]) / complex(w[i])) for i in range(8)]


@pytest.mark.skipif("fma" not in host().features, reason="NumPy's own bits differ by processor")
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize(
    "fn",
    [
        lambda z, w: (z * w, w * z, z * w.conj(), z * z + w, z**2, z * 0.3 - w, z * w[0]),
        lambda z, w: (z / w, 1 / z, z / 0.3),
        complex_scalars,
        python_complex,
    ],
)
def test_complex_arithmetic(fn, dtype):
    z, w = (A + 1j * B).astype(dtype), (C + 1j * A[::-1]).astype(dtype)
    np.testing.assert_equal(to.function(fn)(z, w), fn(z, w))


def count_fused(fn, **options):
    graph = prepare(to.function(fn, **options).get_concrete_function(A, B).graph)
    return sum(isinstance(node.op, MultiplyAdd) for node in graph.walk())


@pytest.mark.parametrize(
    ("fn", "fuses"),
    [
        (lambda a, b: to.grad(lambda x: np.tan(x).sum())(a), True),
        (lambda a, b: to.jvp(lambda x, y: x * y, (a, b), (b, b))[1], True),
        (lambda a, b: scipy.special.gammaln(a), True),
        (lambda a, b: scipy.stats.norm.logpdf(a), True),
        (lambda a, b: to.prob.Normal(b, 2.0).log_prob(a), True),
        (lambda a, b: to.nn.activations.gelu(a, approximate=True), True),
        # Neither side of the border takes in the other's product.
        (lambda a, b: scipy.stats.uniform.cdf(a * b, loc=a), False),
        (lambda a, b: to.grad(lambda x: (x * b * a).sum())(a) - b, False),
        (lambda a, b: to.jvp(lambda x: x * b + b, (a,), (b,))[0], False),
        (lambda a, b: to.vectorized_map(lambda x: x * x + 1, a), False),
    ],
)
def test_derivatives_and_our_own_maths_fuse(fn, fuses):
    assert bool(count_fused(fn)) == fuses


def test_numpys_own_functions_never_fuse():
    assert not count_fused(lambda a, b: np.linspace(a[0], b[0], 50), fastmath=True)


def gap(a, b):
    return a * a - b * b


def is_fused(fn, a=A):
    return bool(np.any(fn(a, a.copy())))


def falling_back(a, b):
    out = np.empty_like(a)
    for i in range(len(a)):
        out[i] = a[i] * a[i] - b[i] * b[i]
    return heapq.nlargest(2, out)


def saved(fn, path):
    fn(A, A.copy())
    to.save(fn, path / "f.tonce")
    return to.load(path / "f.tonce")


def as_method(fn, path):
    class Holder:
        @to.function(fastmath=fn._options.fastmath)
        def method(self, a, b):
            return gap(a, b)

    return Holder().method


def called_from_the_other_kind(fn, path):
    return to.function(lambda a, b: fn(a, b), fastmath=not fn._options.fastmath)


@needs_fma
@pytest.mark.parametrize(
    "form",
    [
        lambda fn, path: fn,
        lambda fn, path: fn.get_concrete_function(A, B),
        lambda fn, path: pickle.loads(pickle.dumps(fn)),
        lambda fn, path: pickle.loads(pickle.dumps(fn.get_concrete_function(A, B))),
        lambda fn, path: to.vmap(fn),
        as_method,
        saved,
        called_from_the_other_kind,
        lambda fn, path: to.function(saved(fn, path), fastmath=not fn._options.fastmath),
    ],
)
def test_a_function_keeps_its_own_choice(form, tmp_path):
    for fastmath in (False, True):
        assert is_fused(form(to.function(gap, fastmath=fastmath), tmp_path)) == fastmath


@needs_fma
def test_the_choice_ends_with_the_function():
    fast = to.function(gap, fastmath=True)
    first, second = to.function(lambda a, b: (fast(a, b), gap(a, b)))(A, A.copy())
    assert first.any()
    assert not second.any()


@needs_fma
@pytest.mark.parametrize("fastmath", [False, True])
def test_regions_follow_their_function(fastmath):
    with pytest.warns(to.FallbackWarning):
        assert is_fused(to.function(falling_back, fastmath=fastmath)) == fastmath


def test_options_pickled_without_fastmath():
    assert not FunctionOptions(None, True, True, True, False).fastmath
