"""Rules for the functions of other libraries, and the ops by their saved names."""

import colorsys
import statistics
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import traceonce as to
from traceonce import extend
from traceonce._numpy import registry

X = np.array([0.5, 2.0, 4.0])
SETTINGS = {"power": 2}


@pytest.fixture(autouse=True)
def own_rules():
    """Other tests list the rules, and must not find these."""
    functions, names = dict(registry.FUNCTIONS), list(registry.NAMES)
    yield
    registry.NAMES[:] = names
    for function in registry.FUNCTIONS.keys() - functions.keys():
        if registry.FUNCTIONS[function] in registry.EXTENSIONS:
            del registry.FUNCTIONS[function]
    registry.EXTENSIONS.clear()


def opaque(function):
    """Like a function of a compiled library, it takes only real arrays."""
    return np.frompyfunc(function, 1, 1).__call__


def test_a_rule_gives_a_function_maps_derivatives_and_saving(tmp_path):
    @extend.implements(statistics.geometric_mean)
    def _(data):
        return np.exp(np.log(data).mean())

    function = to.function(lambda x: statistics.geometric_mean(x), strict=True)
    expected = statistics.geometric_mean(X)
    assert_allclose(function(X), expected)
    assert_allclose(to.grad(function)(X), expected / X / 3)
    assert_allclose(to.vmap(function)(np.stack([X, 2 * X])), [expected, 2 * expected])
    to.save(function, tmp_path / "saved.tonce")
    assert_allclose(to.load(tmp_path / "saved.tonce")(X), expected)


def test_a_rule_is_converted_and_guarded(monkeypatch):
    plain = opaque(lambda x: x ** SETTINGS["power"] if x > 1 else 0.0)
    extend.implements(plain)(lambda x: x ** SETTINGS["power"] if x > 1 else 0.0)
    function = to.function(lambda x: plain(x[0]) + plain(x[2]), strict=True)
    assert function(X) == 16
    monkeypatch.setitem(SETTINGS, "power", 3)
    assert function(X) == 64


def test_python_runs_a_call_that_does_not_fit_the_rule():
    extend.implements(statistics.fmean)(lambda data: data.mean())
    with pytest.warns(to.FallbackWarning, match="does not fit.*weights"):
        assert to.function(lambda x: statistics.fmean(x, weights=[0, 1, 1]))(X) == 3


def test_a_rule_serves_the_users_own_functions_and_methods():
    def checksum(parts):
        return float(np.frombuffer(parts["x"].tobytes()).sum())

    @extend.register_container
    class Signal:
        def __init__(self, x):
            self.x = x

        def total(self):
            return checksum({"x": self.x})

    extend.implements(checksum)(lambda parts: parts["x"].sum())
    assert to.function(lambda x: checksum({"x": x}), strict=True)(X) == 6.5
    extend.implements(Signal.total)(lambda signal: signal.x @ np.ones(3))
    assert to.grad(lambda signal: signal.total())(Signal(X)).x.tolist() == [1, 1, 1]


def test_a_rule_by_name_waits_for_its_module(monkeypatch):
    extend.implements("later_library.double")(lambda x: 2 * x)
    library = types.ModuleType("later_library")
    library.double = opaque(lambda x: 2 * x)
    monkeypatch.setitem(sys.modules, "later_library", library)
    assert_array_equal(to.function(lambda x: library.double(x), strict=True)(X), 2 * X)


@pytest.mark.parametrize("functions", [(), (3,), ("undotted",)])
def test_a_rule_needs_functions(functions):
    with pytest.raises(TypeError, match="implements"):
        extend.implements(*functions)


def test_rules_serve_code_that_is_not_converted():
    def body(x):
        return extend.rule_for("scipy.stats.norm.cdf")(extend.rule_for(np.arange)(x.shape[0]))

    function = to.function(body, autograph=False, input_signature=[to.TensorSpec([None], float)])
    assert_allclose(function(X), [statistics.NormalDist().cdf(x) for x in range(3)])
    with pytest.raises(LookupError, match=r"colorsys\.rgb_to_hls has no rule"):
        extend.rule_for(colorsys.rgb_to_hls)


def test_an_op_runs_traced_or_at_once():
    def body(texts):
        return extend.apply_op("substring", texts, 1, extend.apply_op("string_length", texts))

    texts = np.array([b"abc", "de"], object)
    assert body(texts).tolist() == extend.stage(body, texts).tolist() == [b"bc", b"e"]


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [("nothing", ValueError, "no op called"), ("string_length", TypeError, "strings")],
)
def test_a_misused_op_is_refused(kind, error, message):
    with pytest.raises(error, match=message):
        extend.apply_op(kind, X)
