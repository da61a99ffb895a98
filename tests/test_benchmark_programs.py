import numpy as np
import pytest
from support.oracle import agree_on
from support.slices import slice_of

from benchmarks.programs import PROGRAMS

SIZES = (5, 12, 41)


def calls(program):
    return [PROGRAMS[program](np.random.default_rng(size), size) for size in SIZES]


@pytest.mark.parametrize("program", slice_of(PROGRAMS, 3), ids=lambda program: program.__name__)
def test_decorating_changes_nothing(program):
    agree_on(program, calls(program), modes=["compiled"])


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_the_graph_means_the_same_on_numpy(program):
    agree_on(program, calls(program), modes=["interpreted"])
