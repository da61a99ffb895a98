"""A seeded slice of the fuzzer of loop nests, and proof that it notices faults."""

import dataclasses
import random

import numpy as np
import pytest

import traceonce as to
from fuzz.loops import differential, nests, reduction
from fuzz.loops.threads import eager_threads
from fuzz.verdicts import WHOLE
from traceonce._backends.cpu.kernels import launch
from traceonce._schedule import costs


def draw(seed):
    return nests.draw_nest(random.Random(seed))


@pytest.mark.parametrize(
    "seeds",
    [range(40), pytest.param(range(40, 2000), marks=pytest.mark.slow)],
    ids=str,
)
def test_decorating_changes_nothing(seeds):
    verdicts = {seed: differential.compare(draw(seed)) for seed in seeds}
    faults = {seed: verdict.kind for seed, verdict in verdicts.items() if verdict.is_fault}
    assert not faults, f"python -m fuzz loops --seeds {' '.join(map(str, faults))}"
    assert sum(each.detail == WHOLE for each in verdicts.values()) > 0.9 * len(seeds)


def test_nests_are_repeatable_and_varied():
    drawn = [draw(seed) for seed in range(100)]
    assert drawn[:10] == [draw(seed) for seed in range(10)]
    assert 30 < sum("dependent" in nest.topics for nest in drawn) < 70
    assert {0, 1, nests.MAX_SIZE} <= {call[0] for nest in drawn for call in nest.calls}


def test_a_race_shows_at_a_small_size(monkeypatch):
    def last_wins(x, positions):
        out = np.zeros(3)
        out[positions] = x
        return out

    usual, arguments = costs.GRAIN, (np.arange(500.0), np.arange(500) % 3)
    monkeypatch.setattr(launch, "_has_distinct_indices", lambda *_: True)
    with eager_threads(1), differential.on_threads(1):
        assert to.function(last_wins)(*arguments).tolist() != last_wins(*arguments).tolist()
    assert usual == costs.GRAIN


def test_a_planted_fault_is_reduced_to_a_script_that_runs(monkeypatch, capsys):
    source = """def f(a, x):
    s = 0.0
    for i in range(1, len(a)):
        s += x[i]
        a[i] = a[i - 1] * 2 + x[i]
    return [s]
"""
    arguments = tuple(nests.Argument(x, "np.arange(1.0, n + 1)", "float64", ("n",)) for x in "ax")
    nest = nests.Nest(source, arguments, ((9, 0, 0, 0), (12, 0, 0, 0)), signature="open", grain=1)
    assert differential.compare(nest).detail == WHOLE
    monkeypatch.setattr(to, "function", lambda f, **_: lambda *args: f(*map(np.copy, args)))
    reduced = reduction.reduce(nest, lambda x: differential.compare(x).kind == "wrong value")
    assert "s += " not in reduced.source
    assert reduced == dataclasses.replace(reduced, calls=((2, 0, 0, 0),), signature="", grain=None)
    exec(str(reduced), {})
    assert len(set(capsys.readouterr().out.splitlines())) == 2
