"""Holds a decorated script to the plain one: in its results, and in all that it leaves behind."""

import collections
import random
import types
import warnings

import numpy as np

import traceonce as to
from support.oracle import assert_errors_declared
from support.scripts import run

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, heapq, itertools, math
import operator, random, types
import numpy as np
import traceonce as to
X = np.array([3.0, -1.0, 2.0, 5.0])
"""


def described(value, seen):
    """Plain data that is equal for two objects which look alike, and share their parts alike."""
    if isinstance(value, float | np.floating):
        return float(f"{value:.11g}")
    if isinstance(value, int | np.number | np.bool | complex | str | bytes | range | None):
        return value
    if isinstance(value, type | types.FunctionType | types.ModuleType) or callable(value):
        return getattr(value, "__name__", None) or type(value).__name__
    if isinstance(value, tuple):
        return type(value).__name__, [described(part, seen) for part in value]
    if id(value) in seen:
        return "the same as", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, described(tuple(value.ravel().tolist()), seen)
    if isinstance(value, np.random.Generator | random.Random):
        return repr(value.getstate() if hasattr(value, "getstate") else value.bit_generator.state)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | collections.deque):
        return type(value).__name__, [described(part, seen) for part in value]
    own = getattr(value, "__dict__", {}) | {
        name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())
    }
    parts = value if isinstance(value, dict) else own
    return type(value).__name__, [
        (described(key, seen), described(part, seen)) for key, part in parts.items()
    ]


def outcomes(text, steps, decorate):
    """Each step's outcome, a description of that and the state after it, and the function."""
    script = run(PRELUDE, {"__name__": "script"})
    run(text, script)
    script["f"] = decorate(script["f"])
    results, found = [], []
    for step in steps:
        *statements, last = step.split("; ")
        exec("; ".join(statements), script)
        try:
            results.append(value := eval(last, script))
        except Exception as error:
            if isinstance(error, to.TraceError | to.FallbackWarning):
                raise
            results.append(error)
            value = type(error)
        state = {name: each for name, each in script.items() if name[0] != "_"}
        found.append((step, described((value, state), {})))
    return results, found, script["f"]


def check(text, *steps, falls_back=False, raises=(), **options):
    """The script defines `f`. Each step is some statements and then an expression.

    `raises` has the class of each exception that some step raises.
    """
    steps = steps or ["f(X)"] * 3
    results, expected, _ = outcomes(text, steps, lambda f: f)
    assert_errors_declared(results, raises)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always" if falls_back else "error", to.FallbackWarning)
        _, actual, function = outcomes(text, steps, to.function(**{"jit_compile": False} | options))
    for got, wanted in zip(actual, expected, strict=True):
        assert got == wanted
    fallbacks = [each for each in caught if each.category is to.FallbackWarning]
    assert len(fallbacks) == falls_back
    return function
