"""A seeded slice of the fuzzer of Python modules, and proof that it notices faults."""

import copy
import dataclasses
import functools
import random
import warnings

import pytest

import traceonce as to
from fuzz.python import differential, grammar, processes, reduction, scripts
from fuzz.python.scripts import Script
from fuzz.sandbox import Sandbox
from fuzz.verdicts import FROM_DISK


def draw(seed):
    return scripts.draw_script(random.Random(seed))


@pytest.mark.parametrize(
    "seeds",
    [range(75), range(75, 150), pytest.param(range(150, 2000), marks=pytest.mark.slow)],
    ids=str,
)
def test_decorating_changes_nothing(seeds):
    verdicts = {seed: differential.compare(draw(seed)) for seed in seeds}
    faults = {seed: verdict.kind for seed, verdict in verdicts.items() if verdict.is_fault}
    assert not faults, f"python -m fuzz python --seeds {' '.join(map(str, faults))}"
    assert sum(each.detail == differential.WHOLE for each in verdicts.values()) > len(seeds) / 3


def test_another_process_finds_the_traces_and_none_is_stale():
    with Sandbox() as earlier, Sandbox() as later:
        verdicts = [processes.judge(draw(seed), earlier, later) for seed in range(16)]
    assert [each for each in verdicts if each.is_fault] == []
    assert sum(each.detail == FROM_DISK for each in verdicts) >= 5


def test_modules_are_valid_repeatable_and_varied(monkeypatch):
    monkeypatch.setattr(to, "function", lambda **_: lambda f: f)
    drawn = [draw(seed) for seed in range(100)]
    assert drawn[:10] == [draw(seed) for seed in range(10)]
    assert {differential.compare(script).kind for script in drawn} == {"agreed"}
    assert {topic for script in drawn for topic in script.topics} == set(grammar.TOPICS)
    assert sum(script.should_compile for script in drawn) > len(drawn) / 2


@dataclasses.dataclass
class Wrapped:
    wrapper: object
    python_function: object = None

    def __call__(self, *args):
        return self.wrapper(self.python_function, *args)


@pytest.fixture
def decorate_with(monkeypatch):
    """Puts `wrapper(f, *args)` in the place of tracing."""
    return lambda wrapper: monkeypatch.setattr(
        to, "function", lambda **_: functools.partial(Wrapped, wrapper)
    )


def copies_result(f, *args):
    return copy.deepcopy(f(*args))


def copies_arguments(f, *args):
    return f(*copy.deepcopy(args))


def runs_twice(f, *args):
    f(*args)
    return f(*args)


def falls_back_twice(f, *args):
    warnings.warn("", type("FallbackWarning", (UserWarning,), {}), stacklevel=1)
    return runs_twice(f, *args)


def skips_body(f, *args):
    return None


def module(body):
    return Script(f"""import numpy as np
xs, table, kept = np.ones(2), np.ones(2), [np.ones(2)]
rng, cursor = np.random.default_rng(0), iter([1, 2, 3])
@decorate
def f(x):
    {body}
call(f, xs)
""")


@pytest.mark.parametrize(
    ("body", "wrapper", "kind"),
    [
        ("x[0] = 2", copies_arguments, "wrong value in state"),
        ("kept[0] = x", copies_arguments, "wrong aliasing in state"),
        ("kept[0] = x[::-1]", copies_arguments, "wrong aliasing in state"),
        ("return x is xs", copies_arguments, "wrong value in result"),
        ("return table", copies_result, "wrong aliasing in result"),
        ("rng.random()", runs_twice, "wrong stream in state"),
        ("np.random.rand()", runs_twice, "wrong stream in state"),
        ("next(cursor)", runs_twice, "wrong iterator in state"),
        ("kept.append(x[0])", runs_twice, "wrong length in state"),
        ("print(2)", falls_back_twice, "wrong output"),
        ("raise ValueError", skips_body, "did not raise"),
        ("x[0] = 2; raise ValueError", copies_arguments, "wrong value in state after an exception"),
        # What the contract allows.
        ("return x, x[1:], [x]", copies_result, "agreed"),
        ("print(2)", runs_twice, "agreed"),
        ("kept.append(2)", runs_twice, "undefined"),
        ("table[0] += 1", runs_twice, "undefined"),
        ("return x / 3", copies_result, "undefined"),
        ("while True:\n        x = x", copies_result, "undefined"),
    ],
)
def test_verdicts(body, wrapper, kind, decorate_with):
    decorate_with(wrapper)
    assert differential.compare(module(body)).kind == kind


def test_a_planted_fault_is_reduced_to_a_script_that_runs(decorate_with, capsys):
    decorate_with(copies_arguments)
    script = module("t = table * 2\n    if t[0] > 0:\n        x[0] = t[1] + 3\n    return t")
    reduced = reduction.reduce(
        script, lambda each: differential.compare(each).kind == "wrong value in state"
    )
    assert "def f(x):\n    x[0] = " in reduced.source
    assert "rng" not in reduced.source
    exec(str(reduced), {})
    assert capsys.readouterr().out == "None\n"
