"""Recovers the rates of Robertson's stiff reactions from noisy measurements.

The model is SciPy's own call of `solve_ivp`. Its Jacobian by the rates comes from `to.jacobian`.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import traceonce as to

TRUE_RATES = np.array([0.04, 3e7, 1e4])
SCALES = np.array([[1.0], [3e4], [1.0]])  # The second species is never more than a trace.


def reactions(t, amounts, k1, k2, k3):
    a, b, c = amounts
    return [-k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2]


@to.function
def model(log_rates, times):
    rates = tuple(np.exp(log_rates))
    solution = solve_ivp(
        reactions, (0, times[-1]), [1, 0, 0], "Radau", times, args=rates, rtol=1e-6, atol=1e-10
    )
    return SCALES * solution.y


def residuals(log_rates, times, measured):
    return (model(log_rates, times) - measured).ravel()


def plot(guess, fitted, times, measured, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, fine = figure.subplots(), np.geomspace(times[0], times[-1], 300)
    before, after = model(guess, fine), model(fitted, fine)
    for row, label in enumerate(["A", "30,000 B", "C"]):
        axes.semilogx(times, measured[row], f"C{row}.")
        axes.semilogx(fine, before[row], f"C{row}:")
        axes.semilogx(fine, after[row], f"C{row}", label=label)
    axes.set(xlabel="time", ylabel="amount", title="The fit, from the first guess (dotted)")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, default="stiff_fit.png", help="where to save it")
    path = parser.parse_args().plot
    if not path.parent.is_dir():
        parser.error("--plot must be in a folder that exists")

    times = np.geomspace(1e-4, 1e6, 40)
    measured = model(np.log(TRUE_RATES), times) + np.random.default_rng(0).normal(0, 0.01, (3, 40))
    guess = np.log([0.2, 1e8, 2e3])
    fit = least_squares(residuals, guess, to.jacobian(residuals), args=(times, measured))
    for found, true in zip(np.exp(fit.x), TRUE_RATES, strict=True):
        print(f"fitted {found:.3g}, true {true:.3g}")
    try:
        plot(guess, fit.x, times, measured, path)
    except ImportError:
        print("The plot needs matplotlib: pip install 'traceonce[examples]'")
    else:
        print(f"The plot is in {path}")


if __name__ == "__main__":
    main()
