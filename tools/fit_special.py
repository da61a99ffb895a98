"""Fit the polynomials of the special functions, and write their `coefficients.py`.

Run `python tools/fit_special.py [NAME ...]`: all of them take minutes. It prints each fit's worst
error, before any rounding in its evaluation, as a multiple of half the machine epsilon.
"""

import functools
import runpy
import sys
from fractions import Fraction
from pathlib import Path

from fit_coefficients import Fit, solve
from mpmath import mp

OUTPUT = Path(__file__).parents[1] / "src/traceonce/_scipy/special/ops/coefficients.py"
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def fit(name, meaning, terms, exact, interval=(-1, 1), unit=None):
    exact = functools.cache(mp.workdps(40)(exact))  # Bessel functions are slow at more digits.
    return Fit(name, meaning, {64: terms}, interval, exact, lambda v: 0, lambda v: 1, unit)


def of(change, function):
    """`function(x)`, as a function of the variable that `change` turns into x."""
    return lambda v: function(change(v))


def absolute(v):
    return 1


def stirling(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def inverse_erf(w):
    """The x for which -log(1 - erf(x)^2) is w."""
    tail = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    if w < 30:
        return mp.erfinv(1 - tail)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / tail), mp.sqrt(w))


def hankel(order, x):
    """P + iQ, the slowly varying part of J + iY."""
    phase = x - (2 * order + 1) * mp.pi / 4
    return (
        mp.mpc(mp.besselj(order, x), mp.bessely(order, x))
        * mp.expj(-phase)
        * mp.sqrt(mp.pi * x / 2)
    )


def bessel_fits(n):
    def over_x(function):
        return lambda x: function(x) / x**n

    def regular_y(x):
        return mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)

    def regular_k(x):
        return mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x

    def near(t):
        return mp.sqrt(8 * (t + 1))

    def far(t):
        return mp.sqrt(32 / (t + 1))

    times, pole = ("x ", " - 1 / x") if n else ("", "")
    # fmt: off
    return [
        fit(f"I{n}_NEAR", f"i{n}(x) = {times}P(x^2 / 64) for |x| <= 8", 15,
            of(lambda z: 8 * mp.sqrt(z), over_x(lambda x: mp.besseli(n, x))), (0, 1)),
        fit(f"I{n}_FAR", f"i{n}e(x) = P(16 / x - 1) / sqrt(x) for x >= 8", 25,
            of(lambda t: 16 / (t + 1), lambda x: mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x))),
        fit(f"K{n}_NEAR", f"k{n}(x) = {times}P(x^2) {'+' if n else '-'} log(x) i{n}(x)"
            f"{pole.replace('-', '+')} for x <= 2", 10,
            of(mp.sqrt, over_x(regular_k)), (0, 4), absolute),
        fit(f"K{n}_FAR", f"k{n}e(x) = P(4 / x - 1) / sqrt(x) for x >= 2", 24,
            of(lambda t: 4 / (t + 1), lambda x: mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x))),
        fit(f"J{n}_NEAR", f"j{n}(x) = {times}P(x^2) for |x| <= 4", 13,
            of(mp.sqrt, over_x(lambda x: mp.besselj(n, x))), (0, 16), absolute),
        fit(f"Y{n}_NEAR", f"y{n}(x) = {times}P(x^2 / 8 - 1) + 2 / pi (log(x) j{n}(x){pole}) "
            "for x <= 4", 13, of(near, over_x(regular_y)), unit=absolute),
        fit(f"HANKEL{n}_REAL", f"Hankel's P of order {n} = P(32 / x^2 - 1) for x >= 4", 22,
            of(far, lambda x: hankel(n, x).real)),
        fit(f"HANKEL{n}_IMAGINARY", f"Hankel's Q of order {n} = P(32 / x^2 - 1) / x for x >= 4", 22,
            of(far, lambda x: x * hankel(n, x).imag), unit=absolute),
    ]
    # fmt: on


# fmt: off
FITS = [
    fit("SINPI", "sin(pi t) = t P(t^2) for |t| <= 1/2", 9,
        of(mp.sqrt, lambda t: mp.sinpi(t) / t), (0, 0.25)),
    fit("LOG_GAMMA", "log(gamma(2 + t)) = t P(t) for |t| <= 1/2", 19,
        lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.5)),
    fit("STIRLING", "The error of Stirling's formula for log(gamma(x)) = P(1 / x^2) / x for x >= 7",
        7, of(lambda z: 1 / mp.sqrt(z), lambda x: x * stirling(x)), (0, 1 / 49)),
    fit("DIGAMMA", "digamma(x) = (x - root) P(x - 3/2) for 1 <= x <= 2", 22,
        of(lambda t: t + 1.5, lambda x: mp.digamma(x) / (x - DIGAMMA_ROOT)), (-0.5, 0.5)),
    fit("DIGAMMA_FAR", "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2 for x >= 8", 7,
        of(lambda z: 1 / mp.sqrt(z), lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x))),
        (0, 1 / 64)),
    fit("ATANH", "atanh(s) = s + s^3 P(s^2) for |s| <= 1/3", 11,
        of(mp.sqrt, lambda s: (mp.atanh(s) - s) / s**3), (0, 1 / 9)),
    fit("ERFCX", "(1/2 + x) erfcx(x) = P((x - 3) / (x + 3)) for x >= 0", 26,
        of(lambda t: 3 * (1 + t) / (1 - t), lambda x: (0.5 + x) * mp.exp(x * x) * mp.erfc(x))),
    fit("ERFINV", "erfinv(x) = x P(w - 3) for w = -log(1 - x^2) <= 6", 24,
        of(lambda t: t + 3, lambda w: inverse_erf(w) / mp.sqrt(-mp.expm1(-w))), (-3, 3)),
    fit("ERFINV_TAIL", "erfinv(x) = sqrt(w) P(w^(-1/4) - 1/2) for 6 <= w <= 36", 25,
        of(lambda t: (t + 0.5) ** -4, lambda w: inverse_erf(w) / mp.sqrt(w)), (-0.092, 0.139)),
    fit("ERFINV_FAR", "erfinv(x) = sqrt(w) P(w^(-1/4) - 5/16) for 36 <= w <= 745", 17,
        of(lambda t: (t + 5 / 16) ** -4, lambda w: inverse_erf(w) / mp.sqrt(w)), (-0.122, 0.096)),
    *bessel_fits(0),
    *bessel_fits(1),
]
# fmt: on


def temme(orders=6, terms=15):
    """The Taylor series of the c_k(eta) in DLMF 8.12, exactly."""
    count = terms + 2 * orders
    # m = lambda - 1 solves m m' = eta (1 + m).
    m = [Fraction(0), Fraction(1)]
    for n in range(2, count + 2):
        known = sum(j * m[j] * m[n + 1 - j] for j in range(2, n))
        m.append((m[n - 1] - known) / (n + 1))
    eta_over_m = [Fraction(1)]
    for n in range(1, count + 1):
        eta_over_m.append(-sum(m[j + 1] * eta_over_m[n - j] for j in range(1, n + 1)))
    rows = [first := eta_over_m[1:]]
    while len(rows) < orders:
        last = rows[-1]
        rows.append([(n + 2) * last[n + 2] - last[1] * first[n] for n in range(len(last) - 2)])
    return [row[: terms - 2 * order] for order, row in enumerate(rows)]


def listed(numbers, indent="    "):
    rows = (numbers[start : start + 3] for start in range(0, len(numbers), 3))
    return [f"{indent}{', '.join(repr(float(each)) for each in row)}," for row in rows]


def main(*names):
    kept = runpy.run_path(str(OUTPUT)) if names else {}
    lines = [
        '"""Polynomials, lowest power first. Written by tools/fit_special.py."""',
        "",
        "# fmt: off",
    ]
    for each in FITS:
        coefficients = kept.get(each.name)
        if coefficients is None or each.name in names:
            coefficients, error = solve(each, 64)
            print(f"{each.name:20} {float(error) * 2**53:.4f}", flush=True)
        lines += ["", f"# {each.meaning}", f"{each.name} = [", *listed(coefficients), "]"]
    high = float(DIGAMMA_ROOT - 1)
    lines += ["", "# The root of digamma is 1 plus both of these"]
    lines += [f"DIGAMMA_ROOT = ({high!r}, {float(DIGAMMA_ROOT - 1 - high)!r})"]
    lines += ["", "# B(2k) / (2k)!, from k = 1", "BERNOULLI = ["]
    lines += [*listed([mp.bernoulli(2 * k) / mp.factorial(2 * k) for k in range(1, 11)]), "]"]
    lines += ["", "# The c_k(eta) of Temme's expansion of gammainc, for |eta| <= 0.31", "TEMME = ["]
    for row in temme():
        lines += ["    [", *listed(row, " " * 8), "    ],"]
    OUTPUT.write_text("\n".join([*lines, "]", ""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
