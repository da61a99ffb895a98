"""Programs that between them use every op, compiled and interpreted."""

import numpy as np
import pytest
from support.node_programs import programs

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.program import generate
from traceonce._backends.cpu.runtime import codegen
from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import Target, host
from traceonce._backends.manifest import Manifest
from traceonce._ir.graph.core_ops import as_size, dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._schedule.prepare import prepare

PROGRAMS = programs(random=12)
TARGETS = {
    "sse2": Target("x86_64-unknown-linux-gnu", "x86-64", ("sse2",)),
    "avx2": Target("x86_64-unknown-linux-gnu", "haswell", ("avx2", "fma")),
    "avx512": Target(
        "x86_64-unknown-linux-gnu",
        "skylake-avx512",
        ("avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    ),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", ("neon",)),
    "macos": Target("arm64-apple-darwin", "apple-m1", ("neon",)),
    "windows": Target("x86_64-pc-windows-msvc", "haswell", ("avx2", "fma")),
}


def graph_of(*steps, length=None):
    with new_trace():
        dimensions = [dimension()] if length is None else []
        type = ArrayType(FLOAT64, (as_size(*dimensions) if dimensions else length,))
        a, b = parameter(type), parameter(type)
        return Graph([*dimensions, a, b], [step(a, b) for step in steps])


def assert_agrees(executable, length):
    arrays = np.random.default_rng(length).uniform(-1, 1, (2, length))
    exact, nudged = (interpret(executable.graph, *arrays * scale) for scale in (1, 1 + 1e-14))
    for got, wanted, near in zip(executable(*arrays), exact, nudged, strict=True):
        # Some loops are chaotic, and magnify rounding as much as they do the nudge.
        slack = 1e-11 + 100 * np.abs(near - wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=slack, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_program_serves_every_size(name):
    executable = Executable(graph_of(PROGRAMS[name]))
    is_chaotic = name.startswith(("random", "sweep", "repeat"))
    for length in (2, 5, 9) if is_chaotic else (2, 3, 15, 16, 17, 67, 300):
        assert_agrees(executable, length)


@pytest.mark.parametrize("length", [3, 11])
@pytest.mark.parametrize("start", range(4))
def test_constant_sizes(start, length):
    steps = [step for name, step in PROGRAMS.items() if "random" not in name][start::4]
    assert_agrees(Executable(graph_of(*steps, length=length)), length)


MIXED = ["where", "scalar", "flip", "concatenate", "gather", "scatter_add", "mask", "inner_loop"]


@pytest.mark.parametrize("name", TARGETS)
def test_code_for_other_processors(name):
    target = TARGETS[name]
    module = generate(
        Manifest(prepare(graph_of(*(PROGRAMS[each] for each in MIXED)))), ModuleBuilder(target)
    )
    assert f"<{target.vector_bits // 64} x double>" in str(module)
    assert abi.ENTRY.encode() in codegen.compile_object(str(module), target)


@pytest.mark.parametrize("name", ["sse2", "avx2", "avx512"])
def test_other_widths_give_the_same_answers(name, monkeypatch):
    target = TARGETS[name]
    if not set(target.features) <= set(host().features):
        pytest.skip(f"this processor cannot run {name}")
    narrow = Target(host().triple, target.cpu, target.features)
    monkeypatch.setattr("traceonce._backends.cpu.runtime.compilation.host", lambda: narrow)
    executable = Executable(graph_of(*(PROGRAMS[each] for each in MIXED)))
    for length in (2, 3, 17, 300):
        assert_agrees(executable, length)
