"""Fit the polynomials of the vector maths, and write them to `maths/coefficients.py`.

Run `python tools/fit_coefficients.py`. It prints each fit's worst error, before any rounding in
its evaluation, as a multiple of half the machine epsilon.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "src/traceonce/_backends/llvm/maths/coefficients.py"
NODES = 160
REWEIGHTINGS = 25
mp.dps = 100


class Fit(NamedTuple):
    """A polynomial P, such that `exact(v) = offset(v) + factor(v) * P(v)` on an interval."""

    name: str
    meaning: str
    terms: dict[int, int]
    """The number of coefficients for each width of float."""
    interval: tuple[float, float] | dict[int, tuple[float, float]]
    exact: Callable
    offset: Callable
    factor: Callable
    unit: Callable | None = None
    """What errors are relative to, if not the exact value."""


def odd(name, function, terms, limit):
    """The fit of an odd function whose slope at zero is one."""
    meaning = f"{name.lower()}(x) = x + x^3 P(x^2) for |x| <= {limit}"
    return Fit(name, meaning, terms, (0, limit**2), over_root(function), lambda z: 1, lambda z: z)


def over_root(function):
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


# fmt: off
FITS = [
    Fit("EXP", "exp(x) = 1 + x + x^2 P(x) for |x| <= log(2) / 2", {32: 5, 64: 10},
        (-0.3467, 0.3467), mp.exp, lambda x: 1 + x, lambda x: x * x),
    Fit("EXP2", "2^x = 1 + x P(x) for |x| <= 1/2", {32: 6, 64: 11},
        (-0.5, 0.5), lambda x: 2**x, lambda x: 1, lambda x: x),
    Fit("LOG1P", "log(1 + x) = x + x^2 P(x) for 1/sqrt(2) <= 1 + x <= sqrt(2)", {32: 8},
        (-0.2929, 0.4143), mp.log1p, lambda x: x, lambda x: x * x),
    Fit("LOG_RATIO", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2) for |s| <= 0.1716", {64: 7},
        (0, 0.1716**2), over_root(lambda s: 2 * mp.atanh(s)), lambda z: 2, lambda z: z),
    Fit("LOG_RATIO_TAIL", "The same logarithm = 2 s + 2/3 s^3 + s^5 P(s^2)", {32: 3, 64: 8},
        (0, 0.1716**2), over_root(lambda s: 2 * mp.atanh(s)), lambda z: 2 + 2 * z / 3,
        lambda z: z * z),
    odd("SIN", mp.sin, {32: 3, 64: 6}, 0.79),
    Fit("COS", "cos(x) = 1 + x^2 P(x^2) for |x| <= 0.79", {32: 4, 64: 7},
        (0, 0.79**2), lambda z: mp.cos(mp.sqrt(z)), lambda z: 1, lambda z: z),
    odd("ARCSIN", mp.asin, {32: 5, 64: 12}, 0.5),
    odd("ARCTAN", mp.atan, {32: 5, 64: 12}, 0.5),
    odd("TANH", mp.tanh, {32: 3, 64: 6}, 0.1734),
    Fit("ERF", "erf(x) = x + x P(x^2) for |x| <= 1", {32: 7, 64: 12},
        (0, 1), over_root(mp.erf), lambda z: 1, lambda z: 1),
    Fit("ERF_TAIL", "erf(1 + x) = 1 - exp(P(x)) from x = 0 until that rounds to 1", {32: 7, 64: 17},
        {32: (0, 3), 64: (0, 5)}, lambda x: mp.log(mp.erfc(1 + x)), lambda x: 0, lambda x: 1,
        unit=lambda x: 1 / mp.erfc(1 + x)),
    Fit("ERFC", "(1 + 2 x) exp(x^2) erfc(x) = 1 + (1 + t) P(t), where t = (x - 3) / (x + 3)",
        {32: 10, 64: 23}, {32: (-1, 0.55), 64: (-1, 0.81)}, scaled_erfc, lambda t: 1,
        lambda t: 1 + t),
]
# fmt: on


def least_squares(points, values, weights, powers):
    """The coefficients of `powers` that fit best. At this precision the normal equations do."""
    moments = [mp.fdot(weights, points**power) for power in range(2 * powers[-1] + 1)]
    matrix = mp.matrix([[moments[row + column] for column in powers] for row in powers])
    return list(mp.lu_solve(matrix, [mp.fdot(weights * values, points**row) for row in powers]))


def solve(fit, bits):
    """Return the rounded coefficients, lowest power first, and their worst relative error."""
    low, high = map(mpf, fit.interval[bits] if isinstance(fit.interval, dict) else fit.interval)
    angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
    points = np.array([low + (high - low) * (1 + mp.cos(angle)) / 2 for angle in angles])
    values = np.array([(fit.exact(v) - fit.offset(v)) / fit.factor(v) for v in points])
    scales = np.array([abs(fit.factor(v) / (fit.unit or fit.exact)(v)) for v in points])
    powers = range(fit.terms[bits])

    # Lawson's iteration: weighting each point by its error tends to the minimax fit.
    weights = scales**2
    for _ in range(REWEIGHTINGS):
        polynomial = least_squares(points, values, weights, powers)
        weights = weights * abs(np.polyval(polynomial[::-1], points) - values) * scales
        weights = weights / max(weights)

    # Round one coefficient at a time, so that the later ones make up for it.
    coefficients = []
    for power in powers:
        best = least_squares(points, values, weights, powers[power:])[0]
        coefficients.append(np.dtype(f"float{bits}").type(float(best)))
        values = values - points**power * mpf(float(coefficients[-1]))
    return coefficients, max(abs(values) * scales)


def main():
    lines = [
        '"""Polynomials by width of float, lowest power first. '
        'Written by tools/fit_coefficients.py."""',
        "",
        "# fmt: off",
    ]
    for fit in FITS:
        lines += ["", f"# {fit.meaning}", f"{fit.name} = {{"]
        for bits in fit.terms:
            coefficients, error = solve(fit, bits)
            print(
                f"{fit.name:15} float{bits} {float(error) * 2 / np.finfo(f'f{bits // 8}').eps:.4f}"
            )
            rows = [coefficients[start : start + 3] for start in range(0, len(coefficients), 3)]
            lines.append(f"    {bits}: [")
            lines += [f"        {', '.join(map(str, row))}," for row in rows]
            lines.append("    ],")
        lines.append("}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
