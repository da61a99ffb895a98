"""What causes a trace, and how many a function keeps."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import traceonce as to
from traceonce._function.dispatch.cache import MAX_TRACES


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
