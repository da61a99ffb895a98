"""What the tests on a device share."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import numpy as np

import traceonce as to
from traceonce._backends.gpu.c.dialects import CUDA
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.pool import Pool

ARCHITECTURES = ("sm_80", "sm_90")
_POISON = np.full(1 << 18, 0x7F, np.uint8)
_compiled = set()


@contextmanager
def also_compiled_for_cuda(is_required):
    """Compile the block's kernels with NVRTC afterwards, as one module, since that is quickest."""
    seen, compile = {}, Device.compile

    def noting(self, sources):
        sources = list(sources)
        compile(self, sources)
        seen.update({each.name: each for each in sources if each.name not in _compiled})

    with mock.patch.object(Device, "compile", noting):
        yield
    if seen and (is_required or find_spec("cuda")):
        from traceonce._backends.gpu.runtime.nvrtc import compile_cubin

        for architecture in ARCHITECTURES:
            cubin = compile_cubin(CUDA.module(seen.values()), architecture)
            assert all(name.encode() in cubin for name in seen)
        _compiled.update(seen)


@contextmanager
def poisoned_memory():
    """Fill new memory with garbage. A kernel that reads it too soon would often find zeros."""
    allocate = Pool.allocate

    def poisoning(self, nbytes):
        memory = allocate(self, nbytes)
        self._driver.upload(memory.block, _POISON[: memory.nbytes])
        return memory

    with mock.patch.object(Pool, "allocate", poisoning):
        yield


def open_specs(*arrays):
    return [to.TensorSpec((None,) * np.ndim(each), np.asarray(each).dtype) for each in arrays]


def schedule_of(fn, *args):
    """It is the same for every device, and needs none."""
    return to.function(fn, device="cuda").get_concrete_function(*args).schedule


def launches(schedule):
    return [line.split()[0] for line in schedule.splitlines() if line[0] != " "]
