"""Converted control flow gives what Python gives."""

import numpy as np
import pytest
from support import random_programs
from support.control_programs import NEEDS_SIZES, PROGRAMS
from support.oracle import agree_on


def vectors(*sizes):
    rng = np.random.default_rng(5)
    return [(rng.normal(size=size),) for size in sizes]


def by_name(fn):
    return fn.__name__


@pytest.mark.parametrize("fn", PROGRAMS, ids=by_name)
def test_a_program_with_open_sizes(fn):
    agree_on(fn, vectors(3, 5, 5, 12), open_sizes=fn not in NEEDS_SIZES, modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("fn", PROGRAMS, ids=by_name)
def test_a_program_compiled_as_its_sizes_change(fn):
    agree_on(fn, vectors(4, 4, 4, 12, 12, 3, 30, 30))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 200))]
)
def test_a_random_program(seed):
    fn, source = random_programs.make(seed)
    print(source)
    agree_on(fn, random_programs.calls(seed))
