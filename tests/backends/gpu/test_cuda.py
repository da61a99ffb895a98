"""The parts of the CUDA driver that need no card."""

import itertools

import numpy as np
import pytest

from traceonce._backends import disk_cache
from traceonce._backends.gpu.c.dialects import CUDA
from traceonce._backends.gpu.runtime.cublas import column_major
from traceonce._backends.gpu.runtime.driver import BlasProduct
from traceonce._errors import DeviceError

KERNEL = CUDA.prelude + "KERNEL axpy(GLOBAL f32* x) { x[THREAD] = x[0] * x[1] + x[2]; }"


@pytest.fixture
def cuda():
    pytest.importorskip("cuda.bindings")
    from traceonce._backends.gpu.runtime import cuda

    return cuda


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_kernel_compiles_to_machine_code(cuda, arch):
    cubin = cuda.compile_cubin(KERNEL, arch)
    assert cubin.startswith(b"\x7fELF")
    assert b".text.axpy" in cubin


def test_a_multiply_and_an_add_do_not_fuse(cuda):
    def code(expression):
        return cuda.compile_cubin(KERNEL.replace("x[0] * x[1] + x[2]", expression), "sm_90")

    assert code("x[0] * x[1] + x[2]") != code("fma(x[0], x[1], x[2])")


@pytest.mark.parametrize(
    ("text", "arch", "message"),
    [
        (KERNEL.replace("x[2]", "y"), "sm_90", 'identifier "y" is undefined'),
        (KERNEL, "sm_1", "cannot compile for sm_1"),
        (KERNEL, "compute_90", "no real architecture"),
    ],
    ids=["text", "unknown", "virtual"],
)
def test_a_failed_compile_says_why(cuda, text, arch, message):
    with pytest.raises(DeviceError, match=message):
        cuda.compile_cubin(text, arch)


def test_cubins_are_cached_for_each_architecture(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path / "cache"))
    first = [cuda.compile_cubin(KERNEL, arch) for arch in ("sm_80", "sm_90")]
    monkeypatch.delattr(cuda.nvrtc, "_compile")
    assert [cuda.compile_cubin(KERNEL, arch) for arch in ("sm_80", "sm_90")] == first
    assert first[0] != first[1]


def test_a_missing_driver_is_named(cuda):
    try:
        cuda.cu.cuDriverGetVersion()
    except RuntimeError:
        with pytest.raises(DeviceError, match="no NVIDIA driver was found"):
            cuda.drivers()
    else:
        pytest.skip("this machine has an NVIDIA driver")


@pytest.mark.parametrize(
    ("release", "status", "message"),
    [
        (11080, "CUDA_SUCCESS", r"is for CUDA 11\.8, .* Update the driver$"),
        (99000, "CUDA_ERROR_NO_DEVICE", r"no card \(CUDA_VISIBLE_DEVICES is ''\)"),
        (99000, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "cannot start .*DRIVER_MISMATCH"),
    ],
)
def test_an_unusable_driver_says_why(cuda, monkeypatch, release, status, message):
    codes = cuda.cu.CUresult
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(cuda.cu, "cuDriverGetVersion", lambda: (codes.CUDA_SUCCESS, release))
    monkeypatch.setattr(cuda.cu, "cuInit", lambda flags: (getattr(codes, status),))
    monkeypatch.setattr(cuda.cu, "cuGetErrorString", lambda code: (codes.CUDA_SUCCESS, b"why"))
    with pytest.raises(DeviceError, match=message):
        cuda.drivers()


@pytest.mark.parametrize("is_transposed", [*itertools.product([False, True], repeat=2)])
@pytest.mark.parametrize("counts", [(2, 2), (1, 2), (2, 1)])
def test_the_arguments_of_gemm_give_numpys_product(is_transposed, counts):
    rng = np.random.default_rng(0)
    sides = rng.normal(size=(counts[0], 3, 4)), rng.normal(size=(counts[1], 4, 5))
    stored = [(x.mT if flag else x).ravel() for x, flag in zip(sides, is_transposed, strict=True)]
    strides = tuple(x[0].size if len(x) > 1 else 0 for x in sides)
    product = BlasProduct(sides[0].dtype, 2, 3, 4, 5, strides, is_transposed)
    memory = [np.full(30, np.nan), *stored]

    def matrices(operand, rows, columns, transpose=False):
        shape = (columns, rows) if transpose else (rows, columns)
        assert operand.leading >= shape[0]
        steps = 8 * operand.stride, 8, 8 * operand.leading
        view = np.ndarray((2, *shape), np.float64, memory[operand.address], strides=steps)
        return view.mT if transpose else view

    transposes, m, n, k, a, b, c = column_major(product, 0, 1, 2)
    matrices(c, m, n)[...] = matrices(a, m, k, transposes[0]) @ matrices(b, k, n, transposes[1])
    np.testing.assert_allclose(memory[0].reshape(2, 3, 5), sides[0] @ sides[1])
