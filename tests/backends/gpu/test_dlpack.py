import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

from traceonce._backends.gpu.runtime import dlpack
from traceonce._backends.gpu.runtime.discovery import open_device
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._ir.graph.types import DTYPES

HOST = (1, 0)


class Exporter:
    def __init__(self, device, array):
        opened = open_device(device)
        with opened:
            self.value = DeviceValue.of(opened, array).copy()

    def __dlpack__(self, **options):
        return dlpack.export(self.value, **options)

    def __dlpack_device__(self):
        return dlpack.dlpack_device(self.value)


def read(value):
    with value.device:
        return value.numpy()


def address(value):
    return value.memory.block.address


@pytest.fixture
def card(device):
    if not device.startswith("cuda"):
        pytest.skip("the device under test is no NVIDIA card")
    return device


@pytest.fixture
def torch(card):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return torch


def test_it_imports_without_the_extras():
    code = f"import sys; sys.modules.update(cuda=None, pyopencl=None); import {dlpack.__name__}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("other", [np.ones(2), np.ndarray, [1.0], None])
def test_only_cuda_arrays_are_borrowed(other):
    assert dlpack.borrow(other) is None


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint16", "float16", "float32", "complex128"])
def test_numpy_gets_a_copy_of_its_own(device, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    exporter = Exporter(device, array)
    found = np.from_dlpack(exporter, device="cpu")
    np.testing.assert_array_equal(found, array, strict=True)
    assert not np.shares_memory(found, exporter.value.host)


def test_an_opencl_array_reads_as_one_on_the_host(device):
    if not device.startswith("opencl"):
        pytest.skip("the device under test is not OpenCL's")
    exporter = Exporter(device, np.arange(3))
    assert exporter.__dlpack_device__() == HOST
    assert np.from_dlpack(exporter).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dl_device": HOST, "copy": False}, "only as a copy"), ({"dl_device": (2, 99)}, "cannot go")],
)
def test_what_cannot_be_exported_raises(device, options, message):
    with pytest.raises(BufferError, match=message):
        Exporter(device, np.ones(2)).__dlpack__(**options)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_shares_memory(card, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    exporter = Exporter(card, array)
    borrowed = dlpack.borrow(exporter)
    np.testing.assert_array_equal(read(borrowed), array, strict=True)
    if array.size:
        assert address(borrowed) == address(exporter.value)
        assert borrowed.is_shared
        assert exporter.value.is_shared


def test_memory_stays_out_of_the_pool_until_the_consumer_lets_go(card):
    gc.collect()
    exporter = Exporter(card, np.ones(1000))
    place, capsule = address(exporter.value), exporter.__dlpack__()
    del exporter
    other = Exporter(card, np.ones(1000))
    assert address(other.value) != place
    del capsule
    assert address(Exporter(card, np.ones(1000)).value) == place


def test_a_borrowed_array_lives_as_long_as_its_value(card):
    exporter = Exporter(card, np.ones(3))
    owner, borrowed = weakref.ref(exporter), dlpack.borrow(exporter)
    del exporter
    gc.collect()
    assert owner() is not None
    del borrowed
    assert owner() is None


def test_pytorch_shares_memory_both_ways(card, torch):
    exporter = Exporter(card, np.arange(6.0))
    tensor = torch.from_dlpack(exporter)
    assert tensor.data_ptr() == address(exporter.value)
    with torch.cuda.stream(torch.cuda.Stream(tensor.device)):
        torch.cuda._sleep(10**8)  # The sum is then still queued when it is borrowed.
        later = (tensor + 1)[2:]
        borrowed = dlpack.borrow(later)
    assert address(borrowed) == later.data_ptr()
    assert read(borrowed).tolist() == [3, 4, 5, 6]


def test_pytorch_arrays_that_cannot_be_shared_say_why(card, torch):
    tensor = torch.ones(2, 3, device=card)
    with pytest.raises(ValueError, match=r"\.contiguous\(\)"):
        dlpack.borrow(tensor.T)
    with pytest.raises(TypeError, match="bfloat16"):
        dlpack.borrow(tensor.bfloat16())
    with pytest.raises((BufferError, RuntimeError), match="conjugate"):
        dlpack.borrow((tensor * 1j).conj())


def test_cupy_shares_memory_both_ways(card):
    cupy = pytest.importorskip("cupy")
    exporter = Exporter(card, np.arange(6.0))
    array = cupy.from_dlpack(exporter)
    assert array.data.ptr == address(exporter.value)
    assert read(dlpack.borrow(array[2:])).tolist() == [2, 3, 4, 5]
