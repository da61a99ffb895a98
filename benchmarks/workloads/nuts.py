"""A whole run of NUTS on a small model, where the sampler's own work is most of the cost."""

import warnings
from functools import partial

import numpy as np

from benchmarks.workload import FIRST_CALL, OURS, RELEASE, Faster, Workload
from benchmarks.workloads.joint import ERRORS

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


def posterior_means(data):
    """Of mu, tau and each school's effect. Given tau all are normal, so it is one integral."""
    angles = np.linspace(0, np.pi / 2, 4001)[1::2, None]
    tau = 5 * np.tan(angles)  # These have equal prior weights.
    precisions = 1 / (data["sigma"] ** 2 + tau**2)
    total = precisions.sum(1, keepdims=True) + 1 / 25
    mu = precisions @ data["y"][:, None] / total
    misfit = precisions @ data["y"] ** 2 - (total * mu**2)[:, 0]
    weights = np.exp(-misfit / 2) * np.sqrt(precisions.prod(1) / total[:, 0])
    theta = mu + tau**2 * precisions * (data["y"] - mu)
    return np.average(np.hstack([mu, tau, theta]), axis=0, weights=weights)


def means(draws, data):
    return np.hstack([np.mean(draws[name], (0, 1)) for name in ("mu", "tau", "theta")])


workload = partial(
    Workload,
    inputs=lambda: ({"J": 8, "y": EFFECTS, "sigma": ERRORS},),
    expected=posterior_means,
    answer=means,
    tolerance=0.08,
)
nuts = workload(
    "nuts",
    "Eight schools by NUTS: 4 chains of 1,000 warm-up transitions and 1,000 draws.",
    target=Faster(1.2, "stanli"),
)
first_run = workload(
    "nuts_first",
    "The first run of `nuts`, with a cold cache, so that the sampler and the model are compiled.",
    target=Faster(3, RELEASE),
    measure=FIRST_CALL,
)


@nuts.contender(OURS)
def _(data):
    from benchmarks.posteriors.with_traceonce import sampler

    warnings.simplefilter("ignore")  # Every sampler meets a divergence or two here.
    return partial(sampler("eight_schools", data), 0)


@first_run.contender(OURS)
def _(data):
    from benchmarks.posteriors.with_traceonce import sampler

    warnings.simplefilter("ignore")
    return lambda: sampler("eight_schools", data, is_reused=False)(0)


@nuts.contender("stanli")
def _(data):
    from benchmarks.posteriors.with_stanli import sampler

    return partial(sampler("eight_schools", data), 0)


@first_run.contender("stanli")
def _(data):
    from benchmarks.posteriors.with_stanli import sampler

    return lambda: sampler("eight_schools", data)(0)


@nuts.contender("NumPyro")
def _(data):
    from benchmarks.posteriors.with_numpyro import sampler

    return partial(sampler("eight_schools", data), 0)


@first_run.contender("NumPyro")
def _(data):
    from benchmarks.posteriors.with_numpyro import sampler

    return partial(sampler("eight_schools", data, is_reused=False), 0)
