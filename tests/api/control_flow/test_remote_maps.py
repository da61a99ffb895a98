"""`map_fn` on an executor gives what the Python loop gives, and the draws of one machine."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.clusters import cluster_that_loses_a_worker

import traceonce as to

ROWS = np.random.default_rng(0).normal(size=(101, 3))


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def assert_as_the_loop(executor, rows=ROWS):
    weights, scale = np.arange(3.0), to.Variable(2.0)

    def halvings(pair):  # It is local, so no worker could import it.
        value, count = abs(pair["row"] @ weights), 0
        while value > 0.1:
            value, count = value / 2, count + 1
        return count + pair["at"], pair["row"] * scale

    places = np.arange(len(rows))
    counts, scaled = to.map_fn(halvings, {"row": rows, "at": places}, executor=executor)
    wanted = [halvings({"row": row, "at": at})[0] for at, row in enumerate(rows)]
    assert_array_equal(counts, wanted, strict=True)
    assert_allclose(scaled, rows * 2)


def assert_draws_as_on_one_machine(executor):
    def draws(executor):
        generator = to.random.Generator(5)
        noisy = to.map_fn(lambda row: row + generator.normal(size=3), ROWS, executor=executor)
        return noisy, generator.random(2)

    np.testing.assert_equal(draws(executor), draws(None))


@pytest.mark.parametrize("length", [1, 5, 101])
def test_threads(threads, length):
    assert_as_the_loop(threads, ROWS[:length])


def test_draws(threads):
    assert_draws_as_on_one_machine(threads)


def test_no_rows(threads):
    assert to.map_fn(np.sin, ROWS[:0], executor=threads).shape == (0, 3)


def test_progress(threads, capsys):
    to.map_fn(np.sum, ROWS, executor=threads, progress_bar=True)
    assert "101/101" in capsys.readouterr().err


def test_a_failure_in_a_chunk_is_raised(threads):
    table = np.arange(50.0)
    with pytest.raises(IndexError, match="50"):
        to.map_fn(lambda at: table[at], np.arange(51), executor=threads)


def test_results_of_unequal_size(threads):
    with pytest.raises(ValueError, match="shape"):
        to.map_fn(lambda row: row[row > 0], ROWS[:9], executor=threads)


def test_what_a_worker_could_not_bring_back_is_refused(threads):
    total = to.Variable(0.0)

    def writes(row):
        row[0] = 1
        return row

    for function in (writes, lambda row: total.assign_add(row[0])):
        with pytest.raises(to.TraceError):
            to.map_fn(function, ROWS.copy(), executor=threads)
    assert total.numpy() == 0


def test_refused_inside_a_trace(threads):
    with pytest.raises(to.TraceError, match="executor"):
        to.function(lambda rows: to.map_fn(np.sum, rows, executor=threads), strict=True)(ROWS)


def test_not_an_executor():
    with pytest.raises(TypeError, match="executor"):
        to.map_fn(np.sum, ROWS, executor=ThreadPoolExecutor)


@pytest.mark.slow
def test_spawned_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_as_the_loop(executor)
        assert_draws_as_on_one_machine(executor)


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    with cluster_that_loses_a_worker(tmp_path, after=3) as client:
        assert_draws_as_on_one_machine(client)
        assert_as_the_loop(client)
