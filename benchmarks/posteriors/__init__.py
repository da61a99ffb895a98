"""Seven reference posteriors from posteriordb, each written for three samplers."""

import importlib
import json
import os
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

NAMES = ("eight_schools", "kidiq", "ar5", "garch", "mixture", "gp_poisson", "hmm")
VARIABLE = "TRACEONCE_POSTERIORS"
MEAN_TOLERANCE, SPREAD_TOLERANCE = 0.15, 0.12


def load(name):
    """`data` and `reference` from NAME.json, in the folder that the environment names.

    The reference has a `mean` and an `sd` for names such as `beta[1]`, which count from 1.
    """
    contents = json.loads(Path(os.environ[VARIABLE], f"{name}.json").read_text())
    data = {key: np.array(x) if isinstance(x, list) else x for key, x in contents["data"].items()}
    return data, contents["reference"]


def columns(draws, reference):
    """The draws of each element that has a reference, as (chains, draws, elements)."""
    parts = (label.rstrip("]").partition("[") for label in reference)
    picked = [draws[name][..., int(at) - 1] if at else draws[name] for name, _, at in parts]
    return np.stack(picked, axis=-1)


def errors(columns, reference):
    """The worst error in a mean and in a standard deviation, in reference standard deviations."""
    means, spreads = (
        np.array([each[key] for each in reference.values()]) for key in ("mean", "sd")
    )
    found = columns.mean((0, 1)) - means, columns.std((0, 1)) - spreads
    return tuple(np.max(np.abs(each) / spreads) for each in found)


def measure(sampler, name, seeds):
    """A cell of the table."""
    from traceonce.prob._mcmc.diagnostics import ess_bulk

    warnings.simplefilter("ignore")
    data, reference = load(name)
    run = importlib.import_module(f"{__name__}.with_{sampler.lower()}").sampler(name, data)
    run(0)
    results = []
    for seed in range(1, seeds + 1):
        start = time.perf_counter()
        draws = run(seed)
        seconds = time.perf_counter() - start
        picked = columns(draws, reference)
        mean, spread = errors(picked, reference)
        is_right = mean < MEAN_TOLERANCE and spread < SPREAD_TOLERANCE
        results.append((ess_bulk(picked).min() / seconds, seconds, is_right))
    rates, times, verdicts = zip(*results, strict=True)
    misses = f", wrong in {verdicts.count(False)} of {seeds}" if not all(verdicts) else ""
    return f"{statistics.median(rates):,.0f} ({1000 * statistics.median(times):,.0f} ms{misses})"
