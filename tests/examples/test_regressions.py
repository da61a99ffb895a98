import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "regressions.py"


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_true_model_scores_best(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--plot", str(tmp_path / "fits.png")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    scores = dict(re.findall(r"(.*?) +WAIC +(\S+)", capsys.readouterr().out))
    ranked = sorted(scores, key=lambda name: float(scores[name]))
    assert ranked == ["line", "parabola", "heavy tails", "growing noise"]
    assert (tmp_path / "fits.png").stat().st_size > 10_000
