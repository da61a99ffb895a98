"""The example that recovers a conductivity."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_conductivity_is_recovered(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "poisson_inverse.py"
    output = subprocess.check_output([sys.executable, example], text=True, cwd=tmp_path)
    assert (tmp_path / "poisson.png").stat().st_size > 10_000
    assert float(re.search(r"Relative L2 error: ([^,]+)", output)[1]) < 0.1
