"""Functions on a device, and device arrays as arguments, captured data and results."""

import copy
import os
import pickle
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import saved_models

import traceonce as to
from traceonce._function.dispatch.dispatcher import Dispatcher
from traceonce._function.execution.programs import Program
from traceonce._function.options import FunctionOptions

X = np.arange(1.0, 65)
BYTES = X.nbytes


def double(x):
    return x * 2


def squares(x):
    return (x * x).sum()


def add_into(x, y):
    x += y


def where(array):
    return array.device if isinstance(array, to.DeviceArray) else type(array)


@pytest.fixture
def used(monkeypatch):
    """The devices other than the CPU on which programs have run."""
    names, plain = [], Program._executable_on
    monkeypatch.setattr(Program, "_executable_on", lambda p, x: names.append(x) or plain(p, x))
    return names


def test_the_spelling_is_checked_at_once_and_the_device_at_the_first_call():
    with pytest.raises(ValueError, match="is no device"):
        to.function(device="gpu")
    with pytest.raises(ValueError, match="is no device"):
        to.load("absent", device="gpu")
    for body in (double, lambda x: sys.getsizeof(x.tobytes())):
        missing = to.function(body, device="opencl:99")
        with pytest.raises(to.DeviceError):
            missing(X)
    assert_array_equal(to.function(double, device="opencl:99", jit_compile=False)(X), X * 2)
    assert FunctionOptions(None, True, True, True, False, False).device == "cpu"


def test_results_lie_as_the_arguments_did(anywhere):
    f = to.function(lambda x, n: (x * 2, x[0], n * 2.0, "text"), device=anywhere)
    assert list(map(where, f(X, 1.5))) == [np.ndarray, np.float64, float, str]
    for origin in ("cpu", anywhere):
        results = f(to.device_put(X, origin), 1.5)
        assert list(map(where, results)) == [anywhere, anywhere, float, str]
        assert_array_equal(results[0].numpy(), X * 2)
        assert (results[1].shape, float(results[1]), results[2]) == ((), 1, 3)
    assert f.trace_count == 1


def test_a_chain_of_calls_copies_nothing(device, copies, monkeypatch):
    f, x = to.function(double, device=device), to.device_put(X, device)
    y = f(x)
    copies()
    before = to.stats()
    monkeypatch.delattr(Dispatcher, "_match_and_run")  # Only the fast path is left.
    y = f(f(y))
    assert copies(BYTES) == ([], [])
    assert to.stats() == before
    assert_array_equal(y.numpy(), X * 8)


def test_a_cpu_function_takes_an_array_from_the_device(device):
    y = to.function(double)(to.device_put(X, device))
    assert y.device == "cpu"
    assert_array_equal(y.numpy(), X * 2)


def test_a_scalar_result_is_a_scalar_when_it_comes_back(anywhere):
    def advance(count):
        count += 1
        return count

    f, first = to.function(advance, device=anywhere), to.device_put(np.int64(0), anywhere)
    assert (f(np.int64(5)), where(f(first)), int(f(f(first))), int(first)) == (6, anywhere, 2, 0)
    assert f.trace_count == 1


def test_a_signature_converts_it(anywhere):
    f = to.function(double, input_signature=[to.TensorSpec([None], np.float64)], device=anywhere)
    y = f(to.device_put(X.astype(np.float32), anywhere))
    assert (y.device, y.dtype) == (anywhere, np.float64)
    with pytest.raises(to.ArgumentError, match=r"float64\[1, 64\]"):
        f(to.device_put(X[None], anywhere))


@pytest.mark.parametrize("reduce_retracing", [True, False])
def test_a_captured_one_is_an_input(device, copies, reduce_retracing):
    holder = SimpleNamespace(x=to.device_put(X, device))
    f = to.function(lambda: holder.x * 2, device=device, reduce_retracing=reduce_retracing)
    copies()
    assert_array_equal(f(), X * 2, strict=True)
    assert copies(BYTES) == ([], [BYTES])
    for holder.x in (to.device_put(-X, device), X + 1):
        assert_array_equal(f(), np.asarray(holder.x) * 2)
    holder.x[0] = 9
    assert (f()[0], f.trace_count) == (18, 1)


def test_written_arguments(anywhere, device):
    f = to.function(add_into, device=anywhere, strict=True)
    for x in (to.device_put(X, device), to.device_put(X, "cpu"), X.copy()):
        f(x, to.device_put(X, device))
        assert_array_equal(x, X * 2)
    x = to.device_put(X, device)
    with pytest.raises(to.TraceError, match="overlaps"):
        f(x, x)
    to.function(lambda y: add_into(x, y), device=anywhere, strict=True)(X)
    assert_array_equal(x, X * 2)


def test_a_write_stays_on_the_device(device, copies):
    x, y = to.device_put([X, X], device)
    copies()
    to.function(add_into, device=device)(x, y)
    assert copies(BYTES) == ([], [])
    assert_array_equal(x, X * 2)


def test_a_foreign_array_is_written_where_it_lies(device, monkeypatch):
    class Foreign:
        def __init__(self):
            self.own = to.device_put(X, device)

        def __dlpack_device__(self):
            return 2, 0

    borrowed = "traceonce._backends.gpu.runtime.dlpack.borrow"
    monkeypatch.setattr(borrowed, lambda foreign: foreign.own._storage.operand(device))
    x = Foreign()
    to.function(add_into, device=device)(x, X)
    assert_array_equal(x.own, X * 2)
    y = to.function(double, device=device)(x)
    assert (y.device, y[0]) == (device, 4)
    to.device_put(x, device)[0] = 7
    assert x.own[0] == 7


def test_a_failed_call_leaves_what_python_would(anywhere):
    def write_then_fail(x, at):
        x += 1
        return x[at]

    x = to.device_put(X, anywhere)
    with pytest.raises(IndexError):
        to.function(write_then_fail, device=anywhere)(x, np.int64(99))
    assert_array_equal(x, X + 1)


def test_views_and_lists_among_the_results_are_made_on_the_host(anywhere):
    holder = SimpleNamespace()

    def keep(x):
        holder.whole = x * 2
        holder.part = holder.whole[1:]

    to.function(keep, device=anywhere)(to.device_put(X, anywhere))
    holder.whole[1] = 0
    assert holder.part[0] == 0


def _in_python(x, state):
    assert sys.getsizeof(x.tobytes())
    view = x[1:]
    view += state["y"][1:]
    state["kinds"] = isinstance(x, np.ndarray), isinstance(state["y"], np.ndarray)
    return x.sum(), [x * 2], state


@pytest.mark.parametrize("is_eager", [False, True])
def test_python_gives_the_same_answer(anywhere, is_eager, request):
    f = to.function(_in_python, device=anywhere)
    request.addfinalizer(lambda: to.run_functions_eagerly(False))
    to.run_functions_eagerly(is_eager)
    total, (doubled,), _ = _in_python(plain := X.copy(), {"y": X})
    for _ in range(2):
        x, y = to.device_put([X, X], anywhere)
        with warnings.catch_warnings(action="ignore", category=to.FallbackWarning):
            result = f(x, state := {"y": y})
        assert (where(result[0]), where(result[1][0]), float(result[0])) == (*[anywhere] * 2, total)
        assert_array_equal(result[1][0], doubled)
        assert_array_equal(x, plain)
        assert result[2] is state
        assert state["y"] is y
        assert state["kinds"] == (True, True)


def test_an_argument_that_is_also_captured_sees_its_own_writes(anywhere):
    x = to.device_put(X, anywhere)

    def overlapping(given):
        given += 1
        return given + x

    with pytest.warns(to.FallbackWarning, match="overlaps"):
        assert_array_equal(to.function(overlapping, device=anywhere)(x), 2 * X + 2)


@pytest.mark.parametrize("error", [to.DeviceError, MemoryError])
def test_regions_run_on_the_device_and_its_errors_get_out(device, used, monkeypatch, error):
    def partly(x):
        sys.getsizeof(x.tobytes())
        for _ in range(2):
            x = x * 2
        return x

    def fail(*_):
        raise error("the device has failed")

    f = to.function(partly, device=device)
    with pytest.warns(to.FallbackWarning):
        assert_array_equal(f(X), X * 4)
    assert used == [device]
    monkeypatch.setattr("traceonce._backends.gpu.executable.DeviceExecutable.__call__", fail)
    for call in (lambda: f(X), lambda: to.function(add_into, device=device)(X.copy(), X)):
        with pytest.raises(error, match="has failed"):
            call()


class Doubler(to.Module):
    def __call__(self, x):
        return x * 2


def test_the_option_is_kept(device, tmp_path):
    f = to.function(lambda x: x * 2, device=device)
    method = type("Model", (Doubler,), {"__call__": to.function(Doubler.__call__, device=device)})()
    concrete, x = f.get_concrete_function(X), to.device_put(X, "cpu")
    method(X)
    to.save(method, tmp_path / "model")
    loaded = to.load(tmp_path / "model", device=device)
    pickled = [pickle.loads(pickle.dumps(each)) for each in (f, concrete, loaded)]
    for each in (method, concrete, loaded, copy.deepcopy(f), *pickled):
        assert each(x).device == device
        assert_array_equal(each(X), X * 2)
    assert to.load(tmp_path / "model")(x).device == "cpu"
    assert concrete.schedule != to.function(double).get_concrete_function(X).schedule
    assert f"runs on the device {device}." in f.explain()
    assert f"runs on the device {device}." in loaded.__call__.explain()


def test_saving_takes_the_values_of_device_arrays(device, tmp_path):
    model = to.Module()
    model.table = to.device_put(X, device)
    model.f = to.function(lambda at: model.table[at], device=device)
    model.f.get_concrete_function(np.int64(0))
    to.save(model, tmp_path / "model")
    loaded = to.load(tmp_path / "model")
    assert loaded.f(np.int64(3)) == X[3]
    assert_array_equal(loaded.table, X, strict=True)


def test_a_saved_model_runs_on_the_device(device, used):
    name = "session"
    model, call = (
        to.load(saved_models.folder(name), "serve", device=device),
        saved_models.expected(name)[0],
    )
    saved_models.assert_matches(
        model.signatures[call["signature"]](**call["inputs"]), call["outputs"]
    )
    assert set(used) == {device}


def test_transformations_follow_the_function_or_the_data(device, used):
    on_device, x = to.function(squares, device=device), to.device_put(X, device)
    on_cpu = to.function(lambda y: on_device(y))
    cases = [
        (lambda: to.grad(on_device)(X), [device], np.ndarray),
        (lambda: to.grad(lambda y: on_device(y))(X), [device], np.ndarray),
        (lambda: to.grad(squares)(x), [device], device),
        (lambda: to.grad(squares)(X), [], np.ndarray),
        (lambda: to.grad(on_cpu)(X), [], np.ndarray),
        (lambda: to.vjp(on_device, X)[1](1.0)[0], [device] * 2, np.ndarray),
        (lambda: to.vectorized_map(double, x), [device], device),
        (lambda: to.map_fn(double, x, dtype=np.float32), [device], device),
        (lambda: to.vmap(to.function(double, device=device))(X), [device], np.ndarray),
        (lambda: to.function(to.function(double, device=device))(X), [], np.ndarray),
    ]
    for call, devices, place in cases:
        used.clear()
        result = call()
        assert (used, where(result)) == (devices, place)
        assert_allclose(result, X * 2)


def test_a_tape_sees_through_it(device, used):
    f, x = to.function(lambda a, b: (a * b).sum(), device=device), to.device_put(X, device)
    with to.GradientTape() as tape:
        tape.watch(watched := to.watch(x))
        total = f(watched, x) + (x * watched).sum()
    assert_allclose(tape.gradient(total, watched), X * 2)
    assert used == [device] * 2


def test_the_profile_has_kernels_and_copies(device):
    f = to.function(double, device=device)
    copies = {"copy to device", "copy to host"}
    for fn in (f, lambda x: f(x)):
        kinds = {each.kind for each in to.profile(fn, X).kernels}
        assert "copy to device" in kinds
        assert kinds - copies
    assert copies.isdisjoint(x.kind for x in to.profile(f, to.device_put(X, device)).kernels)


def test_explain_lists_the_work_on_the_host(device):
    f = to.function(
        lambda x: to.numpy_function(np.cbrt, [x], to.TensorSpec(x.shape, x.dtype)), device=device
    )
    assert_allclose(f(X), np.cbrt(X))
    assert "runs on the host" in f.explain()
    assert "test_device_calls.py" in f.explain()


@pytest.mark.slow
def test_traces_from_disk_keep_their_devices(device, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import sys, numpy as np, traceonce as to
table = to.device_put(np.arange(1.0, 65), {device!r})
f = to.function(lambda x: x * table, device=sys.argv[1])
x = to.device_put(np.ones(64), "cpu")
print(f(x).device, to.vectorized_map(lambda row: row * 2, table).device, f(x)[1], end=" ")
g = to.function(lambda x: x * 2, device=sys.argv[1])
print(to.vmap(g)(x).device, to.stats().restored_traces)
""")
    environment = os.environ | {"TRACEONCE_CACHE_DIR": str(tmp_path / "cache")}
    for name, restored in [(device, 0), (device, 3), ("cpu", 1)]:
        shown = subprocess.check_output([sys.executable, script, name], env=environment, text=True)
        assert shown.split() == [name, device, "2.0", name, str(restored)]
