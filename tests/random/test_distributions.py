"""Every sampler against SciPy's distribution, and against NumPy's types and errors."""

import inspect

import numpy as np
import pytest
from scipy import stats
from support.oracle import assert_same

import traceonce as to

COUNT = 20_000
LEVEL = 1e-4

# For each method, SciPy's distribution for its parameters, and parameters in each regime.
LAWS = {
    "random": (stats.uniform, [()]),
    "uniform": (lambda low, high: stats.uniform(low, high - low), [(-2, 5)]),
    "standard_normal": (stats.norm, [()]),
    "normal": (stats.norm, [(3, 0.1)]),
    "lognormal": (lambda mean, sigma: stats.lognorm(sigma, scale=np.exp(mean)), [(1, 2)]),
    "standard_exponential": (stats.expon, [()]),
    "exponential": (lambda scale: stats.expon(scale=scale), [(3,)]),
    "standard_gamma": (stats.gamma, [(0.02,), (1,), (2.5,), (1e14,)]),
    "gamma": (lambda shape, scale: stats.gamma(shape, scale=scale), [(0.9, 2)]),
    "beta": (stats.beta, [(0.02, 0.3), (2, 5), (1e6, 0.5)]),
    "chisquare": (stats.chi2, [(3,)]),
    "noncentral_chisquare": (stats.ncx2, [(0.5, 2), (3, 90)]),
    "f": (stats.f, [(3, 7)]),
    "noncentral_f": (stats.ncf, [(3, 7, 2)]),
    "standard_t": (stats.t, [(0.7,), (30,)]),
    "standard_cauchy": (stats.cauchy, [()]),
    "laplace": (stats.laplace, [(1, 2)]),
    "logistic": (stats.logistic, [(1, 2)]),
    "gumbel": (stats.gumbel_r, [(1, 2)]),
    "rayleigh": (lambda scale: stats.rayleigh(scale=scale), [(2,)]),
    "weibull": (stats.weibull_min, [(0.6,)]),
    "pareto": (stats.lomax, [(2,)]),
    "power": (stats.powerlaw, [(3,)]),
    "triangular": (lambda a, b, c: stats.triang((b - a) / (c - a), a, c - a), [(1, 2, 5)]),
    "wald": (lambda mean, scale: stats.invgauss(mean / scale, scale=scale), [(2, 3), (1e6, 1e-3)]),
    "vonmises": (lambda mu, kappa: stats.vonmises(kappa), [(0, 1e-9), (0, 2), (0, 1e6)]),
    "integers": (stats.randint, [(-3, 4), (0, 3 << 60)]),
    "poisson": (stats.poisson, [(0.1,), (9.99,), (10,), (300,), (1e15,)]),
    "binomial": (
        stats.binom,
        [(1, 0.3), (19, 0.5), (20, 0.5), (500, 0.9), (10**12, 5e-12), (10**14, 0.3)],
    ),
    "negative_binomial": (stats.nbinom, [(0.5, 0.6), (40, 0.1)]),
    "geometric": (stats.geom, [(0.3,), (1e-9,)]),
    "logseries": (stats.logser, [(0.8,)]),
    "zipf": (stats.zipf, [(2.5,), (6,)]),
    "hypergeometric": (
        lambda good, bad, taken: stats.hypergeom(good + bad, good, taken),
        [(1, 1, 1), (2, 300, 3), (30, 8, 25), (400, 700, 500)],
    ),
}  # fmt: skip


def p_value(draws, law):
    if draws.dtype.kind == "f":
        return stats.kstest(draws, law.cdf).pvalue
    levels = np.linspace(0, 1, 40)[1:-1]
    edges = np.unique(np.quantile(draws, [0.001, *levels, 0.999], method="lower"))
    edges = edges[law.cdf(edges) < 1 - 1e-9]
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    return stats.chisquare(observed, len(draws) * np.diff([0, *law.cdf(edges), 1])).pvalue


def check_law(name, count, jit_compile):
    law, cases = LAWS[name]
    generator = to.random.Generator(len(name))
    columns = [np.array(column)[:, None] for column in zip(*cases, strict=True)]
    method = getattr(generator, name)
    draw = to.function(lambda *p: method(*p, size=(len(cases), count)), jit_compile=jit_compile)
    draws = draw(*columns)
    assert draws.dtype == getattr(np.random.default_rng(), name)(*cases[0], size=1).dtype
    for case, row in zip(cases, draws, strict=True):
        assert p_value(row, law(*case)) > LEVEL, case
        assert abs(stats.spearmanr(row[1:], row[:-1]).statistic) < 4.5 / np.sqrt(count), case


@pytest.mark.parametrize("name", LAWS)
def test_law(name):
    check_law(name, COUNT, jit_compile=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_law_compiled(name):
    check_law(name, 1_000_000, jit_compile=True)


BAD = [
    ("normal", 0, -1.0),
    ("normal", np.zeros(3), 1, 2),
    ("normal", np.zeros(3), np.ones(2)),
    ("normal", np.zeros((2, 3)), 1, 3),
    ("normal", 0, 1, -1),
    ("normal", 0, 1, 2.0),
    ("normal", 1j),
    ("uniform", 2, 1),
    ("uniform", 0, np.inf),
    ("random", 2, np.float16),
    ("gamma", [1, -1]),
    ("beta", 0, 1),
    ("triangular", 1, 1, 1),
    ("poisson", np.nan),
    ("poisson", 1e19),
    ("binomial", 3, 1.5),
    ("geometric", 0),
    ("zipf", 1),
    ("hypergeometric", 2, 2, 5),
    ("integers", 3, 3),
    ("integers", 0, 257, 2, np.uint8),
    ("integers", -1, 2, 2, np.uint64),
    ("integers", 0, 2**63 + 1),
    ("integers", 0, 2, 2, float),
    ("choice", 0),
    ("choice", 2.5),
    ("choice", 3, 4, False),
    ("choice", 2, 1, True, [0.5, 0.6]),
    ("choice", 3, 1, True, [0.5, 0.5]),
    ("choice", 3, 2, False, [1.0, 0, 0]),
    ("dirichlet", [1, -1]),
    ("multinomial", 3, [0.7, 0.7, 0]),
    ("multivariate_normal", [0, 0], np.eye(3)),
    ("multivariate_normal", [0, 0], [[1, 2], [2, 1]], 1, "raise"),
]

GOOD = [
    ("random",),
    ("random", ()),
    ("random", (2, 0), np.float32),
    ("standard_normal", 3, np.float32),
    ("normal", np.zeros((2, 1), np.float32), [1, 2, 3]),
    ("poisson", 3),
    ("integers", 5),
    ("integers", 0, 0, 0),
    ("integers", 2, None, 3, bool),
    ("integers", 0, 2**64, 3, np.uint64),
    ("integers", [-128, 0], 127, None, np.int8, True),
    ("choice", 5),
    ("choice", 0, 0),
    ("choice", [1.5, 2.5]),
    ("choice", np.ones((3, 4)), (2, 1), False, None, 1),
    ("permutation", 0),
    ("permutation", np.ones((3, 4), np.int8), 1),
    ("dirichlet", [1, 2], (3, 4)),
    ("multinomial", [[3], [4]], np.full((5, 2), 0.5)),
    ("multinomial", 3, [1.0]),
    ("multivariate_normal", [0, 0], np.ones((2, 2))),
]


def interpreted(name, *args):
    method = getattr(to.random.Generator(0), name)
    return to.function(lambda: method(*args), jit_compile=False)()


@pytest.mark.parametrize("row", BAD, ids=str)
def test_bad_parameters_raise_as_in_numpy(row):
    name, *args = row
    with pytest.raises((ValueError, TypeError, OverflowError)) as expected:
        getattr(np.random.default_rng(0), name)(*args)
    with pytest.raises(expected.type) as found:
        interpreted(name, *args)
    assert not isinstance(found.value, to.TraceError)


@pytest.mark.parametrize("row", GOOD, ids=str)
def test_types_are_numpys(row):
    name, *args = row
    got, expected = interpreted(name, *args), getattr(np.random.default_rng(0), name)(*args)
    assert type(got) is type(expected)
    assert (np.shape(got), np.result_type(got)) == (np.shape(expected), np.result_type(expected))


@pytest.mark.slow
@pytest.mark.parametrize("row", GOOD + BAD, ids=str)
def test_outside_is_as_inside(row):
    def outcome(run):
        try:
            return run()
        except (ValueError, TypeError, OverflowError) as error:
            return ValueError if isinstance(error, ValueError) else type(error)

    name, *args = row
    outside = outcome(lambda: getattr(to.random.Generator(0), name)(*args))
    assert_same(outside, outcome(lambda: interpreted(name, *args)))


def test_every_method_of_numpys_is_there_with_its_keywords():
    for name in set(dir(np.random.Generator)) - {"bit_generator"}:
        if not name.startswith("_"):
            ours, theirs = (
                getattr(kind, name) for kind in (to.random.Generator, np.random.Generator)
            )
            assert [*inspect.signature(ours).parameters] == [*inspect.signature(theirs).parameters]


def test_degenerate_parameters():
    @to.function(jit_compile=False)
    def draw():
        generator = to.random.Generator(0)
        return [
            *generator.gamma([0, np.nan, np.inf]),
            *generator.binomial([0, 7, 7], [0.5, 0, 1]),
            *generator.dirichlet([0, 1e-300]),
            generator.vonmises(0, np.nan),
            generator.geometric(1),
            generator.zipf(np.inf),
            generator.hypergeometric(0, 0, 0),
        ]

    np.testing.assert_equal(draw(), [0, np.nan, np.inf, 0, 0, 7, 0, 1, np.nan, 1, 1, 0])


def test_vectors_have_their_moments():
    shares, colours = np.array([0.2, 0.0, 0.5, 0.3]), np.array([4, 9, 2])
    cov = np.array([[2, -1, 0], [-1, 1, 0], [0, 0, 0]])
    laws = {
        ("dirichlet", (0.1, 1, 3)): stats.dirichlet([0.1, 1, 3]),
        ("multinomial", 40, tuple(shares)): stats.multinomial(40, shares),
        ("multivariate_hypergeometric", tuple(colours), 6): stats.multivariate_hypergeom(
            colours, 6
        ),
    }
    rows = [(row, law.mean(), law.cov()) for row, law in laws.items()]
    for row, mean, spread in [*rows, (("multivariate_normal", [1, 2, 3], cov), [1, 2, 3], cov)]:
        draws, scale = interpreted(*row, COUNT), np.max(spread)
        np.testing.assert_allclose(draws.mean(axis=0), mean, 0, 4 * np.sqrt(scale / COUNT))
        np.testing.assert_allclose(np.cov(draws.T), spread, 0, 6 * scale / np.sqrt(COUNT))


ORDERS = {
    "permutation": (lambda g: g.permutation(3), np.full(6, 1 / 6)),
    "permuted": (lambda g: g.permuted(np.arange(3)[None], axis=1)[0], np.full(6, 1 / 6)),
    "few": (lambda g: g.choice(4, 3, replace=False), np.full(24, 1 / 24)),
    "weighted": (lambda g: g.choice(3, 2, p=[0.25, 0, 0.75]), np.array([1, 3, 3, 9]) / 16),
    "weighted in turn": (
        lambda g: g.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25]),
        np.array([3, 3, 2, 1, 2, 1]) / 12,
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_each_order_is_as_likely_as_it_should_be(name):
    draw, chances = ORDERS[name]
    generator = to.random.Generator(1)
    many = to.function(lambda x: to.map_fn(lambda _: draw(generator), x), jit_compile=False)
    counts = np.unique(many(np.zeros(600)), axis=0, return_counts=True)[1]
    assert stats.chisquare(counts, 600 * chances).pvalue > LEVEL


def test_a_sample_is_the_start_of_a_permutation():
    order = interpreted("permutation", 50)
    assert sorted(order) == list(range(50))
    for count in (19, 40):  # They are made in different ways.
        assert interpreted("choice", 50, count, False).tolist() == order[:count].tolist()
    assert len(set(interpreted("choice", 10**15, 5, False))) == 5


def test_derivatives_of_means_are_unbiased():
    generator = to.random.Generator(2)

    def means(a):
        draws = generator.gamma(a, 1.0, (COUNT, 2)) ** 2, generator.beta(a, 2.0, (COUNT, 2))
        return sum(each.mean(axis=0).sum() for each in draws)

    a = np.array([0.5, 3.0])
    slopes = to.function(to.grad(means), jit_compile=False)(a)
    np.testing.assert_allclose(slopes, 2 * a + 1 + 2 / (a + 2) ** 2, 0.04)
