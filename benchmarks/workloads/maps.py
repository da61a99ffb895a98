"""A function for one element or row, mapped over many."""

from functools import partial

import numpy as np

from benchmarks.peers import c_call, import_jax, jax_call, numba_map
from benchmarks.workload import OURS, Faster, Workload


def uniform(shape, dtype, low=0.0):
    return lambda: (np.random.default_rng(0).uniform(low, 1, shape).astype(dtype),)


def ours(map_name, body, elements):
    import traceonce as to

    mapper = getattr(to, map_name)
    return partial(to.function(lambda elements: mapper(body, elements)), elements)


def jax_map(body, elements):
    jax = import_jax()
    return jax_call(jax.jit(jax.vmap(body)), elements)


def c_map(name, elements):
    return c_call(name, np.empty_like(elements), elements.size, elements)


log = Workload(
    "log",
    "`vectorized_map` of log over the rows of 200 by 200 float32.",
    inputs=uniform((200, 200), np.float32, low=0.01),
    expected=np.log,
    target=Faster(1.5, "JAX"),
    tolerance=1e-6,
)
log.contender(OURS)(lambda rows: ours("vectorized_map", np.log, rows))
log.contender("JAX")(lambda rows: jax_map(import_jax().numpy.log, rows))
log.contender("C")(partial(c_map, "logarithm"))

log_eager = Workload(
    "log_eager",
    "`log` outside `function`, with a fresh lambda on every call.",
    inputs=log.inputs,
    expected=np.log,
    target=Faster(3, "JAX"),
    tolerance=1e-6,
)


@log_eager.contender(OURS)
def _(rows):
    import traceonce as to

    return lambda: to.vectorized_map(lambda row: np.log(row), rows)


@log_eager.contender("JAX")
def _(rows):
    jax = import_jax()
    return jax_call(lambda rows: jax.vmap(lambda row: jax.numpy.log(row))(rows), rows)


def sixth_power(x):
    return x**6


pow6 = Workload(
    "pow6",
    "`map_fn` of `x**6` over 999,999 float64.",
    inputs=uniform(999_999, np.float64),
    expected=sixth_power,
    target=Faster(0.9, "JAX"),
)
pow6.contender(OURS)(partial(ours, "map_fn", sixth_power))
pow6.contender("JAX")(partial(jax_map, sixth_power))
pow6.contender("C")(partial(c_map, "sixth_power"))


def sigmoid(x):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def smooth_floor(x, sigmoid=sigmoid):
    return sum(sigmoid(5000 * (x - k)) for k in range(-10, 11)) - 11


floor = Workload(
    "floor",
    "`map_fn` of a sum of 21 steep sigmoids over 150,528 float32.",
    inputs=uniform(150_528, np.float32),
    expected=smooth_floor,
    target=Faster(2, "JAX"),
    tolerance=1e-5,
)
floor.contender(OURS)(partial(ours, "map_fn", smooth_floor))
floor.contender("JAX")(lambda x: jax_map(partial(smooth_floor, sigmoid=import_jax().nn.sigmoid), x))
floor.contender("C")(partial(c_map, "smooth_floor"))


def positive_mean(row):
    return row[row > 0].mean()


mask = Workload(
    "mask",
    "`row[row > 0].mean()` for each row of 10,000 by 256 float32. JAX refuses it.",
    inputs=uniform((10_000, 256), np.float32, low=-1),
    expected=lambda rows: [positive_mean(row) for row in rows],
    target=Faster(20, "Numba"),
    tolerance=1e-5,
)
mask.contender(OURS)(partial(ours, "vectorized_map", positive_mean))
mask.contender("Numba")(partial(numba_map, positive_mean))
mask.contender("C")(lambda x: c_call("positive_means", np.empty(len(x), x.dtype), *x.shape, x))


def collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


collatz = Workload(
    "collatz",
    "`map_fn` of a while loop that counts Collatz steps, over 1 to 200,000.",
    inputs=lambda: (np.arange(1, 200_001),),
    expected=lambda starts: [collatz_steps(n) for n in starts.tolist()],
    target=Faster(2, "Numba"),
    tolerance=0,
)
collatz.contender("Numba")(partial(numba_map, collatz_steps))


@collatz.contender(OURS)
def _(starts):
    import traceonce as to

    def step(n, steps):
        return np.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    return ours("map_fn", lambda n: to.while_loop(lambda n, _: n != 1, step, (n, 0))[1], starts)


@collatz.contender("JAX")
def _(starts):
    jax = import_jax()

    def step(state):
        n, steps = state
        return jax.numpy.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    return jax_map(
        lambda n: jax.lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1], starts
    )
