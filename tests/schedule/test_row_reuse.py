"""A costly value that two passes over a row need is computed once."""

import numpy as np
import pytest
from support.node_programs import planned
from support.oracle import agree_on

from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.scalarize import scalarize


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def standardized(x):
    centred = np.exp(x) - np.exp(x).mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True))


def two_results(x):
    return softmax(x), softmax(x) * x


def in_place(x):
    x[...] = softmax(x)


@pytest.mark.parametrize(
    ("fn", "width", "exponentials"),
    [(softmax, 300, 1), (softmax, 20, 2), (lambda x: softmax(x).astype("f4"), 300, 2)],
)
def test_the_exponentials_wait_in_the_result(fn, width, exponentials):
    nest = scalarize(planned(fn, (300, width))[0], AffinePositions())
    assert sum(term.kind == "exp" for term in nest.terms(nest.root)) == exponentials


@pytest.mark.parametrize("fn", [softmax, standardized, two_results, in_place])
@pytest.mark.parametrize("open_sizes", [False, True])
def test_the_answers(fn, open_sizes):
    shapes = [(300, 77), (400, 1), (0, 40), (301, 512)] if open_sizes else [(300, 77)]
    calls = [(np.random.default_rng(0).normal(size=shape),) for shape in shapes]
    agree_on(fn, calls, open_sizes=open_sizes)
