"""A device raises what the CPU raises, touches nothing out of bounds, and changes no variable."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.devices import open_specs

import traceonce as to
from traceonce._backends.gpu.runtime.discovery import open_device


def gather(x, at):
    return x[at].sum()


def scatter(x, at):
    y = x.copy()
    y[at] = 1.0
    return y


def check(x, at):
    to.check((at < len(x)).all(), "too far")
    return x * 2


def loop(x, at):
    total = 0.0
    for i in range(len(at)):
        total += math.sqrt(x[at[i]])
    return total


def size_from_garbage(x, at):
    return np.zeros(int(x[at].sum()))


def message(function, *args):
    with pytest.raises((IndexError, ValueError)) as raised:
        function(*args)
    return raised.type, str(raised.value)


@pytest.mark.parametrize("fn", [gather, scatter, check, loop, size_from_garbage])
def test_the_error_is_the_cpus(fn, device):
    x, at = np.ones(3000), np.arange(3000)
    signature = open_specs(x, at)
    ours, cpu = (
        to.function(fn, device=each, strict=True, input_signature=signature)
        for each in (device, "cpu")
    )
    bad = at.copy()
    bad[[700, 701, 2900]] = 3000, -(2**62), 2**62
    for given in [(x, bad), (x[:0], at)]:
        assert message(ours, *given) == message(cpu, *given)
    assert __file__ in message(ours, x, bad)[1]
    np.testing.assert_array_equal(ours(x, at), fn(x, at))


def test_an_index_is_checked_even_if_nothing_is_selected(device):
    function = to.function(
        lambda x, i: x[:, i], device=device, input_signature=open_specs([[1.0]], 1)
    )
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        function(np.ones((0, 3)), 3)


def test_nothing_is_printed_after_a_failure(device, capsys):
    @to.function(device=device, strict=True)
    def program(x, at):
        to.print("sum", x[at].sum())

    program(np.ones(40), np.arange(40))
    with pytest.raises(IndexError):
        program(np.ones(40), np.arange(1, 41))
    assert capsys.readouterr().out == "sum 40.0\n"


def test_a_full_device_leaves_variables_as_they_were(device):
    state = to.Variable(np.ones(40))

    @to.function(device=device, input_signature=open_specs(1))
    def step(count):
        state.assign_add(1.0)
        return np.cumsum(np.full(count, state[0]))[-1]

    assert step(30) == 60
    with pytest.raises(MemoryError, match=f"the device {device} has no room"):
        step(2**45)
    assert state.numpy()[0] == 2
    assert step(30) == 90


def test_a_device_without_float64(device, monkeypatch):
    monkeypatch.setattr(open_device(device).driver, "has_float64", False)
    function = to.function(lambda x, rate: np.tanh(x * math.exp(rate) - 0.123), device=device)
    x = np.ones(40, np.float32)
    np.testing.assert_allclose(function(x, 0.5), function.python_function(x, 0.5), 1e-6)
    with pytest.raises(to.DeviceError, match="has no float64"):
        function(x.astype(float), 0.5)


def test_a_callback_may_wait_for_another_thread_on_the_device(device):
    held = to.device_put(np.ones(40), device)

    def callback(x):
        with ThreadPoolExecutor(1) as pool:
            return x + pool.submit(held.numpy).result(timeout=30)

    @to.function(device=device, strict=True)
    def program(x):
        return to.numpy_function(callback, [x], to.TensorSpec((40,), np.float64))

    assert program(np.ones(40)).tolist() == [2] * 40
