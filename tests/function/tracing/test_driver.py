"""Sizes and ints become symbolic once they change, as far as the body allows."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import traceonce as to


def interpreted(fn, **options):
    return to.function(fn, jit_compile=False, **options)


ones = np.ones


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


def test_a_failed_trace_leaves_the_function_usable():
    f = interpreted(lambda x, y: x + y)
    with pytest.raises(ValueError, match="broadcast"):
        f(ones(2), ones(3))
    assert_array_equal(f(ones(2), ones(2)), [2, 2])
