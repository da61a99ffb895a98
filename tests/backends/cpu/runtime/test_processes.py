"""Functions in threads, in child processes, and in many processes that share a disk cache."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.native_programs import resident_megabytes

import traceonce as to

X = np.linspace(0, 1, 300_000)


def wave(order):
    return lambda x: np.sin(x).sum() * order + (x**order).sum()


def test_first_calls_from_many_threads():
    functions, barrier = [to.function(wave(order)) for order in (2, 3)], threading.Barrier(6)

    def call(number):
        barrier.wait()
        return functions[number % 2](X)

    with ThreadPoolExecutor(6) as pool:
        assert_allclose(list(pool.map(call, range(6))), [wave(2)(X), wave(3)(X)] * 3)
    assert [each.trace_count for each in functions] == [1, 1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_children_run_what_the_parent_pickled(method, tmp_path):
    used, unused, layer = to.function(wave(2)), to.function(wave(4)), to.nn.Dense(2)
    used(X)  # The parent's threads have started before it forks.
    to.save(used, tmp_path / "used.tonce")
    calls = [(used, X), (unused, X), (to.load(tmp_path / "used.tonce"), X), (layer, X[None, :3])]
    wanted = [wave(2)(X), wave(4)(X), wave(2)(X), layer(X[None, :3])]
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for call, answer in zip(calls, wanted, strict=True):
            assert_allclose(pool.submit(*call).result(60), answer, 1e-6)


SHARER = """
import numpy as np, traceonce as to
x = np.arange(5.0)
for order in (2, 3, 4):
    assert np.allclose(to.function(lambda x: np.cos(x) ** order)(x), np.cos(x) ** order)
print(to.stats().compiles)
"""


def test_processes_share_one_disk_cache(tmp_path):
    def compiles(_):
        settings = os.environ | {"TRACEONCE_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output([sys.executable, "-c", SHARER], env=settings))

    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(compiles, range(2))) >= 3
    assert compiles(None) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_many_calls_leave_memory_flat():
    function, x = to.function(lambda x: {"sum": x.sum(), "next": x + 1}), np.ones(4)
    function(x)
    before = resident_megabytes()
    for _ in range(300_000):
        function(x)
    assert resident_megabytes() - before < 1


def mapped(scale, x):
    return to.vectorized_map(lambda value: value * scale, x)


def decorated(scale, x):
    return to.function(lambda x: x * scale)(x)


@pytest.mark.parametrize("use", [mapped, pytest.param(decorated, marks=pytest.mark.slow)])
def test_ten_thousand_closures_leave_memory_flat(use):
    def run(count):
        for number in range(count):
            assert use(number + 2.5, X[-2:])[-1] == number + 2.5
        gc.collect()
        return tracemalloc.get_traced_memory()[0], to.stats().compiles

    tracemalloc.start()
    try:
        (before, compiled_before), (after, compiled) = run(500), run(10_000)
    finally:
        tracemalloc.stop()
    assert after - before < 500_000
    assert compiled == compiled_before
