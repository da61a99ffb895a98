"""Batching gives the loop's results, and says what stays a loop."""

import numpy as np
import pytest
from support.node_programs import STEPS, mapped, programs, run

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops.control import cond, map_rows, while_loop
from traceonce._ir.ops.indexing import Gather

PROGRAMS = programs(random=20)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("count", "size", "symbolic"), [(9, 2, False), (3, 4, True), (0, 3, True)])
def test_batching_equals_the_loop(name, count, size, symbolic):
    step, rng = PROGRAMS[name], np.random.default_rng(0)

    def build(left, right, shared):
        def element(a, b):
            return [step(a, b), step(a, shared), step(shared, b)]

        looped = map_rows(lambda rows: element(*rows), [left, right], left.shape[0])
        return mapped(element, left, right)[0] + looped

    found = run(build, *rng.normal(size=(2, count, size)), rng.normal(size=size), symbolic=symbolic)
    np.testing.assert_allclose(found[:3], found[3:], 1e-9, 1e-12, equal_nan=False, strict=True)


def plan_of(function, *arrays):
    """The outermost nodes of a map over the last array, and its reasons for loops."""
    found = []

    def build(*nodes):
        stacked, reasons = mapped(lambda row: [function(*nodes[:-1], row)], nodes[-1])
        found.extend([ancestors(stacked), reasons])
        return stacked

    run(build, *arrays)
    return found


@pytest.mark.parametrize("name", ["matrix_times_vector", "vector_times_matrix"])
def test_a_mapped_matrix_vector_product_is_one_matrix_product(name):
    nodes, reasons = plan_of(STEPS[name], np.ones(20), np.ones((50, 20)))
    assert [node.shape for node in nodes if node.op.name in ("matmul", "map")] == [(50, 20)]
    assert not reasons


def test_a_product_between_two_loops_is_still_one_matrix_product():
    def element(shared, row):
        product = STEPS["matrix_times_vector"](shared, STEPS["mask"](row, row))
        return STEPS["mask"](product, row)

    nodes, _ = plan_of(element, np.ones(20), np.ones((50, 20)))
    kept = [node.op.name for node in nodes if node.op.name in ("matmul", "map")]
    assert kept == ["map", "matmul", "map"]


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("mask", "a size or an offset differs by element"),
        ("branch", "the branch taken differs by element"),
        ("repeat", "the number of rounds differs by element"),
    ],
)
def test_what_stays_a_loop_says_why(name, why):
    nodes, reasons = plan_of(lambda row: STEPS[name](row, row), np.ones((5, 3)))
    assert any(node.op.name == "map" for node in nodes)
    assert len(reasons) == 1
    assert why in reasons[0]


def test_no_element_runs_a_branch_that_it_did_not_take():
    def count(x, step):
        def body(carries):
            moved = e.Require(AssertionError, "endless")(carries[1] + step, x * step < 0)
            return [moved * step < 0, moved]

        return while_loop(body, [constant(True), x])[1:]

    def element(x):
        return cond(x > 0, lambda: count(x, -1.0), lambda: count(x, 1.0))

    (found,) = run(lambda xs: mapped(element, xs)[0], np.array([2, -3, 0.5]))
    np.testing.assert_array_equal(found, [0, 0, -0.5])


def test_shared_work_fails_only_if_there_is_an_element():
    def build(xs, table):
        return mapped(lambda x: [x * Gather((0,))(table, constant(7))], xs)[0]

    assert run(build, np.ones(0), np.ones(3), symbolic=True)[0].shape == (0,)
    with pytest.raises(IndexError, match="index 7"):
        run(build, np.ones(2), np.ones(3), symbolic=True)
