"""Functions that cannot be compiled whole, beside the same functions undecorated."""

import heapq
import warnings
from functools import partial

import numpy as np

from benchmarks.workload import OURS, Faster, Slower, Workload


def least(x):
    return heapq.nsmallest(1, x)[0]


def shortest_paths(targets, lengths):
    distances, heap = {}, [(0.0, 0)]
    while heap:
        distance, node = heapq.heappop(heap)
        if node not in distances:
            distances[node] = distance
            for target, length in zip(targets[node].tolist(), lengths[node].tolist(), strict=True):
                if target not in distances:
                    heapq.heappush(heap, (distance + length, target))
    return np.float64(sum(distances.values()))


def strongest_peaks(signal):
    smooth = signal.copy()
    for i in range(1, len(smooth)):
        smooth[i] = 0.9 * smooth[i - 1] + 0.1 * smooth[i]
    return np.array(heapq.nlargest(3, smooth[::500]))


def graph():
    rng = np.random.default_rng(0)
    return rng.integers(2000, size=(2000, 5)), rng.random((2000, 5))


def ours(function, *inputs):
    import traceonce as to

    decorated = partial(to.function(function), *inputs)
    with warnings.catch_warnings(action="ignore", category=to.FallbackWarning):
        for _ in range(50):  # It times each region before it settles on compiling that or not.
            decorated()
    return decorated


for name, function, summary, inputs, target in [
    (
        "call",
        least,
        "`heapq.nsmallest` of 4 values: what falling back costs in each call.",
        lambda: (np.arange(4.0),),
        Slower(0.05, 2e-6, "Python"),
    ),
    (
        "heap",
        shortest_paths,
        "Dijkstra's algorithm on 2,000 nodes, with a heap and a dict. No part is worth compiling.",
        graph,
        Slower(0.05, 2e-6, "Python"),
    ),
    (
        "loop",
        strongest_peaks,
        "A recursive filter over 50,000 values in a Python loop, then `heapq.nlargest`.",
        lambda: (np.random.default_rng(0).normal(size=50_000),),
        Faster(1, "Python"),
    ),
]:
    workload = Workload(f"fallback_{name}", summary, inputs, function, target)
    workload.contender(OURS)(partial(ours, function))
    workload.contender("Python")(partial(partial, function))
