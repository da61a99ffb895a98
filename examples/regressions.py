"""Fits four regression models to a CSV file, compares them, and checks and plots their predictions.

The default file is simulated: a parabola with growing noise, and a few outcomes left blank, which
the fits impute. It needs `pip install 'traceonce[examples]'`.
"""

import argparse
import csv
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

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


def read(path, x, y, decimal):
    """Two columns as numbers. The second may have blanks."""
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", decimal=decimal)
    if not isinstance(table.index, pd.RangeIndex):  # pandas has shifted the columns.
        raise ValueError("its rows have more fields than its first line has names")
    spellings = {x.lower(): x, y.lower(): y}
    table = table.rename(columns=lambda name: spellings.get(name.strip().lower(), name))
    if list(table).count(x) != 1 or list(table).count(y) != 1:
        raise ValueError(f"its first line must name the columns {x} and {y}, and has {list(table)}")
    try:
        table = table[[x, y]].replace(r"^\s*$", np.nan, regex=True).apply(pd.to_numeric)
    except ValueError as problem:
        raise ValueError(f"{problem}. If it has a decimal comma, give --decimal ,") from None
    table = table.dropna(how="all")
    if (is_bad := ~np.isfinite(table[x]) | np.isinf(table[y])).any():
        raise ValueError(f"row {is_bad.idxmax() + 1} has no {x}, or has an infinite value")
    if not (table.std() > 0).all():
        raise ValueError(f"{x} and {y} each need at least two different values")
    return table


def show_approximations(model):
    """They are quicker than sampling, and say how far to trust them."""
    print("The mode of the weights:", prob.find_map(model)["weights"].round(3), end="\n\n")
    for approximate in (prob.fit_laplace, prob.fit_variational):
        print(approximate(model, seed=0).summary(var_names=["weights"]), end="\n\n")


def plot_predictions(panel, fit, model, table):
    """Bands on a grid that reaches beyond the data, in the table's own units."""
    (x, y), centre, spread = table.columns, table.mean(), table.std()
    grid = np.linspace(table[x].min(), table[x].max() + 0.3 * spread[x], 100)
    new = fit.predict(model((grid - centre[x]) / spread[x]), seed=1)
    for name, label in (("y", "new data"), ("mean", "the mean")):
        low, high = centre[y] + spread[y] * np.quantile(new[name], [0.05, 0.95], axis=(0, 1))
        panel.fill_between(grid, low, high, alpha=0.4, label=f"90% for {label}")
    panel.plot(table[x], table[y], "k.")
    if "y_missing" in fit.draws:
        imputed = centre[y] + spread[y] * fit.draws["y_missing"].mean(axis=(0, 1))
        panel.plot(table[x][table[y].isna()], imputed, "rx", label="imputed")
    panel.set(xlabel=x, ylabel=y)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, nargs="?", default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--x", default="temperature", help="the predictor's column")
    parser.add_argument("--y", default="rate", help="the outcome's column")
    parser.add_argument("--decimal", default=".", choices=".,", help="the file's decimal mark")
    parser.add_argument("--plot", type=Path, default="regressions.png", help="where to save it")
    options = parser.parse_args()
    if not options.plot.parent.is_dir():
        parser.error("--plot must be in a folder that exists")
    try:
        table = read(options.data, options.x, options.y, options.decimal)
    except (OSError, ValueError, csv.Error) as problem:
        parser.error(f"cannot read {options.data}: {problem}")

    # The priors are for standardised columns.
    x, y = ((table - table.mean()) / table.std()).to_numpy().T
    pinned = {name: model(x).pin(y=np.ma.masked_invalid(y)) for name, model in MODELS.items()}
    fits = {name: prob.sample_posterior(model, seed=0) for name, model in pinned.items()}
    data = {name: fit.to_arviz(dims={"weights": ["power"]}) for name, fit in fits.items()}
    ranking = arviz.compare(data)
    print(ranking[["elpd_loo", "p_loo", "elpd_diff", "dse"]].round(1), end="\n\n")

    best = ranking.index[0]
    print(
        f"The best model is {best}.", fits[best].summary(var_names=["~mean"]), sep="\n", end="\n\n"
    )
    show_approximations(pinned[best])

    figure = Figure(figsize=(13, 7), layout="constrained")
    panels = figure.subplot_mosaic([[*list(MODELS)[:2], "check"], [*list(MODELS)[2:], "ranking"]])
    for name, fit in fits.items():
        plot_predictions(panels[name], fit, MODELS[name], table)
        panels[name].set_title(name)
    panels[best].legend()
    arviz.plot_ppc(data[best], num_pp_samples=50, random_seed=0, textsize=10, ax=panels["check"])
    panels["check"].set(title=f"data drawn from {best}", xlabel=f"standardised {options.y}")
    panels["ranking"].errorbar(ranking["elpd_diff"], ranking.index, xerr=ranking["dse"], fmt="o")
    panels["ranking"].set(title="leave-one-out", xlabel="expected log density lost")
    figure.savefig(options.plot)
    print(f"The plots are in {options.plot}")


if __name__ == "__main__":
    main()
