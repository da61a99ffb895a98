"""The example traces once, saves, loads in a new process, and agrees with the closed form."""

import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "rbf_residual.py"


def test_rbf_residual():
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    assert "Traces: 1." in output
    errors = [float(row.split()[-1]) for row in output.split("largest error\n")[1].splitlines()]
    assert len(errors) == 5
    assert all(error < 1e-11 for error in errors)
