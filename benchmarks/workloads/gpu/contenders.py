"""Calls on the card: the inputs are there already, the results stay, and each call waits for them.

With `BENCH_DEVICE=opencl` the peers run on the processor. That checks answers, and times nothing
that is worth comparing.
"""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import Unavailable

DEVICE = os.environ.get("BENCH_DEVICE", "cuda")
IS_CUDA = DEVICE.startswith("cuda")
PEERS = ("JAX", "PyTorch")


def on_host(result, *inputs):
    if isinstance(result, list | tuple):
        return [*map(on_host, result)]
    return np.asarray(result.cpu() if hasattr(result, "cpu") else result)


def ours(function, *inputs, **options):
    import traceonce as to

    held = [to.device_put(each, DEVICE) for each in inputs]
    return partial(to.function(function, device=DEVICE, strict=True, **options), *held)


def jax_on_card():
    if not find_spec("jax") or (IS_CUDA and import_jax().default_backend() != "gpu"):
        raise Unavailable("it needs JAX with CUDA")
    return import_jax()


def with_jax(function, *inputs):
    return jax_call(jax_on_card().jit(function), *inputs)


def torch_on_card():
    if not find_spec("torch"):
        raise Unavailable("it needs PyTorch")
    import torch

    if IS_CUDA and not torch.cuda.is_available():
        raise Unavailable("it needs PyTorch with CUDA")
    torch.set_default_device(DEVICE if IS_CUDA else "cpu")
    return torch


def torch_call(function, *inputs):
    torch = torch_on_card()
    held = [torch.tensor(each) for each in inputs]

    def run():
        result = function(*held)
        if IS_CUDA:
            torch.cuda.synchronize(DEVICE)
        return result

    return run


def with_torch(function, *inputs):
    """Traced to plain ops first, so that `torch.compile` can fuse nested derivatives too."""
    torch = torch_on_card()
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(function, tracing_mode="fake")(*map(torch.tensor, inputs))
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return torch_call(torch.compile(traced, fullgraph=True), *inputs)
