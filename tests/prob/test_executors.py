"""Chains in other threads and processes give the draws of a run without an executor."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support.clusters import cluster_that_loses_a_worker

from traceonce import prob

OPTIONS = {"draws": 200, "warmup": 300, "chains": 3, "seed": 0}


def model():
    """It is local, so no worker could import it. Its chains learn dense mass matrices."""

    @prob.JointDistribution
    def line(x):
        weights = yield prob.Normal(np.zeros(2), 10.0, name="weights")
        yield prob.Normal(weights[0] + weights[1] * x, 1.0, name="y")

    x = np.linspace(5, 6, 20)
    return line(x).pin(y=np.cos(x))


def assert_as_usual(executor, **options):
    spread = prob.sample_posterior(model(), executor=executor, **OPTIONS | options)
    usual = prob.sample_posterior(model(), **OPTIONS | options)
    np.testing.assert_equal((spread.draws, spread.stats), (usual.draws, usual.stats))


def test_threads(capsys):
    with ThreadPoolExecutor(3) as executor:
        assert_as_usual(executor, progress_bar=True)
    assert capsys.readouterr().err.count("1500/1500") >= 2


@pytest.mark.slow
def test_spawned_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_as_usual(executor)


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    with cluster_that_loses_a_worker(tmp_path) as client:
        assert_as_usual(client)
