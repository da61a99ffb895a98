"""Fits four regression models through one helper, compares them and plots their predictions.

The sampler is compiled once, so each model after the first costs only its own density.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

from traceonce import prob


def polynomial(x, degree):
    """A part of a model, which others include with `yield from`."""
    weights = yield prob.Normal(np.zeros(degree + 1), 5.0, name="weights")
    return (yield prob.Deterministic(x[:, None] ** np.arange(degree + 1) @ weights, name="mean"))


@prob.JointDistribution
def line(x):
    mean = yield from polynomial(x, 1)
    noise = yield prob.HalfNormal(2.0, name="noise")
    yield prob.Normal(mean, noise, name="y")


@prob.JointDistribution
def parabola(x):
    mean = yield from polynomial(x, 2)
    noise = yield prob.HalfNormal(2.0, name="noise")
    yield prob.Normal(mean, noise, name="y")


@prob.JointDistribution
def heavy_tails(x):
    mean = yield from polynomial(x, 2)
    noise = yield prob.HalfNormal(2.0, name="noise")
    freedom = yield prob.Gamma(2.0, 0.1, name="freedom")
    yield prob.StudentT(freedom, mean, noise, name="y")


@prob.JointDistribution
def growing_noise(x):
    mean = yield from polynomial(x, 2)
    log_noise = yield prob.Normal(np.zeros(2), 1.0, name="log_noise")
    yield prob.Normal(mean, np.exp(log_noise[0] + log_noise[1] * x), name="y")


MODELS = {
    "line": line,
    "parabola": parabola,
    "heavy tails": heavy_tails,
    "growing noise": growing_noise,
}


def fitted(name, model, x, y):
    """The fit. It prints the expected log density of new data by WAIC: higher is better."""
    start = time.perf_counter()
    fit = prob.sample_posterior(model(x).pin(y=y), seed=0)
    seconds = time.perf_counter() - start
    pointwise = fit.log_likelihood()["y"].reshape(-1, len(y))
    score = np.sum(logsumexp(pointwise, axis=0, b=1 / len(pointwise)) - pointwise.var(axis=0))
    r_hat = max(np.max(each) for each in fit.r_hat().values())
    print(f"{name:14} WAIC {score:7.1f}   R-hat {r_hat:.3f}   {seconds:.2f} s, with compiling")
    return fit


def plot(fits, x, y, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    for panel, (name, fit) in zip(panels, fits.items(), strict=True):
        bands = {"new data": fit.posterior_predictive(seed=1)["y"], "mean": fit.draws["mean"]}
        for label, draws in bands.items():
            low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
            panel.fill_between(x, low, high, alpha=0.4, label=f"90% for the {label}")
        panel.plot(x, y, "k.")
        panel.set(title=name, xlabel="x", ylabel="y")
    panel.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, default="regressions.png", help="where to save it")
    path = parser.parse_args().plot
    if not path.parent.is_dir():
        parser.error("--plot must be in a folder that exists")

    x = np.linspace(-2, 2, 120)
    y = np.random.default_rng(0).normal(1 + 0.5 * x + x**2, np.exp(0.7 * x - 0.5))
    fits = {name: fitted(name, model, x, y) for name, model in MODELS.items()}
    try:
        plot(fits, x, y, path)
    except ImportError:
        print("The plot needs matplotlib: pip install 'traceonce[examples]'")
    else:
        print(f"The plot is in {path}")


if __name__ == "__main__":
    main()
