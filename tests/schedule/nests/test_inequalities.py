"""What the prover claims is held to a search of every small case."""

import itertools
import random

import pytest

from traceonce._ir.graph import sizes
from traceonce._schedule.nests.inequalities import contradict, lowest, proves, simplified

SYMBOLS = [sizes.Symbol() for _ in range(3)]
i, j, n = map(sizes.of, SYMBOLS)


def draw(rng, depth=1):
    linear = sum(rng.randint(-2, 2) * each for each in (i, j, n)) + rng.randint(-3, 3)
    if not depth or rng.random() < 0.5:
        return linear
    one, other = draw(rng, 0), draw(rng, 0)
    call = rng.choice([sizes.minimum(one, other), sizes.maximum(one, other), one // 3, one * n])
    return linear + rng.choice([-1, 1]) * call


def at(size, point):
    return sizes.substitute(size, dict(zip(SYMBOLS, point, strict=True)).__getitem__)


@pytest.mark.parametrize("seed", range(4))
def test_proofs_and_simplifications_hold(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(25):
        facts = [i, n - 1 - i, j, i - j, draw(rng)]
        claim = draw(rng)
        cube = itertools.product(range(5), repeat=3)
        points = [point for point in cube if all(at(fact, point) >= 0 for fact in facts)]
        simpler = simplified(facts, claim)
        assert all(at(simpler, point) == at(claim, point) for point in points)
        if proves(facts, claim):
            proved += 1
            assert all(at(claim, point) >= 0 for point in points)
    assert proved


def test_lower_bounds_hold():
    rng, ranges = random.Random(0), {SYMBOLS[0]: n - 1, SYMBOLS[1]: i}
    points = [(a, b, c) for c in range(1, 5) for a in range(c) for b in range(a + 1)]
    bounds = [(size, lowest(size, ranges)) for size in (draw(rng) for _ in range(80))]
    found = [(size, bound) for size, bound in bounds if bound is not None]
    assert len(found) > 60
    assert all(at(bound, point) <= at(size, point) for size, bound in found for point in points)


def test_an_even_number_is_never_odd():
    assert contradict([], [2 * i - 2 * j - 1, 2 * j + 1 - 2 * i])
    assert not contradict([], [2 * i - 3 * j - 1, 3 * j + 1 - 2 * i])
