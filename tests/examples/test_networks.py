"""The examples that train networks, at a small size."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import traceonce as to
from traceonce import nn

EXAMPLES = Path(__file__).parents[2] / "examples"


def burgers_error(folder, *options):
    command = [sys.executable, EXAMPLES / "burgers_pinn.py", *options]
    output = subprocess.check_output(command, text=True, cwd=folder)
    assert (folder / "burgers.png").stat().st_size > 10_000
    return float(re.search(r"Relative L2 error: (\S+)", output)[1])


def test_burgers_starts_to_learn(tmp_path):
    assert burgers_error(tmp_path, "--steps", "300") < 0.45  # The initial wave scores 0.59.


@pytest.mark.slow
def test_burgers_resolves_the_shock(tmp_path):
    assert burgers_error(tmp_path) < 0.03


def test_the_exact_solution_has_the_published_slope():
    """Basdevant et al. (1986) give -152.005 at x = 0, when pi t = 1.6037."""
    exact = runpy.run_path(EXAMPLES / "burgers_pinn.py")["exact"]
    assert exact(np.array(1e-7), np.array(1.6037 / np.pi)) / 1e-7 == pytest.approx(-152.005, 1e-4)


@pytest.fixture(scope="module")
def resnet50():
    return runpy.run_path(EXAMPLES / "resnet50.py")


def test_a_small_resnet_learns(resnet50):
    model = resnet50["ResNet"](classes=4, blocks=(2,), width=4, seed=0)
    step = resnet50["training_step"](model, nn.SGD(0.1, momentum=0.9))
    images = np.random.default_rng(0).standard_normal((4, 24, 24, 3), np.float32)
    losses = [step(images, np.arange(4)) for _ in range(30)]
    assert losses[-1] < losses[0] / 10 and step.trace_count == 1


@pytest.mark.slow
def test_the_size_of_resnet50(resnet50):
    model = resnet50["ResNet"]()
    to.function(model).get_concrete_function(to.TensorSpec((None, 224, 224, 3), np.float32))
    assert sum(each.size for each in model.trainable_variables) == 25_557_032
