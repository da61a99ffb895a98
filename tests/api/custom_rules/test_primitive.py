"""Operations that the user adds."""

import numpy as np
import pytest
from support.oracle import assert_same
from support.python_control import compiled_and_interpreted

import traceonce as to

ROWS = np.random.default_rng(0).normal(size=(5, 4))
OPEN = [to.TensorSpec([None, None], np.float64)]


class Bare(to.Primitive):
    """The differences of neighbours, times a scale."""

    def __init__(self):
        self.calls = []

    def shape(self, x, scale):
        return (*x.shape[:-1], x.shape[-1] - 1), x.dtype

    def evaluate(self, x, scale):
        self.calls.append(x.shape)
        return np.diff(x) * scale


class Differences(Bare):
    def jvp(self, args, result, tangents):
        return self(tangents[0], args[1]) + result / args[1] * tangents[1]

    def transpose(self, args, cotangent, position):
        spread = np.zeros_like(args[0])
        spread[..., 1:] += cotangent
        spread[..., :-1] -= cotangent
        return spread * args[1]

    def batch(self, args, batched):
        return NotImplemented if batched[1] else self(*args)


@pytest.mark.parametrize("signature", [None, OPEN], ids=["fixed", "open"])
@pytest.mark.parametrize(("kind", "calls"), [(Bare, [(4,)] * 5), (Differences, [(5, 4)])])
def test_a_map_calls_once_with_a_rule_and_for_each_row_without(kind, calls, signature):
    op = kind()

    def program(x):
        return to.vectorized_map(lambda row: op(row, 2.0), x)

    for function in compiled_and_interpreted(program, input_signature=signature):
        op.calls.clear()
        assert_same(function(ROWS), 2 * np.diff(ROWS))
        assert op.calls == calls
        assert ("Bare has no batching rule" in function.explain()) == (kind is Bare)


def test_a_batching_rule_may_decline():
    assert_same(to.vmap(Differences())(ROWS, ROWS[:, 0]), np.diff(ROWS) * ROWS[:, :1])


def test_runs_outside_a_function():
    assert_same(Bare()(ROWS, 3), 3 * np.diff(ROWS))


def energy(x, scale):
    return to.scan(lambda s, row: (s + (Differences()(row, scale) ** 2).sum(), None), 0, x)[0]


def test_forward_derivatives_of_two_orders():
    def slope(scale):
        return to.jvp(lambda scale: energy(ROWS, scale), (scale,), (1.0,))[1]

    total = (np.diff(ROWS) ** 2).sum()
    np.testing.assert_allclose(to.jvp(slope, (3.0,), (1.0,)), (6 * total, 2 * total))


def test_reverse_derivative_by_the_transpose():
    matrix = np.diff(np.eye(4))
    np.testing.assert_allclose(to.grad(energy)(ROWS, 3.0), 18 * ROWS @ matrix @ matrix.T)


def test_a_missing_derivative_names_the_rule():
    with pytest.raises(to.TraceError, match=r"Bare has no derivative\. Define its jvp"):
        to.jvp(lambda x: Bare()(x, 1.0), (ROWS,), (ROWS,))


@pytest.mark.parametrize("rule", ["evaluate", "batch"])
def test_a_rule_with_the_wrong_shape_raises(rule):
    wrong = type("Wrong", (Bare,), {rule: lambda self, *_: np.zeros(7)})()
    with pytest.raises(ValueError, match=r"result of Wrong.*shape \(7,\)"):
        to.function(to.vmap(lambda row: wrong(row, 1.0)), strict=True)(ROWS)
