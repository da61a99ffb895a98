"""The kernels of the ops that do not fuse. Sizes are open, and lie around the edges of tiles."""

import functools

import numpy as np
import pytest

import traceonce as to
from traceonce._backends.gpu.executable import DeviceExecutable
from traceonce._backends.gpu.routines import matmul
from traceonce._backends.gpu.runtime.discovery import open_device
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._ir.graph.core_ops import as_size, dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import BOOL, ArrayType
from traceonce._ir.ops.indexing import Nonzero

REALS = ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def quick(chosen, every):
    """All the cases, of which only the chosen ones are not slow."""
    return [
        pytest.param(x, marks=() if x in chosen else pytest.mark.slow, id=str(x)) for x in every
    ]


def sample(shape, dtype, seed=0):
    """Elements with many ties, and with the dtype's extremes."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    plain = rng.integers(-500, 500, shape).astype(dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(special, dtype), shape), plain)


def small_integers(shape, dtype, seed=0):
    """Elements whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def on_device(device, body, how, *examples):
    """The body with open sizes. Its schedule must have `how`, and no work for the host."""
    signature = [to.TensorSpec([None] * x.ndim, x.dtype) for x in examples]
    function = to.function(body, device=device, input_signature=signature)
    schedule = function.get_concrete_function().schedule
    assert how in schedule
    assert "on the host" not in schedule
    return function


def check(device, body, how, cases):
    function = on_device(device, body, how, *cases[0])
    for arguments in cases:
        with np.errstate(all="ignore"):
            assert_identical(function(*arguments), body(*arguments))


PRODUCTS = [
    *[(1, 64, 16, 64), (1, 65, 17, 63), (3, 30, 33, 129), (2, 70, 1, 40)],
    *[(1, 1, 1, 1), (300, 2, 3, 2), (1, 130, 5, 1)],
    *[(2, 25, 600, 33), (2, 3, 9000, 2)],  # Their inner axes are split.
    *[(1, 40, 0, 40), (0, 4, 4, 4), (2, 0, 4, 4), (2, 4, 4, 0)],
]


@pytest.mark.parametrize("dtype", quick(["f4"], ["f4", "f8"]))
@pytest.mark.parametrize("flags", [(False, False), (False, True), (True, False), (True, True)])
def test_products(device, flags, dtype):
    def body(*sides):
        left, right = (x.mT if flag else x for x, flag in zip(sides, flags, strict=True))
        return left @ right

    def stored(shape, side):
        matrices = small_integers(shape, dtype, side)
        return matrices.mT.copy() if flags[side] else matrices

    cases = [(stored((n, m, k), 0), stored((n, k, p), 1)) for n, m, k, p in PRODUCTS]
    function = on_device(device, lambda x, y: body(x, y), "BLAS", *cases[0])
    for case in cases:
        np.testing.assert_array_equal(function(*case), body(*case), strict=True)


def test_one_matrix_times_a_stack_in_a_tile_that_fits_fixed_sizes(device):
    left, right = small_integers((20, 37), "f8"), small_integers((3, 37, 12), "f8", 1)
    np.testing.assert_array_equal(to.function(np.matmul, device=device)(left, right), left @ right)


def test_an_infinity_spoils_only_its_own_row_and_column(device):
    left, right = np.ones((1, 40, 17), "f4"), np.ones((1, 17, 40), "f4")
    left[0, 1, 0] = right[0, 16, 39] = np.inf
    check(device, lambda x, y: x @ y, "BLAS", [(left, right)])


def test_a_split_product_is_accurate_and_repeatable(device):
    left, right = (np.random.default_rng(n).random((1, 20_000, 4), "f4") for n in range(2))
    function = on_device(device, lambda x, y: x.mT @ y, "BLAS", left, right)
    first = function(left, right)
    np.testing.assert_allclose(first, left.astype("f8").mT @ right, rtol=1e-5)
    assert_identical(function(left, right), first)


def test_a_device_with_a_blas_compiles_no_product(device, monkeypatch):
    driver, products = open_device(device).driver, []
    monkeypatch.setattr(driver, "has_blas", True)
    monkeypatch.setattr(driver, "multiply", lambda product, *blocks: products.append(product))
    monkeypatch.delattr(matmul, "_kernels")
    left, right = np.ones((1, 6, 7), "f4"), np.ones((1, 8, 7), "f4")
    function = on_device(device, lambda x, y: x[0] @ y.mT, "BLAS", left, right)
    function(left, np.ones((5, 8, 7), "f4"))
    assert products == [(np.float32, 5, 6, 7, 8, (0, 56), (False, True))]
    assert not function(left[..., :0], right[..., :0]).any()
    assert len(products) == 1


LINES = [
    *[(1, n, 1) for n in (1, 8, 9, 2047, 2048, 2049, 8193, 20_000)],
    *[(300, 5, 1), (3, 700, 3), (2, 300, 33), (2, 7, 300), (0, 3, 2), (2, 0, 2), (2, 3, 0)],
]
SCANS = [
    (name, dtype)
    for name in ("add", "multiply", "maximum", "minimum")
    for dtype in REALS
    if dtype != "f2"
]


def accumulate(name, x):
    return getattr(np, name).accumulate(x, 1, x.dtype)


@pytest.mark.parametrize(
    "case", quick([("add", "f4"), ("multiply", "i1"), ("maximum", "f8")], SCANS)
)
def test_scans(device, case):
    name, dtype = case

    def operand(shape):
        """Its scan keeps changing along a line, and is exact in any order."""
        rng, ramp = np.random.default_rng(0), np.arange(shape[1])[:, None]
        if dtype == "bool":
            return (rng.random(shape) * shape[1] < 1) ^ (name in ("multiply", "minimum"))
        steps = small_integers(shape, "i8")
        if name == "multiply":
            return (np.sign(steps | 1) if dtype[0] == "f" else steps | 1).astype(dtype)
        x = (steps + {"add": 0, "maximum": ramp, "minimum": -ramp}[name]).astype(dtype)
        return np.where(rng.random(shape) * shape[1] < 0.5, np.nan, x) if dtype[0] == "f" else x

    cases = [(operand(shape),) for shape in LINES]
    check(device, lambda x: accumulate(name, x), "prefix scan", cases)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_sum_keeps_leading_negative_zeros(device, axis):
    x = np.full((9000, 2), -0.0, "f4")
    x[-1] = 1
    check(device, lambda x: np.cumsum(x, axis), "prefix scan", [(x.T.copy() if axis else x,)])


def test_nonzero(device):
    rng = np.random.default_rng(0)
    lengths = 0, 1, 9, 2048, 2049, 8193, 20_000
    cases = [(rng.random(n) < share,) for n in lengths for share in (0, 0.3, 1)]
    check(device, lambda mask: np.flatnonzero(mask), "prefix sum", cases)


@pytest.mark.parametrize(("length", "count"), [(9000, 3), (9000, 0), (5, 6), (0, 2)])
def test_nonzero_stays_within_a_wrong_count(device, monkeypatch, length, count):
    with new_trace():
        size = dimension()
        mask = parameter(ArrayType(BOOL, (as_size(size),)))
        graph = Graph([size, mask], [Nonzero(count)(mask)])
    opened, roomy = open_device(device), np.full(10_000, -1)
    with opened:
        memory = DeviceValue.of(opened, roomy).memory
    monkeypatch.setattr(DeviceValue, "empty", lambda *type: DeviceValue(*type, memory))
    with pytest.raises(ValueError, match=f"does not have the {count} true elements"):
        DeviceExecutable(graph, opened)(np.ones(length, bool))
    with opened:
        opened.download(roomy, memory)
    assert (roomy[count:] == -1).all()


ROWS = [
    *[(1, n) for n in (1, 2, 8, 9, 2047, 2048, 2049, 4096, 6000, 8193)],
    *[(300, 5), (20, 100), (3, 1025), (2, 4100), (0, 3), (3, 0)],
]


@pytest.mark.parametrize("dtype", quick(["f4"], REALS))
def test_sort(device, dtype):
    cases = [(sample(shape, dtype),) for shape in ROWS]
    check(device, lambda x: np.sort(x, stable=True), "merge sort", cases)


@pytest.mark.parametrize("dtype", quick(["f2"], REALS))
def test_argsort(device, dtype):
    cases = [(sample(shape, dtype),) for shape in ROWS]
    cases += [(np.sort(cases[8][0]),), (np.sort(cases[8][0])[:, ::-1],)]
    check(device, lambda x: np.argsort(x, stable=True), "merge sort", cases)


def test_complex_numbers_are_sorted_on_the_host(device):
    x = np.array([2 + 1j, 1 + 2j, 1 + 1j])
    function = to.function(lambda x: np.sort(x), device=device)
    assert_identical(function(x), np.sort(x))
    assert "runs on the host" in function.explain()


@pytest.mark.parametrize("dtype", quick(["f4"], [x for x in REALS[1:] if x != "f2"]))
@pytest.mark.parametrize("side", ["left", "right"])
def test_search(device, side, dtype):
    sizes = (0, 5), (1, 257), (2, 9), (1000, 700), (5, 0)
    cases = [(np.sort(sample(n, dtype)), sample(keys, dtype, 1)) for n, keys in sizes]
    check(device, lambda x, keys: np.searchsorted(x, keys, side), "binary search", cases)


def test_search_with_a_table_for_each_row(device):
    tables, keys = np.sort(sample((7, 30), "f4")), sample((7, 50), "f4", 1)
    body = functools.partial(to.vectorized_map, lambda pair: np.searchsorted(*pair))
    function = on_device(device, lambda *pair: body(pair), "binary search", tables, keys)
    assert_identical(function(tables, keys), np.array([*map(np.searchsorted, tables, keys)]))


def test_search_of_an_unsorted_table_stays_in_range(device):
    table, keys = sample(100, "f4"), sample(300, "f4", 1)
    function = on_device(device, lambda x, y: np.searchsorted(x, y), "binary search", table, keys)
    assert set(function(table, keys)) <= set(range(101))


@pytest.mark.parametrize("dtype", quick(["f4"], ["bool", "f2", "f4", "i8"]))
def test_transpose(device, dtype):
    shapes = (1, 32, 32), (2, 33, 65), (1, 1100, 2), (2, 1, 1100), (70, 3, 5), (2, 0, 3), (0, 2, 3)
    check(device, lambda x: x.mT.copy(), "by tiles", [(sample(x, dtype),) for x in shapes])


def test_many_arrays_are_joined_by_copies(device):
    pieces = [sample((n % 4, 3), "i2", n) for n in range(16)]
    signature = [to.TensorSpec([None, 3], "i2")] * 16
    function = to.function(lambda *x: np.concatenate(x), device=device, input_signature=signature)
    assert "16 copies" in function.get_concrete_function().schedule
    assert_identical(function(*pieces), np.concatenate(pieces))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "how", "shapes"),
    [
        (lambda x: np.argsort(x, stable=True), "merge sort", [(1, 3_000_001), (1_000_000, 5)]),
        (lambda x: np.cumsum(x, 0), "prefix scan", [(5_000_001, 1), (70_000, 40), (20, 200_000)]),
        (lambda x: np.cumsum(x, 1), "prefix scan", [(200_000, 9), (140_000, 70), (600, 9000)]),
        (lambda x: np.flatnonzero(x), "prefix sum", [(1, 5_000_001)]),
    ],
    ids=["sort", "columns", "rows", "nonzero"],
)
def test_large_arrays(device, body, how, shapes):
    check(device, body, how, [(sample(shape, "i8"),) for shape in shapes])
