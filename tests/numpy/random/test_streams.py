"""Draws from NumPy's and Python's generators: the same bits, and the same state afterwards."""

# ruff: noqa: NPY002

import copy
import pickle
import random
import threading

import numpy as np
import pytest

import traceonce as to
from traceonce._backends.cpu.runtime.random_state import get_state

X = np.array([0.5, 1.5, 2.0, 4.25])
P = np.array([0.1, 0.2, 0.3, 0.4])
M = np.arange(8.0).reshape(4, 2)


def compiled(fn, **options):
    return to.function(fn, strict=True, **options)


def assert_same(found, expected, what=""):
    assert type(found) is type(expected), what
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected), what
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, what)
    else:
        np.testing.assert_array_equal(found, expected, what, strict=True)


def state(generator):
    return pickle.dumps(get_state(generator))


NUMPY = [
    "r.random()",
    "r.random((2, 3))",
    "r.random(())",
    "r.standard_normal()",
    "r.standard_normal(x.shape)",
    "r.normal(0.3, 1.7)",
    "r.normal(x, x[::-1])",
    "r.normal(x[1], size=(3, 2))",
    "r.normal(m, x[:, None], (3, 4, 2))",
    "r.uniform(-1, 2.3)",
    "r.uniform(-x, x)",
    "r.exponential(0.3) + 0.1",
    "r.standard_exponential(3)",
    "r.gamma(x, 1.1)",
    "r.gamma(1.0)",
    "r.standard_gamma([0.0, 0.01])",
    "r.beta(0.3, 0.4)",
    "r.beta(x, 2)",
    "r.beta(1e-4, 1e-4)",
    "r.chisquare(x)",
    "r.f(3, 4)",
    "r.gumbel(1, 2)",
    "r.laplace(scale=x)",
    "r.logistic()",
    "r.lognormal(0.1, x)",
    "r.noncentral_chisquare(3, 2)",
    "r.noncentral_f(3, 4, 2)",
    "r.pareto(x)",
    "r.power(2.5)",
    "r.rayleigh(x)",
    "r.standard_cauchy()",
    "r.standard_t(x)",
    "r.triangular(0, x, 5)",
    "r.vonmises(0.5, 2)",
    "r.wald(1, 2)",
    "r.weibull(x)",
    "r.poisson(3.5)",
    "r.poisson(x * 10 - 5)",
    "r.binomial(10, 0.3)",
    "r.binomial([0, 5, 1000, 1000], [0.5, 1.0, 0.3, 0.99])",
    "r.geometric(p)",
    "r.hypergeometric(10, 20, 7)",
    "r.logseries(0.6)",
    "r.negative_binomial(3, p)",
    "r.zipf(2.5)",
    "r.multinomial(10, p)",
    "r.multinomial(10, p, 2)",
    "r.dirichlet(x)",
    "r.multivariate_normal(x[:2], [[2, 0.5], [0.5, 1]], 3)",
    "r.choice(7)",
    "r.choice(x)",
    "r.choice([-1, 1], 3)",
    "r.choice(4, p=p)",
    "r.choice(x, (2, 3), p=p)",
    "r.choice(x, 3, replace=False)",
    "r.choice(20000, 9, replace=False)",
    "r.choice(x, replace=False)",
    "r.choice(x, 2, replace=False, p=p)",
    "r.permutation(6)",
    "r.permutation(m)",
    "(r.shuffle(m), m.copy())[1]",
    "(r.shuffle(m[:, 0]), m.copy())[1]",
]
GENERATOR = [
    "r.integers(10)",
    "r.integers(-5, 5, 3, endpoint=True)",
    "r.integers(len(x), dtype=int)",
    "r.integers([0, 5], [3, 2**40])",
    "r.integers(-100, 100, 7, np.int8)",
    "r.integers(2, size=5, dtype=bool)",
    "r.integers(9, dtype=np.uint32)",
    "r.integers([3, 9], dtype=np.int16)",
    "r.integers(2**63)",
    "r.integers(-(2**63), 2**63 - 1, endpoint=True)",
    "r.random(dtype=np.float32)",
    "r.standard_normal(3, np.float32)",
    "r.standard_gamma(0.7, 2, np.float32)",
    "r.standard_exponential(method='inv')",
    "r.choice(m, 3, axis=1)",
    "r.choice(9, 4, replace=False, shuffle=False)",
    "r.permutation(m, axis=1)",
    "r.permuted(x)",
    "r.permuted(m, axis=0)",
]
LEGACY = [
    "r.rand()",
    "r.rand(2, 3)",
    "r.randn()",
    "r.randn(len(x))",
    "r.random_sample(2)",
    "r.randint(10)",
    "r.randint(1)",
    "r.randint(-5, 2**40, 3, np.int64)",
    "r.randint([0, 5], 11)",
    "r.randint(200, size=5, dtype=np.uint8)",
]
PYTHON = [
    "r.random()",
    "r.uniform(-1, 2.3)",
    "r.uniform(0, x[1])",
    "r.gauss(0.3, 1.7)",
    "r.normalvariate(0.3, 1.7)",
    "r.expovariate(1.3)",
    "r.randint(-3, 3)",
    "r.randrange(len(x))",
    "r.randrange(1)",
    "r.randrange(2**50)",
    "r.randrange(20, 3, -3)",
    "r.getrandbits(7)",
    "r.getrandbits(63)",
    "r.lognormvariate(0.1, 0.5)",
    "r.gammavariate(0.4, 2.0)",
    "r.gammavariate(1, 2.0)",
    "r.betavariate(x[1], x[2])",
    "r.paretovariate(2.5)",
    "r.weibullvariate(1.5, 2.0)",
    "r.triangular(0, 2)",
    "r.triangular(0, 2, 0.5)",
    "r.vonmisesvariate(1.0, 2.0)",
    "r.vonmisesvariate(1.0, 0.0)",
    "r.choice([-1, 1])",
    "1.0 if r.choice('NSE') == 'N' else 2.0",
    "r.choice(range(3, 30, 4))",
    "r.choice([(0, 1), (1, 0), (-1, 0)])[0]",
    "r.choices([1.5, 2.5, 4.0], k=2)[1]",
    "r.choices(range(4), p)[0]",
    "r.choices([3, 4, 5], cum_weights=[1, 1, 4])[0]",
    "np.array(r.sample(range(10), 3))",
    "np.array(r.sample(range(85), 6))",
    "np.array(r.sample(range(86), 6))",
    "(r.shuffle(x), x.copy())[1]",
]
FAMILIES = {
    "Generator": (np.random.default_rng, NUMPY + GENERATOR),
    "RandomState": (np.random.RandomState, NUMPY + LEGACY),
    "Random": (random.Random, PYTHON),
}


def program(tmp_path, rows):
    """One function for many rows, since each compile takes a while."""
    path = tmp_path / "draws.py"
    path.write_text(f"def draws(r, x, p, m):\n    return [{', '.join(rows)}]\n")
    namespace = {"np": np, "__name__": "draws"}
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace["draws"]


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_methods(family, jit_compile, tmp_path):
    make, rows = FAMILIES[family]
    plain = program(tmp_path, rows)
    function = compiled(plain, jit_compile=jit_compile)
    for seed in range(2):
        ours, theirs = make(seed), make(seed)
        for _ in range(60 if jit_compile else 2):
            found, expected = (
                function(ours, X.copy(), P, M.copy()),
                plain(theirs, X.copy(), P, M.copy()),
            )
            for row, one, other in zip(rows, found, expected, strict=True):
                assert_same(one, other, row)
        assert state(ours) == state(theirs)
    assert function.trace_count == 1


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_the_rare_paths_of_samplers(make):
    def plain(r):
        count = 200_000
        reals = r.standard_normal(count), r.standard_exponential(count), r.gamma(0.5, 1, count)
        return *reals, r.gamma(1.5, 1, count), r.binomial(100, 0.25, count)

    assert_same(compiled(plain)(make(0)), plain(make(0)))


def walk(r, x):
    total = 0.0
    for step in range(3000):
        total += r.random() * 0.5
        if total > step * 0.25:
            total -= r.normalvariate(0, 1) if isinstance(r, random.Random) else r.normal()
    return total


def rejection(r, x):
    tries = 0
    while True:
        tries += 1
        if r.uniform(0, 1) < 0.01:
            return tries


def unused(r, x):
    for _ in range(100):
        r.random()
    r.random()
    return x[0]


def branch_not_taken(r, x):
    first = r.random() if x[0] > 1 else -1.0
    return first, (x[1] > 1 and r.random() < 2) or r.random() < 2, r.random()


def filling(r, x):
    grid = np.zeros((30, 20))
    for i in range(30):
        for j in range(20):
            grid[i, j] = r.random() if (i + j) % 3 else x[j % 4]
    return grid


def appending(r, x):
    kept = []
    for _ in range(100):
        if (value := r.random()) < x[0]:
            kept.append(value)
    return np.array(kept)


def comprehension(r, x):
    return np.array([r.random() for _ in range(500)])


def mapped(r, x):
    return to.vectorized_map(lambda value: r.random() if value > 1 else value, x)


def scanned(r, x):
    return to.scan(lambda total, value: (total + r.random(), total), 0.0, x)[1]


def as_python_loops(monkeypatch):
    def scan(step, total, rows):
        totals = []
        for row in rows:
            total, each = step(total, row)
            totals.append(each)
        return total, np.array(totals)

    monkeypatch.setattr(to, "vectorized_map", lambda fn, rows: np.array([*map(fn, rows)]))
    monkeypatch.setattr(to, "scan", scan)


STATEMENTS = [walk, rejection, unused, branch_not_taken, filling, appending, comprehension]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("plain", [*STATEMENTS, mapped, scanned])
def test_statements(plain, family, monkeypatch):
    function, make = compiled(plain), FAMILIES[family][0]
    ours, theirs = make(1), make(1)
    found = [function(ours, X) for _ in range(3)]
    assert len(str(function.get_concrete_function(ours, X).graph)) < 10_000
    as_python_loops(monkeypatch)
    for each in found:
        np.testing.assert_array_equal(each, plain(theirs, X))
    assert state(ours) == state(theirs)


@pytest.mark.parametrize("name", ["MT19937", "PCG64DXSM", "Philox", "SFC64"])
def test_any_bit_generator_shares_one_trace(name):
    function = compiled(walk)
    function(np.random.default_rng(0), X)
    ours, theirs = (np.random.Generator(getattr(np.random, name)(3)) for _ in range(2))
    assert function(ours, X) == walk(theirs, X)
    assert state(ours) == state(theirs)
    assert function.trace_count == 1


RNG = np.random.default_rng(0)


class Model:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.normal = self.rng.normal


def from_closure():
    rng = np.random.default_rng(2)
    return lambda: rng.random()


MODEL = Model(0)
SOURCES = {
    "global": lambda: RNG.random(),
    "attribute": lambda: MODEL.rng.random(),
    "bound method": lambda: MODEL.normal() + MODEL.rng.random(),
    "np.random": lambda: (np.random.randn(), np.random.sample(), np.random.randint(9)),
    "random": lambda: (random.gauss(0, 1), random.random()),
    "np.random.seed": lambda: (np.random.rand(), np.random.seed(5), np.random.randn())[::2],
    "random.seed": lambda: (random.random(), random.seed("five"), random.gauss(0, 1))[::2],
}


@pytest.mark.parametrize("source", SOURCES)
def test_sources(source, monkeypatch):
    def run(fn):
        monkeypatch.setitem(globals(), "RNG", np.random.default_rng(1))
        monkeypatch.setitem(globals(), "MODEL", Model(1))
        np.random.seed(1)
        random.seed(1)
        drawn = [fn() for _ in range(3)]
        return drawn, [*map(state, (RNG, MODEL.rng, np.random.mtrand._rand, random._inst))]

    function = compiled(SOURCES[source])
    assert run(function) == run(function) == run(SOURCES[source])
    assert function.trace_count == 1


def test_a_closure():
    function, plain = compiled(from_closure()), from_closure()
    assert [function(), function()] == [plain(), plain()]


def summed(rng, count=2000):
    total = 0.0
    for _ in range(count):
        total += rng.random()
    return total


def before_and_after(seed, x):
    rng = np.random.default_rng(7)
    names = {0: 1.0, 1: 2.0}
    first = names[rng.integers(2)] + len(np.zeros(rng.integers(1, 5)))
    for _ in range(100):
        first += rng.random() * (x[0] > 0)
    return first, rng.random()


def made_in_each_round(seed, x):
    total = x[0]
    for i in range(40):
        rng = np.random.default_rng(3)
        total += rng.random() + np.random.RandomState(i + seed).rand()
        for _ in range(20):
            total += rng.random()
    return total


def reseeded_in_a_loop(seed, x):
    total = x[0]
    random.seed(1)
    for i in range(50):
        total += random.gauss(0, 1)
        if i % 7 == 2:
            random.seed(4)
        if i % 11 == 5:
            random.seed(i + seed)
    return total, random.random()


def in_one_branch(seed, x):
    rng = np.random.RandomState(0)
    first = rng.randn()
    if x[0] * seed > 1:
        first += rng.randn()
    return first, rng.randn()


def children(seed, x):
    one, other = np.random.default_rng(0).spawn(2)
    return x[0] + summed(one, 6000) + other.random()


def shuffled_list(seed, x):
    rng, items = np.random.default_rng(seed), [1, 2, 3, 4]
    rng.shuffle(items)
    random.Random(seed).shuffle(items)
    return items


SEEDED = {
    "default_rng": lambda seed, x: summed(np.random.default_rng(seed)),
    "sequence": lambda seed, x: summed(np.random.default_rng([seed, 2])),
    "bit generator": lambda seed, x: summed(np.random.Generator(np.random.Philox(seed))),
    "RandomState": lambda seed, x: summed(np.random.RandomState(seed)),
    "wrapped": lambda seed, x: summed(np.random.RandomState(np.random.PCG64(3)), 6000),
    "Random": lambda seed, x: summed(random.Random(seed)),
    "np.random.seed": lambda seed, x: (np.random.seed(seed), summed(np.random))[1],
    "shuffle": lambda seed, x: (np.random.default_rng(0).shuffle(x), x.copy())[1],
    **{fn.__name__: fn for fn in (before_and_after, made_in_each_round, reseeded_in_a_loop)},
    **{fn.__name__: fn for fn in (in_one_branch, children, shuffled_list)},
}


@pytest.mark.parametrize("name", SEEDED)
def test_seeded_in_the_body(name):
    function, plain = compiled(SEEDED[name]), SEEDED[name]
    x = M if name == "shuffle" else X
    for seed in (1, 2, 3, 3, 4):
        assert_same(function(seed, x.copy()), plain(seed, x.copy()))
    assert function.trace_count <= 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(),
        lambda: np.random.Generator(np.random.PCG64()),
        lambda: random.Random(),
    ],
)
def test_no_seed_gives_new_numbers_from_one_trace(make):
    function = compiled(lambda: summed(make(), 20))
    assert len({function() for _ in range(4)}) == 4
    assert function.trace_count == 1


def test_generators_that_a_map_shares_or_makes():
    def shared(x):
        rng = np.random.default_rng(0)
        return to.map_fn(lambda value: value + rng.normal(), x)

    assert_same(compiled(shared)(X), X + np.random.default_rng(0).normal(size=4))
    unseeded = compiled(lambda x: to.map_fn(lambda _: np.random.default_rng().random(), x))
    assert len({*unseeded(X), *unseeded(X)}) == 8


def kept(r):
    made = np.random.default_rng(0)
    summed(made, 6000)
    return made.random(), made


def until_full(r):
    kept = []
    while len(kept) < 50:
        if (value := r.random()) < 0.5:
            kept.append(value)
    return np.array(kept).tolist()


def outgrown(r):
    product = 1
    for _ in range(100):
        product *= int(r.random() * 8) + 2
    return product


LEFT_TO_PYTHON = {
    "a copy": lambda r: copy.deepcopy(r).random() + r.random(),
    "the state": lambda r: (r.random(), r.bit_generator.state),
    "bytes": lambda r: r.bytes(3),
    "a generator as a result": kept,
    "a list that ends its loop": until_full,
    "a call that is undone": outgrown,
}


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
@pytest.mark.parametrize("name", LEFT_TO_PYTHON)
def test_each_draw_happens_once_where_python_takes_over(name):
    plain, (ours, theirs) = LEFT_TO_PYTHON[name], map(np.random.default_rng, (0, 0))
    function = to.function(plain)
    for _ in range(3):
        assert pickle.dumps(function(ours)) == pickle.dumps(plain(theirs))
    assert state(ours) == state(theirs)


def test_constants_can_be_saved(tmp_path):
    def noisy(x):
        return x + np.random.default_rng(0).normal(x, 2.0)

    to.save(compiled(noisy, input_signature=[to.TensorSpec((4,), X.dtype)]), tmp_path / "f")
    np.testing.assert_array_equal(to.load(tmp_path / "f")(X), noisy(X))


def seeded_loop(x):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x = x * rng.normal(size=x.shape)
    return x.sum()


def seeded_by_length(x):
    rng, total = random.Random(0), 0.0
    for i in range(5 * len(x)):
        total = total + rng.random() * x[i % 4]
    return total


def seeded_globally(x):
    np.random.seed(0)
    for _ in range(20):
        x = x * np.random.rand(4)
    return x.sum()


EACH_SEEDED_LOOP = pytest.mark.parametrize("body", [seeded_loop, seeded_by_length, seeded_globally])


@EACH_SEEDED_LOOP
def test_a_seeded_loop_can_be_saved_and_profiled(body, tmp_path):
    (function := compiled(body))(X)
    to.save(function, tmp_path / "f")
    concrete = pickle.loads(pickle.dumps(function.get_concrete_function(X)))
    for loaded in (to.load(tmp_path / "f"), concrete):
        assert loaded(2 * X) == pytest.approx(body(2 * X), rel=1e-12, abs=0)
    assert to.profile(function, X).kernels
    assert to.profile(body, X).kernels


@EACH_SEEDED_LOOP
def test_a_tape_goes_back_through_a_seeded_loop(body):
    function, x, counts = compiled(body), to.Variable(X), []
    slopes = [body(unit) for unit in np.eye(4)]
    for _ in range(2):
        np.random.seed(5)
        body(X)
        following = np.random.rand()
        np.random.seed(5)
        with to.GradientTape() as tape:
            total = function(x)
        np.testing.assert_allclose(tape.gradient(total, x), slopes)
        assert np.random.rand() == following
        counts.append(function.trace_count)
    assert counts[0] == counts[1]


def test_a_stream_cannot_be_saved(tmp_path):
    function = compiled(lambda x: x + RNG.random())
    function(X)
    with pytest.raises(to.SaveError, match=r"to\.random\.Generator"):
        to.save(function, tmp_path / "f")


def reparameterised(r, a):
    return np.sum(r.normal(a, a**2, 3) * r.uniform(0, a) + r.gamma(2.0, a) + r.exponential(a))


def path(r, a):
    price = 1.0
    for _ in range(30):
        for _ in range(12):
            price = price + np.sin(price) * r.normal(0.01, a) * 0.1
        if r.random() < 0.3:
            price = price * r.standard_normal(20).max() * 0.5
    return price


def stopped(r, a):
    value = a
    while r.random() < 0.97:
        value = value + np.cos(value * r.vonmises(0, 1)) * 0.1
    return value


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("plain", [reparameterised, path, stopped])
def test_derivatives_hold_the_draws_fixed(plain, jit_compile):
    def both(r, a):
        forward = to.jvp(lambda a: plain(r, a), (a,), (1.0,))[1]
        return forward, to.grad(lambda a: plain(r, a))(a)

    def run(a):
        return np.array([plain(theirs := np.random.RandomState(0), a), plain(theirs, a)]), theirs

    (above, theirs), (below, _) = run(0.7 + 1e-6), run(0.7 - 1e-6)
    found = compiled(both, jit_compile=jit_compile)(ours := np.random.RandomState(0), 0.7)
    np.testing.assert_allclose(found, (above - below) / 2e-6, rtol=1e-5)
    assert state(ours) == state(theirs)


def test_a_shape_parameter_has_no_derivative():
    with pytest.raises(to.TraceError, match="no derivative"):
        to.grad(lambda a: RNG.beta(a, 1.0))(2.0)


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("Generator", lambda r, a: r.normal(0, a)),
        ("Generator", lambda r, a: r.uniform(0, a)),
        ("Generator", lambda r, a: r.poisson(a)),
        ("Generator", lambda r, a: r.integers(int(a))),
        ("RandomState", lambda r, a: r.choice(2, p=[0.5, a / 2])),
        ("Random", lambda r, a: r.randrange(int(a))),
    ],
)
def test_a_bad_parameter_raises_as_in_python(family, draw):
    def plain(r, a):
        r.random()
        draw(r, a[0])

    ours, theirs = (FAMILIES[family][0](0) for _ in range(2))
    for fn, generator in ((to.function(plain), ours), (plain, theirs)):
        fn(generator, np.ones(1))
        with pytest.raises(ValueError):
            fn(generator, -np.ones(1))
    assert state(ours) == state(theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_threads_never_share_a_draw(family):
    function, (ours, theirs) = compiled(summed), (FAMILIES[family][0](0) for _ in range(2))
    found = [function(ours, 100_000)]
    threads = [
        threading.Thread(target=lambda: found.append(function(ours, 100_000))) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(summed(theirs, 100_000) for _ in range(4))
