"""Runs a sampler in a process that can be stopped at a time limit."""

import importlib
import multiprocessing
import time
import warnings

from benchmarks.posteriors import accuracy, catalogue

CHAINS, DRAWS = 4, 1000
_COMPILE_LIMIT = 300


def _serve(connection, sampler, name):
    warnings.simplefilter("ignore")
    module = importlib.import_module(f"benchmarks.posteriors.with_{sampler.lower()}")
    run = module.sampler(name, catalogue.data(name), chains=CHAINS, draws=DRAWS)
    connection.send(None)
    while True:
        seed, start = connection.recv(), time.perf_counter()
        draws = run(seed)
        connection.send((time.perf_counter() - start, accuracy.labelled(draws)))


class Worker:
    """One sampler on one posterior, in a process of its own, which starts to compile at once."""

    def __init__(self, sampler, name):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, sampler, name), daemon=True)
        self._process.start()
        theirs.close()
        self._problem = None

    def _receive(self, limit):
        try:
            if self._connection.poll(limit):
                return self._connection.recv()
            self._problem = over(limit)
        except (EOFError, ConnectionError):
            self._problem = "failed"
        self._stop()
        return None

    def _stop(self):
        self._process.kill()
        self._process.join()

    def wait_until_compiled(self):
        self._receive(_COMPILE_LIMIT)

    def run(self, seed, limit):
        """The seconds and the draws, or None."""
        if self._problem:
            return None
        self._connection.send(seed)
        return self._receive(limit)

    def runs(self, seeds, limit):
        """The runs that finish, or else a few words on why there are none."""
        found = [run for seed in seeds if (run := self.run(seed, limit))]
        self._stop()
        return found or self._problem


def over(limit):
    return f"over {limit:g} s"
