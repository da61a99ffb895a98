"""Matrix products, with and without fused producers and epilogues, against NumPy."""

import os
import sys

import numpy as np
import pytest
from support.native_programs import run_script
from support.slices import slice_of

import traceonce as to

SHAPES = [
    (0, 5, 3), (5, 0, 3), (5, 3, 0), (1, 1, 1), (6, 9, 16), (7, 33, 17), (73, 257, 15),
    (150, 600, 70), (1100, 20, 530), (3, 1500, 600), (9, 8200, 21),
]  # fmt: skip
PROGRAMS = {
    "plain": lambda a, b, c: a @ b,
    "transposed": lambda a, b, c: (b.T @ a.T, a.T @ c, c @ b.T),
    "before": lambda a, b, c: np.tanh(a) @ (b[::-1] * 2),
    "after": lambda a, b, c: np.maximum(a @ b + c[:1].sum(axis=0), 0),
    "after_flat": lambda a, b, c: (a @ b) * c,
    "kept_and_changed": lambda a, b, c: (p := a @ b, p + c, p > c + 1000),
    "other_neighbours": lambda a, b, c: (a - a.sum(axis=1, keepdims=True) / 100) @ b + c[::-1],
    "stacks": lambda a, b, c: np.stack([a, -a, 2 * a])[:, None] @ np.stack([b, b * b]) + 1,
    "merged": lambda a, b, c: np.einsum("sik,skj", np.stack([a, -a]), np.stack([b, b * b])),
    "views": lambda a, b, c: (a[::-1, 1:] @ b[:0:-1], a[::2] @ b[:, 1:], a[:, ::2] @ b[::2, ::-1]),
    "stretched": lambda a, b, c: np.broadcast_to(a[:1], a.shape) @ np.broadcast_to(b[:1], b.shape),
    "stacks_in_memory": lambda a, b, c: (
        (s := np.sort(np.stack([a, -a, a * a]), 0)) @ (t := np.sort(np.stack([b, -b, b * b]), 0)),
        s[::-1] @ t[:1] + s[1] @ t,
        s[:, None] @ t[::2],
    ),
    "chain": lambda a, b, c: np.sin(a @ b / 50) @ b.T,
}


def operands(shape, dtype):
    (m, k, n), rng = shape, np.random.default_rng(0)
    return [rng.uniform(-1, 1, each).astype(dtype) for each in ((m, k), (k, n), (m, n))]


def assert_close(got, wanted, dtype):
    pairs = zip(
        *((each if isinstance(each, tuple) else [each]) for each in (got, wanted)), strict=True
    )
    eps = np.finfo(dtype).eps  # A sum of squares is large, and each BLAS rounds it differently.
    for one, other in pairs:
        np.testing.assert_allclose(one, other, rtol=32 * eps, atol=4000 * eps, strict=True)


@pytest.mark.parametrize("name", slice_of(PROGRAMS, 2))
def test_open_sizes(name):
    dtype = np.float32 if len(name) % 2 else np.float64
    signature = [to.TensorSpec(tuple(axes), dtype) for axes in ("mk", "kn", "mn")]
    function = to.function(PROGRAMS[name], input_signature=signature)
    for shape in SHAPES:
        arrays = operands(shape, dtype)
        assert_close(function(*arrays), PROGRAMS[name](*arrays), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(3, 3, 3), (64, 64, 64), (200, 40, 3), (1, 300, 70), (70, 300, 1)]
)
def test_constant_sizes(shape, dtype):
    arrays = operands(shape, dtype)
    assert_close(to.function(PROGRAMS["after"])(*arrays), PROGRAMS["after"](*arrays), dtype)


@pytest.mark.parametrize("shape", [(8, 1100, 2100), (70, 2100, 7)])
def test_skinny_blocks(shape):
    arrays = operands(shape, np.float64)
    program = PROGRAMS["transposed"]
    assert_close(to.function(program)(*arrays), program(*arrays), np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(49, 400, 1100), (13, 130, 4200), (61, 50, 100), (301, 800, 2), (263, 390, 75)]
)
def test_edges_and_operands_read_in_place(shape, dtype, vectors):
    arrays = operands(shape, dtype)
    assert_close(to.function(PROGRAMS["after"])(*arrays), PROGRAMS["after"](*arrays), dtype)


@pytest.mark.skipif(sys.platform != "linux", reason="it calls mprotect")
def test_nothing_beyond_an_operand_is_read():
    script = """
        import ctypes, mmap, numpy as np, traceonce as to

        def before_a_guard_page(*shape):
            size = 8 * int(np.prod(shape))
            end = (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
            guard = ctypes.c_void_p(memory.ctypes.data + end)
            assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
            array = memory[end - size : end].view(float).reshape(shape)
            array[:] = 1
            return array

        product = to.function(lambda a, b: a @ b)
        for m, k, n in [(7, 33, 37), (50, 401, 70), (13, 64, 64), (301, 9, 3)]:
            print((product(before_a_guard_page(m, k), before_a_guard_page(k, n)) == k).all())
    """
    assert run_script(script).split() == ["True"] * 4


SYMMETRIC = {
    "columns": lambda a: a.T @ a,
    "rows": lambda a: a @ a.T,
    "covariance": lambda a: np.cov(a),
    "shifted": lambda a: np.tanh(a).T @ np.tanh(a) + np.eye(a.shape[1], dtype=a.dtype),
    "stack": lambda a: (s := np.stack([a, 2 * a, a * a])) @ s.swapaxes(1, 2),
}


@pytest.mark.parametrize("name", SYMMETRIC)
def test_symmetric_products(name, vectors):
    dtype = np.float32 if len(name) % 2 else np.float64
    function = to.function(SYMMETRIC[name], input_signature=[to.TensorSpec(("m", "n"), dtype)])
    for shape in [(2, 3), (9, 50), (64, 64), (131, 403), (70, 1100), (1100, 70)]:
        a = operands((*shape, 1), dtype)[0]
        assert_close(got := function(a), SYMMETRIC[name](a), dtype)
        np.testing.assert_array_equal(got, got.swapaxes(-1, -2))


@pytest.mark.parametrize("shape", [(9000, 50), (0, 60), (60, 0)])
def test_a_symmetric_product_with_a_long_or_empty_sum(shape):
    function = to.function(SYMMETRIC["columns"], input_signature=[to.TensorSpec(("m", "n"), float)])
    a = operands((*shape, 1), np.float64)[0]
    np.testing.assert_allclose(function(a), a.T @ a, atol=1e-10, strict=True)


@pytest.mark.parametrize("shape", [(300, 700, 200), (30, 20_000, 20), (260, 500, 1100)])
def test_threads_do_not_change_the_bits(shape):
    function = to.function(lambda a, b, c: np.hstack([a @ b, a @ a.T]))
    arrays = operands(shape, np.float32)
    usual, answers = to.get_num_threads(), []
    try:
        for threads in (1, 2, 3, 16):
            to.set_num_threads(threads)
            answers.append(function(*arrays).tobytes())
    finally:
        to.set_num_threads(usual)
    assert len(set(answers)) == 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts threads through /proc")
def test_two_large_tiles_are_shared_between_threads():
    script = """
        import os, numpy as np, traceonce as to
        to.set_num_threads(2)
        product, a = to.function(lambda a: a @ a), np.ones((512, 512))
        before = len(os.listdir("/proc/self/task"))
        product(a)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_script(script).split() == ["1"]
