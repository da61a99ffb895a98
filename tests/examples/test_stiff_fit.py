"""The example that fits a stiff ODE."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "stiff_fit.py"


@pytest.mark.slow
def test_it_finds_the_rates(tmp_path):
    output = subprocess.check_output([sys.executable, SCRIPT], text=True, cwd=tmp_path)
    found = np.array(re.findall(r"fitted (\S+),", output), float)
    np.testing.assert_allclose(found, [0.04, 3e7, 1e4], rtol=0.05)
    assert (tmp_path / "stiff_fit.png").stat().st_size > 10_000
