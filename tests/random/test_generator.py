"""Where draws come from: seeds, calls, loops, maps, threads and files."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.oracle import agree, assert_same

import traceonce as to
from traceonce._ir.ops.prng import threefry
from traceonce.random import Generator

VECTOR = [to.TensorSpec((None,), np.float64)]


def interpreted(fn, **options):
    return to.function(fn, jit_compile=False, **options)


def test_threefry_gives_the_published_words():
    zero = np.zeros(1, np.uint64)
    assert np.concatenate(threefry(zero, zero, zero, zero)).tolist() == [
        0xC2B6E3A8C2C69865,
        0x6F81ED42F350084D,
    ]


def test_a_reset_repeats_the_draws():
    generator = Generator(7)

    @to.function
    def pair():
        return generator.random(), generator.random()

    first, second = pair(), pair()
    generator.reset(7)
    assert (pair(), pair()) == (first, second)
    assert len({*first, *second}) == 4
    generator.reset(7)
    assert (generator.random(), generator.random()) == first
    assert pair.trace_count == 1


def test_a_reset_in_the_body():
    generator = Generator()

    def pairs(seed):
        generator.reset(seed)
        first = generator.random(), generator.random()
        generator.reset(seed)
        return first, (generator.random(), generator.random())

    first, second = interpreted(pairs)(np.int64(3))
    assert first == second == pairs(3)[0]


def test_seeds():
    def first(seed):
        return Generator(seed).random()

    seeds = [0, 1, 2**63, 2**64, 2**200, [0, 0], [0, 1, 2], [0, 2, 1], np.random.SeedSequence(0)]
    assert len({*map(first, [*seeds, None, None])}) == len(seeds) + 2
    for seed in (5, np.uint8(5), np.array([4, 2])):
        assert interpreted(first)(seed) == first(seed)
    assert interpreted(to.vmap(first))(np.arange(3)).tolist() == [*map(first, range(3))]
    for seed, error in [
        (-1, ValueError),
        (np.int64(-1), ValueError),
        (0.5, TypeError),
        ([], ValueError),
    ]:
        for function in (first, interpreted(first)):
            with pytest.raises(error, match="seed"):
                function(seed)


def test_a_generator_of_the_body_starts_afresh_on_each_call():
    seeded, unseeded = (interpreted(lambda s=seed: Generator(s).random()) for seed in (3, None))
    assert seeded() == seeded() == Generator(3).random()
    assert len({unseeded(), unseeded(), unseeded()}) == 3


def test_a_generator_that_the_body_builds_goes_on():
    class Noise(to.Module):
        generator = None

        @interpreted
        def __call__(self):
            if self.generator is None:
                self.generator = Generator()
            return self.generator.random()

    noise = Noise()
    assert len({noise(), noise(), noise()}) == 3
    assert noise.__call__.trace_count == 1


def test_generators_share_their_compiled_code():
    Generator(0).random(3)
    before = to.stats()
    Generator(1).random(4)
    assert to.stats() == before


def test_open_sizes_and_traced_parameters():
    def jitter(x):
        generator = Generator(4)
        return generator.gamma(x + 1), generator.normal(x, size=(2, *x.shape))

    draw = to.function(jitter, input_signature=VECTOR)
    for size in (0, 1, 300):
        assert_same(draw(x := np.linspace(0, 1, size)), interpreted(jitter)(x))


def twice(generator, x):
    return generator.random() - generator.random(2).sum()


def nested(generator, x):
    return to.map_fn(lambda _: generator.random(), x * np.ones(3))


def scanned(generator, x):
    return to.scan(lambda total, _: (total + generator.random(), None), x, length=3)[0]


def either(generator, x):
    return to.cond(x > 1, generator.random, lambda: -generator.random())


@pytest.mark.parametrize("element", [twice, nested, scanned, either])
def test_a_map_with_equally_many_draws_is_the_python_loop(element):
    generator, x = Generator(0), np.arange(4.0)
    mapped = interpreted(
        lambda x: to.map_fn(lambda each: element(generator, each), x), input_signature=VECTOR
    )
    got = mapped(x), generator.random()
    generator.reset(0)
    one = interpreted(lambda each: element(generator, each))
    assert_same(got, (np.array([one(each) for each in x]), generator.random()))
    assert "in order" not in mapped.explain()


def test_a_map_with_unequally_many_draws_is_parallel_and_fresh():
    generator = Generator(0)

    def first_above(bound):
        again = lambda _: generator.random()  # noqa: E731
        return to.while_loop(lambda u: u < bound, again, (np.float64(-1),))[0]

    draw = to.function(lambda x: to.map_fn(lambda row: to.map_fn(first_above, row), x))
    bounds, threads, runs = np.full((300, 100), 0.5), to.get_num_threads(), []
    try:
        for count in (1, 3):
            to.set_num_threads(count)
            generator.reset(0)
            runs.append(np.array([draw(bounds), draw(bounds)]))
    finally:
        to.set_num_threads(threads)
    assert (runs[0] == runs[1]).all()
    assert len(np.unique(runs[0])) == runs[0].size
    assert abs(runs[0].mean() - 0.75) < 0.003
    assert "in order" not in draw.explain()


def test_a_map_that_resets_runs_in_order():
    generator = Generator(0)

    def element(seed):
        drawn = generator.random()
        generator.reset(seed)
        return drawn

    got = interpreted(lambda seeds: to.map_fn(element, seeds))(np.array([5, 6, 7]))
    assert got.tolist() == [Generator(seed).random() for seed in (0, 5, 6)]


def test_other_counters_still_run_in_order():
    def tickets(counter, x):
        def element(each):
            counter[...] += 1
            return counter + 0

        return to.map_fn(element, x)

    assert agree(tickets, np.zeros((), np.uint64), np.ones(3)).tolist() == [1, 2, 3]


def test_a_failed_call_draws_nothing():
    generator = Generator(0)
    draw = to.function(lambda scale: (generator.random(), generator.exponential(scale)))
    with pytest.raises(ValueError, match="scale < 0"):
        draw(-1.0)
    assert generator.random() == Generator(0).random()


def test_threads_never_share_a_draw():
    generator = Generator(0)
    compiled = to.function(lambda: generator.random())
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda at: (compiled, generator.random)[at % 2](), range(2000)))
    generator.reset(0)
    assert sorted(draws) == sorted(generator.random() for _ in draws)


def test_spawn():
    def draws():
        parent = Generator(0)
        return [each.random() for each in (*parent.spawn(2), *parent.spawn(1), parent)]

    assert interpreted(draws)() == draws()
    assert len(set(draws())) == 4


def test_writes_in_place():
    def scramble(x, y):
        generator = Generator(0)
        generator.shuffle(x, axis=1)
        generator.random(out=y[::2])

    agree(scramble, np.arange(12).reshape(3, 4), np.zeros(5))
    Generator(0).shuffle(letters := list("abcdef"))
    assert "abcdef" != "".join(letters) == "".join(Generator(0).permutation(list("abcdef")))


def test_tapes_follow_a_draw():
    scale = to.Variable(2.0)
    with to.GradientTape() as tape:
        drawn = Generator(0).exponential(scale)
    assert tape.gradient(drawn, scale) == pytest.approx(Generator(0).exponential())


def test_state_is_saved_and_copied(tmp_path):
    class Dice(to.Module):
        def __init__(self):
            self.generator = Generator(0)

        @to.function(input_signature=[], jit_compile=False)
        def roll(self):
            return self.generator.random()

    dice = Dice()
    dice.roll()
    to.save(dice, path := tmp_path / "dice.tonce")
    twins = copy.deepcopy(dice.generator), pickle.loads(pickle.dumps(dice.generator))
    expected = [dice.roll() for _ in range(4)]
    assert [twin.random() for twin in twins] == [expected[0]] * 2
    loaded = to.load(path)
    mapped = interpreted(lambda x: to.map_fn(lambda _: loaded.roll(), x))
    assert [loaded.roll(), *mapped(np.ones(2)), loaded.generator.random()] == expected
    assert "in order" not in mapped.explain()
