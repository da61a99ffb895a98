"""Updates that read their own array: which need no temporary, and that all give NumPy's answer."""

import itertools

import numpy as np
import pytest
from support.node_programs import planned
from support.oracle import agree_on
from support.slices import slice_of

import traceonce as to
from traceonce._schedule.steps import CopyOnWrite, Kernel


def assignment(statement):
    """A function that runs the statement on an array that it may overwrite."""
    scope = {"np": np}
    exec(f"def fn(x, i, j):\n    a = np.sort(x)\n    {statement}\n    return a", scope)
    return scope["fn"]


@pytest.mark.parametrize(
    ("statement", "kernels", "is_aliased"),
    [
        ("a[-1] = a[-2] * 2", 1, True),
        ("a[1:-1, 0] = a[1:-1, 0] + a[2:, 1] + a[:-2, -1]", 1, True),
        ("a[:20] = a[20:].T.T[::-1] + 1", 1, True),
        ("a[i] = a[j] + a[i - 1]", 1, True),
        ("a[1:-1, i] = a[1:-1, j] * 2", 1, True),
        ("a[1:, i] = a[:-1, j] * 2", 2, False),
        ("a[i] = a[:, j] * 2", 2, False),
        ("a[:9] = a[1:10] * 2", 2, False),
        ("a[1:-1, 1:-1] = a[2:, 1:-1] + a[1:-1, :-2]", 1, False),  # Into new memory.
    ],
)
def test_which_updates_need_no_temporary(statement, kernels, is_aliased):
    position = to.TensorSpec((), np.int64)
    steps = planned(assignment(statement), (40, 40), position, position)
    looping = [step for step in steps if isinstance(step, Kernel) and step.root.children]
    assert (len(looping), bool(looping[-1].aliases)) == (kernels, is_aliased)


def test_only_the_border_is_copied():
    steps = planned(assignment("a[1:-1, 1:-1] = a[2:, 2:] * 2"), (40, 40), (), ())
    assert [step.is_border_enough for step in steps if isinstance(step, CopyOnWrite)] == [True]


LINES = ["i", "j", "0", "-1, ::-1", ":, i", ":, j", "::-1, j", ":, 3", "np.arange(40), j"]
PARTS = ["1:, i", ":-1, j", "1:, j", "i, 1:", "j, :-1", "0, 1:", "np.arange(39) + 1, i"]
BLOCKS = ["1:, 1:", ":-1, :-1", ":-1, 1:", ":0:-1, 1:"]
HALVES = [":20", "20:", "10:30", "::2", "1::2", ":19:-1"]


@pytest.mark.parametrize("open_sizes", slice_of([True, False], 2))
@pytest.mark.parametrize("keys", [LINES, PARTS, BLOCKS, HALVES])
def test_each_part_from_each_other(keys, open_sizes):
    pairs = itertools.product(keys, keys)
    steps = (f"a[{new}] = (a[{old}] * 3 + a[{new}]) % 101" for new, old in pairs)
    x = np.random.default_rng(0).integers(0, 101, (40, 40))
    calls = [(x, np.array(i), np.array(j)) for i, j in [(0, 0), (3, 4), (-1, 39), (39, 0)]]
    agree_on(assignment("; ".join(steps)), calls, open_sizes=open_sizes, modes=["compiled"])


def relax(a, b, steps):
    for _ in range(steps):
        old = a.copy()
        a[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:]) / 3
        a[1:-1, 0] = old[1:-1, 1]
        b[1:-1, 1:-1] = a[1:-1, 1:-1] - a[1:-1, :-2] / 2
        b[0] = b[1]
        a[1:-1, 1:-1] += b[1:-1, 1:-1] / 4


@pytest.mark.parametrize("open_sizes", [False, True])
def test_stencils_on_arguments(open_sizes):
    shapes = [(30, 45), (2, 40), (3, 3), (40, 2)] if open_sizes else [(30, 45)]
    random = np.random.default_rng(0)
    calls = [(*random.random((2, *shape)), np.array(n)) for shape in shapes for n in (0, 1, 4)]
    agree_on(relax, calls, open_sizes=open_sizes)


def test_an_assigned_value_is_read_back():
    def sweep(a, b):
        b[1:-1] = a[2:] + a[:-2]
        a[1:-1] = b[2:] * b[1:-1]

    kernels = [step for step in planned(sweep, (500,), (500,)) if isinstance(step, Kernel)]
    assert [[node.op.name for node in each.targets] for each in kernels] == [["update_slice"]] * 2
