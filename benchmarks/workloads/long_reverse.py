"""A gradient through a long simulation with a large state, which cannot store every step."""

from functools import partial

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import MEMORY, OURS, Growth, Under, Workload

SIDE, STEPS = 512, 10_000


def problem(side=SIDE, steps=STEPS):
    """The squared Courant number in each inner cell, and a pulse."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    pulse = np.pad(np.exp(-200 * ((x - 0.2) ** 2 + y**2))[1:-1, 1:-1], 1)
    return (0.2 + 0.05 * np.sin(3 * x) * np.cos(2 * y))[1:-1, 1:-1].copy(), pulse, steps


def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def energy(speeds, pulse, steps):
    before, now = pulse, pulse
    for _ in range(steps):
        after = np.zeros_like(now)
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speeds * laplacian(now)
        before, now = now, after
    return np.sum(now * now)


def direction(speeds):
    return np.random.default_rng(0).uniform(size=speeds.shape)


def by_complex_step(speeds, pulse, steps):
    return energy(speeds + 1e-30j * direction(speeds), pulse + 0j, steps).imag / 1e-30


def gradient_workload(name, summary, target, **options):
    def along_direction(gradient, speeds, *_):
        return np.vdot(gradient, direction(speeds))

    options |= {"tolerance": 1e-8, "answer": along_direction}
    return Workload(name, summary, problem, by_complex_step, target, **options)


forward = Workload(
    "long_forward", "10,000 steps of a 512 by 512 wave equation, in float64.", problem, energy
)
reverse = gradient_workload(
    "long_reverse", "The gradient of `long_forward` by the speed in each cell.", Growth(6, forward)
)
memory = gradient_workload(
    "long_reverse_memory",
    "How much `long_reverse` adds to the peak memory. Storing every step would take 21 GB.",
    Under(1e9),
    measure=MEMORY,
)


@forward.contender(OURS)
def _(*inputs):
    import traceonce as to

    return partial(to.function(energy), *inputs)


@reverse.contender(OURS)
@memory.contender(OURS)
def _(*inputs):
    import traceonce as to

    return partial(to.function(to.grad(energy)), *inputs)


@reverse.contender("JAX, checkpointed by hand")
def _(speeds, pulse, steps):
    jax = import_jax()
    block = round(steps**0.5)
    assert block * block == steps

    def energy(speeds, pulse):
        def step(state, _):
            before, now = state
            inner = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speeds * laplacian(now)
            return (now, jax.numpy.pad(inner, 1)), None

        run_block = jax.checkpoint(lambda state, _: jax.lax.scan(step, state, length=block))
        _, last = jax.lax.scan(run_block, (pulse, pulse), length=block)[0]
        return jax.numpy.sum(last * last)

    return jax_call(jax.jit(jax.grad(energy)), speeds, pulse)
