"""Control flow as plain Python: what the staged forms must agree with.

A program takes `c`, which is either `Python` or the `traceonce` module, and then its arrays.
"""

import copy

import numpy as np
from optree import tree_leaves, tree_map

import traceonce as to
from support.oracle import assert_same


class Python:
    @staticmethod
    def cond(pred, true_fn, false_fn):
        return true_fn() if pred else false_fn()

    @staticmethod
    def while_loop(cond, body, variables, maximum_iterations=np.inf):
        container, iterations = type(variables), 0
        while iterations < maximum_iterations and cond(*variables):
            returned = body(*variables)
            variables, iterations = returned if len(variables) > 1 else [returned], iterations + 1
        return container(variables)

    @staticmethod
    def scan(fn, carry, xs=None, length=None, reverse=False):
        order = slice(None, None, -1 if reverse else 1)
        ys = []
        for i in range(len(tree_leaves(xs)[0]) if length is None else length)[order]:
            carry, y = fn(carry, tree_map(lambda array, i=i: array[i], xs))
            ys.append(copy.deepcopy(y))
        return carry, tree_map(lambda *rows: np.stack(rows), *ys[order])

    @staticmethod
    def vectorized_map(fn, elems):
        return Python.scan(lambda _, row: (None, fn(row)), None, elems)[1]

    map_fn = vectorized_map


def compiled_and_interpreted(fn, **options):
    return [to.function(fn, jit_compile=flag, strict=True, **options) for flag in (False, True)]


def _promoted(wanted, got):
    """A Python number in one branch takes the dtype that it has in the other."""
    is_promoted = type(wanted) in (bool, int, float) and isinstance(got, np.generic)
    return type(got)(wanted) if is_promoted and got == wanted else wanted


def agree_with_python(program, *calls, **options):
    """Each tuple of arguments gives Python's results, and is left as Python leaves it."""
    functions = compiled_and_interpreted(lambda *args: program(to, *args), **options)
    for args in calls:
        wanted = copy.deepcopy(args)
        expected = program(Python, *wanted)
        for function in functions:
            given = copy.deepcopy(args)
            actual = function(*given)
            assert_same((actual, given), (tree_map(_promoted, expected, actual), wanted))
