"""Work on `x[mask]` is done under the mask, with the same values and derivatives."""

import numpy as np
import pytest
from support.node_programs import first, mapped, outer, total
from support.rewrites import AWKWARD, ORDINARY, assert_same, gradient_of, graph_of, rewritten, work

from traceonce._ir.graph.cloning import rebuild
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.indexing import Gather, Scatter, nonzero
from traceonce._ir.ops.reductions import COMBINERS, Cumulate, reduce
from traceonce._passes.autodiff.jvp import jvp
from traceonce._passes.lower.lower import lower
from traceonce._passes.predication import predicate_masks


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


@pytest.mark.parametrize("transform", [lower, predicate_masks])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", MASKED)
def test_masked_work_selects_nothing(name, symbolic, transform):
    graph = graph_of(MASKED[name], ORDINARY, ORDINARY, symbolic=symbolic)
    result = transform(graph)
    assert not {"nonzero", "extent", "scatter"} & set(work(result).split())
    for x in (ORDINARY, AWKWARD, -abs(ORDINARY), np.where(ORDINARY > 0, ORDINARY, np.nan)):
        if_empty = ValueError if name in ("maximum", "minimum") else ()
        assert_same(graph, result, x, ORDINARY, rtol=1e-13, may_raise=if_empty)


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
    lowered = rewritten(lower, build, ORDINARY, symbolic=True, rtol=1e-13, may_raise=IndexError)
    assert "nonzero" in work(lowered)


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
        assert_same(derive(graph), derive(predicate_masks(graph)), x, y, rtol=1e-12)
