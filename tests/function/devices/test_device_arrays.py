"""`device_put`, and what a `DeviceArray` does outside compiled code."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import traceonce as to

X = np.array([[3.0, 1, 2], [6, 5, 4]])


def test_importing_and_using_the_cpu_load_no_gpu_code():
    script = """
import sys, traceonce as to
assert to.function(lambda x: x + 1, jit_compile=False)(to.device_put([1], "cpu")).numpy() == 2
print([x for x in sys.modules if x.startswith(("traceonce._backends.gpu", "pyopencl", "cuda"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_devices_lists_the_cpu_first(device):
    assert to.devices()[0] == "cpu"
    assert device in to.devices()


@pytest.mark.parametrize("given", [X, X.T, X[:0], np.array(2), X > 2, X.astype(">i2"), [[1], [2]]])
def test_round_trips(anywhere, given):
    x, plain = to.device_put(given, anywhere), np.asarray(given)
    assert (x.shape, x.ndim, x.size, x.device) == (plain.shape, plain.ndim, plain.size, anywhere)
    assert x.dtype.name == plain.dtype.name
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), to.device_put(x, anywhere)):
        assert other.device == anywhere
        assert not np.may_share_memory(x, other)
        assert_array_equal(other.numpy(), plain)
    assert_array_equal(np.from_dlpack(x), plain)
    assert_array_equal(to.device_put(x, "cpu").numpy(), plain)


def test_it_is_a_copy(anywhere):
    given = X.copy()
    x = to.device_put(given, anywhere)
    given[...] = x.numpy()[...] = np.array(x)[...] = 0
    assert_array_equal(x.numpy(), X)


def test_nests_keep_their_other_leaves(anywhere):
    nest = to.device_put({"w": (X, to.Variable(X)), "rate": 0.1, "name": "a"}, anywhere)
    assert [each.device for each in nest["w"]] == [anywhere] * 2
    assert (nest["rate"], nest["name"]) == (0.1, "a")


def test_what_speaks_only_dlpack_is_taken(anywhere):
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    assert_array_equal(to.device_put(Foreign(), anywhere).numpy(), X)


@pytest.mark.parametrize(
    ("given", "name", "error", "message"),
    [
        (X, "gpu", ValueError, "is no device"),
        (X, 0, TypeError, "named by a string"),
        (X, "opencl:99", to.DeviceError, "opencl|OpenCL"),
        ("text", "cpu", TypeError, "not a str"),
        (np.array(["a"]), "cpu", TypeError, "only bools and numbers"),
    ],
)
def test_bad_input(given, name, error, message):
    with pytest.raises(error, match=message):
        to.device_put(given, name)


READS = [
    lambda x: 2 - x * x,
    lambda x: X @ x.T,
    lambda x: x[1, ::2],
    lambda x: x.sum(axis=0),
    lambda x: np.concatenate([x, X]),
    lambda x: np.add.reduce(x),
    lambda x: x == 2,
    lambda x: [len(x), np.ndim(x), 5 in x, *map(sum, x)],
    lambda x: str(x),
    lambda x: to.Variable(X) * x,
    lambda x: to.nn.Dense(2, seed=0)(x),
]
WRITES = [
    lambda x: x.__setitem__(0, 1),
    lambda x: x.__setitem__(..., X[::-1]),
    lambda x: x.__iadd__(x),
    lambda x: x.sort(),
    lambda x: np.negative(X, x),
    lambda x: np.cumsum(X, axis=1, out=x),
    lambda x: np.add.at(x, [0, 0], 1),
    lambda x: np.fill_diagonal(x, 0),
    lambda x: to.random.Generator(1).shuffle(x, axis=1),
]


def test_numpy_reads_it(anywhere):
    x = to.device_put(X, anywhere)
    for read in READS:
        assert type(read(x)) is type(read(X))
        assert_array_equal(read(x), read(X))


def test_writes_reach_the_device(anywhere):
    for write in WRITES:
        x, plain = to.device_put(X, anywhere), X.copy()
        assert (write(x) is x) == (write(plain) is plain)
        assert_array_equal(x.numpy(), plain)


def test_a_write_through_a_view_raises(anywhere):
    x = to.device_put(X, anywhere)
    for view in (x[0], x.T, x.flat, x.ravel(), np.asarray(x), np.split(x, 2)[0], next(iter(x))):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1


def test_a_scalar_never_changes(anywhere):
    first = second = to.device_put(np.int32(3), anywhere)
    second += 1
    assert (int(first), float(first), bool(first), second) == (3, 3.0, True, 4)
    assert f"{first:02d}" == "03"
    assert {3: "found"}[first] == "found"
    assert repr(pickle.loads(pickle.dumps(first))) == f"to.device_put(np.int32(3), {anywhere!r})"


def test_a_write_by_another_holder_of_the_memory_is_seen(device):
    x = to.device_put(X, device)
    value = x._storage.operand(device)
    with value.device:
        assert_array_equal(value.host, x.numpy())
        value.device.upload(value.memory, -X)
    assert_array_equal(x.numpy(), -X)
