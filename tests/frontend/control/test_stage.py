"""Branches, carries and maps, staged from plain callables and evaluated on NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from traceonce._errors import Unsupported
from traceonce._frontend.control.branch import branch
from traceonce._frontend.control.carries import Carries, CarryHints
from traceonce._frontend.control.loop import loop
from traceonce._frontend.control.scan_map import Rows, map_rows, scan
from traceonce._frontend.control.stage import staging
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import kind_of, node_of, storage_of, wrap
from traceonce._ir.graph.core_ops import parameter


def traced(example):
    """A tracer that is not a constant, but that can be evaluated."""
    node = parameter(node_of(example).type)
    recording().evaluator.known[node] = np.array(example)
    return wrap(node, kind_of(example))


def value(tracer):
    return recording().evaluator.value(node_of(tracer))


def doubled(array):
    array *= 2
    return array


def test_a_body_reports_its_writes_and_undoes_them():
    outer = traced(np.ones(2))
    before = node_of(outer)
    with staging() as body:
        doubled(outer)
        doubled(outer + 1)
    assert list(body.written) == [storage_of(outer)]
    assert node_of(outer) is before


@pytest.mark.parametrize("condition", [True, False])
def test_a_branch_gives_the_very_array_that_it_chose(condition):
    first, second = traced(np.ones(2)), traced(np.full(2, 10.0))
    doubled(branch(traced(condition), lambda: first, lambda: second))
    assert [value(first)[0], value(second)[0]] == ([2, 10] if condition else [1, 20])


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (1, 2.5, np.float64),
        (1, np.float32(2), np.float32),
        (np.int32(1), np.float32(2), "dtype int32 in one branch"),
        (np.ones(2), np.ones(3), r"shape \(2,\) in one branch"),
        ((1, 2), (1, 2, 3), "Both branches must agree"),
        (len, 1, "Only arrays and numbers"),
    ],
)
def test_the_sides_of_a_branch_get_one_type(one, other, expected):
    if isinstance(expected, str):
        with pytest.raises(Unsupported, match=expected):
            branch(traced(True), lambda: one, lambda: other)
    else:
        assert node_of(branch(traced(True), lambda: one, lambda: other)).dtype == expected


def count_runs(carries, step):
    return next(runs for runs in range(1, 9) if carries.run(step))


# The variables, the body given an outer array, how often it is traced, and the carries' types.
FIXED_POINTS = {
    "steady": (0, lambda x, outer: x + 1, 1, ["int64[]"]),
    "promoted": (0, lambda x, outer: x + 0.5, 2, ["float64[]"]),
    "broadcast": (0.0, lambda x, outer: x + outer, 2, ["float64[2]"]),
    "narrowed": (np.float64(0), lambda x, outer: x.astype(np.float32), 2, ["float32[]"]),
    "an outer write": (
        0,
        lambda x, outer: (doubled(outer), x + 1)[1],
        2,
        ["int64[]", "float64[2]"],
    ),
    # One flag is for the first array, and one for the outer.
    "a new alias": (np.zeros(2), lambda x, outer: outer, 2, ["float64[2]", "bool[]", "bool[]"]),
    "a setting": (("mode", 0), lambda x, outer: (x[0], x[1] + 1), 1, ["int64[]"]),
}


@pytest.mark.parametrize("row", FIXED_POINTS.values(), ids=FIXED_POINTS)
def test_carries_reach_a_fixed_point(row):
    initial, step, runs, types = row
    outer, carries = traced(np.ones(2)), Carries(initial, "x")
    assert count_runs(carries, lambda x: step(x, outer)) == runs
    for nodes in (carries.initial(), carries.parameters(), carries.results([])):
        assert [f"{node.dtype}{list(node.shape)}" for node in nodes] == types


def test_hints_save_the_runs_of_a_second_trace():
    hints = CarryHints()
    assert [count_runs(Carries(0, "x", hints), lambda x: x + 0.5) for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("initial", "step", "message"),
    [
        (np.ones(2), lambda x: x[1:], r"shape \(2,\) before an iteration"),
        ((1, 2), lambda x: x[:1], "must keep their structure"),
        (len, lambda x: abs, "Only arrays and numbers can change"),
    ],
)
def test_a_carry_keeps_its_shape_and_structure(initial, step, message):
    with pytest.raises(Unsupported, match=message):
        count_runs(Carries(initial, "x"), step)


@pytest.mark.parametrize("count", range(4))
def test_swapped_buffers_stay_the_outer_arrays(count):
    def step(state):
        left, a, b = state
        b[...] = a + 1
        return left > 1, (left - 1, b, a)

    real = np.zeros(2), np.full(2, 10.0)
    first, second, left = *map(traced, real), traced(count)
    loop(left > 0, step, (left, first, second), "state")
    state = (count, *real)
    for _ in range(count):
        _, state = step(state)
    assert_array_equal([value(first), value(second)], real)


@pytest.mark.parametrize(("reverse", "expected"), [(False, [0, 1, 3]), (True, [5, 3, 0])])
def test_a_scan_stacks_its_outputs_in_the_rows_order(reverse, expected):
    rows = Rows(traced(np.arange(1, 4)), "xs")
    total, before = scan(lambda total, x: (total + x, total), 0, rows, "total", reverse=reverse)
    assert (value(total), value(before).tolist()) == (6, expected)


@pytest.mark.parametrize(
    ("element", "reason"),
    [
        (lambda row, rows, outer: row + outer, None),
        (lambda row, rows, outer: doubled(row), None),
        (lambda row, rows, outer: row + doubled(outer), "from outside"),
        (lambda row, rows, outer: doubled(row) + rows[0], "may read other rows"),
    ],
)
def test_a_map_is_sequential_only_if_its_order_could_show(element, reason):
    real = np.arange(6.0).reshape(3, 2), np.ones(2)
    rows, outer = map(traced, real)
    stacked, reasons = map_rows(lambda row: element(row, rows, outer), Rows(rows, "xs"), 0)
    assert_array_equal(value(stacked), [element(row, *real) for row in real[0]])
    assert_array_equal(value(rows), real[0])
    assert [reason in each for each in reasons] == [True] * bool(reason)
