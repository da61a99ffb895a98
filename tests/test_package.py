"""The package as others get it: it installs, and runs the demo away from the checkout."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.slow


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT], cwd=folder, check=True
    )
    (built,) = folder.glob("traceonce-*-py3-none-any.whl")
    with zipfile.ZipFile(built) as archive:
        assert "traceonce/py.typed" in archive.namelist()
    return built


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_in_a_new_environment(source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    python, demo = (
        scripts / "python",
        shutil.copy(ROOT / "examples/rbf_residual.py", tmp_path),
    )
    subprocess.run([python, "-m", "pip", "install", "-q", source(tmp_path)], check=True)
    subprocess.run([python, demo], cwd=tmp_path, check=True)
    subprocess.run([scripts / "traceonce", "--help"], check=True)
