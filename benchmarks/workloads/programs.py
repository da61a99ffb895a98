"""Ordinary programs, decorated and otherwise unchanged.

They are those that Numba compiles as they stand, and that take long enough to time.
"""

import copy
from functools import partial

import numpy as np

from benchmarks.programs import PROGRAMS
from benchmarks.workload import OURS, Faster, Workload

SIZES = {
    "wave": 2000,
    "jacobi": 300,
    "mandelbrot": 50_000,
    "leapfrog": 150,
    "time_warping": 1000,
    "iir_filter": 500_000,
    "running_median": 20_000,
    "adaptive_filter": 50_000,
    "conjugate_gradients": 1000,
    "welford": 500_000,
    "histogram": 500_000,
    "logistic_regression": 10_000,
    "friends_of_friends": 500,
}


def flat(result, *_):
    if isinstance(result, dict | tuple | list):
        parts = result.values() if isinstance(result, dict) else result
        return np.concatenate([np.zeros(0), *map(flat, parts)])
    return np.zeros(0) if result is None else np.ravel(result).astype(float)


def in_numpy(program, *inputs):
    """Some programs write to their arguments, so those get copies. Every contender pays for it."""
    writes = program.__name__ in ("jacobi", "leapfrog")
    return lambda: program(*(map(copy.copy, inputs) if writes else inputs))


def in_numba(program, *inputs, **options):
    import numba
    from numba.extending import register_jitable

    for name in program.__code__.co_names:
        helper = program.__globals__.get(name)
        if getattr(helper, "__module__", None) == program.__module__ and hasattr(
            helper, "__code__"
        ):
            register_jitable(helper)
    return in_numpy(numba.njit(program, **options), *inputs)


def in_traceonce(program, *inputs):
    import traceonce as to

    return in_numpy(to.function(program), *inputs)


def add(kind, program, size, target):
    workload = Workload(
        f"{kind}_{program.__name__}",
        f"`{program.__name__}` in `benchmarks/programs`, at size {size:,}.",
        inputs=lambda: PROGRAMS[program](np.random.default_rng(0), size),
        expected=lambda *inputs: flat(in_numpy(program, *inputs)()),
        target=target,
        tolerance=1e-6,
        answer=flat,
    )
    for name, prepare in {OURS: in_traceonce, "NumPy": in_numpy, "Numba": in_numba}.items():
        if name != "NumPy" or target.peer == name:
            workload.contender(name)(partial(prepare, program))


for program in PROGRAMS:
    if program.__name__ in SIZES:
        add("program", program, SIZES[program.__name__], Faster(1, "NumPy"))
