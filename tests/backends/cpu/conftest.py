import pytest

from traceonce._backends.llvm.target import Target, host


@pytest.fixture(params=["avx512", "avx2", "sse2"])
def vectors(request, monkeypatch):
    """Compile for each width of vectors that this processor has."""
    features = {"avx512": host().features, "avx2": ("avx2", "fma"), "sse2": ("sse2",)}[
        request.param
    ]
    if not set(features) <= set(host().features):
        pytest.skip(f"this processor cannot run {request.param}")
    target = Target(host().triple, host().cpu, features)
    monkeypatch.setattr("traceonce._backends.cpu.runtime.compilation.host", lambda: target)
