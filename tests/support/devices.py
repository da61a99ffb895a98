"""What the tests on a device share."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import numpy as np

import traceonce as to
from traceonce._backends.gpu.c.dialects import CUDA
from traceonce._backends.gpu.runtime.device import Device

ARCHITECTURES = ("sm_80", "sm_90")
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


def open_specs(*arrays):
    return [to.TensorSpec((None,) * np.ndim(each), np.asarray(each).dtype) for each in arrays]


def schedule_of(fn, *args):
    """It is the same for every device, and needs none."""
    return to.function(fn, device="cuda").get_concrete_function(*args).schedule


def launches(schedule):
    return [line.split()[0] for line in schedule.splitlines() if line[0] != " "]
