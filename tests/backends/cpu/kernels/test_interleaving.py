"""Loads and stores with short strides, in whole groups and in part, at every length."""

import numpy as np
import pytest
from support.oracle import agree_on

import traceonce as to
from traceonce._backends.llvm.target import Target, host


def channels(x):
    width = x.shape[1]
    updated = x.copy()
    updated[:, 0] += x[:, -1]
    updated[::-1, 1] = x[:, 0]
    planes = [x[:, at] + at for at in range(width)]
    return sum(planes), np.stack(planes[::-1], 1), x[::-1].copy(), x[:, -1].copy(), updated


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("width", [2, 3, 5, 8])
def test_channels(dtype, width):
    random = np.random.default_rng(0)
    calls = [(random.integers(0, 99, (n, width)).astype(dtype),) for n in (0, 1, 7, 64, 65, 211)]
    agree_on(channels, calls, signature=[to.TensorSpec((None, width), dtype)], modes=["compiled"])


@pytest.mark.parametrize("features", [("sse2",), ("avx2", "fma")])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_processors_with_fewer_masks(features, dtype, monkeypatch):
    if not set(features) <= set(host().features):
        pytest.skip(f"this processor lacks {features}")
    narrow = Target(host().triple, "x86-64", features)
    monkeypatch.setattr("traceonce._backends.cpu.runtime.compilation.host", lambda: narrow)
    test_channels(dtype, 3)
