"""Control flow as plain Python: what the staged forms must agree with.

A program takes `c`, which is either `Python` or the `traceonce` module, and then its arrays.
"""

import copy

import numpy as np

import traceonce as to


def leaves(nest):
    if isinstance(nest, dict):
        return [leaf for key in sorted(nest) for leaf in leaves(nest[key])]
    if isinstance(nest, tuple | list):
        return [leaf for part in nest for leaf in leaves(part)]
    return [] if nest is None else [nest]


def zip_nests(function, *nests):
    first = nests[0]
    if isinstance(first, dict):
        return {key: zip_nests(function, *(nest[key] for nest in nests)) for key in first}
    if isinstance(first, tuple | list):
        return type(first)(zip_nests(function, *parts) for parts in zip(*nests, strict=True))
    return None if first is None else function(*nests)


class Python:
    @staticmethod
    def cond(pred, true_fn, false_fn):
        return true_fn() if pred else false_fn()

    @staticmethod
    def while_loop(cond, body, variables, maximum_iterations=np.inf):
        container, rounds = type(variables), 0
        while rounds < maximum_iterations and cond(*variables):
            returned = body(*variables)
            variables, rounds = returned if len(variables) > 1 else [returned], rounds + 1
        return container(variables)

    @staticmethod
    def scan(fn, carry, xs=None, length=None, reverse=False):
        order = slice(None, None, -1 if reverse else 1)
        ys = []
        for i in range(len(leaves(xs)[0]) if length is None else length)[order]:
            carry, y = fn(carry, zip_nests(lambda array, i=i: array[i], xs))
            ys.append(copy.deepcopy(y))
        return carry, zip_nests(lambda *rows: np.stack(rows), *ys[order])

    @staticmethod
    def vectorized_map(fn, elems):
        return Python.scan(lambda _, row: (None, fn(row)), None, elems)[1]

    map_fn = vectorized_map


def compiled_and_interpreted(fn, **options):
    return [to.function(fn, jit_compile=flag, strict=True, **options) for flag in (False, True)]


def assert_same(actual, expected):
    assert zip_nests(np.shape, actual) == zip_nests(np.shape, expected)
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        # A Python number in one branch takes the dtype that it has in the other.
        if isinstance(wanted, np.ndarray | np.generic):
            assert (type(got), got.dtype) == (type(wanted), wanted.dtype)
        tolerance = 1e-5 if np.asarray(wanted).dtype == np.float32 else 1e-10
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def agree_with_python(program, *calls, **options):
    """Each tuple of arguments gives Python's results, and is left as Python leaves it."""
    functions = compiled_and_interpreted(lambda *args: program(to, *args), **options)
    for args in calls:
        wanted = copy.deepcopy(args)
        expected = program(Python, *wanted)
        for function in functions:
            given = copy.deepcopy(args)
            assert_same((function(*given), given), (expected, wanted))
