"""Prints, checks and callbacks happen in every call, in Python's order."""

import sys

import numpy as np
import pytest
from support.oracle import assert_same
from support.python_control import Python, compiled_and_interpreted

import traceonce as to

X = np.array([1.0, -2.0, 3.0])


def chatty(c, say, x):
    say("start", x, {"first": x[0]}, [x[1:]], sep="|")

    def row(v):
        c.cond(v > 0, lambda: say("up", v), lambda: None)
        return c.while_loop(lambda i: i < v, lambda i: say(i, end=";") or i + 1, (0,))[0]

    counts = c.vectorized_map(row, x)
    say("again")
    say("again")
    say(counts, file=sys.stderr)


def test_prints_match_python(capsys):
    chatty(Python, print, X)
    expected = capsys.readouterr()
    for function in compiled_and_interpreted(lambda x: chatty(to, to.print, x)):
        for _ in range(2):
            function(X)
            assert capsys.readouterr() == expected


def test_a_failed_check_stops_later_effects_only(capsys):
    def program(x):
        to.print("before")
        to.vectorized_map(
            lambda v: to.cond(v < 0, lambda: to.check(v > -1, "{} low"), lambda: None), x
        )
        to.print("after")

    for function in compiled_and_interpreted(program):
        with pytest.raises(to.CheckError, match=r"(?s)\{\} low.*test_effects"):
            function(X)
        assert capsys.readouterr().out == "before\n"
        function(X / 4)
        assert capsys.readouterr().out == "before\nafter\n"


def test_effects_work_outside_a_function(capsys):
    to.print(X, 1)
    assert capsys.readouterr().out == f"{X} 1\n"
    with pytest.raises(to.CheckError, match="negative"):
        to.check(X > 0, "negative")
    assert_same(to.numpy_function(np.sum, [X], np.float64), X.sum())


def test_callbacks_run_in_order_on_copies():
    seen = []

    def note(label, pair):
        seen.append((label, pair["v"]))
        pair["all"][:] = 0
        return {"count": len(seen)}

    def program(x):
        spec = {"count": np.int32}
        return to.map_fn(lambda v: to.numpy_function(note, ["v", {"v": v, "all": x}], spec), x), x

    for function in compiled_and_interpreted(program):
        seen.clear()
        assert_same(function(X), ({"count": np.array([1, 2, 3], np.int32)}, X))
        assert seen == [("v", v) for v in X]


def test_a_callback_may_choose_sizes():
    def program(x):
        specs = to.TensorSpec(["k"], np.float64), to.TensorSpec(["k"], np.int64)
        values, counts = to.numpy_function(lambda x: np.unique(x, return_counts=True), [x], specs)
        return values * counts, to.numpy_function(np.flip, [x], x)

    for function in compiled_and_interpreted(program):
        for x in (X, X * 0 + 2, X[:0]):
            assert_same(function(x), (np.multiply(*np.unique(x, return_counts=True)), x[::-1]))


BROKEN = [
    (lambda x: x[1:], ValueError, r"got shape \(2,\) where \(3,\)"),
    (lambda x: x > 0, TypeError, "dtype bool where float64"),
    (lambda x: {}["key"], KeyError, "key"),
]


@pytest.mark.parametrize(("callback", "error", "message"), BROKEN)
def test_a_broken_callback_raises(callback, error, message):
    for function in compiled_and_interpreted(lambda x: to.numpy_function(callback, [x], x)):
        with pytest.raises(error, match=message):
            function(X)


def test_a_derivative_prints_once_and_refuses_a_callback(capsys):
    def squares(x):
        return to.scan(lambda s, v: (to.print(v) or s + v * v, None), 0, x)[0]

    assert to.jvp(squares, (X,), (X,)) == (14, 28)
    assert capsys.readouterr().out == "1.0\n-2.0\n3.0\n"
    with pytest.raises(to.TraceError, match="numpy_function has no derivative"):
        to.jvp(lambda x: to.numpy_function(np.sin, [x], x), (X,), (X,))


def test_prints_are_saved_and_callbacks_are_not(tmp_path, capsys):
    spec = [to.TensorSpec([None], np.float64)]
    to.save(to.function(lambda x: to.print("x =", x), input_signature=spec), tmp_path / "f")
    to.load(tmp_path / "f")(X)
    assert capsys.readouterr().out == f"x = {X}\n"
    calls_back = to.function(lambda x: to.numpy_function(np.sin, [x], x), input_signature=spec)
    with pytest.raises(to.SaveError, match="numpy_function"):
        to.save(calls_back, tmp_path / "g")
