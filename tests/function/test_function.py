"""Decorated functions and methods: how they are called, and what comes back."""

import collections
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest

import traceonce as to

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float


def interpreted(fn, **options):
    return to.function(fn, jit_compile=False, **options)


ones = np.ones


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


def test_stats_count_traces_and_a_trace_alone_compiles_nothing():
    before = to.stats()
    to.function(lambda x: x * 12.75).get_concrete_function(ones(3))
    assert (to.stats().traces, to.stats().compiles) == (before.traces + 1, before.compiles)


def test_functions_pickle():
    assert pickle.loads(pickle.dumps(interpreted(np.square)))(3.0) == 9
