"""Dynamic programming, graphs and geometry."""

import math

import numpy as np

from .table import cloud, given


@given(lambda rng, n: (rng.integers(0, 3, n), rng.integers(0, 3, n + 2)))
def alignment(a, b, gap=-2):
    score = np.zeros((len(a) + 1, len(b) + 1), int)
    score[:, 0], score[0, :] = gap * np.arange(len(a) + 1), gap * np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            match = score[i - 1, j - 1] + (1 if a[i - 1] == b[j - 1] else -1)
            score[i, j] = max(match, score[i - 1, j] + gap, score[i, j - 1] + gap)
    i, j, path = len(a), len(b), []
    while i > 0 and j > 0:
        path.append((i, j))
        if score[i, j] == score[i - 1, j] + gap:
            i -= 1
        elif score[i, j] == score[i, j - 1] + gap:
            j -= 1
        else:
            i, j = i - 1, j - 1
    path.reverse()
    return score[-1, -1], path


@given(lambda rng, n: (rng.integers(1, 6, n), rng.random(n), 2 * n))
def knapsack(weights, values, capacity):
    best = [0.0] * (capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        for c in range(capacity, weight - 1, -1):
            best[c] = max(best[c], best[c - weight] + value)
    return best[capacity]


TRANSITIONS = np.log([[0.8, 0.2], [0.3, 0.7]])
EMISSIONS = np.log([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])


@given(lambda rng, n: (rng.integers(0, 3, n),))
def viterbi(observations):
    scores = np.log(0.5) + EMISSIONS[:, observations[0]]
    pointers = []
    for symbol in observations[1:]:
        candidates = scores[:, None] + TRANSITIONS
        pointers.append(candidates.argmax(axis=0))
        scores = candidates.max(axis=0) + EMISSIONS[:, symbol]
    path = [int(scores.argmax())]
    for back in reversed(pointers):
        path.append(int(back[path[-1]]))
    return path[::-1]


@given(lambda rng, n: (rng.random((n, n)) * (rng.random((n, n)) < 0.5),))
def dijkstra(graph, source=0):
    n = graph.shape[0]
    distances, done = np.full(n, np.inf), np.zeros(n, dtype=bool)
    distances[source] = 0
    for _ in range(n):
        u = None
        for v in range(n):
            if not done[v] and (u is None or distances[v] < distances[u]):
                u = v
        if distances[u] == np.inf:
            break
        done[u] = True
        for v in np.nonzero(graph[u])[0]:
            distances[v] = min(distances[v], distances[u] + graph[u, v])
    return distances


@given(lambda rng, n: (rng.random((n, n)) < 0.3,))
def breadth_first(adjacent):
    depths = -np.ones(len(adjacent), dtype=int)
    depths[0] = 0
    queue = [0]
    while queue:
        u = queue.pop(0)
        for v in range(len(adjacent)):
            if adjacent[u, v] and depths[v] < 0:
                depths[v] = depths[u] + 1
                queue.append(v)
    return depths


@given(cloud)
def nearest_neighbour_tour(cities):
    n = len(cities)
    visited = [False] * n
    visited[0] = True
    tour, length = [0], 0.0
    for _ in range(n - 1):
        best, best_distance = -1, math.inf
        for j in range(n):
            distance = math.hypot(*(cities[j] - cities[tour[-1]]))
            if not visited[j] and distance < best_distance:
                best, best_distance = j, distance
        visited[best] = True
        tour.append(best)
        length += best_distance
    return tour, length


@given(cloud)
def lower_hull(points):
    points = points[np.argsort(points[:, 0])]
    hull = []
    for p in points:
        while len(hull) >= 2:
            a, b = hull[-1] - hull[-2], p - hull[-2]
            if a[0] * b[1] - a[1] * b[0] > 0:
                break
            hull.pop()
        hull.append(p)
    return np.array(hull)


@given(lambda rng, n: (8 * n,))
def sieve(limit):
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.flatnonzero(is_prime)


@given(lambda rng, n: (rng.normal(size=n), rng.normal(size=n + 3)))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]
