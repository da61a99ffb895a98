"""A callback with a custom gradient, inside branches and loops, is called once for each use."""

import numpy as np
import pytest
from support.derivatives import assert_close

import traceonce as to

A, P = np.array([[1.0, 2.0], [0.5, -1.0]]) / 3, np.array([0.3, 0.7])


def scanned(apply, p):
    return to.scan(lambda x, _: (np.sin(apply(x)) * p + 1, None), p, length=4)[0]


def unbounded(apply, p):
    return to.while_loop(lambda x: x.sum() < 3, lambda x: (x + abs(apply(x)) * p,), (p,))[0]


def branching(apply, p):
    def step(x, i):
        return to.cond(i % 2 == 0, lambda: apply(x) ** 2, lambda: apply(apply(x * p)) + p), None

    return to.scan(step, p, np.arange(4))[0]


PROGRAMS = {
    "scan": scanned,
    "while": unbounded,
    "branch in a loop": branching,
    "branch": lambda apply, p: to.cond(p[0] > 0, lambda: apply(p) ** 2, lambda: p),
    "nest": lambda apply, p: to.scan(lambda x, _: (scanned(apply, x), None), p, length=2)[0],
    "map": lambda apply, p: to.map_fn(lambda k: apply(k * p) ** 2, np.arange(3.0)),
}


def foreign(calls):
    def call(matrix, x):
        def product(x):
            calls.append(matrix is A)
            return matrix @ x

        return to.numpy_function(product, [x], to.TensorSpec((2,), float))

    return to.custom_gradient(lambda x: (call(A, x), lambda dy: call(A.T, dy)))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_backward_pass_reads_what_the_forward_pass_got(name, compiled):
    calls = []

    def loss(p, apply=foreign(calls)):  # noqa: B008
        return np.sum(PROGRAMS[name](apply, p))

    to.function(loss, jit_compile=False)(P)
    count = len(calls)
    expected = to.function(to.grad(lambda p: loss(p, lambda x: A @ x)), jit_compile=False)(P)
    for slope in (to.grad(loss), lambda p: to.vjp(loss, p)[1](1.0)[0]):
        calls.clear()
        assert_close(to.function(slope, jit_compile=compiled, strict=True)(P), expected)
        assert calls.count(True) == calls.count(False) == count


def test_a_callback_without_a_rule_still_has_no_derivative():
    def bare(x):
        return foreign([])(x) * to.numpy_function(np.sin, [x], to.TensorSpec((2,), float))

    with pytest.raises(to.TraceError, match="numpy_function has no derivative"):
        to.grad(lambda p: scanned(bare, p).sum())(P)
