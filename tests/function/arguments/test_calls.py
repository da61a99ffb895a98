"""What a function accepts, what a signature demands, and how writes reach the caller."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import traceonce as to
from traceonce import TensorSpec

VALUES = np.arange(6.0).reshape(2, 3)
VECTOR = TensorSpec(["n"], np.float64)


class ByArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class ByDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class DataFrame:
    columns = ("a", "b")

    def __getitem__(self, name):
        return ByArray(VALUES[self.columns.index(name)])


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


WRITABLE = {
    "plain": np.array,
    "Fortran order": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(">f8"),
    "unaligned": unaligned,
    "a bare subclass": lambda array: array.copy().view(type("Bare", (np.ndarray,), {})),
    "__array__": lambda array: ByArray(array.copy()),
}
READABLE = WRITABLE | {"read-only": lambda x: np.broadcast_to(x, x.shape), "DLPack": ByDLPack}
total = to.function(lambda x: x.sum(axis=0))


@to.function
def increment(x):
    x += 1


@pytest.mark.parametrize("make", READABLE.values(), ids=READABLE)
def test_every_layout_shares_one_trace(make):
    assert_array_equal(total(make(VALUES)), [3, 5, 7])
    assert total.trace_count == 1


@pytest.mark.parametrize("make", WRITABLE.values(), ids=WRITABLE)
def test_writes_reach_the_caller(make):
    argument = make(VALUES)
    increment(argument)
    increment(argument)
    assert_array_equal(np.asarray(argument), VALUES + 2)


def test_a_write_through_a_reshape_depends_on_the_layout():
    def plain(x):
        x.reshape(-1)[0] = 9

    f, x = to.function(plain, jit_compile=False, strict=True), VALUES.copy()
    f(x)
    assert x[0, 0] == 9
    x = np.asfortranarray(VALUES)  # NumPy would write to a copy.
    with pytest.raises(to.TraceError, match="copy"):
        f(x)
    assert "x has another layout" in f.explain()


def test_a_memory_map(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(2, 3))
    increment(mapped)
    assert_array_equal(total(mapped), [2, 2, 2])


def test_a_data_frame_is_a_dict_of_columns():
    f = to.function(lambda table: table["a"] + table["b"], jit_compile=False)
    assert_array_equal(f(DataFrame()), f({"a": VALUES[0], "b": VALUES[1]}))
    assert f.trace_count == 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (np.ma.array, "x is a MaskedArray"),
        (np.matrix, "x is a matrix"),
        (lambda x: x.astype("m8[s]"), "x has dtype timedelta64"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(TypeError, match=message):
        to.function(total.python_function, strict=True)(make(VALUES))


def test_a_written_argument_must_be_writable_and_apart():
    @to.function(strict=True)
    def add_into(x, y):
        x += y

    data = np.arange(6.0)
    for x, y in [(data[:3], data[1:4]), (data, data)]:
        with pytest.raises(to.TraceError, match="writes to x, which overlaps y"):
            add_into(x, y)
    with pytest.raises(ValueError, match="read-only"):
        add_into(np.broadcast_to(data, 6), np.ones(6))
    add_into(data[::2], data[1::2])
    assert_array_equal(data, [1, 1, 5, 3, 9, 5])


def test_a_written_argument_must_not_overlap_a_captured_array():
    captured = np.ones(2)

    def plain(x):
        x += 1
        return x * captured

    with pytest.raises(to.TraceError, match="writes to x, which overlaps captured"):
        to.function(plain, strict=True)(captured)


def test_new_entries_of_lists_dicts_and_dataclasses_reach_the_caller():
    @dataclasses.dataclass
    class Clock:
        time: float
        ticks: int

    @to.function(jit_compile=False)
    def advance(state):
        state["clock"].time += 0.5
        state["clock"].ticks += 1
        state["pair"][0] = (state["pair"][0][0] * 2,)

    state = {"clock": Clock(0.0, 0), "pair": [(1.0,)]}
    for _ in range(4):
        advance(state)
    assert (state, advance.trace_count) == ({"clock": Clock(2.0, 4), "pair": [(16.0,)]}, 2)
    with pytest.raises(to.TraceError, match="changes the structure of its argument items"):
        to.function(lambda items: items.append(1.0), strict=True)([])


def test_a_changed_list_cannot_be_passed_twice():
    def plain(first, second):
        first[0] += 1
        return second[0]

    f, items = to.function(plain, jit_compile=False, strict=True), [1.0]
    for _ in range(2):
        with pytest.raises(to.TraceError, match="passed twice"):
            f(items, items)
    assert items == [1.0]


def test_compiled_code_serves_only_the_arrays_that_it_was_made_for():
    f = to.function(lambda x: x * 2)
    others = [np.ones(2, int), np.ones((2, 1)), np.ones(3), np.ones(4)[::2], np.ones(()), 1.0, "a"]
    for x in [np.ones(2), *others] * 2:
        assert type(f(x)) is type(x * 2)
        assert_array_equal(f(x), x * 2, strict=True)


def test_a_signature_has_one_trace_and_converts():
    specs = [VECTOR, {"y": VECTOR, "z": TensorSpec([], np.float64)}]
    f = to.function(lambda x, more: x * more["y"] + more["z"], input_signature=specs)
    for x in (np.ones(3), np.ones(0), np.ones(1, np.float32), [1, 1], []):
        for z in (1.0, 1, np.float32(1), np.ones(())):
            assert_array_equal(f(x, {"z": z, "y": x}), np.full(len(x), 2.0), strict=True)
    assert f.trace_count == 1


def test_an_open_size_of_one_broadcasts():
    f = to.function(lambda x, y: x + y, input_signature=[TensorSpec([None], np.float64)] * 2)
    assert_array_equal(f([1], [1, 2, 3]), [2, 3, 4])
    with pytest.raises(ValueError, match="broadcast"):
        f([1, 2], [1, 2, 3])


MISFITS = [
    (np.ones((2, 2)), [1], r"x is float64\[2, 2\], but float64\[n\] was expected"),
    (np.ones(1, np.int32), [1], r"x is int32\[1\], but float64\[n\] was expected"),
    (np.ones(2), [1], r"y is int8\[1\], but int8\[n\] with n = 2 from x was expected"),
    (np.ones(1), [1.5], r"y is float64\[1\], but int8\[n\]"),
    (np.ones(1), [300], "y holds a number that does not fit in int8"),
    ([[1], []], [1], "x is ragged"),
    ("text", [1], "x is 'text', but"),
]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("x", "y", "message"), MISFITS)
def test_a_misfit_is_named(x, y, message, is_nested):
    f = to.function(lambda x, y: x + y, input_signature=[VECTOR, TensorSpec(["n"], np.int8)])
    with pytest.raises(to.ArgumentError, match=message):
        to.function(lambda: f(x, y))() if is_nested else f(x, y)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_write_survives_a_conversion(is_nested):
    f = to.function(increment.python_function, input_signature=[VECTOR], jit_compile=False)
    x = np.zeros(2, np.float32)
    to.function(lambda x: f(x), jit_compile=False)(x) if is_nested else f(x)
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: TensorSpec(3, np.float32),
        lambda: TensorSpec([-1], np.float32),
        lambda: TensorSpec([1.5], np.float32),
        lambda: TensorSpec([1], "datetime64[s]"),
        lambda: to.function(lambda x: x, input_signature=VECTOR),
        lambda: to.function(lambda x: x, input_signature=[np.ones(1)]),
        lambda: to.function(lambda x: x, input_signature=[VECTOR, VECTOR]),
        lambda: to.function(3),
    ],
)
def test_bad_declarations(make):
    with pytest.raises((TypeError, ValueError), match=r"shape|size|dtype|input_signature|takes"):
        make()


def test_a_concrete_function():
    f = to.function(lambda x, negate: -x if negate else x, jit_compile=False)
    concrete = f.get_concrete_function(TensorSpec([None], np.float64), True)
    assert len(concrete.graph) == 1
    assert "negative(" in str(concrete.graph)
    assert (
        concrete([1, 2]).tolist()
        == concrete(np.array([1.0, 2.0]), negate=True).tolist()
        == [-1, -2]
    )
    assert f(np.ones(1), True) == -1
    assert f.get_concrete_function(TensorSpec([None], np.float64), True).graph is concrete.graph
    assert f.trace_count == 1
    with pytest.raises(to.ArgumentError, match="negate is False, but True was expected"):
        concrete([1], False)
