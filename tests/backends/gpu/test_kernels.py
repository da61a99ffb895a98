"""Fused kernels on a device: the table of ops, reductions, and updates that collide."""

import numpy as np
import pytest
from support.devices import open_specs
from support.oracle import agree_on
from support.primitives import ELEMENTWISE, STRUCTURAL, sample

import traceonce as to
from traceonce._ir.graph.types import DTYPES


def dtypes(*usual):
    names = (name for name in DTYPES if "complex" not in name)
    return [x if x in usual else pytest.param(x, marks=pytest.mark.slow) for x in names]


def together(rows, dtype):
    chosen = [row for row in rows if DTYPES[dtype].kind in row.kinds]
    return lambda x, y: {f"{row.name} {at}": row.fn(x, y) for at, row in enumerate(chosen)}


def pairs(dtype, *shapes):
    return [(sample(shape, dtype), sample(shape, dtype, seed=1)) for shape in shapes]


def matrices(dtype):
    return [to.TensorSpec(("m", "n"), dtype)] * 2


@pytest.mark.parametrize("dtype", dtypes("bool", "int8", "uint64", "float16", "float64"))
def test_elementwise(dtype, device):
    if DTYPES[dtype].kind == "f":
        edges = [0.0, -0.0, 1.0, -1.0, 2.5, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo("u1" if dtype == "bool" else dtype)
        edges = [0, 1, 2, limits.max, limits.min + 1, max(limits.min, -1)]
    calls = [*pairs(dtype, (3, 0), (3, 171)), tuple(np.meshgrid(*[np.array(edges, dtype)] * 2))]
    agree_on(together(ELEMENTWISE, dtype), calls, signature=matrices(dtype), modes=[device])


@pytest.mark.parametrize("dtype", dtypes("float32"))
def test_structural(dtype, device):
    calls, atol = pairs(dtype, (3, 1), (3, 17), (9, 5)), 0.05 if dtype == "float16" else None
    program = together(STRUCTURAL, dtype)
    agree_on(program, calls, signature=matrices(dtype), modes=[device], atol=atol)


@pytest.mark.slow
def test_structural_without_elements(device):
    program = together([row for row in STRUCTURAL if not row.needs_elements], "float32")
    agree_on(program, pairs("float32", (3, 0)), signature=matrices("float32"), modes=[device])


def test_a_running_product_does_not_overflow_in_part(device):
    agree_on(np.cumprod, [(np.r_[0.0, np.full(5000, 1e100)],)], modes=[device])


def test_a_function_with_nothing_to_compute(device):
    assert to.function(lambda x: 1, device=device)(np.ones(3)) == 1


def test_casts(device):
    def casts(x, small, whole):
        near = 1 + 2.0**-11 + small  # Through a float32 this would round to a tie, and then down.
        by_dtype = [abs(x).astype(each) for each in DTYPES.values() if each.kind != "c"]
        return by_dtype, near.astype(np.float16), whole.astype(np.int8), x.view(np.int64)

    given = np.linspace(-100, 100, 41), np.full(41, 2.0**-40), np.arange(41) * 1_000_003
    agree_on(casts, [given], rtol=0, atol=0, modes=[device])


def test_the_users_arithmetic_has_numpys_bits(device):
    def formula(a, b):
        return np.sqrt(a * a - b * b), a / b + a * b

    calls = [(each, each.copy()) for each in (sample(999, "float32"), sample(999))]
    agree_on(formula, calls, rtol=0, atol=0, modes=[device])


def test_complex_numbers(device):
    def program(z, scale):
        return (z * z.conj().T * scale)[[0, 2]], abs(z).sum(0)

    agree_on(program, [(sample((5, 5), "complex128"), 2j)], modes=[device])


def test_reductions_for_every_proportion_with_one_compile(device):
    @to.function(device=device, input_signature=open_specs(np.ones((1, 1))))
    def sums(x):
        return x.sum(0), x.max(1), (x * x[:1]).sum()

    sums(np.ones((2, 2)))
    compiles = to.stats().compiles
    for shape in [(1, 1), (3, 40_001), (40_001, 3), (257, 513), (33, 31)]:
        x = sample(shape)
        for found, expected in zip(sums(x), sums.python_function(x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-10, 1e-10)
    assert to.stats().compiles == compiles
    with pytest.raises(ValueError, match="zero-size array"):
        sums(np.ones((4, 0)))


def test_a_reduction_may_need_an_earlier_one_of_its_row(device):
    def spreads(x):
        return x.var(1), np.log(np.exp(x - x.max(1, keepdims=True)).sum(1))

    agree_on(spreads, [(sample((37, 300)),)], modes=[device])


def test_more_sums_than_a_work_group_can_fold_at_once(device):
    agree_on(lambda x: [(x + k).sum(1) for k in range(14)], [(sample((3, 99)),)], modes=[device])


def test_a_long_sum_is_accurate_and_repeatable(device):
    total = to.function(lambda x: x.sum(), device=device)
    x = np.full(3_000_001, 0.1, np.float32)
    assert total(x) == total(x) == pytest.approx(x.sum(dtype=float), rel=1e-6)


def test_the_last_of_many_writes_to_an_element_wins(device):
    def program(x, at):
        out = np.zeros((7, 2))
        out[at] = x
        return out

    at = np.random.default_rng(0).integers(-7, 7, 5000)
    agree_on(program, [(sample((5000, 2)), at)], rtol=0, atol=0, modes=[device])


@pytest.mark.parametrize("dtype", dtypes("uint8", "float64"))
def test_no_update_is_lost_in_a_collision(dtype, device):
    def program(x, at):
        sums, peaks = np.zeros(7, x.dtype), np.zeros(7, x.dtype)
        np.add.at(sums, at, x)
        np.maximum.at(peaks, at, x)
        return sums, peaks

    rng = np.random.default_rng(0)
    given = rng.integers(0, 3, 4000).astype(dtype), rng.integers(0, 7, 4000)
    agree_on(program, [given], rtol=0, atol=0, modes=[device])


def test_a_stencil_keeps_its_border(device):
    def step(u):
        u[1:-2, 2:-1] = u[:-3, 2:-1] - u[3:, 3:]

    shapes = [(40, 19), (4, 4), (3, 9), (1, 1)]
    agree_on(step, [(sample(shape),) for shape in shapes], open_sizes=True, modes=[device])


@pytest.mark.slow
def test_more_arrays_than_a_kernel_takes(device):
    agree_on(sum, [([np.full(20, float(k)) for k in range(150)],)], modes=[device])


def test_sizes_that_turn_out_to_broadcast(device):
    calls = [(sample(5), sample(size)) for size in (5, 1, 4)]
    agree_on(lambda x, y: x * y, calls, open_sizes=True, raises=ValueError, modes=[device])
