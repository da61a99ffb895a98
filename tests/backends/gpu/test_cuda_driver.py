"""The driver and the prelude on the device under test, so CUDA's must agree with OpenCL's."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.runtime.discovery import open_device
from traceonce._backends.gpu.runtime.driver import BlasProduct
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._schedule.grids.limits import GROUP_SIZE


@pytest.fixture
def opened(device):
    return open_device(device)


@pytest.fixture
def card(device):
    if not device.startswith("cuda"):
        pytest.skip("the device under test is no NVIDIA card")
    return open_device(device)


def run(device, name, parameters, body, groups, *arguments):
    """Launch a kernel, and give what the arrays among its arguments hold afterwards."""
    source = KernelSource(name, f"KERNEL {name}({parameters}) {{ {body} }}", ())
    with device:
        device.compile([source])
        given = [
            DeviceValue.of(device, x).copy() if isinstance(x, np.ndarray) else x for x in arguments
        ]
        device.launch(
            source, groups, *(x.memory if isinstance(x, DeviceValue) else x for x in given)
        )
        return [x.numpy() for x in given if isinstance(x, DeviceValue)]


def test_integers_have_64_bits_and_none_is_null(opened):
    parameters = "i64 a, GLOBAL i64* out, GLOBAL u8* absent, i64 b, i64 c"
    body = "if (THREAD == 0) { out[0] = a; out[1] = b; out[2] = c; out[3] = absent == 0; }"
    arguments = -(2**63), np.zeros(4, np.int64), None, 2**63 - 1, True
    (out,) = run(opened, "arguments", parameters, body, 1, *arguments)
    assert out.tolist() == [-(2**63), 2**63 - 1, 1, 1]


def test_groups_share_memory_across_a_barrier(opened):
    body = f"""
        SHARED i64 seen[{GROUP_SIZE}];
        seen[THREAD] = GROUPS * I64(10000000000) + GROUP * {GROUP_SIZE} + THREAD;
        BARRIER();
        out[GROUP * {GROUP_SIZE} + THREAD] = seen[{GROUP_SIZE - 1} - THREAD];"""
    out = np.zeros((3, GROUP_SIZE), np.int64)
    (out,) = run(opened, "mirror", "GLOBAL i64* RESTRICT out", body, 3, out)
    np.testing.assert_array_equal(out, 3 * 10**10 + np.arange(out.size).reshape(3, -1)[:, ::-1])


def test_atomics_are_unsigned(opened):
    body = """
        atomic_add_u32(x, 1u);
        atomic_max_u32(x + 1, 0x7FFFFFF0u + THREAD);
        if (compare_and_swap_u32(x + 2, 0u, 7u) == 0) atomic_add_u32(x + 3, 1u);
        compare_and_swap_u64(y, U64(1) << 63, U64(5) << 40);"""
    x, y = np.zeros(4, np.uint32), np.array([2**63], np.uint64)
    x, y = run(opened, "atomics", "GLOBAL u32* x, GLOBAL u64* y", body, 2, x, y)
    assert (x.tolist(), y.tolist()) == ([2 * GROUP_SIZE, 0x7FFFFFEF + GROUP_SIZE, 7, 1], [5 << 40])


def test_the_high_half_of_a_product_is_signed(opened):
    body = "if (THREAD == 0) x[0] = multiply_high(x[0], x[1]);"
    (x,) = run(opened, "high", "GLOBAL i64* x", body, 1, np.array([-(3**39), 5**27], np.int64))
    assert x[0] == -(3**39) * 5**27 >> 64


def _half(x):
    return x.astype(np.float16).astype(np.float32)


ARITHMETIC = {
    "unfused": ("f32", "x * x - x", lambda x: x * x - x),
    "unfused64": ("f64", "x * x - x", lambda x: x * x - x),
    "quotient": ("f32", "(x + 1) / x", lambda x: (x + 1) / x),
    "root": ("f32", "sqrt(x)", np.sqrt),
    "subnormal": ("f32", "x * 1e-38f", lambda x: x * np.float32(1e-38)),
    "halves": ("f32", "f16_from_bits(f16_bits(x))", _half),
    "bits32": ("f32", "f32_from_bits(f32_bits(x) ^ 0x80000000u)", np.negative),
    "bits64": ("f64", "f64_from_bits(f64_bits(x) ^ U64(1) << 63)", np.negative),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_rounds_as_numpy_does(opened, name):
    real, expression, function = ARITHMETIC[name]
    x = np.geomspace(1e-8, 6e4, GROUP_SIZE).astype(np.float32 if real == "f32" else np.float64)
    body = f"{real} x = p[THREAD]; p[THREAD] = {expression};"
    (found,) = run(opened, f"test_{name}", f"GLOBAL {real}* p", body, 1, x)
    np.testing.assert_array_equal(found, function(x))


def test_copies_and_clears_keep_to_their_bytes_on_any_thread(opened):
    def work(first):
        with opened:
            source = DeviceValue.of(opened, np.arange(first, first + 8, dtype=np.uint8))
            target = DeviceValue.of(opened, np.full(8, 255, np.uint8)).copy()
            opened.copy(target.memory, 1, source.memory, 3, 2)
            opened.clear(target.memory, 4, 3)
            return target.numpy().tolist()

    with ThreadPoolExecutor(4) as threads:
        found = [*threads.map(work, range(8))]
    assert found == [[255, first + 3, first + 4, 255, 0, 0, 0, 255] for first in range(8)]


def test_a_full_card_raises_and_still_works(card):
    with card:
        with pytest.raises(MemoryError, match="OUT_OF_MEMORY"):
            [card.driver.allocate(card.driver.memory_size) for _ in range(2)]
        assert DeviceValue.of(card, np.arange(3)).copy().numpy().tolist() == [0, 1, 2]


def test_the_callers_context_is_left_alone(card):
    from cuda.bindings import driver

    def work():
        (out,) = run(card, "one", "GLOBAL i32* x", "x[0] = 1;", 1, np.zeros(1, np.int32))
        return out[0], int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(work).result() == (1, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_transposed", [*itertools.product([False, True], repeat=2)])
@pytest.mark.parametrize("counts", [(1, 1), (3, 3), (1, 3), (3, 1)])
def test_cublas_multiplies_in_full_precision(card, dtype, is_transposed, counts):
    # These sums are exact in float32, while TF32 would round the left side.
    rng = np.random.default_rng(0)
    left = rng.integers(4096, 8192, (counts[0], 64, 128)).astype(dtype)
    right = rng.integers(-3, 4, (counts[1], 128, 96)).astype(dtype)
    strides = tuple(x[0].size if len(x) > 1 else 0 for x in (left, right))
    product = BlasProduct(left.dtype, max(counts), 64, 128, 96, strides, is_transposed)
    with card:
        if not card.driver.has_blas:
            pytest.skip("cuBLAS is not installed")
        stored = (x.mT if flag else x for x, flag in zip((left, right), is_transposed, strict=True))
        values = [DeviceValue.of(card, x).copy() for x in ((left @ right) * np.nan, *stored)]
        card.driver.multiply(product, *(each.memory.block for each in values))
        np.testing.assert_array_equal(values[0].numpy(), left @ right)


def test_a_block_that_dies_in_a_cycle_can_be_reused(opened):
    with opened:
        cycle = [opened.pool.allocate(8000)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        array = np.arange(1000)
        np.testing.assert_array_equal(DeviceValue.of(opened, array).copy().numpy(), array)
