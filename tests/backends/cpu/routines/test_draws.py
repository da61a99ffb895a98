"""The native samplers assume nothing about NumPy that is false on Windows."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.node_programs import prepared

import traceonce as to
from traceonce._backends.cpu.program import generate
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host
from traceonce._backends.manifest import Manifest
from traceonce._numpy.random import distributions

CHANCES = np.array([0.1, 0.2, 0.3, 0.4])


def counts(rng, p):
    return (
        rng.choice(4, 40, p=p),
        rng.binomial(1000, p),
        rng.geometric(p),
        rng.poisson(p),
        rng.negative_binomial(3, p),
    )


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_only_functions_that_numpy_marks_for_export_are_called(make):
    header = Path(np.get_include(), "numpy/random/distributions.h").read_text()
    exported = {f"numpy_{name}" for name in re.findall(r"DECLDIR \w+ (random_\w+)", header)}
    imports = generate(
        Manifest(prepared(counts, make(0), CHANCES)), ModuleBuilder(host())
    ).imports()
    called = {name for name in imports if name.startswith("numpy_random_")}
    assert called
    assert called <= exported


def test_legacy_counts_where_a_c_long_has_32_bits(monkeypatch):
    monkeypatch.setattr(distributions, "_LONG", np.dtype(np.int32))
    drawn = to.function(counts)(np.random.RandomState(0), CHANCES)
    for got, wanted in zip(drawn, counts(np.random.RandomState(0), CHANCES), strict=True):
        np.testing.assert_array_equal(got, wanted.astype(np.int32), strict=True)
