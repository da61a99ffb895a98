"""Lowering keeps a graph's values, and leaves the ops that the compiler expects."""

import numpy as np
import pytest
from support.node_programs import first, mapped, outer, total
from support.rewrites import AWKWARD, ORDINARY, graph_of, rewritten, work

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.control import cond, while_loop
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import Cumulate
from traceonce._passes.lower.lower import lower


def test_what_only_derivatives_need_is_dropped():
    graph = rewritten(lower, lambda x: Cumulate("add", 0)(e.stop_gradient(x)), AWKWARD)
    assert work(graph) == "add scan"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("exponent", [0, 2, 3, 6, 16, -1, -2, -3, 0.5, -0.5, 1.5, -2.5])
def test_constant_powers(exponent, dtype):
    info = np.finfo(dtype)
    x = np.array([*AWKWARD, *ORDINARY, info.max, 4 * np.sqrt(info.max)]).astype(dtype)
    graph = lower(graph_of(lambda x: e.power(x, exponent), x))
    with np.errstate(all="ignore"):
        expected = x**exponent if dtype != "float16" or exponent != 0.5 else np.sqrt(x)
    (actual,) = interpret(graph, x)
    assert "power" not in work(graph)
    np.testing.assert_allclose(
        actual, expected, 10 * info.eps, info.smallest_subnormal, strict=True
    )
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("exponent", [0.3, 100, np.nan, np.inf])
def test_other_powers_stay(exponent):
    assert work(rewritten(lower, lambda x: e.power(x, exponent), AWKWARD)) == "power"


def test_integer_powers_wrap_around():
    x = np.arange(-9, 9, dtype=np.int8)
    assert "power" not in work(rewritten(lower, lambda x: e.power(x, 77), x))


@pytest.mark.parametrize(("divisor", "left"), [(4, "multiply"), (3, "divide"), (0, "divide")])
def test_only_an_exact_reciprocal_replaces_division(divisor, left):
    assert work(rewritten(lower, lambda x: x / divisor, AWKWARD)) == left


def test_a_small_update_needs_no_memory():
    def build(x, y):
        return s.UpdateSlice((1, 1), (1, 1))(x, y)

    graph = rewritten(lower, build, np.arange(12.0).reshape(3, 4), -np.ones((1, 2)))
    assert "update_slice" not in work(graph)


def signed(x):
    def negative():
        return cond(x < -1, lambda: [x * x], lambda: [-x])

    return cond(x > 0, lambda: [e.sqrt(x)], negative)


@pytest.mark.parametrize("x", AWKWARD)
def test_cheap_branches_become_where(x):
    assert "cond" not in work(rewritten(lower, signed, np.array(x)))


@pytest.mark.parametrize(
    "risky",
    [
        lambda x: Gather((0,))(x, e.convert(first(x), INT64) + 99),
        lambda x: while_loop(lambda c: [c[1] > 0, c[1] + 1], [constant(True), first(x)])[1],
        lambda x: total(e.exp(outer(x, x))),
    ],
)
def test_branches_that_may_fail_spin_or_cost_much_stay(risky):
    def build(x):
        return cond(first(x) < 0, lambda: [risky(x)], lambda: [first(x)])

    assert "cond" in work(rewritten(lower, build, ORDINARY))


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_map_of_cheap_branches_is_whole_array_work(symbolic):
    graph = rewritten(lower, lambda x: mapped(signed, x)[0], AWKWARD, symbolic=symbolic)
    assert not {"map", "cond"} & set(work(graph).split())
