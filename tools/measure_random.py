"""Print the table in docs/random.md: `TRACEONCE_NUM_THREADS=1 python tools/measure_random.py`."""

import time
import timeit

import numpy as np

import traceonce as to

COUNT = 1_000_000
DRAWS = [
    ("random",),
    ("integers", 0, 100),
    ("normal", 0, 1),
    ("exponential", 1),
    ("gamma", 2, 1),
    ("beta", 2, 3),
    ("poisson", 4),
    ("poisson", 1000),
    ("binomial", 10, 0.3),
    ("binomial", 1000, 0.3),
    ("permutation",),
]


def nanoseconds(method, parameters):
    times = timeit.repeat(
        lambda: method(*parameters, COUNT), timer=time.thread_time, number=1, repeat=8
    )
    return min(times) / COUNT * 1e9


def main():
    print("| draw | ns per element | NumPy |")
    print("| --- | ---: | ---: |")
    for name, *parameters in DRAWS:
        generators = to.random.Generator(0), np.random.default_rng(0)
        ours, numpy = (nanoseconds(getattr(each, name), parameters) for each in generators)
        call = f"{name}({', '.join([*map(str, parameters), 'n'])})"
        print(f"| `{call}` | {ours:.1f} | {numpy:.1f} |", flush=True)


if __name__ == "__main__":
    main()
