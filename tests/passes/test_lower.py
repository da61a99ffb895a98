import numpy as np
import pytest
from support.node_programs import first, mapped, outer, total
from support.rewrites import AWKWARD, ORDINARY, assert_same, gradient_of, graph_of, rewritten, work

from traceonce._ir.graph.graph import rebuild
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.leaves import constant, from_size
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import cond, while_loop
from traceonce._ir.ops.indexing import Gather, Scatter, nonzero
from traceonce._ir.ops.reductions import COMBINERS, Cumulate, reduce
from traceonce._passes.autodiff.jvp import jvp
from traceonce._passes.lower.lower import lower
from traceonce._passes.masks import avoid_selections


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


def chosen(x, mask, axis=0):
    return Gather((axis,))(x, nonzero(mask))


def mean(x):
    return total(x) / e.convert(from_size(x.shape[0]), FLOAT64)


def variance(x):
    spread = total((x - mean(x)) * (x - mean(x)))
    return spread / e.convert(from_size(x.shape[0] - 1), FLOAT64)


def twice_masked(x, y):
    some = chosen(x, x > 0)
    return total(chosen(some, some < 2))


def dot(x, y):
    return matmul(s.reshape(x, (1, *x.shape)), s.reshape(y, (*y.shape, 1)))


def assigned(x, mask, value, how="set"):
    positions = nonzero(mask)
    return Scatter((0,), how)(x, s.broadcast(value, positions.shape), positions)


MASKED = {
    "mean": lambda x, y: mean(chosen(x, x > 0)),
    "variance": lambda x, y: variance(chosen(y, x > 0)),
    "two arrays": lambda x, y: total(e.log(chosen(x, x > 0)) * chosen(y, x > 0) * first(y)),
    "rows": lambda x, y: reduce(chosen(outer(x, y), x > 0), "add", [0]),
    "columns": lambda x, y: total(reduce(chosen(outer(y, x), x > 0, 1), "maximum", [1])),
    "positions": lambda x, y: total(nonzero(x > 0)),
    "count": lambda x, y: from_size(chosen(y, x > 0).shape[0]),
    "twice": twice_masked,
    "dot": lambda x, y: dot(chosen(x, x > 0), chosen(y, x > 0)),
    "assign scalar": lambda x, y: assigned(x, x > 0, first(y)),
    "assign": lambda x, y: assigned(x, x > 0, e.sqrt(chosen(x, x > 0)) + chosen(y, x > 0)),
    "accumulate": lambda x, y: assigned(y, x > 0, chosen(x, x > 0), "add"),
    "in a branch": lambda x, y: cond(
        first(y) > 0, lambda: [mean(chosen(x, x > 0))], lambda: [first(x)]
    ),
}
for how in COMBINERS:
    MASKED[how] = lambda x, y, how=how: reduce(chosen(y, x > 0), how, [0])


@pytest.mark.parametrize("transform", [lower, avoid_selections])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", MASKED)
def test_masked_work_selects_nothing(name, symbolic, transform):
    graph = graph_of(MASKED[name], ORDINARY, ORDINARY, symbolic=symbolic)
    result = transform(graph)
    assert not {"nonzero", "extent", "scatter"} & set(work(result).split())
    for x in (ORDINARY, AWKWARD, -abs(ORDINARY), np.where(ORDINARY > 0, ORDINARY, np.nan)):
        assert_same(graph, result, x, ORDINARY, rtol=1e-13)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: total(Cumulate("add", 0)(chosen(x, x > 0))),
        lambda x: total(s.flip(chosen(x, x > 0), 0) * chosen(x, x > 0)),
        lambda x: total(outer(chosen(x, x > 0), chosen(x, x > 0))),
        lambda x: total(outer(chosen(x, x > 0), x)),
        lambda x: total(chosen(s.slice_axis(x, 0, 0, 2), x > 0)),
    ],
)
def test_work_that_needs_the_selection_keeps_it(build):
    assert "nonzero" in work(rewritten(lower, build, ORDINARY, symbolic=True, rtol=1e-13))


def test_a_mapped_masked_mean_is_no_loop():
    rows = np.random.default_rng(0).normal(size=(5, 20))

    def build(rows):
        made, reasons = mapped(lambda row: [mean(chosen(row, row > 0))], rows)
        assert not reasons
        return made

    graph = lower(graph_of(build, rows, symbolic=True))
    assert not {"map", "cond", "require"} & set(work(graph).split())
    np.testing.assert_allclose(interpret(graph, rows)[0], [r[r > 0].mean() for r in rows])


@pytest.mark.parametrize("name", ["two arrays", "variance", "assign", "multiply", "maximum", "dot"])
def test_entries_outside_a_mask_add_nothing_to_a_derivative(name):
    x, y = (np.where(ORDINARY > 0, values, np.nan) for values in (ORDINARY, ORDINARY[::-1]))
    graph = graph_of(MASKED[name], x, y)

    def slopes(graph):
        return rebuild(graph, lambda nodes: jvp(graph, nodes, [e.cos(n) for n in nodes])[1])

    for derive in (slopes, gradient_of, lambda graph: gradient_of(gradient_of(graph))):
        assert_same(derive(graph), derive(avoid_selections(graph)), x, y, rtol=1e-12)
