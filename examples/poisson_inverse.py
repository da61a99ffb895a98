"""Recovers the conductivity of a plate from its temperatures, by gradients through `spsolve`.

The forward model is plain SciPy. Its gradient by every cell's conductivity costs one more pair of
triangular solves, since the adjoint reuses the factorisation.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.sparse.linalg import spsolve

import traceonce as to

SIDE, NOISE, ROUGHNESS = 32, 0.003, 0.07
Y, X = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]

# The change across each edge between cells. Beyond the border the temperature is 0.
_along = sp.eye_array(SIDE + 1, SIDE) - sp.eye_array(SIDE + 1, SIDE, k=-1)
D = sp.vstack([sp.kron(_along, sp.eye_array(SIDE)), sp.kron(sp.eye_array(SIDE), _along)]).tocsr()
TO_EDGES = sp.diags_array(1 / abs(D).sum(axis=1)) @ abs(D)


def bump(x, y, width):
    return np.exp(-((X - x) ** 2 + (Y - y) ** 2) / width**2).ravel()


HEATERS = np.stack([bump(x, y, 0.1) for x in (0.2, 0.5, 0.8) for y in (0.2, 0.5, 0.8)], axis=1)


def temperatures(log_conductivity):
    """Solve -div(k grad u) = f, for each heater in turn."""
    k = TO_EDGES @ np.exp(log_conductivity)
    return spsolve(D.T @ sp.diags_array(k) @ D, HEATERS)


@to.function
@to.value_and_grad
def misfit(log_conductivity, measured):
    residuals = (temperatures(log_conductivity) - measured) / NOISE
    return (np.sum(residuals**2) + np.sum((D @ log_conductivity / ROUGHNESS) ** 2)) / 2


def plot(truth, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, field, title in zip(
        figure.subplots(1, 2), (truth, found), ("True", "Recovered"), strict=True
    ):
        image = axes.pcolormesh(X, Y, field.reshape(X.shape), cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set(title=title, aspect="equal")
    figure.colorbar(image, label="log conductivity")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, default="poisson.png", help="where to save the figure")
    options = parser.parse_args()
    if not options.plot.parent.is_dir():
        parser.error("--plot must be in a folder that exists")

    truth = bump(0.3, 0.65, 0.15) - bump(0.7, 0.35, 0.15)
    measured = temperatures(truth) + np.random.default_rng(0).normal(0, NOISE, HEATERS.shape)
    guess, limits = np.zeros(SIDE**2), {"maxiter": 150}
    fit = minimize(misfit, guess, (measured,), "L-BFGS-B", jac=True, options=limits)
    error = np.linalg.norm(fit.x - truth) / np.linalg.norm(truth)
    print(f"Relative L2 error: {error:.2e}, after {fit.nfev} gradients")
    try:
        plot(truth, fit.x, options.plot)
    except ImportError:
        print("The plot needs matplotlib: pip install 'traceonce[examples]'")
    else:
        print(f"The plot is in {options.plot}")


if __name__ == "__main__":
    main()
