"""Random draws, beside NumPy's generator."""

from functools import partial

import numpy as np

from benchmarks.workload import OURS, Workload

COUNT = 1_000_000
# The method, its parameters, and the mean and the variance of a draw.
DRAWS = {
    "uniform": ("random", (), 0.5, 1 / 12),
    "integers": ("integers", (0, 10), 4.5, 99 / 12),
    "normal": ("normal", (1, 2), 1, 4),
    "gamma": ("gamma", (2, 1), 2, 2),
    "poisson": ("poisson", (4,), 4, 4),
    "binomial": ("binomial", (1000, 0.3), 300, 210),
}


def ours(method, parameters):
    import traceonce as to

    return partial(getattr(to.random.Generator(0), method), *parameters, COUNT)


def numpys(method, parameters):
    return partial(getattr(np.random.default_rng(0), method), *parameters, COUNT)


for name, (method, parameters, *moments) in DRAWS.items():
    workload = Workload(
        f"draws_{name}",
        f"A million draws of `{method}({', '.join(map(str, parameters))})`.",
        inputs=tuple,
        expected=partial(np.array, moments, float),
        answer=lambda draws: np.array([draws.mean(), draws.var()]),
        tolerance=0.01,
    )
    workload.contender(OURS)(partial(ours, method, parameters))
    workload.contender("NumPy")(partial(numpys, method, parameters))
