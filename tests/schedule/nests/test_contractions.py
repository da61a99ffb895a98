"""Loops that are matrix products, or nearly, in every order and over many shapes of range."""

import itertools
import random

import numpy as np
import pytest
from support.scripts import run
from support.slices import slice_of

import traceonce as to

RANGES = ["n", "n", "1, n - 1", "n - 1, -1, -1", "0, n, 2", "{0} + 1", "{0}, n", "{0} % 3, n"]
ELEMENTS = ["{}, {}", "{1}, {0}", "{} - 1, {}", "{}, {} // 2", "n - 1 - {}, {}"]


def draw(rng, order):
    lines = ["def program(a, b, c):", " n = len(a)"]
    for depth, name in enumerate(order):
        bounds = rng.choice(RANGES if depth else RANGES[:5]).format(order[depth - 1])
        lines.append(f" {' ' * depth}for {name} in range({bounds}):")
        if depth == 1 and order[2] == "k" and rng.random() < 0.4:
            lines.append("   c[i, j] = 1")
    out, left, right = (
        rng.choice(ELEMENTS[:2] * 3 + ELEMENTS).format(*x) for x in ("ij", "ik", "kj")
    )
    return "\n".join([*lines, f"    c[{out}] += a[{left}] * {rng.choice('aabbbc')}[{right}]\n"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Products that feed back may overflow.
@pytest.mark.parametrize("order", slice_of(map("".join, itertools.permutations("ijk")), 3))
def test_the_answer_is_pythons(order):
    rng, products = random.Random(order), 0
    for _ in range(6):
        source = draw(rng, order)
        run(source, names := {})
        program = names["program"]
        compiled = to.function(program, strict=True)
        for n in (27, 6, 9, 1):
            arrays = np.random.default_rng(n).integers(-2, 3, (3, n, n)) / 8
            ours, theirs = ([*map(np.copy, arrays)] for _ in range(2))
            compiled(*ours), program(*theirs)
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=source)
        large = to.function(program).get_concrete_function(*np.ones((3, 60, 60)))
        products += "matrix product" in large.schedule
    assert products
