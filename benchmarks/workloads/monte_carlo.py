"""A path simulation that draws from a NumPy generator in a scalar loop."""

import math

import numpy as np

from benchmarks.workload import OURS, Faster, Workload

PATHS, STEPS = 2000, 250


def barrier_call(rng, spot, strike, barrier, rate, volatility):
    """The price of a call that is void once the share has fallen to the barrier."""
    step = 1.0 / STEPS
    drift, spread = (rate - 0.5 * volatility**2) * step, volatility * math.sqrt(step)
    total = 0.0
    for _ in range(PATHS):
        price = lowest = spot
        for _ in range(STEPS):
            price *= math.exp(drift + spread * rng.standard_normal())
            lowest = min(lowest, price)
        if lowest > barrier:
            total += max(price - strike, 0.0)
    return math.exp(-rate) * total / PATHS


def seeded(function, *inputs):
    return lambda: function(np.random.default_rng(0), *inputs)


monte_carlo = Workload(
    "monte_carlo",
    "A barrier option by 2,000 paths of 250 steps, each a draw from a NumPy `Generator`.",
    inputs=lambda: (100.0, 105.0, 80.0, 0.03, 0.25),
    expected=lambda *inputs: seeded(barrier_call, *inputs)(),
    target=Faster(0.9, "Numba"),
)


@monte_carlo.contender(OURS)
def _(*inputs):
    import traceonce as to

    return seeded(to.function(barrier_call), *inputs)


@monte_carlo.contender("Numba")
def _(*inputs):
    import numba

    return seeded(numba.njit(barrier_call), *inputs)
