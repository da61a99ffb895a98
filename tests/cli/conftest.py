import json
from typing import NamedTuple

import numpy as np
import pytest

import traceonce as to
from traceonce._cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capsys.readouterr())

    def text(self, *words):
        outcome = self(*words)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    def json(self, *words):
        return json.loads(self.text(*words))

    def error(self, *words):
        outcome = self(*words)
        assert outcome.status in (1, 2) and outcome.out == ""
        assert outcome.err.startswith("traceonce: error: ") and outcome.err.count("\n") == 1
        return outcome.err


@pytest.fixture
def traceonce(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


def taking(*specs):
    return to.function(input_signature=[to.TensorSpec(*spec) for spec in specs])


class Scorer(to.Module):
    def __init__(self):
        self.weights = to.Variable(np.array([1.0, 2.0], np.float32), name="w")
        self.calls = to.Variable(0)
        self.tools = {
            "pick": taking(([None], np.float64), ([None], np.uint8))(lambda x, at: x[at]),
            "head": taking(([None], bytes))(lambda text: to.strings.substr(text, 0, 2)),
            "turn": taking(([None], np.complex128))(lambda z: z * 1j),
        }

    @taking((("n", 2), np.float32))
    def score(self, x):
        return {"scores": x @ self.weights, "total": x.sum()}

    @to.function
    def scale(self, batch, factor=2.0, negate=False):
        scaled = batch["x"] * factor + batch["pair"][1]
        return -scaled if negate else scaled

    @taking(([None], np.float64))
    def halve(self, x):
        to.print("halving")
        while x.sum() > 1:
            x /= 2


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    scorer, path = Scorer(), tmp_path_factory.mktemp("cli") / "scorer.tonce"
    for negate in (False, True):
        batch = {"x": np.ones(2), "pair": (np.ones(2), np.ones(2))}
        scorer.scale.get_concrete_function(batch, 2.0, negate)
    to.save(scorer, path, signatures=scorer.score)
    return path
