"""Converted control flow gives what Python gives."""

import numpy as np
import pytest
from support import random_programs
from support.control_programs import NEEDS_SIZES, PROGRAMS, RAISES
from support.oracle import agree_on

import traceonce as to


def check(fn, sizes, **options):
    """The last two vectors reach the errors that the programs declare."""
    rng = np.random.default_rng(5)
    vectors = [*(rng.normal(size=size) for size in sizes), [-2, 0.5, 1], [0.5, 2, -1]]
    calls = [(np.array(vector),) for vector in vectors]
    outcomes = agree_on(fn, calls, raises=RAISES.get(fn, ()), **options)
    assert not all(isinstance(each, Exception) for each in outcomes)


def by_name(fn):
    return fn.__name__


@pytest.mark.parametrize("fn", PROGRAMS, ids=by_name)
@pytest.mark.parametrize("mode", ["compiled", pytest.param("interpreted", marks=pytest.mark.slow)])
def test_a_program_with_open_sizes(fn, mode):
    check(fn, (3, 5, 5, 12), open_sizes=fn not in NEEDS_SIZES, modes=[mode])


@pytest.mark.slow
@pytest.mark.parametrize("fn", PROGRAMS, ids=by_name)
def test_a_program_as_its_sizes_change(fn):
    check(fn, (4, 4, 4, 12, 12, 3, 30, 30))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 200))]
)
def test_a_random_program(seed):
    fn, source = random_programs.make(seed)
    print(source)
    agree_on(fn, random_programs.calls(seed), may_raise=KeyError)


@pytest.mark.parametrize(
    ("sizes", "declared", "complaint"),
    [
        ((1, 2), {}, "undeclared"),
        ((1, 2), {"raises": KeyError}, "undeclared"),
        ((2,), {"raises": IndexError}, "no call raises"),
        ((0, 1), {"may_raise": IndexError}, "every call"),
    ],
)
def test_raising_both_ways_is_no_agreement(sizes, declared, complaint):
    with pytest.raises(AssertionError, match=complaint):
        agree_on(lambda x: x[1], [(np.ones(size),) for size in sizes], **declared)


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
def test_an_array_meets_a_sequence_pattern_as_numpy_has_it():
    def outer(x):
        match x:
            case [first, *_]:
                return first
        return x.sum()

    def inner(x):
        match {"key": (x, 1)}:
            case {"key": ([first, *_], 1)}:
                return first
        return x.sum()

    for program in (outer, inner):
        assert to.function(program)(np.arange(1.0, 4)) == program(np.arange(1.0, 4))
