"""What is saved comes back, and answers as the plain function does."""

import copy
import dataclasses
import inspect
import pickle
import subprocess
import sys
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pytest

import traceonce as to

VECTOR = to.TensorSpec(("n",), np.float64)
X = np.array([0.5, -1.0, 2.0])
MATRIX = np.random.default_rng(0).normal(size=(64, 17))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.tonce"


@pytest.fixture
def reloaded(path):
    def reload(obj, **options):
        to.save(obj, path, **options)
        return to.load(path)

    return reload


def traced(fn, *args, **kwargs):
    function = to.function(fn)
    function.get_concrete_function(*args, **kwargs)
    return function


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class Box:
    side: object
    label: str = "box"


def assert_same(got, expected):
    assert type(got).__name__ == type(expected).__name__
    if dataclasses.is_dataclass(expected):
        assert_same(vars(got), vars(expected))
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.floating):
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
    else:
        assert repr(got) == repr(expected)


def write_in_place(x, y):
    x[1:] += y[:-1]


def replace_entry(state):
    state["x"] = state["x"] * 2


CALLS = {
    "kinds": (lambda x, k: (x * k, x.sum(), k + 1.0, x.shape[0]), X, 0.25),
    "weak float": (lambda x, k: x * k, X.astype(np.float32), 0.1),
    "numpy scalar": (lambda k: k * 2, np.float32(1.5)),
    "nests": (lambda n: {"b": [n[0] + 1, None], 3: (n[1]["k"],), (1, "a"): ()}, (X, {"k": X})),
    "ordered dict": (lambda d: OrderedDict(z=d["z"] * 2, a=d["a"]), OrderedDict(z=X, a=X)),
    "named tuple": (lambda pair: Pair(pair.high, pair.low - 1), Pair(X, 2 * X)),
    "dataclass": (lambda box: Box(box.side**2, box.label + "!"), Box(X)),
    "variadic": (lambda *xs: xs[0] + xs[1], X, X),
    "constant results": (lambda x: (x, "é", b"\0", 2**80, -0.0, float("nan"), 1j, True, ...), X),
    "constant arguments": (lambda x, s, t: x[s].astype(t), X, slice(None, None, -1), np.float32),
    "dtype": (lambda x, dtype: (x.astype(dtype), dtype, range(3)), X, np.dtype("int16")),
    "captured array": (lambda x: x @ MATRIX[:3], X),
    "no arguments": (lambda: MATRIX * 2,),
    "write": (write_in_place, X, 3 * X),
    "replace": (replace_entry, {"x": X}),
}


@pytest.mark.parametrize("name", CALLS)
def test_answers_as_the_plain_function(name, reloaded, path):
    fn, *args = CALLS[name]
    restored = reloaded(traced(fn, *copy.deepcopy(args)))
    for function in (restored, pickle.loads(pickle.dumps(restored))):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert_same(function(*ours), fn(*theirs))
        assert_same(ours, theirs)
    first = path.read_bytes()
    to.save(restored, path)
    assert path.read_bytes() == first


def test_a_float_is_data_under_both_flags(reloaded):
    function = to.function(lambda x, flag: x if flag else 2)
    function(-1.0, True), function(-1.0, False)
    restored = reloaded(function)
    assert (restored(10.0, True), restored(10.0, False)) == (10, 2)


def test_an_open_size_may_be_0_or_1(reloaded):
    spec = to.TensorSpec((1, None, 64), np.float64)
    restored = reloaded(to.function(lambda x: x @ MATRIX, input_signature=[spec]))
    for length in (0, 1, 248):
        x = np.random.default_rng(length).normal(size=(1, length, 64))
        assert_same(restored(x), x @ MATRIX)


def test_sizes_are_open_after_one_call(reloaded):
    restored = reloaded(traced(lambda x: x - x.mean(), X))
    assert_same(restored(np.arange(5.0)), np.arange(5.0) - 2)


def test_an_int_is_data_once_it_has_changed(reloaded):
    function = to.function(lambda x, n: x * n)
    function(X, 2), function(X, 3)
    assert_same(reloaded(function)(X, 7), X * 7)


def test_a_size_that_the_body_needed_stays_guarded(reloaded):
    restored = reloaded(traced(lambda x: x * float(str(len(x))), X))
    assert_same(restored(X), 3 * X)
    with pytest.raises(ValueError, match=r"float64\[4\]"):
        restored(np.ones(4))


def test_keywords_and_defaults(reloaded):
    def fn(x, /, shift=X, *, scale=2.0, activation=np.tanh, **extra):
        return activation(x * scale + shift) + extra["bias"]

    restored = reloaded(reloaded(traced(fn, X, bias=X)))
    assert list(inspect.signature(restored).parameters) == list(inspect.signature(fn).parameters)
    assert_same(restored(X, bias=X), fn(X, bias=X))
    assert_same(restored(X, -X, bias=X, scale=3.0), fn(X, -X, bias=X, scale=3.0))
    with pytest.raises(ValueError, match="default tanh"):
        restored(X, bias=X, activation=np.sin)


def test_a_method(reloaded):
    class Model:
        weights = 2 * X

        @to.function(input_signature=[to.TensorSpec((3,), np.float64)])
        def apply(self, x):
            return x * self.weights

    model = Model()
    assert_same(reloaded(model.apply)(X), 2 * X * X)


def test_captured_values_are_those_at_saving(reloaded):
    table = np.ones(3)
    function = traced(lambda x: x * table, X)
    table[:] = 2
    restored = reloaded(function)
    table[:] = 3
    assert_same(restored(X), 2 * X)


def test_under_transforms(reloaded):
    restored = reloaded(to.function(lambda x: np.sum(np.sin(x)), input_signature=[VECTOR]))
    assert_same(to.jvp(restored, (X,), (X,))[1], np.cos(X) @ X)
    assert_same(to.grad(restored)(X), np.cos(X))
    assert_same(to.vectorized_map(restored, MATRIX), np.sin(MATRIX).sum(axis=1))
    outer = reloaded(to.function(lambda x: restored(2 * x) + 1, input_signature=[VECTOR]))
    assert_same(outer(X), np.sin(2 * X).sum() + 1)


def test_a_run_time_error_names_the_line_but_not_the_folder(reloaded):
    def pick(x, i):
        return x[i]

    restored = reloaded(traced(pick, X, np.array([0])))
    line = pick.__code__.co_firstlineno + 1
    with pytest.raises(IndexError, match=f'"<test_round_trip.py>", line {line}'):
        restored(X, np.array([3]))


def test_dicts_keep_sharing_and_cycles(reloaded, path):
    double = traced(lambda x: 2 * x, X)
    saved = {"update": double, "items": {"again": double}}
    saved["items"]["up"] = saved
    loaded = reloaded(saved)
    first = path.read_bytes()
    for each in (loaded, pickle.loads(pickle.dumps(loaded)), reloaded(loaded)):
        assert each.update is each["update"] is each.items.again
        assert each.items.up is each
        assert_same(each.update(X), 2 * X)
        assert_same(each.signatures["serving_default"](x=X), {"output_0": 2 * X})
    assert path.read_bytes() == first


def test_equal_arrays_are_stored_once(path):
    big = np.random.default_rng(0).normal(size=20_000)
    to.save({str(k): traced(lambda x, k=k: x * big + k, 1.0) for k in range(3)}, path)
    assert big.nbytes < path.stat().st_size < 1.1 * big.nbytes


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (lambda a, b: (a, b), ["output_0", "output_1"]),
        (lambda a, b: {"sum": a, "rest": [b]}, ["sum", "rest[0]"]),
        (Pair, ["low", "high"]),
    ],
)
def test_signatures_return_flat_dicts(wrap, names, reloaded):
    function = to.function(lambda x, /, mode: wrap(x + len(mode), -x))
    loaded = reloaded({}, signatures={"run": function.get_concrete_function(VECTOR, "ab")})
    for each in (loaded, reloaded(loaded)):
        assert_same(each.signatures["run"](x=X), dict(zip(names, (X + 2, -X), strict=True)))
    with pytest.raises(KeyError, match=r"no signature 'walk'.*\['run'\]"):
        loaded.signatures["walk"]


def test_one_function_is_the_default_signature(reloaded):
    first, second = traced(lambda x: x + 1, X), traced(lambda x: x + 2, X)
    restored = pickle.loads(pickle.dumps(reloaded(first)))
    assert_same(restored.signatures["serving_default"](x=X), {"output_0": X + 1})
    assert reloaded({"a": first, "b": second}).signatures == {}
    loaded = reloaded(first, signatures=second)
    assert_same(loaded.signatures["serving_default"](x=X), {"output_0": X + 2})


def test_a_new_process_needs_no_source(path):
    to.save(traced(lambda pair: Box(pair.low + pair.high), Pair(1.0, 2.0)), path)
    script = """
import collections, sys, traceonce
print(traceonce.load(sys.argv[1])(collections.namedtuple("Pair", "low high")(3.0, 4.0)))
"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.strip() == "Box(side=7.0, label='box')"
