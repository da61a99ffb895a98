"""Matrix products, with and without fused producers and epilogues, against NumPy."""

import os

import numpy as np
import pytest
from support.native_programs import run_script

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
    "chain": lambda a, b, c: np.sin(a @ b / 50) @ b.T,
}


def operands(shape, dtype):
    (m, k, n), rng = shape, np.random.default_rng(0)
    return [rng.uniform(-1, 1, each).astype(dtype) for each in ((m, k), (k, n), (m, n))]


def assert_close(got, wanted, dtype):
    pairs = zip(
        *((each if isinstance(each, tuple) else [each]) for each in (got, wanted)), strict=True
    )
    for one, other in pairs:
        np.testing.assert_allclose(one, other, atol=4000 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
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


@pytest.mark.parametrize("shape", [(300, 700, 200), (30, 20_000, 20)])
def test_threads_do_not_change_the_bits(shape):
    function, arrays = to.function(PROGRAMS["plain"]), operands(shape, np.float32)
    usual, answers = to.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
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
