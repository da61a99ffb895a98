"""What a library is written with. `nn`, `prob` and the others test the rest by using it."""

import gc
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import traceonce as to
from traceonce import extend

X = np.array([1, 5, 2])


@pytest.mark.parametrize("wrap", [lambda body: body, extend.compiled])
@pytest.mark.parametrize("is_attached", [True, False])
def test_a_requirement_names_what_failed(wrap, is_attached):
    def body(x, limit):
        message = "{} is not under {}"
        if is_attached:
            return extend.require(x, x < limit, IndexError, message, x, limit)
        extend.require(None, x < limit, IndexError, message, x, limit)
        return x

    assert wrap(body)(X, np.int64(6)).tolist() == [1, 5, 2]
    with pytest.raises(IndexError, match="5 is not under 3"):
        wrap(body)(X, np.int64(3))


def test_a_refusal_lets_python_run_the_call():
    def body(x):
        if extend.is_traced(x):
            raise extend.error(to.TraceError, "this needs real numbers")
        return x + 1

    with pytest.warns(to.FallbackWarning, match="this needs real numbers"):
        assert to.function(body)(X).tolist() == [2, 6, 3]


def test_no_transaction_is_lost():
    count = to.Variable(0)
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: extend.transact([count], lambda n: (n, n + 1)), range(400))
        assert sorted(seen) == list(range(400))
    with pytest.raises(ValueError, match="shape"):
        extend.transact([count], lambda n: (None, [1, 2]))
    assert count.numpy() == 400


def test_a_solver_is_traced_once_for_all_objectives():
    descend = to.function(lambda handle, x: x - 0.5 * handle(x)[2], strict=True)
    square = extend.Objective(lambda x, centre: ((x - centre) ** 2).sum(), 3, X)
    assert_allclose(descend(pickle.loads(pickle.dumps(square)).handle, np.zeros(3)), X)
    handle = extend.Objective(lambda x: np.sin(x).sum(), 3).handle
    gc.collect()
    assert_allclose(descend(handle, np.zeros(3)), -0.5)
    assert descend.trace_count == 1
    assert not re.findall(rb"traceonce[a-z.]*\._(?!io\.pickles)", pickle.dumps(square))
    assert_allclose(square.evaluate(np.zeros(3))[0], 30)
    with pytest.raises(ValueError, match="takes 3 numbers, and got 4"):
        descend(handle, np.zeros(4))


def test_an_objective_of_traced_values_reaches_a_solver_in_python():
    def newton_step(objective, start):
        return start - objective.evaluate(start)[1] / 2

    @to.function(strict=True)
    def least(centre):
        objective = extend.Objective(lambda x: np.sum((x - 2 * centre) ** 2), 3)
        return objective.pass_to(newton_step, [np.ones(3)], to.TensorSpec((3,), float))

    for centre in (X, -X):
        assert_allclose(least(centre), 2 * centre)


def test_an_objective_in_a_trace_has_no_code_of_its_own():
    handle = to.function(lambda: extend.Objective(np.sum, 3).handle, strict=True)
    with pytest.raises(to.TraceError, match="through pass_to"):
        handle()


@pytest.mark.slow
def test_an_objective_does_not_limit_later_solves(monkeypatch):
    from scipy.integrate import solve_ivp

    monkeypatch.setattr("traceonce._solvers.integrate.ivp._PATIENCE_IN_A_SEARCH", 2)

    @to.function(strict=True)
    def decayed(start):
        extend.Objective(np.sum, 3)
        return solve_ivp(lambda t, y: -y, (0, 5), start, rtol=1e-8).y[0, -1]

    assert_allclose(decayed(np.ones(1)), np.exp(-5), rtol=1e-3)


def test_an_objective_takes_tall_and_wide_matrices():
    def misfit(x, matrix):
        return ((matrix @ x - 1) ** 2).sum()

    gradient, rng = to.function(lambda handle, x: handle(x)[2]), np.random.default_rng(0)
    for shape in [(40, 3), (50, 5), (4, 6)]:
        matrix, x = rng.normal(size=shape), rng.normal(size=shape[1])
        objective = pickle.loads(pickle.dumps(extend.Objective(misfit, len(x), matrix)))
        expected = 2 * (matrix @ x - 1) @ matrix
        assert_allclose(gradient(objective.handle, x), expected)
        assert_allclose(objective.evaluate(x)[1], expected)


def test_a_dry_run_leaves_nothing_behind():
    runs = to.Variable(0)

    def model(x, weight):
        runs.assign_add(1)
        return x * weight, x + 1

    def body(x):
        weight = extend.placeholder(x.shape, float)
        with extend.without_effects():
            results = extend.call(model, x, weight)
        return [extend.depends_on(each, weight) for each in results]

    assert extend.stage(body, X) == [True, False]
    assert runs.numpy() == 0


def test_a_result_may_not_depend_on_a_placeholder():
    with pytest.raises(to.TraceError, match="placeholder"):
        extend.stage(lambda x: x + extend.placeholder((), int), X)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: extend.rule_for(np.arange)(3), to.TraceError, "only while tracing"),
        (lambda: extend.placeholder((), float), to.TraceError, "only while tracing"),
        (lambda: extend.require(X, False, KeyError, "not in {0, 1}"), KeyError, "not in {0, 1}"),
        (lambda: extend.require(X, True, KeyError, "{}", 1.5), TypeError, "must be integers"),
        (lambda: extend.tree_unflatten(extend.tree_flatten([1])[1], []), ValueError, "exactly 1"),
        (lambda: extend.tree_unflatten(extend.tree_flatten([1])[1], X), ValueError, "exactly 1"),
        (lambda: extend.apply_op("special", 1.0), TypeError, "function"),
        (lambda: extend.register_library("a.b"), ValueError, "top-level"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=re.escape(message)):
        misuse()


USE_OF_A_COPY = """
import numpy as np, traceonce as to
from copied import nn, prob

dense = nn.Dense(1, kernel_initializer="ones")
loss = to.function(lambda x: prob.Normal(dense(x), 1.0).log_prob(0.0).sum(), strict=True)
assert np.isclose(loss(np.ones((1, 2))), -2 - np.log(2 * np.pi) / 2)
dense.activation = nn.activations.get("tanh")
assert np.isclose(loss(np.ones((1, 2))), -(np.tanh(2) ** 2 + np.log(2 * np.pi)) / 2)
"""


def test_our_libraries_work_under_another_name(tmp_path):
    for library in ("nn", "prob", "random"):
        shutil.copytree(Path(to.__file__).with_name(library), tmp_path / "copied" / library)
    for path in tmp_path.rglob("*.py"):
        text = re.sub(r"traceonce\.(nn|prob|random)\b", r"copied.\1", path.read_text("utf-8"))
        path.write_text(text, "utf-8")
    start = "from traceonce import extend\nextend.register_library(__name__)"
    (tmp_path / "copied/__init__.py").write_text(start)
    (tmp_path / "use.py").write_text(USE_OF_A_COPY)
    subprocess.run([sys.executable, tmp_path / "use.py"], check=True)


def test_a_staged_body_is_guarded_on_what_it_captures():
    class Scale:
        def __init__(self, by):
            self.by = by

        def __call__(self, x):
            return x * self.by

    def ways(by):
        return [lambda x: x * by, lambda x, by=by: x * by, Scale(by), Scale(by).__call__]

    for by in (2, 3):
        assert [extend.stage(body, X)[0] for body in ways(by)] == [by] * 4
    counts = [to.Variable(0), to.Variable(0)]
    for count in counts:
        extend.stage(lambda count=count: count.assign_add(1))
    assert [each.numpy() for each in counts] == [1, 1]


def test_a_copy_of_a_handle_lives_on_and_an_altered_one_is_refused():
    step = to.function(lambda handle, x: (handle, handle(x)[1]), strict=True)
    handle = step(extend.Objective(lambda x: x.sum(), 3).handle, np.ones(3))[0]
    handle = extend.tree_map(lambda each: each, handle)
    gc.collect()
    assert step(handle, np.ones(3))[1] == 3
    with pytest.raises(ValueError, match="altered"):
        extend.tree_map(np.zeros_like, handle)
    with pytest.raises(ValueError, match="altered"):
        extend.stage(lambda h, x: extend.tree_map(lambda y: y - y % 64, h)(x), handle, np.ones(3))


def test_a_requirement_keeps_the_shape_of_its_value():
    def body(x):
        return extend.require(x.sum(), x < 5, ValueError, "{} is too large", x)

    assert extend.stage(body, X - 1) == body(X - 1) == 5
    with pytest.raises(ValueError, match="5 is too large"):
        extend.stage(body, X)


def test_a_transaction_cannot_write_in_place():
    count = to.Variable([1])
    with pytest.raises(ValueError, match="read-only"):
        extend.transact([count], lambda n: n.fill(7))
    assert count.numpy() == 1
