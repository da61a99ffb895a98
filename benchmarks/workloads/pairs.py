"""The gradient of a sum over all pairs of points, which should need no array of all pairs."""

from functools import partial

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import MEMORY, OURS, Faster, Under, Workload

SOFTENING = 0.01


def energy(xp, points):
    offsets = points[:, None, :] - points[None, :, :]
    return xp.sum(1 / xp.sqrt(xp.sum(offsets**2, axis=2) + SOFTENING))


def closed_form(points):
    offsets = (point - points for point in points)
    return [-2 * (np.sum(each**2, axis=1) + SOFTENING) ** -1.5 @ each for each in offsets]


pairs = Workload(
    "pairs",
    "The gradient of the sum of softened inverse distances between 4,096 points in 3-D, float64.",
    inputs=lambda: (np.random.default_rng(0).normal(size=(4096, 3)),),
    expected=closed_form,
    target=Faster(2, "JAX"),
)
memory = Workload(
    "pairs_memory",
    "How much `pairs` adds to the peak memory. One array of points by points would be 134 MB.",
    inputs=pairs.inputs,
    expected=closed_form,
    target=Under(10e6),
    measure=MEMORY,
)


@pairs.contender(OURS)
@memory.contender(OURS)
def _(points):
    import traceonce as to

    spec = to.TensorSpec(("n", 3), np.float64)
    function = to.function(to.grad(partial(energy, np)), input_signature=[spec])
    function(points[:8])
    return partial(function, points)


@pairs.contender("JAX")
@memory.contender("JAX")
def _(points):
    jax = import_jax()
    return jax_call(jax.jit(jax.grad(partial(energy, jax.numpy))).lower(points).compile(), points)
