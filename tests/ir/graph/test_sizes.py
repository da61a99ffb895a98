"""Symbolic sizes, against Python's own integers."""

import itertools
import operator
import random

import pytest

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Failure, Requirement, equal


class Length(sizes.Symbol):
    nonnegative = True


SYMBOLS = {Length(): "n", Length(): "m", sizes.Symbol(): "i"}
n, m, i = map(sizes.of, SYMBOLS)
POINTS = [
    dict(zip(SYMBOLS, values, strict=True))
    for values in itertools.product((0, 1, 2, 7), (0, 1, 5), (-4, -1, 0, 3))
]
ARITHMETIC = [(f, f) for f in (operator.add, operator.sub, operator.mul)]
EXTREMES = [(sizes.maximum, max), (sizes.minimum, min)]


def random_size(rng, depth):
    """A size, and its value at each of the points."""
    if not depth:
        leaf = rng.choice([*SYMBOLS, *SYMBOLS, -2, 0, 1, 3])
        if isinstance(leaf, int):
            return leaf, [leaf] * len(POINTS)
        return sizes.of(leaf), [point[leaf] for point in POINTS]
    left, lefts = random_size(rng, depth - 1)
    if rng.random() < 0.25:
        divide, by = rng.choice([operator.floordiv, operator.mod]), rng.choice([1, 2, 3, -2])
        return divide(left, by), [divide(value, by) for value in lefts]
    right, rights = random_size(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(ARITHMETIC + EXTREMES)
    return symbolic(left, right), list(map(plain, lefts, rights))


@pytest.mark.parametrize("seed", range(10))
def test_values_text_and_proofs_match_brute_force(seed):
    rng = random.Random(seed)
    for _ in range(25):
        size, values = random_size(rng, 4)
        assert [sizes.substitute(size, point.get) for point in POINTS] == values
        code = compile(sizes.show(size, SYMBOLS.get), "size", "eval")
        assert [eval(code, {SYMBOLS[s]: v for s, v in p.items()}) for p in POINTS] == values
        assert min(values) >= 0 or not sizes.is_nonnegative(size)
        assert max(values) <= 0 or not sizes.is_nonnegative(-size)


@pytest.mark.parametrize("seed", range(5))
def test_a_proved_requirement_holds_everywhere(seed):
    rng = random.Random(seed)
    for _ in range(100):
        (first, firsts), (second, seconds) = random_size(rng, 2), random_size(rng, 2)
        if Requirement(((first,), (second,)), Failure(ValueError, "")).always_holds():
            assert min(map(max, firsts, seconds)) >= 0


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((n + 1) * (n - 1), n * n - 1),
        (n + m - n - m, 0),
        ((4 * n + 2) // 2, 2 * n + 1),
        (sizes.maximum(n, 0), n),
        (sizes.minimum(n, n + m), n),
        (sizes.maximum(sizes.maximum(n, i), m), sizes.maximum(i, m, n)),
        (sizes.broadcast(n, 1), n),
        (sizes.broadcast(n, 3), 3),
        (sizes.broadcast(sizes.broadcast(n, m), n), sizes.broadcast(m, n)),
    ],
)
def test_normal_form(left, right):
    assert left == right
    assert hash(left) == hash(right)
    assert equal(left, right) == ()


@pytest.mark.parametrize("size", [n * m, n - n // 2, n - sizes.minimum(n, i), n % 3, 2 - i % 3])
def test_common_bounds_are_proved(size):
    assert sizes.is_nonnegative(size)


def test_a_size_has_no_truth_value():
    with pytest.raises(TypeError, match="truth value"):
        bool(n)
