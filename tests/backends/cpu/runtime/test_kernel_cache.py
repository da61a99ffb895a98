import collections
import sys
import threading

import numpy as np
import pytest

import traceonce as to
from traceonce._backends.cpu.runtime import codegen, compilation, kernel_cache
from traceonce._backends.cpu.runtime.compile_queue import CompileQueue
from traceonce._backends.llvm.functions import Effort

WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)) / 8


@pytest.fixture
def compiled(monkeypatch):
    """The units that reach LLVM, starting from empty caches."""
    units, compile_unit = [], kernel_cache._compile

    def spy(unit, target):
        units.append(unit)
        return compile_unit(unit, target)

    monkeypatch.setattr(kernel_cache, "_compile", spy)
    monkeypatch.setattr(kernel_cache, "_objects", collections.OrderedDict())
    monkeypatch.setattr(compilation, "_libraries", collections.OrderedDict())
    return units


def lines_for(compiled, depth, last=np.exp):
    def network(x):
        for _ in range(depth):
            x = np.tanh(x @ WEIGHTS)
        return last(x).sum(1)

    compiled.clear()
    x = np.random.default_rng(1).normal(size=(2000, 64))
    np.testing.assert_allclose(to.function(network)(x), network(x), atol=1e-10)
    return sum(unit.text.count("\n") for unit in compiled if unit.name != "run")


def test_an_edit_and_a_repeated_layer_compile_only_what_is_new(compiled):
    first = lines_for(compiled, 3)
    assert lines_for(compiled, 6) == 0
    assert 0 < lines_for(compiled, 6, np.sin) < first / 2


def test_kernels_outlive_the_process(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEONCE_CACHE_DIR", str(tmp_path / "cache"))
    assert lines_for(compiled, 3) > 0
    kernel_cache._objects.clear()
    assert lines_for(compiled, 4) == 0


def test_glue_is_compiled_quickly_and_still_reports_failures(compiled):
    def chain(x, at):
        for step in range(1, 30):
            x = np.sin(x) + x[::-1].max(0) / step
        return x[at]

    x, function = np.linspace(0, 1, 30_000).reshape(100, -1), to.function(chain, autograph=False)
    np.testing.assert_allclose(function(x, np.array([3])), chain(x, [3]))
    assert {unit.effort for unit in compiled if unit.name == "run"} == {Effort.LEAST}
    with pytest.raises(IndexError, match="index 100 "):
        function(x, np.array([100]))


def test_llvm_never_runs_where_ctrl_c_could_land(compiled, monkeypatch):
    llvm, threads = codegen.binding(), set()
    parse = llvm.parse_assembly

    def spy(*arguments):
        threads.add(threading.current_thread())
        return parse(*arguments)

    monkeypatch.setattr(llvm, "parse_assembly", spy)
    lines_for(compiled, 1)
    assert threads and threading.main_thread() not in threads


def test_a_queue_uses_two_threads_and_raises_in_the_callers():
    interval, both = sys.getswitchinterval(), threading.Barrier(2, timeout=30)
    with CompileQueue(2) as queue:
        for _ in range(2):
            queue.put(lambda: both.wait() + 1, 1)
        assert sorted(queue.results()) == [1, 2]
    with pytest.raises(ZeroDivisionError), CompileQueue(2) as queue:
        for _ in range(4):
            queue.put(lambda: 1 / 0, 1)
        queue.results()
    assert sys.getswitchinterval() == interval
