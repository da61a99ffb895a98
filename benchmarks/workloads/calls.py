"""What a call costs when there is next to nothing to compute."""

from functools import partial

import numpy as np

from benchmarks.peers import import_jax
from benchmarks.workload import OURS, Faster, Workload


def add_one(x):
    return x + 1


call = Workload(
    "call",
    "`x + 1` on 4 values, ndarray in and out.",
    inputs=lambda: (np.arange(4.0),),
    expected=add_one,
    target=Faster(5, "JAX"),
)


@call.contender(OURS)
def _(x):
    import traceonce as to

    return partial(to.function(add_one), x)


@call.contender("JAX")
def _(x):
    function = import_jax().jit(add_one)
    return lambda: np.asarray(function(x))


@call.contender("Numba")
def _(x):
    import numba

    return partial(numba.njit(add_one), x)
