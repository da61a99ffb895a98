"""A gradient through a long loop with a tiny state."""

from functools import partial

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import OURS, Faster, Workload

STEPS, STEP = 10_000, 0.001


def mean_square(xp, scan, rates, start):
    def slope(state):
        prey, predators = state[0], state[1]
        meetings = prey * predators
        return xp.stack(
            [rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators]
        )

    def advance(state, _):
        first = slope(state)
        second = slope(state + STEP / 2 * first)
        third = slope(state + STEP / 2 * second)
        fourth = slope(state + STEP * third)
        state = state + STEP / 6 * (first + 2 * second + 2 * third + fourth)
        return state, state

    return xp.mean(scan(advance, start, length=STEPS)[1] ** 2)


def python_scan(advance, state, length):
    rows = []
    for _ in range(length):
        state, row = advance(state, None)
        rows.append(row)
    return state, np.array(rows)


def by_complex_steps(rates, start):
    nudged = rates + 1e-30j * np.eye(len(rates))
    return [mean_square(np, python_scan, each, start).imag / 1e-30 for each in nudged]


ode = Workload(
    "ode",
    "The gradient in four rates through a `scan` of 10,000 RK4 steps of Lotka-Volterra.",
    inputs=lambda: (np.array([1.5, 1.0, 1.0, 3.0]), np.array([1.0, 1.0])),
    expected=by_complex_steps,
    target=Faster(1.5, "JAX"),
    tolerance=1e-9,
)


@ode.contender(OURS)
def _(*inputs):
    import traceonce as to

    return partial(to.function(to.grad(partial(mean_square, np, to.scan))), *inputs)


@ode.contender("JAX")
def _(*inputs):
    jax = import_jax()
    return jax_call(jax.jit(jax.grad(partial(mean_square, jax.numpy, jax.lax.scan))), *inputs)
