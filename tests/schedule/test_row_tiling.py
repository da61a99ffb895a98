"""Reductions along and across the rows of a large array, which share one pass over it."""

import numpy as np
import pytest
from support.node_programs import planned
from support.slices import slice_of

import traceonce as to
from traceonce._ir.ops.control import Map
from traceonce._schedule.prepare import prepare


def descend(a, x, y):
    for _ in range(300):
        x = x - 1e-4 * ((a @ x - y) @ a)
    return x


def updated(a, x, y):
    y += a @ x
    x += y @ a
    a[0] = x


def logistic(a, x, y):
    p = 1 / (1 + np.exp(-(a @ x) / 9))
    return np.mean((p - y) ** 2), a.T @ (p - y), p


TILED = {
    "both_sides": lambda a, x, y: (a @ x, y @ a),
    "normal_equations": lambda a, x, y: (a @ x) @ a,
    "logistic": logistic,
    "extremes": lambda a, x, y: (a.max(axis=0), a.min(axis=1), (a > 0.99).any(axis=0)),
    "counts": lambda a, x, y: ((a > 0).sum(axis=0), (a > 0).sum(axis=1)),
    "shared_producer": lambda a, x, y: (np.exp(a) @ x, y @ np.exp(a)),
    "outer_factor": lambda a, x, y: ((a * np.outer(y, x)).sum(axis=0), a @ x),
    "some_columns": lambda a, x, y: (a[:, 1:] @ x[1:], y @ a[:, ::-1], a[3]),
    "two_vectors": lambda a, x, y: (np.stack([y, -y]) @ a, a @ x),
    "normalized_rows": lambda a, x, y: (a / (a * a).sum(axis=1, keepdims=True)).sum(axis=0),
    "late_operand": lambda a, x, y: ((s := y @ a)[::-1] + s.max(), a @ np.cumsum(x) / 100),
    "two_arrays": lambda a, x, y: ((a @ x) @ a, ((b := np.sort(a)) @ x) @ b),
    "in_a_loop": descend,
    "updated": updated,
}
UNTILED = {
    "along_alone": lambda a, x, y: (a @ x, a.sum(axis=1)),
    "total_comes_first": lambda a, x, y: a @ (y @ a),
    "all_rows_come_first": lambda a, x, y: ((s := a @ x) / s.max()) @ a,
    "reversed_rows": lambda a, x, y: (a @ x)[::-1] @ a,
    "producer_is_returned": lambda a, x, y: ((b := np.exp(a)) @ x, y @ b, b),
}


def operands(shape, dtype):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, each).astype(dtype) for each in (shape, shape[1], shape[0])]


def assert_agrees(program, shape, dtype):
    """Returns whether the rows were tiled."""
    function, given, plain = to.function(program), operands(shape, dtype), operands(shape, dtype)
    got, wanted = function(*given), program(*plain)
    got, wanted = (x if isinstance(x, tuple) else () if x is None else (x,) for x in (got, wanted))
    for one, other in zip((*got, *given), (*wanted, *plain), strict=True):
        scale = 300 * np.finfo(dtype).eps * np.nanmax(np.abs(other[np.isfinite(other)]))
        np.testing.assert_allclose(one, other, rtol=0, atol=scale, strict=True)
    graph = prepare(function.get_concrete_function(*given).graph)
    return any(isinstance(node.op, Map) for node in graph.walk())


@pytest.mark.parametrize("name", slice_of([*TILED, *UNTILED], 2))
def test_programs(name):
    shape = (2003, 400) if len(name) % 2 else (1280, 621)
    assert assert_agrees((TILED | UNTILED)[name], shape, np.float64) == (name in TILED)


@pytest.mark.parametrize("shape", [(128, 13_000), (131, 12_345), (300_007, 6), (1259, 1259)])
def test_shapes(shape):
    assert assert_agrees(logistic, shape, np.float32)


@pytest.mark.parametrize(
    ("program", "is_tiled"),
    [
        (lambda a, x, y: a @ x, True),
        (lambda a, x, y: y @ a, True),
        (lambda a, x, y: np.exp(a).sum(axis=1), False),
        (lambda a, x, y: a - a.max(axis=1, keepdims=True), False),
    ],
)
def test_one_direction_of_long_rows(program, is_tiled):
    assert assert_agrees(program, (601, 2000), np.float64) == is_tiled


@pytest.mark.parametrize("program", [lambda a, x: (a @ x, x @ a), lambda a, x: a @ x + x @ a])
def test_a_small_square_gets_a_kernel_for_each_direction(program):
    assert len(planned(program, (300, 300), (300,))) == 2


def test_rows_and_columns_of_a_square_are_told_apart():
    assert_agrees(lambda a, x, y: (((a + a.T) * a) @ x, y @ a), (900, 900), np.float64)
    assert_agrees(lambda a, x, y: (a * a.sum(axis=1)).sum(axis=0), (900, 900), np.float64)


def test_nan_and_infinity_stay_in_their_rows_and_columns():
    a, x, y = operands((2003, 400), np.float64)
    a[5, 7], a[2002, 9] = np.nan, np.inf
    got = to.function(TILED["both_sides"])(a, x, y)
    for one, other in zip(got, (a @ x, y @ a), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


def test_threads_do_not_change_the_bits():
    function, arrays = to.function(TILED["normal_equations"]), operands((9001, 200), np.float32)
    usual, answers = to.get_num_threads(), set()
    try:
        for threads in (1, 2, 3):
            to.set_num_threads(threads)
            answers.add(function(*arrays).tobytes())
    finally:
        to.set_num_threads(usual)
    assert len(answers) == 1
