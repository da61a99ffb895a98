"""Single NumPy calls on large arrays, which decorating must not slow down, and a softmax."""

from functools import partial

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import OURS, Faster, Workload


def decorated(function, *inputs):
    import traceonce as to

    return partial(to.function(function), *inputs)


def beside_numpy(name, summary, function, draw, target=None, **options):
    def inputs():
        return [draw(np.random.default_rng(0))]

    workload = Workload(name, summary, inputs, function, target or Faster(0.9, "NumPy"), **options)
    workload.contender(OURS)(partial(decorated, function))
    workload.contender("NumPy")(partial(partial, function))
    return workload


def pad(x):
    return np.pad(x, 2)


def roll(x):
    return np.roll(x, 3, axis=1)


def partition(x):
    return np.partition(x, 5000)


def bincount(x):
    return np.bincount(x)


def packbits(x):
    return np.packbits(x)


def softmax(x, xp=np):
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


for function, summary, draw in [
    (pad, "a 1,000 by 1,000 array, with two zeros on each side", lambda r: r.random((1000, 1000))),
    (roll, "a 1,000 by 1,000 array, along its rows", lambda r: r.random((1000, 1000))),
    (partition, "a million floats", lambda r: r.random(10**6)),
    (bincount, "a million integers below 1,000", lambda r: r.integers(0, 1000, 10**6)),
    (packbits, "a million bools", lambda r: r.random(10**6) < 0.5),
]:
    beside_numpy(function.__name__, f"`np.{function.__name__}` of {summary}.", function, draw)

rows = beside_numpy(
    "softmax",
    "A softmax along each of 32,768 rows of 128 in float32.",
    softmax,
    lambda random: random.random((32_768, 128), np.float32),
    Faster(1, "JAX"),
    tolerance=1e-5,
)


@rows.contender("JAX")
def _(x):
    jax = import_jax()
    return jax_call(jax.jit(partial(softmax, xp=jax.numpy)), x)
