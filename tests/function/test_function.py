"""What causes a trace, and what comes back from a call."""

import collections
import dataclasses
import gc
import itertools
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import traceonce as to
from traceonce._function.cache import MAX_TRACES

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float


def interpreted(fn, **options):
    return to.function(fn, jit_compile=False, **options)


ones = np.ones
TRACES = {
    "equal calls": ([ones(3), np.zeros(3)], 1),
    "sizes": ([ones(n) for n in (3, 4, 5, 0, 1, 3)], 2),
    "dtypes": ([ones(3), ones(3, np.float32), ones(3)], 2),
    "ranks": ([ones(3), ones((3, 1)), ones(()), ones(3)], 3),
    "ints": ([1, 2, 3, -4, 1], 2),
    "an int beyond 64 bits": ([1, 2, 2**70], 3),
    "floats": ([0.5, 1.5, float("inf")], 1),
    "NumPy scalars": ([np.float32(1), np.float32(2), np.int8(1), np.int8(2)], 2),
    "bools": ([True, False, True], 2),
    "strings": (["a", "b", "a"], 2),
    "equal objects": ([Fraction(1, 2), Fraction(2, 4), Fraction(1, 3)], 2),
    "strides": ([ones(3), ones(6)[::2], ones(3, ">f8")], 1),
}


@pytest.mark.parametrize(("arguments", "count"), TRACES.values(), ids=TRACES)
def test_what_causes_a_trace(arguments, count):
    f = interpreted(lambda x: x * 2)
    for argument in arguments:
        assert type(f(argument)) is type(argument * 2)
        assert_array_equal(f(argument), argument * 2, strict=True)
    assert f.trace_count == count


@pytest.mark.parametrize("order", list(itertools.permutations([1, True, 1.0])), ids=str)
def test_one_true_and_one_point_zero_differ(order):
    f = to.function(lambda x: x)
    assert [type(f(x)) for x in order * 2] == [type(x) for x in order * 2]
    assert f.trace_count == 3


def test_a_comparison_of_symbolic_shapes_is_guarded():
    f = interpreted(lambda x: np.sin(x) if x.shape == (5, 1, 2, 3) else np.cos(x))
    for shape in [(5, 1, 3, 4), (5, 1, 2, 3), (5, 1, 4, 5), (5, 1, 2, 3), (5, 1, 2, 4)]:
        assert_allclose(f(ones(shape)), np.sin(1) if shape == (5, 1, 2, 3) else np.cos(1))


def test_a_table_indexed_by_growing_indices():
    f = to.function(lambda table, idx: table[idx].sum())
    assert [f(np.arange(10, 60, 10), np.arange(n)) for n in (1, 2, 3, 4)] == [10, 30, 60, 100]
    assert f.trace_count == 2


def test_sizes_that_were_equal_may_part():
    f = interpreted(lambda x, y: x.sum() + y.sum())
    assert [f(ones(m), ones(n)) for m, n in [(2, 2), (3, 3), (3, 5)]] == [4, 6, 8]
    assert f.trace_count == 2


def test_a_value_is_guarded_only_as_far_as_it_is_needed():
    f = interpreted(lambda x, rate: x * rate if rate > 0 else -x, autograph=False)
    assert [f(np.float64(2), rate) for rate in (1.0, 3.0, -1.0, -5.0, 4.0)] == [2, 6, -2, -2, 8]
    assert f.trace_count == 2
    assert "rate is -1.0" in f.explain()


def test_an_int_that_python_needs_is_a_constant_again():
    f = interpreted(lambda x, n: [x] * n)
    assert [len(f(ones(2), n)) for n in (1, 2, 3, 2, 1)] == [1, 2, 3, 2, 1]
    assert f.trace_count == 3


def test_code_that_fails_on_a_symbol_is_traced_on_the_value():
    f = interpreted(lambda x, n: x * Fraction(int.__add__(n, 1)).numerator)
    assert [f(1.0, n) for n in (1, 2, 3)] == [2, 3, 4]
    assert "n had to be constant" in f.explain()


def test_reduce_retracing_can_be_turned_off():
    f = interpreted(np.negative, reduce_retracing=False)
    assert [len(f(ones(n))) for n in (1, 2, 3)] == [1, 2, 3]
    assert f.trace_count == 3


def test_keywords_and_defaults_find_the_same_trace():
    def plain(x, /, y=2.0, *rest, scale=3.0, **more):
        return (x + y + sum(rest) + sum(more.values())) * scale

    f = interpreted(plain)
    assert [f(1.0), f(1.0, 2.0), f(1.0, y=2.0), f(1.0, scale=3.0)] == [9.0] * 4
    plain.__defaults__, plain.__kwdefaults__ = (4.0,), {"scale": 2.0}
    assert (f(1.0), f.trace_count) == (10.0, 1)
    assert f(1.0, 2.0, 3.0, x=4.0) == 20.0
    with pytest.raises(TypeError, match=r"plain\(\) missing 1 required positional argument: 'x'"):
        f()


def test_nests_go_in_and_come_out():
    def plain(nest):
        point, body = nest["point"], nest["bodies"][0]
        return {
            "a": (Point(point.y, point.x), None),
            2: [Body(body.position * body.mass, 1.0), "s"],
        }

    f = interpreted(plain)
    for mass in (2.0, 3.0):
        result = f({"point": Point(1.0, 2.0), "bodies": [Body(ones(1), mass)]})
        assert result == {"a": (Point(2.0, 1.0), None), 2: [Body(ones(1) * mass, 1.0), "s"]}
        assert type(result["a"][0]) is Point
    assert f.trace_count == 1


def test_results_are_fresh_in_every_call():
    f = to.function(lambda x: (x, np.zeros(2), {1}))
    x = ones(2)
    same, zeros, made = f(x)
    same += 1
    zeros += 1
    made.add(2)
    assert (x.tolist(), f(x)[1].tolist(), f(x)[2]) == ([1, 1], [0, 0], {1})


def test_an_object_is_a_result_like_any_other():
    class Box:
        def __init__(self, value):
            self.value = value

    f = interpreted(Box)
    assert [(type(box), box.value) for box in map(f, (1.0, 2.0))] == [(Box, 1.0), (Box, 2.0)]
    assert f.trace_count == 1


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @to.function(jit_compile=False)
    def apply(self, x):
        return x * self.factor

    @to.function(input_signature=[to.TensorSpec([None], np.float64)], jit_compile=False)
    def total(self, x):
        return self.apply(x).sum()

    @to.function(jit_compile=False)
    @classmethod
    def named(cls, x):
        return cls.__name__, x


def test_each_instance_has_its_own_traces():
    first, second = Scaler(2), Scaler(3)
    assert [first.apply(1.0), second.apply(1.0), first.apply(2.0)] == [2, 3, 4]
    assert (first.apply.trace_count, second.apply.trace_count) == (1, 1)
    assert first.total([1, 2]) == first.total.get_concrete_function()([3]) == 6
    assert (Scaler.apply(second, 2.0), Scaler.named(1.0)) == (6, ("Scaler", 1.0))


def test_an_instance_is_not_kept_alive():
    scaler = Scaler(2)
    scaler.apply(1.0)
    reference = weakref.ref(scaler)
    del scaler
    gc.collect()
    assert reference() is None
    assert [Scaler(factor).apply(1.0) for factor in range(3)] == [0, 1, 2]


def test_a_decorated_function_is_inlined():
    inner = to.function(lambda x: x + 1)
    outer = interpreted(lambda x: inner(inner(x)))
    assert (outer(1.0), inner.trace_count) == (3.0, 0)


def test_frequent_retracing_warns_once():
    f = interpreted(lambda x, label: x)
    with pytest.warns(to.RetracingWarning, match="label is '5', not '4'") as caught:
        for number in range(12):
            f(1.0, str(number))
    assert [warning.filename for warning in caught] == [__file__]


def test_many_dtypes_do_not_warn():
    f = interpreted(lambda x: x)
    with warnings.catch_warnings(action="error"):
        assert [f(ones(1, code)).dtype.char for code in "bBhHiIfd"] == list("bBhHiIfd")


@pytest.mark.filterwarnings("ignore::traceonce.RetracingWarning")
def test_the_cache_is_bounded():
    f = interpreted(lambda label: label)
    labels = [str(number) for number in range(MAX_TRACES + 1)]
    assert [f(label) for label in [*labels, labels[-1], labels[0]]][-2:] == [labels[-1], "0"]
    assert f.trace_count == MAX_TRACES + 2


def test_threads_share_one_trace():
    f = to.function(lambda x: x * x)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: f(np.full(3, n))[0], range(200)))
    assert (results, f.trace_count) == ([n * n for n in range(200)], 1)


def test_stats_count_traces_and_a_trace_alone_compiles_nothing():
    before = to.stats()
    to.function(lambda x: x * 12.75).get_concrete_function(ones(3))
    assert (to.stats().traces, to.stats().compiles) == (before.traces + 1, before.compiles)


def test_functions_pickle():
    assert pickle.loads(pickle.dumps(interpreted(np.square)))(3.0) == 9


def test_a_failed_trace_leaves_the_function_usable():
    f = interpreted(lambda x, y: x + y)
    with pytest.raises(ValueError, match="broadcast"):
        f(ones(2), ones(3))
    assert_array_equal(f(ones(2), ones(2)), [2, 2])
