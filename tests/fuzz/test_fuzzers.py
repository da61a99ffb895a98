"""A short, seeded run of each fuzzer, and proof that they notice faults. `make fuzz` runs long."""

import os
import random
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from fuzz import differential, files, programs, reduction, sandbox
from fuzz.cases import Case, Input
from traceonce._ir.ops import reductions


def check_programs(count, modes):
    kinds = []

    # Hypothesis cannot shrink a seed to any purpose. `python -m fuzz` shrinks the program itself.
    @seed(0)
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32), st.sampled_from(modes))
    def check(number, mode):
        case = programs.draw_case(random.Random(number))
        verdict = differential.compare(case, mode)
        assert not verdict.is_fault, f"{verdict.kind}\n{case}\n{verdict.detail}"
        kinds.append(verdict.kind)

    check()
    assert kinds.count("agreed") > count / 2


@pytest.mark.parametrize(
    ("count", "modes"),
    [
        (8, differential.MODES[:1]),
        (4, differential.MODES[1:]),
        pytest.param(300, differential.MODES, marks=pytest.mark.slow),
    ],
)
def test_random_programs(count, modes):
    check_programs(count, modes)


@pytest.fixture(scope="module")
def child():
    with sandbox.Sandbox() as opened:
        yield opened


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("files", 15),
        ("savedmodels", 5),
        pytest.param("files", 2000, marks=pytest.mark.slow),
        pytest.param("savedmodels", 400, marks=pytest.mark.slow),
    ],
)
def test_damaged_files(kind, count, child):
    verdicts = {number: files.judge(kind, number, child) for number in range(count)}
    assert not {number: verdict for number, verdict in verdicts.items() if verdict.is_fault}
    assert {"agreed", "refused"} <= {verdict.kind for verdict in verdicts.values()}


def test_a_planted_fault_is_found_and_reduced(monkeypatch):
    source = """def program(v1):
    v2 = np.sin(v1)
    v3 = np.cumsum(v1 * 2, axis=0) + v2
    return [v2, v3]
"""
    case = Case(source, (Input("float64", ("n",)),), ({"n": 3}, {"n": 4}))
    assert differential.compare(case, "interpreted").kind == "agreed"
    monkeypatch.setattr(reductions.Cumulate, "evaluate", lambda self, x: np.cumprod(x))
    reduced = reduction.reduce(
        case, lambda case: differential.compare(case, "interpreted").kind == "wrong value"
    )
    assert reduced.source == "def program(v1):\n    v3 = np.cumsum(v1, axis=0)\n    return [v3]\n"
    assert len(reduced.sizes) == 1


@pytest.mark.slow
def test_the_sandbox_reports_crashes_and_caps(child):
    with pytest.raises(sandbox.Died, match="SIGSEGV"):
        child.run(signal.raise_signal, signal.SIGSEGV)
    with pytest.raises(sandbox.Died, match="timeout while spinning"):
        child.run(exec, "from fuzz.sandbox import *; announce('spinning', 0.1)\nwhile 1: pass")
    with pytest.raises(sandbox.Died, match="exit 1"):
        child.run(bytearray, sandbox.MEMORY_BYTES)
    assert child.run(os.getpid) != os.getpid()
