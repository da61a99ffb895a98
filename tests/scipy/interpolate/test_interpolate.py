"""Interpolators agree with `scipy.interpolate`, whether built inside a function or captured."""

import numpy as np
import pytest
from scipy import interpolate as si
from support.call_tables import agreement_test, call, derivative_test, normal
from support.oracle import agree, agree_on

import traceonce as to

X = np.cumsum(0.5 + abs(normal(7))) - 1
Y, ROWS = normal(7), normal(2, 7, 3)
CLOSED = np.append(Y[:-1], Y[0])
AROUND = np.concatenate([np.linspace(X[0] - 2, X[-1] + 2, 9), X[[0, 3, -1]], [np.nan]])
WITHIN = np.linspace(X[0] + 0.1, X[-1] - 0.1, 6)
KNOTS = np.pad(X, 2, "edge")
TABLE, OTHER = normal(7, 6), np.linspace(3, -1, 6)
PAIRS = np.stack([AROUND, np.linspace(-1.5, 3.2, AROUND.size)], 1)


def built(make, x=X, y=Y, at=AROUND, **options):
    """A row that builds an interpolator and calls it, all on traced arrays."""

    def evaluate(x, y, at, **options):
        return make(x, y, **options)(at)

    evaluate.__name__ = make.__name__
    return call(evaluate, x, y, at, **options)


def calculus(spline, at):
    """What splines of both kinds can do."""
    slopes = spline(at, 1), spline.derivative(2)(at), spline(at, nu=4), spline(at, 0, False)
    return slopes, spline.antiderivative(2)(at), spline.integrate(at[7], at[0]), spline.c


def on_grid(x, other, table, at, **options):
    return si.RegularGridInterpolator((x, other), table, **options)(at)


test_cubics = agreement_test(
    [
        built(si.CubicSpline),
        built(si.CubicSpline, y=ROWS, at=WITHIN.reshape(2, 3), axis=1, bc_type="natural"),
        built(si.CubicSpline, at=np.float64(1), bc_type=("clamped", (2, 1j))),
        built(si.CubicSpline, bc_type=((2, 0.5), (1, -1)), extrapolate=False),
        built(si.CubicSpline, y=CLOSED, bc_type="periodic"),
        built(si.CubicSpline, x=np.arange(7), y=np.float32(Y), at=np.arange(3)),
        built(si.PchipInterpolator, y=np.round(ROWS), axis=-2),
        call(lambda x, y, at: si.CubicHermiteSpline(x, y, y * y)(at), X, Y, AROUND),
        call(lambda x, y, at: calculus(si.CubicSpline(x, y), at), X, Y, AROUND),
        call(lambda y, at: calculus(si.CubicSpline(X, y, 0, "periodic"), at), CLOSED, AROUND),
        call(lambda c, x, at: calculus(si.PPoly(np.stack([c, c]), x), at), Y[1:], -X, -AROUND),
    ]
)
test_bsplines = agreement_test(
    [
        *(built(si.make_interp_spline, k=k) for k in (0, 1, 2, 5)),
        *(built(si.make_interp_spline, y=CLOSED, k=k, bc_type="periodic") for k in (2, 3)),
        built(si.make_interp_spline, y=ROWS, axis=1, bc_type="natural"),
        built(si.make_interp_spline, y=Y * 1j, k=2, bc_type=(None, [(1, 0.5)])),
        built(si.make_interp_spline, k=2, t=np.pad(np.linspace(X[0], X[-1], 6), 2, "edge")),
        call(lambda x, y, at: calculus(si.make_interp_spline(x, y), at), X, Y, AROUND),
        call(lambda t, c, at: calculus(si.BSpline(t, c, 3, "periodic"), at), KNOTS, Y, AROUND),
        call(
            lambda t, c, at: si.BSpline(t, c, 2, False).integrate(at[0], 2),
            KNOTS,
            normal(9),
            AROUND,
        ),
        call(lambda t, c, at: [si.splev(at, (t, c, 3), 0, e) for e in (0, 1, 3)], KNOTS, Y, AROUND),
        call(lambda c, at: si.splev(at[2], (KNOTS, [c, -c], 3), der=2), Y, AROUND),
        call(lambda y, at: si.splev(at, si.make_interp_spline(X, y), 1), Y, AROUND),
    ],
    atol=1e-9,
)
test_interp1d = agreement_test(
    [
        *(
            built(si.interp1d, X[::-1], kind=kind, fill_value="extrapolate")
            for kind in ("linear", "nearest", "nearest-up", "previous", "next", "zero", "cubic")
        ),
        built(si.interp1d, at=WITHIN),
        built(si.interp1d, np.arange(7), at=np.arange(12) / 2, kind="nearest"),
        built(si.interp1d, y=ROWS, axis=1, bounds_error=False, fill_value=(Y[:3], 9)),
        built(si.interp1d, *map(np.float32, (X, Y, WITHIN)), assume_sorted=True),
        built(si.interp1d, y=np.where(Y > 0, np.nan, Y), at=np.float64(1), kind=2),
    ]
)
test_grids = agreement_test(
    [
        call(on_grid, X, OTHER, TABLE, PAIRS, bounds_error=False),
        call(on_grid, X, OTHER, np.float32(TABLE), PAIRS, bounds_error=False, fill_value=None),
        call(on_grid, X, OTHER, normal(7, 6, 2), PAIRS, bounds_error=False, method="nearest"),
        call(on_grid, X, OTHER[:1], TABLE[:, :1], PAIRS, bounds_error=False, fill_value=None),
        call(lambda v, at: si.interpn((X, OTHER), v, (at[:, None], OTHER)), TABLE, WITHIN),
        call(lambda v, at: si.interpn((X, OTHER), v, (at[0], 0.5)), TABLE, WITHIN),
        call(lambda v, at: si.interpn([X], v, at), Y, WITHIN),
    ]
)
test_splines_on_grids = agreement_test(  # SciPy solves for these by iteration.
    [
        call(on_grid, X, OTHER, TABLE, PAIRS, bounds_error=False, fill_value=3, method="cubic"),
        call(lambda v, at: si.RegularGridInterpolator([X], v)(at, "slinear", nu=[1]), Y, WITHIN),
    ],
    atol=1e-4,
)
CAPTURED = {
    "cubic": si.CubicSpline(X, ROWS, axis=1),
    "akima": si.Akima1DInterpolator(X, Y),
    "bspline": si.make_interp_spline(X, Y),
    "fitpack": si.UnivariateSpline(X, Y, s=0.1, ext="const"),
    "linear": si.interp1d(X, Y, bounds_error=False),
    "previous": si.interp1d(X, Y, "previous", fill_value="extrapolate"),
    "quadratic": si.interp1d(X, ROWS, 2, axis=1, fill_value="extrapolate"),
    "grid": si.RegularGridInterpolator([X[::-1]], Y, bounds_error=False),
    "smooth_grid": si.RegularGridInterpolator([X], Y, "cubic", False, None),
}
test_captured = agreement_test(
    [
        *(call(lambda at, name: CAPTURED[name](at), AROUND, name=name) for name in CAPTURED),
        call(lambda at: calculus(CAPTURED["cubic"], at), AROUND),
        call(lambda at: calculus(CAPTURED["bspline"], at), AROUND),
        call(lambda at: si.splev(at, CAPTURED["bspline"]), AROUND),
        call(lambda at: si.splev(at, si.splrep(X, Y)), AROUND),
        call(lambda at: at[0] + si.CubicSpline(np.arange(7.0), Y).roots(), AROUND),
    ]
)
test_errors = agreement_test(
    [
        built(si.CubicSpline, X[::-1]),
        built(si.CubicSpline, y=Y[1:]),
        built(si.CubicSpline, X[:1], Y[:1]),
        built(si.CubicSpline, y=Y * np.inf),
        built(si.CubicSpline, bc_type="periodic"),
        built(si.CubicSpline, bc_type=("periodic", "natural")),
        built(si.PchipInterpolator, np.round(X / 3)),
        built(si.make_interp_spline, X[:3], Y[:3]),
        built(si.make_interp_spline, bc_type=("natural", None)),
        built(si.make_interp_spline, X[::-1]),
        built(si.BSpline, KNOTS, Y[1:], k=3),
        built(si.interp1d),
        call(lambda at: si.splev(at, (KNOTS, Y, 3), ext=2), AROUND),
        call(on_grid, X, OTHER, TABLE, PAIRS),
        call(on_grid, X, Y[1:], TABLE, PAIRS, bounds_error=False),
        call(on_grid, X, OTHER, TABLE.T, PAIRS, bounds_error=False),
    ],
    raises=ValueError,
)
test_derivatives = derivative_test(
    [
        built(si.CubicSpline, at=WITHIN),
        call(lambda x, y: si.CubicSpline(x, np.append(y, y[0]), 0, "periodic")(20.0), X, Y[1:]),
        built(si.PchipInterpolator, at=WITHIN),
        built(si.make_interp_spline, at=WITHIN, k=2),
        built(si.interp1d, at=WITHIN),
        call(on_grid, X, OTHER, TABLE, PAIRS[:9], bounds_error=False, fill_value=None),
    ]
)


@pytest.mark.parametrize(
    "bc_type",
    [
        "not-a-knot",
        "periodic",
        pytest.param(("not-a-knot", "natural"), marks=pytest.mark.slow),
        pytest.param(("clamped", "not-a-knot"), marks=pytest.mark.slow),
    ],
)
def test_a_cubic_spline_through_few_points(bc_type):
    def evaluate(x, y):
        return si.CubicSpline(x, y, bc_type=bc_type)(AROUND), si.PchipInterpolator(x, y)(AROUND)

    ends = Y[0] if bc_type == "periodic" else 0.3
    calls = [(X[:n], np.append(Y[: n - 1], ends)) for n in (2, 3, 4)]
    agree_on(evaluate, calls, modes=["interpreted"], open_sizes=True)
    agree(evaluate, *calls[0], modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_a_periodic_bspline_through_any_number_of_points(k):
    def evaluate(x, y):
        return si.make_interp_spline(x, y, k, bc_type="periodic")(AROUND)

    xs = [np.cumsum(0.5 + abs(normal(n))) for n in (2, 3, 4, 6, 200)]
    calls = [(x, np.append(np.sin(x[:-1]), np.sin(x[0]))) for x in xs]
    agree_on(evaluate, calls, modes=["interpreted"], open_sizes=True, atol=1e-9)


def test_a_change_to_a_captured_object_is_seen():
    spline, table = si.CubicSpline(X, Y), si.interp1d(X, Y.copy(), bounds_error=False)

    def plain(at):
        return spline(at), table(at)

    traced = to.function(plain, strict=True, jit_compile=False)
    for change in (
        lambda: None,
        lambda: spline.c.fill(2),
        lambda: setattr(spline, "extrapolate", False),
        lambda: setattr(table, "fill_value", 4.0),
    ):
        change()
        np.testing.assert_allclose(traced(AROUND), plain(AROUND))


def test_objects_as_arguments():
    traced = to.function(lambda spline, at: spline(at), strict=True, jit_compile=False)
    for spline in (si.CubicSpline(X, Y), si.CubicSpline(X, -Y), CAPTURED["bspline"]):
        np.testing.assert_allclose(traced(spline, WITHIN), spline(WITHIN))


def test_a_traced_spline_is_an_instance_of_scipys_class():
    def classify(y):
        spline = si.CubicSpline(X, y)
        return isinstance(spline, si.PPoly), type(spline) is si.CubicSpline, hasattr(spline, "t")

    agree(classify, Y, modes=["interpreted"])


class Doubled(si.CubicSpline):
    def _evaluate(self, x, nu, extrapolate, out):
        super()._evaluate(2 * x, nu, extrapolate, out)


BERNSTEIN, DOUBLED = si.BPoly(ROWS[0, :6].T, X), Doubled(X, Y)


def changed_in_a_branch(y):
    spline = si.CubicSpline(X, y)
    if y[0] > 5:
        spline.extrapolate = False
    return spline(AROUND)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: BERNSTEIN(y),
        lambda y: DOUBLED(y),
        lambda y: si.CubicSpline(X, y).roots(),
        lambda y: si.RegularGridInterpolator([X], y, "pchip")(WITHIN),
        changed_in_a_branch,
    ],
)
def test_what_has_no_rule_falls_back(function):
    with pytest.warns(to.FallbackWarning):
        np.testing.assert_allclose(to.function(function, jit_compile=False)(Y), function(Y))


def test_a_returned_spline_is_scipys_own():
    with pytest.warns(to.FallbackWarning):
        spline = to.function(lambda y: si.CubicSpline(X, y), jit_compile=False)(Y)
    assert type(spline) is si.CubicSpline


def test_a_spline_in_a_loop_under_a_map_is_saved(tmp_path):
    def descend(y):
        spline, at = si.CubicSpline(X, y), y[0]
        while abs(spline(at, 1)) > 1e-3 and at < X[-1]:
            at = at + 0.25
        return spline(at)

    mapped = to.function(lambda rows: to.vectorized_map(descend, rows), strict=True)
    rows = normal(3, 7)
    np.testing.assert_allclose(mapped(rows), [descend(y) for y in rows])
    to.save(mapped, tmp_path / "descend.tonce")
    np.testing.assert_allclose(to.load(tmp_path / "descend.tonce")(rows), mapped(rows))
