"""The functions that run through SciPy's own code: values against SciPy, slopes against mpmath."""

import json
import zipfile

import numpy as np
import pytest
import scipy.special as sp
from mpmath import mp
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same

import traceonce as to
from traceonce._io.tonce.container import MANIFEST
from traceonce._ir.ops.scipy_ufuncs import SciPyUfunc
from traceonce._scipy.special.functions import _UFUNCS

X = np.array([0.3, 1.7, 4.0])
Z = X + np.array([0.5j, -0.2j, 1j])
N = np.array([[0], [1], [4]])
SIGNED = np.array([-2.5, 0, 0.4, np.nan])
UFUNCS = sorted(name for name in sp.__all__ if isinstance(getattr(sp, name), np.ufunc))

CALLS = {
    "broadcasting": (lambda x: (sp.jv(N, x), sp.kv(x[:1], x), sp.struve(x[0], 2)), X),
    "several results": (lambda x: (sp.airy(x), sp.ellipj(x, 0.3), sp.kelvin(x[0])), X),
    "single precision": (lambda x: (sp.iv(0.5, x), sp.hankel1(N, x), sp.sici(x)), X.astype("f")),
    "integers": (lambda n: (sp.yn(n, 2.0), sp.eval_hermite(n, 0.5), sp.expi(n)), N),
    "floats for integers": (lambda x: sp.kn(x // 1, x), X),
    "complex": (lambda z: (sp.gamma(z), sp.digamma(z), sp.erf(z), sp.zeta(z), sp.wofz(z)), Z),
    "out": (lambda x: (sp.dawsn(x, out=x, where=x > 1), sp.yv.outer(x, x)), X),
    "lambertw": (lambda x: (sp.lambertw(x), sp.lambertw(-x / 9, N - 1), sp.lambertw(x[0])), X),
    "jvp": (lambda x: [f(N, x, 2) for f in (sp.jvp, sp.yvp, sp.ivp, sp.h1vp, sp.h2vp)], X),
    "kvp": (lambda x: [sp.kvp(0.5, x, n) for n in (0, 1)], X.astype("f")),
    "spherical j and y": (
        lambda x: [f(N, x, d) for f in (sp.spherical_jn, sp.spherical_yn) for d in (False, True)],
        SIGNED,
    ),
    "spherical i and k": (
        lambda x: [f(N, x, d) for f in (sp.spherical_in, sp.spherical_kn) for d in (False, True)],
        SIGNED.astype("f"),
    ),
    "spherical scalars": (lambda x: (sp.spherical_jn(1, x), sp.spherical_kn(2, x + 1j)), 1.5),
    "harmonics": (lambda x: (sp.sph_harm_y(N, 1, x, 0.3), sp.sph_harm_y(2, 1, x[0], x[1])), X),
    "legendre": (
        lambda x: (
            sp.legendre_p(N, x),
            sp.sph_legendre_p(N, 1, x),
            sp.assoc_legendre_p(3, 1, x[0]),
        ),
        X / 5,
    ),
    "assoc_laguerre": (lambda x: sp.assoc_laguerre(x, 3, 0.5), X),
}


@pytest.mark.parametrize(
    "modes", [["interpreted"], pytest.param(["compiled"], marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", CALLS)
def test_calls(name, modes):
    agree(*CALLS[name], modes=modes)


def test_every_ufunc_has_a_rule():
    supported = to.supported()
    assert [name for name in UFUNCS if getattr(sp, name) not in supported] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:floating point number trunc")
@pytest.mark.parametrize("first", range(8))
def test_every_loop_compiled(first):
    columns = {"i": [1, 2, 3], "f": [0.25, 0.5, 0.75], "c": [0.5 + 1j, 2, 3 - 1j]}
    calls = [
        (ufunc, [np.array(columns[np.dtype(code).kind], code) for code in loop[: ufunc.nin]])
        for ufunc in (getattr(sp, name) for name in UFUNCS[first::8] if name not in _UFUNCS)
        for loop in ufunc.types
        if "g" not in loop
    ]
    ufuncs, arguments = zip(*calls, strict=True)

    def everything(arguments):
        return [ufunc(*each) for ufunc, each in zip(ufuncs, arguments, strict=True)]

    agree(everything, arguments, modes=["compiled"])


def test_no_python_runs_between(monkeypatch):
    monkeypatch.setattr(SciPyUfunc, "evaluate", None)
    calls = [(np.linspace(0.1, 30, size),) for size in (0, 1, 5001)]

    def fn(x):
        return sp.jv(2.5, x), sp.airy(x), sp.yn(3, x), sp.sph_harm_y(2, 1, x, x)

    agree_on(fn, calls, open_sizes=True, modes=["compiled"])


def test_in_a_loop_in_a_map():
    def settle(x):
        while x > 0.5:
            x = sp.kv(0.5, x) + sp.sici(x)[0] / 9
        return x

    x = np.linspace(0, 3, 40)
    assert_same(to.vectorized_map(settle, x), np.array([settle(each) for each in x]))
    slopes = to.vectorized_map(to.grad(lambda x: sp.jv(N, x).sum() + sp.airy(x)[0]), x)
    assert_same(slopes, sp.jvp(N, x).sum(0) + sp.airy(x)[1])


def test_a_constant_table_is_made_once():
    fn = to.function(lambda x: x * sp.jv(1.5, np.arange(3.0)))
    assert "jv" not in str(fn.get_concrete_function(X).graph)
    assert_same(fn(X), X * sp.jv(1.5, np.arange(3.0)))


def test_an_error_that_scipy_leaves_behind_is_raised():
    fn = to.function(lambda x: sp.ellipk(x), strict=True)
    with sp.errstate(all="raise"), pytest.raises(sp.SpecialFunctionError):
        fn(np.array([2.0]))
    assert_same(fn(X / 5), sp.ellipk(X / 5))


def spherical(bessel):
    return lambda x: mp.sqrt(mp.pi / 2) * bessel(2.5, x) / mp.sqrt(x)


def dawson(x):
    return mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)


def voigt(x, sigma, gamma):
    z = (x + 1j * gamma) / (sigma * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))


# The points include the seams between formulas, and where the closed forms are 0 / 0.
SLOPES = {
    "jv": (lambda x: sp.jv(2, x), lambda x: mp.besselj(2, x), [0, -3, 40]),
    "jv of a fraction": (lambda x: sp.jve(0.3, x), lambda x: mp.besselj(0.3, x), [0.01, 9]),
    "yv": (lambda x: sp.yve(-1.2, x), lambda x: mp.bessely(-1.2, x), [0.1, 9]),
    "yn": (lambda x: sp.yn(1, x), lambda x: mp.bessely(1, x), [2]),
    "iv": (lambda x: sp.iv(1, x), lambda x: mp.besseli(1, x), [0, -2, 30]),
    "ive": (lambda x: sp.ive(2, x), lambda x: mp.besseli(2, x) * mp.exp(-abs(x)), [-1, 20]),
    "kve": (lambda x: sp.kve(0.7, x), lambda x: mp.besselk(0.7, x) * mp.exp(x), [0.1, 20]),
    "kn": (lambda x: sp.kn(2, x), lambda x: mp.besselk(2, x), [1]),
    "jvp": (lambda x: sp.jvp(1, x, 2), lambda x: mp.besselj(1, x, 2), [0, 3]),
    "hankel": (lambda x: sp.hankel2(0.5, x).imag, lambda x: -mp.bessely(0.5, x), [2]),
    "spherical_jn": (lambda x: sp.spherical_jn(0, x), mp.sinc, [0, 1e-3, -2]),
    "spherical_yn": (lambda x: sp.spherical_yn(2, x), spherical(mp.bessely), [0.5, 7]),
    "spherical_in": (lambda x: sp.spherical_in(2, x), spherical(mp.besseli), [0.5, 7]),
    "spherical_kn": (lambda x: sp.spherical_kn(2, x), spherical(mp.besselk), [0.5, 7]),
    "airy": (lambda x: sp.airy(x)[0], mp.airyai, [-3, 0, 2]),
    "lambertw": (lambda x: sp.lambertw(x).real, mp.lambertw, [-0.3, 0, 50]),
    "ellipk": (sp.ellipk, mp.ellipk, [-30, -0.5, 0, 1e-9, 0.499, 0.5, 0.99]),
    "ellipe": (sp.ellipe, mp.ellipe, [-30, 0, 0.499, 0.5, 0.99]),
    "ellipkm1": (sp.ellipkm1, lambda p: mp.ellipk(1 - p), [1e-3, 1]),
    "dawsn": (sp.dawsn, dawson, [0, -8, 8.01, 1e4]),
    "sici": (lambda x: sp.sici(x)[0] + sp.shichi(x)[0], lambda x: mp.si(x) + mp.shi(x), [0, -2]),
    "spence": (sp.spence, lambda x: mp.polylog(2, 1 - x), [0.5, 1, 1.6]),
    "hyp1f1": (lambda x: sp.hyp1f1(-1, -2, x), lambda x: 1 + x / 2, [0, 2]),
    "voigt": (lambda s: sp.voigt_profile(1, s, 0.5), lambda s: voigt(1, s, 0.5), [0.01, 0.1, 2]),
}


def nth_slopes(function, highest):
    def slopes(x):
        found, derived = [], lambda x: function(x)
        for _ in range(highest):
            derived = to.grad(lambda x, below=derived: below(x).sum())
            found.append(derived(x))
        return np.stack(found)

    return slopes


@pytest.mark.parametrize(
    ("highest", "jit_compile"), [(2, False), pytest.param(3, True, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", SLOPES)
def test_slopes(name, highest, jit_compile):
    function, exact, points = SLOPES[name]
    with mp.workdps(20):
        expected = [[*map(mp.re, mp.diffs(exact, x, highest))][1:] for x in points]
    got = to.function(nth_slopes(function, highest), jit_compile=jit_compile)(
        np.array(points, float)
    )
    np.testing.assert_allclose(got, np.array(expected, float).T, 1e-13 * 100**highest, 1e-15)


def test_a_high_derivative_of_a_bessel_function():
    slopes = to.function(nth_slopes(lambda x: sp.jv(3, x), 8), jit_compile=False)
    x = np.array([0, 2.5])
    assert_same(slopes(x), np.array([sp.jvp(3, x, n) for n in range(1, 9)]))


@pytest.mark.parametrize(
    ("function", "signs"),
    [
        (lambda x: sp.jv(1.5, x), [0, 1, -1]),
        (lambda x: sp.iv(0.5, x), [1, -1, 1]),
        (lambda x: sp.yv(1, x), [1, -1, 1]),
        (lambda x: sp.kv(0, x), [-1, 1, -1]),
        (lambda x: sp.kve(0, x), [-1]),
        (lambda x: sp.spherical_yn(1, x), [1, -1]),
    ],
)
def test_infinite_slopes_at_zero(function, signs):
    got = to.function(nth_slopes(function, len(signs)), jit_compile=False)(np.zeros(1))
    assert got.ravel().tolist() == [sign and sign * np.inf for sign in signs]


def parts(z):
    return [part for each in z for part in (each.real, each.imag)]


DEGREES = [np.arange(-3, 5)[:, None], np.array([[-2.5], [-1], [0], [1], [2.3]])]
ON_INTERVALS = ["legendre", "sh_legendre", "chebyt", "chebyc", "sh_chebyt", "chebyu", "chebys"]
WHOLE = np.arange(4)[:, None]
COMPLEX = [
    *(sp.erf, sp.erfc, sp.erfcx, sp.erfi, sp.wofz, sp.dawsn, sp.ndtr, sp.log_ndtr, sp.expm1),
    *(sp.log1p, sp.expi, sp.exp1, sp.spence, sp.wrightomega, sp.lambertw),
]
BESSELS = [sp.jve, sp.yve, sp.ive, sp.kve, sp.hankel1, sp.hankel1e, sp.hankel2e, sp.spherical_jn]
DIFFERENCES = {
    "intervals": lambda x, y: [
        getattr(sp, f"eval_{name}")(n, x) for name in (*ON_INTERVALS, "sh_chebyu") for n in DEGREES
    ],
    "polynomials": lambda x, y: [
        *(f(WHOLE, x) for f in (sp.eval_hermite, sp.eval_hermitenorm, sp.eval_laguerre)),
        *(f(n, 0.7, x) for f in (sp.eval_genlaguerre, sp.eval_gegenbauer) for n in (WHOLE, 2.5)),
        *(f(n, 1.7, 0.9, x) for f in (sp.eval_jacobi, sp.eval_sh_jacobi) for n in (WHOLE, 2.5)),
        sp.legendre_p(WHOLE, x),
    ],
    "hypergeometric": lambda x, y: [
        sp.hyp0f1(1.5, x),
        sp.hyp1f1(0.5, 2, x),
        sp.hyp2f1(0.5, -1, 2, x),
        sp.hyperu(1, 1.5, x),
    ],
    "integrals": lambda x, y: [
        *(sp.expi(x), sp.exp1(x), sp.expn(WHOLE, x), sp.erfi(x)),
        *(*sp.sici(x), *sp.shichi(x), *sp.fresnel(x), *sp.airy(x)),
    ],
    "elliptic": lambda x, y: [sp.ellipkinc(x, 0.4), sp.ellipeinc(x, 0.4), *sp.ellipj(x, 0.4)],
    "two arguments": lambda x, y: [sp.owens_t(x, y), sp.powm1(x, y), sp.voigt_profile(x, y, x * y)],
    "others": lambda x, y: [
        *(f(50 * x) for f in (sp.sindg, sp.cosdg, sp.tandg, sp.cotdg, sp.wrightomega)),
        *(
            sp.ndtri_exp(-x),
            sp.round(x),
            sp.spherical_kn(1, -x, True),
            sp.spherical_yn(2, -x, True),
        ),
    ],
    "harmonics": lambda x, y: parts(
        [sp.sph_harm_y(2, DEGREES[0], angle, y) for angle in (x, -x, x + 3)]
    ),
    "complex": lambda x, y: parts([f(x + 1j * y) for f in COMPLEX]),
    "complex far out": lambda x, y: parts([f(x + 9 - 1j * y) for f in (sp.wofz, sp.dawsn)]),
    "complex bessel": lambda x, y: parts([f(2, x - 1j * y) for f in BESSELS]),
}


@pytest.mark.parametrize(
    ("order", "modes"),
    [(1, ["reverse"]), pytest.param(2, ["forward", "reverse"], marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", DIFFERENCES)
def test_against_differences(name, order, modes):
    point = np.array([0.35, 0.93]), np.array([0.6, 0.04])
    check_derivatives(DIFFERENCES[name], *point, order=order, modes=modes)


def test_first_slopes_of_the_complex_gamma_function():
    def fn(x, y):
        z = x + 1j * y
        return parts([sp.gamma(z), sp.rgamma(z), sp.loggamma(z), sp.xlogy(z, z), sp.xlog1py(z, z)])

    check_derivatives(fn, X, X / 3, order=1)


def test_slopes_in_single_precision():
    x = np.array([0.5, 900], np.float32)
    expected = (sp.ive(0, [0.5, 900]) + sp.ive(2, [0.5, 900])) / 2 - sp.ive(1, [0.5, 900])
    slope = to.function(to.grad(lambda x: (sp.ive(1, x) + 0 * sp.airy(-x)[0]).sum()))
    assert_same(slope(x), expected.astype(np.float32), atol=0)


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda x: sp.struve(1, x), "scipy.special.struve has no derivative"),
        (lambda x: sp.jv(x, 2.0), "scipy.special.jv has no derivative by its argument 1"),
        (lambda x: sp.hyp2f1(1, x, 2, x), "hyp2f1 has no derivative by its argument 2"),
        (lambda v: to.grad(lambda x: sp.kv(v, x))(1.0), "kv has no derivative by its argument 1"),
    ],
)
def test_a_missing_derivative_raises_with_the_line(fn, words):
    with pytest.raises(to.TraceError, match=f"(?s){words}.*test_ufuncs.py"):
        to.grad(fn)(0.5)


def test_a_derivative_that_is_not_wanted_does_no_harm():
    slope = to.grad(lambda x: x * sp.struve(1, to.stop_gradient(x)) + (sp.struve(0, x) > 0))
    assert slope(0.5) == pytest.approx(sp.struve(1, 0.5))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def fn(x):
        return sp.airy(x)[0] + to.grad(lambda x: sp.jv(1.5, x).sum())(x)

    path = tmp_path_factory.mktemp("special") / "special.tonce"
    to.save(to.function(fn, input_signature=[to.TensorSpec((None,), np.float64)]), path)
    return path


def test_saved(saved):
    loaded = to.load(saved)
    assert_same(loaded(X), sp.airy(X)[0] + sp.jvp(1.5, X))
    assert_same(to.grad(lambda x: loaded(x).sum())(X), sp.airy(X)[1] + sp.jvp(1.5, X, 2))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("airy", name) for name in ("seterr", "np", "_sf_error_test_function", "os.getcwd", "")),
        *(("airy", name) for name in ("__class__", "legendre_p_all", "sici", "jv")),
        ("jv", "struve"),
    ],
)
def test_a_file_can_name_nothing_else(saved, tmp_path, old, new):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "bad.tonce", "w") as target:
        for member in source.infolist():
            data = source.read(member)
            if member.filename == MANIFEST:
                assert json.dumps(old).encode() in data
                data = data.replace(json.dumps(old).encode(), json.dumps(new).encode())
            target.writestr(member, data)
    with pytest.raises(to.LoadError, match="expected"):
        to.load(tmp_path / "bad.tonce")
