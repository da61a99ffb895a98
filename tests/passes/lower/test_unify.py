"""Specialising a program to the case in which the sizes that it compares are equal."""

import numpy as np
import pytest
from support.node_programs import outer, total
from support.rewrites import assert_same, graph_of, work

from traceonce._ir.graph import sizes
from traceonce._ir.graph.checker import check_program
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.control import cond, scan
from traceonce._ir.ops.unbroadcast import unbroadcast
from traceonce._passes.lower.unify import assume_equal_sizes


def plus(*nodes):
    first, second = s.broadcast_together(*nodes)
    return first + second


def tail(x):
    return s.slice_axis(x, 0, 1, sizes.maximum(x.shape[0] - 1, 0))


def general(build):
    return graph_of(build, np.ones(2), np.ones(3), np.ones(4), symbolic=True)


# Each row is a program of three vectors, and how many dimensions it is left with.
ROWS = [
    (lambda x, y, z: plus(x, y), 2),
    (lambda x, y, z: plus(plus(z, y), x), 1),
    (lambda x, y, z: plus(tail(x), tail(z)), 2),
    (lambda x, y, z: s.conform(x, z.shape, "x"), 2),
    (lambda x, y, z: unbroadcast(plus(x, y), y.shape), 2),
    (lambda x, y, z: s.broadcast(x, (5,)), 2),
    (lambda x, y, z: cond(total(z) > 0, lambda: [total(plus(x, y))], lambda: [total(x)]), 2),
    (lambda x, y, z: scan(lambda c, r: [c[0] + total(plus(y, z))], [x], [], 2), 2),
]


@pytest.mark.parametrize(("build", "dimensions"), ROWS)
def test_compared_sizes_become_one(build, dimensions):
    graph = general(build)
    special = assume_equal_sizes(graph)
    check_program(special)
    assert len(special.parameters) - len(special.arguments) == dimensions
    assert not {"broadcast", "conform", "unbroadcast"} & set(work(special).split())
    assert_same(graph, special, *np.arange(15.0).reshape(3, 5))


def test_arguments_that_break_the_assumption_do_not_fit():
    special = assume_equal_sizes(general(lambda x, y, z: plus(x, y)))
    with pytest.raises(ValueError, match="does not fit"):
        interpret(special, np.ones(3), np.ones(1), np.ones(3))


@pytest.mark.parametrize("build", [lambda x, y, z: outer(x, y), lambda x, y, z: plus(x, tail(y))])
def test_other_sizes_stay_apart(build):
    graph = general(build)
    assert assume_equal_sizes(graph) is graph
