"""Every primitive's derivative and batching rules, as NumPy code reaches them."""

import numpy as np
import pytest
from support.derivatives import check_derivatives
from support.primitives import PRIMITIVES, STRUCTURAL, sample

import traceonce as to
from traceonce._frontend.tracer.nests import flatten

ROWS = [row for row in PRIMITIVES if "f" in row.kinds]
BOTH = ("forward", "reverse")


def name(row):
    return row.name


def operands(row, shape, dtype=np.float64):
    return [sample(shape, dtype, row.domain, seed) for seed in (1, 2)]


def uniform(row):
    """The row's results as a list, summed where their sizes depend on the data."""

    def fn(x, y):
        found = flatten(row.fn(x, y))[0]
        return [each.sum() for each in found] if row.name == "nonzero" else found

    return fn


SMOOTH = [
    row for row in ROWS if any(y.dtype.kind == "f" for y in uniform(row)(*operands(row, (2, 3))))
]
# The elementwise functions share one batching rule, so a few stand for them all.
DISTINCT = [
    row
    for row in SMOOTH
    if row in STRUCTURAL or row.name in ("tanh", "divide", "power", "maximum", "where", "convert")
]


@pytest.mark.parametrize("row", SMOOTH, ids=name)
def test_second_order_in_every_order_of_modes(row):
    check_derivatives(row.fn, *operands(row, (2, 3)), modes=BOTH)


@pytest.mark.parametrize("row", DISTINCT, ids=name)
def test_derivatives_of_a_map(row):
    xs, ys = operands(row, (2, 2, 3))
    check_derivatives(to.vmap(uniform(row)), xs, ys, order=1, modes=BOTH)


@pytest.mark.parametrize("row", DISTINCT, ids=name)
def test_mapped_laplacians_with_open_sizes(row):
    def total(x, y):
        return sum(np.sin(each).sum() for each in uniform(row)(x, y) if each.dtype == np.float64)

    def both(xs, ys, units):
        def second(point, unit):
            return to.jvp(lambda *at: to.jvp(total, at, unit)[1], point, unit)[1]

        traces = to.vmap(lambda *point: to.vmap(lambda u: second(point, (u[0], u[1])))(units).sum())
        return to.vmap(to.laplacian(total, (0, 1)))(xs, ys), traces(xs, ys)

    points = to.TensorSpec(("points", "m", "n"), np.float64)
    signature = [points, points, to.TensorSpec((None, 2, "m", "n"), np.float64)]
    run = to.function(both, input_signature=signature, jit_compile=False)
    found, expected = run(*operands(row, (2, 2, 3)), np.eye(12).reshape(12, 2, 2, 3))
    np.testing.assert_allclose(found, expected, 1e-9, 1e-11, equal_nan=False)


@pytest.mark.parametrize("row", PRIMITIVES, ids=name)
def test_a_map_equals_the_python_loop(row):
    fn = uniform(row)
    xs, ys = operands(row, (3, 2, 4), np.float64 if "f" in row.kinds else np.int32)

    def element(x, y, shared):
        return [*fn(x, y), *fn(x, shared), *fn(shared, y)]

    found = to.function(to.vmap(element, (0, 0, None)), jit_compile=False)(xs, ys, ys[0])
    expected = zip(*(element(x, y, ys[0]) for x, y in zip(xs, ys, strict=True)), strict=True)
    for actual, rows in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, np.stack(rows), 1e-12, strict=True)
