"""Nothing that a body reads from outside goes stale."""

import collections
import functools
import itertools
import random
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.scripts import run

import traceonce as to

pytestmark = pytest.mark.filterwarnings("ignore::traceonce.RetracingWarning")


def module(source, has_source=False):
    namespace = {"__name__": "script", "np": np, "to": to}
    namespace |= {
        each.__name__: each for each in (collections, functools, itertools, random, types)
    }
    return run(source, namespace, has_source=has_source)


both_ways = pytest.mark.parametrize("has_source", [True, False], ids=["source", "no source"])
may_fall_back = pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")


CLASS = """
class Base:
    rate = 2
    def scale(self): return self.rate
    @property
    def double(self): return 2 * self.rate
    def __call__(self, x): return x * self.rate
class Model(Base):
    def scale(self): return super().scale() + 1
m = Model()
"""

# The setting, what f returns, a change to make, and the name that `explain` must give.
CHANGES = [
    ("a = 2", "x * a", "a = 3", "a is 3, not 2"),
    ("a = 2", "x * a", "a = 2.5", "a is 2.5"),
    ("a = 0.0", "np.copysign(x, a)", "a = -0.0", "a is -0.0"),
    ("a = np.ones(3)", "x * a", "a[1] = 5", "the contents of a changed"),
    ("a = np.ones(6)[::2]", "x * (a + 1)", "a[1] = 5", "a changed"),
    ("a = np.ones(3)", "x * float(a[0])", "a *= 2", "a changed"),
    ("a = np.ones(3)", "x * a", "a = np.ones((2, 3))", "a is float64[2, 3]"),
    ("a = {'k': 2}", "x * a['k']", "a['k'] = 3", "a['k']"),
    ("a = {}", "x * a.get('k', 1)", "a['k'] = 3", "a changed"),
    ("a = dict.fromkeys(range(99), 1)", "x * sum(a.values())", "a[50] = 3", "a changed"),
    ("a = [1, [2]]", "x * a[-1][0]", "a[1][0] = 3", "a[1][0]"),
    ("a = [1] * 99", "x * sum(a)", "a[50] = 3", "a changed"),
    ("a = [1]", "x * len(a)", "a.append(1)", "a changed"),
    ("a = {1}", "x * len(a)", "a.add(2)", "a changed"),
    ("a = collections.deque([1])", "x * a[0]", "a.appendleft(2)", "a changed"),
    ("a = collections.defaultdict(int, k=1)", "x * a['k']", "a['k'] += 2", "a['k']"),
    ("a = types.SimpleNamespace(b=types.SimpleNamespace(c=2))", "x * a.b.c", "a.b.c = 3", "a.b.c"),
    ("a = types.SimpleNamespace(b=2)", "x * getattr(a, 'b')", "a.b = 3", "a.b"),
    ("a = types.SimpleNamespace()", "x * getattr(a, 'b', 1)", "a.b = 3", "a changed"),
    ("a = types.ModuleType('settings'); a.b = 2", "x * a.b", "a.b = 3", "a.b"),
    ("a = 2\ndef g(x): return h(x)\ndef h(x): return x * a", "g(x)", "a = 3", "a is 3"),
    ("def g(x): return x", "g(x)", "def g(x): return -x", "g changed"),
    ("g = np.sin", "g(x)", "g = np.cos", ". g "),
    ("def g(x, a=2): return x * a", "g(x)", "g.__defaults__ = (3,)", "g.__defaults__"),
    ("a = [2]; g = (lambda b: lambda x: x * b[0])(a)", "g(x)", "a[0] = 3", "b[0]"),
    ("a = np.ones(3); g = functools.partial(np.add, a)", "g(x)", "a += 1", "g[0]"),
    ("a = 2; g = to.function(lambda x: x * a)", "g(x)", "a = 3", "a is 3"),
    ("a = 2; g = to.vmap(lambda x: x * a)", "g(x)", "a = 3", "a is 3"),
    ("a = 2", "sum(x * a for _ in range(2))", "a = 3", "a is 3"),
    (CLASS, "x * m.scale()", "m.rate = 3", "m.rate"),
    (CLASS, "x * m.scale()", "Base.rate = 3", "m.rate"),
    (CLASS, "x * m.scale()", "m.scale = lambda: 7", "m changed"),
    (CLASS, "x * m.scale()", "Base.scale = lambda self: 7", "Base.scale"),
    (CLASS, "x * m.scale()", "Model.rate = 5", "m.rate"),
    (CLASS, "x * m.double", "m.rate = 3", "m.rate"),
    (CLASS, "x * m.double", "Model.double = 9", "Model"),
    (CLASS, "m(x)", "m.rate = 3", "m.rate"),
    (CLASS, "Model()(x)", "Base.rate = 3", "Model.rate"),
    ("class A: __slots__ = ('b',)\na = A(); a.b = 2", "x * a.b", "a.b = 3", "a.b"),
]


@both_ways
@pytest.mark.parametrize(("setting", "result", "change", "named"), CHANGES)
def test_a_change_is_seen(setting, result, change, named, has_source):
    script = module(f"{setting}\ndef f(x): return {result}", has_source)
    plain, x = script["f"], np.arange(1.0, 4.0)
    f = to.function(plain, jit_compile=False)
    before = f(x)
    assert_allclose(f(x), plain(x))
    assert f.trace_count == 1
    exec(change, script)
    assert_allclose(f(x), plain(x))
    assert not np.array_equal(f(x), before)
    assert f.trace_count == 2 + f.explain().count("had to be constant")
    assert has_source or named in f.explain()


IRRELEVANT = [
    ("a = {'k': 2, 'step': 0}", "return x * a['k']", "a['step'] += 1"),
    ("a = types.SimpleNamespace(b=2, c=0)", "return x * a.b", "a.c += 1; a.d = 1"),
    ("a = [2.5]", "return x * a[0]", "a = [5 / 2]"),
    ("a = np.ones(3)", "return x * a", "a = a.copy()"),
    ("a = float('nan')", "return x * a", "a = float('nan')"),
    ("log = []", "log.append(x.shape); return x", "log.clear()"),
    ("n = 0", "global n; n += 1; return x", "n = 7"),
    ("a = {'n': 0}", "a['n'] += 1; return x", "a['n'] = 7"),
    ("a = np.ones((3000, 3))", "return x * a", "a += 1"),
]


@pytest.mark.parametrize(("setting", "body", "change"), IRRELEVANT)
def test_what_costs_no_trace(setting, body, change):
    script = module(f"{setting}\ndef f(x): {body}", has_source=True)
    f = to.function(script["f"], jit_compile=False)
    f(np.ones(3))
    exec(change, script)
    assert_array_equal(f(np.ones(3)), script["f"](np.ones(3)))
    assert f.trace_count == 1


@both_ways
@may_fall_back
@pytest.mark.parametrize(
    ("setting", "body"),
    [
        ("n = 0", "global n; n += 1; return x * n"),
        ("a = np.zeros(1)", "a[0] += 1; return x * a"),
        ("a = [1, 2, 3, 4]", "return x * a.pop()"),
        ("a = itertools.count()", "return x * next(a)"),
    ],
)
def test_a_body_that_advances_what_it_reads_stays_right(setting, body, has_source):
    plain, traced = (module(f"{setting}\ndef f(x): {body}", has_source)["f"] for _ in range(2))
    f = to.function(traced, jit_compile=False)
    assert [f(1.0) for _ in range(4)] == [plain(1.0) for _ in range(4)]


def test_a_method_follows_its_instance():
    class Stepper:
        @to.function
        def run(self, x):
            return self.step(x)

    stepper = Stepper()
    stepper.step = lambda x: x + 1
    assert stepper.run(1) == 2
    stepper.step = lambda x: x + 2
    assert stepper.run(1) == 3


def test_captured_data_that_keeps_changing_becomes_an_input():
    rate, weights = 0.0, np.zeros(2)
    f = to.function(lambda x: x * rate + weights)
    for step in range(6):
        rate = step / 2
        weights += 1
        assert_array_equal(f(np.ones(2)), rate + weights)
    assert f.trace_count == 2


def test_a_concrete_function_is_not_stale():
    factor = 2
    concrete = to.function(lambda x: x * factor, jit_compile=False).get_concrete_function(1.0)
    factor = 3
    assert concrete(1.0) == 3


@pytest.mark.parametrize(
    ("setting", "draw"),
    [
        ("rng = np.random.default_rng(0)", "rng.normal()"),
        ("rng = random.Random(0)", "rng.random()"),
        ("draw = np.random.default_rng(0).normal", "draw()"),
        ("from random import gauss", "gauss()"),
        ("", "np.random.rand()"),
        ("", "random.random()"),
    ],
)
def test_code_without_source_cannot_draw_from_an_outer_generator(setting, draw):
    f = to.function(module(f"{setting}\ndef f(x): return x + {draw}")["f"], strict=True)
    with pytest.raises(to.TraceError, match=r"(?s)to\.random\.Generator.*line \d"):
        f(1.0)


@may_fall_back
def test_an_inner_generator_is_as_in_plain_code():
    seeded = to.function(lambda x: x + np.random.default_rng(0).normal(), jit_compile=False)
    assert (seeded(1.0), seeded.trace_count) == (seeded.python_function(1.0), 1)
    unseeded = to.function(lambda x: x + np.random.default_rng().normal(), jit_compile=False)
    assert unseeded(1.0) != unseeded(1.0)


@pytest.mark.parametrize(
    ("setting", "statement", "intact"),
    [
        ("a = 0", "global a; a = x", "a == 0"),
        ("", "global a; a = x", "'a' not in globals()"),
        ("a = types.SimpleNamespace(b=1)", "a.b = a.b + x", "a.b == 1"),
        ("a = types.SimpleNamespace()", "a.b = (x, [x])", "not vars(a)"),
        ("a = types.SimpleNamespace()", "setattr(a, 'b', x)", "not vars(a)"),
        ("a = {}", "a['k'] = x", "not a"),
        ("a = [1]", "a[0] = x", "a == [1]"),
        ("a = [1]", "a.append(x)", "a == [1]"),
        ("a = [1]", "a.append(x * len(a))", "a == [1]"),
        ("a = collections.deque()", "a.append(x)", "not a"),
    ],
)
def test_code_without_source_cannot_leave_a_traced_value_outside(setting, statement, intact):
    script = module(f"{setting}\ndef f(x): {statement}")
    with pytest.raises(to.TraceError, match=r"(?s)leaves a traced value in `a.*line 2"):
        to.function(script["f"], strict=True)(np.ones(2))
    assert eval(intact, script)
