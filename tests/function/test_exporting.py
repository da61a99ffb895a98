"""Functions that are made again from their traces alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import traceonce as to
from traceonce._function.compiled import export
from traceonce._function.loaded import restore


def restored(fn, *calls):
    f = to.function(fn, jit_compile=False)
    for arguments in calls:
        f(*arguments)
    return restore(export(f))


def test_sizes_open_and_like_traces_merge():
    f = restored(lambda x: x.sum(axis=0), [np.ones((2, 3))], [np.ones((4, 3))])
    assert len(export(f).traces) == 1
    assert_array_equal(f(np.ones((5, 1))), [5])


def test_a_size_that_the_body_needs_stays():
    f = restored(lambda x: sum(x[:, i] for i in range(x.shape[1])), [np.ones((2, 3))])
    assert_array_equal(f(np.ones((4, 3))), [3] * 4)


def test_captured_values_are_frozen_as_they_are_now():
    weights = np.ones(3000)
    f = to.function(lambda x: x * weights.sum(), jit_compile=False)
    f(1.0)
    weights += 1
    loaded = restore(export(f))
    weights += 1
    assert loaded(1.0) == 6000


def test_an_exact_match_comes_before_a_conversion():
    f = restored(lambda x, scale=2: x * scale, [np.ones(1, np.float32)], [np.ones(1)])
    assert [f(np.ones(2, code)).dtype.char for code in "dfe"] == ["d", "f", "f"]
    assert_array_equal(f(x=[1, 2]), [2, 4])
    with pytest.raises(ValueError, match=r"(?s)x=int8\[1\].*Option 1.*float32\[None\].*Option 2"):
        f(np.ones(1, np.int8))


def test_it_is_inlined_with_its_writes_and_guards():
    def plain(x, sign):
        x += 1
        return x if sign > 0 else -x

    f = restored(plain, [np.ones(2), 1.0], [np.ones(2), -1.0])
    outer = to.function(lambda x, sign: f(x, sign) * 2, jit_compile=False)
    x = np.zeros(3)
    assert [outer(x, sign)[0] for sign in (3.0, -3.0)] == [2, -4]
    assert_array_equal(x, [2, 2, 2])


def test_it_works_under_maps_and_derivatives():
    f = restored(lambda t: t * t * t, [1.0])
    assert_array_equal(to.vectorized_map(f, np.arange(3.0)), [0, 1, 8])
    assert to.jvp(f, (2.0,), (1.0,)) == (8, 12)


def test_a_method_loses_its_self():
    class Model:
        factor = 3

        @to.function(input_signature=[to.TensorSpec([None], np.float64)])
        def apply(self, x):
            return x * self.factor

    assert_array_equal(restore(export(Model().apply))([1, 2]), [3, 6])


def test_a_saved_function_takes_other_lists_of_strings(tmp_path):
    f = to.function(lambda words: to.strings.length(words), strict=True)
    assert f(["a", "bcd"]).tolist() == [1, 3]
    to.save(f, tmp_path / "f.tonce")
    assert to.load(tmp_path / "f.tonce")(["xy", "", "wxyz"]).tolist() == [2, 0, 4]
