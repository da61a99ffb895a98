import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "regressions.py"


@pytest.mark.slow
def test_the_true_model_scores_best(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--plot", str(tmp_path / "fits.png")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    ranked = re.findall(r"^([a-z ]+?) +-\d+\.\d ", printed, re.MULTILINE)
    assert ranked == ["growing noise", "heavy tails", "parabola", "line"]
    assert "y_missing[4]" in printed and printed.count("show no problem") == 3
    assert (tmp_path / "fits.png").stat().st_size > 10_000


@pytest.mark.slow
def test_files_as_spreadsheets_save_them(tmp_path):
    read, path = runpy.run_path(str(EXAMPLE))["read"], tmp_path / "table.csv"
    path.write_bytes("\ufeffX; y\r\n1,5;2\r\n;\r\n2;\r\n3;4,25\r\n".encode())
    assert read(path, "x", "y", ",").fillna(0).to_numpy().tolist() == [[1.5, 2], [2, 0], [3, 4.25]]
    with pytest.raises(ValueError, match="--decimal"):
        read(path, "x", "y", ".")
