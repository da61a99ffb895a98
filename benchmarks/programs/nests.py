"""Nests of scalar loops, as users of Numba write them."""

import math

import numpy as np

from .table import given


@given(lambda rng, n: (rng.random((n + 6, n + 6)), rng.random((7, 7))))
def filter_image(image, weights):
    height, width = weights.shape
    out = np.zeros((image.shape[0] - height + 1, image.shape[1] - width + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for a in range(height):
                for b in range(width):
                    out[i, j] += image[i + a, j + b] * weights[a, b]
    return out


@given(lambda rng, n: (rng.random((n, n)), rng.random((n, n))))
def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@given(lambda rng, n: (rng.random((n, n)),))
def column_sums(table):
    sums = np.zeros(table.shape[1])
    for j in range(table.shape[1]):
        for i in range(table.shape[0]):
            sums[j] += table[i, j]
    return sums


@given(lambda rng, n: (rng.random((n, n)),))
def clamped_blur(image, radius=2):
    rows, columns = image.shape
    out = np.empty_like(image)
    for i in range(rows):
        for j in range(columns):
            total, count = 0.0, 0
            for di in range(-radius, radius + 1):
                for dj in range(-radius, radius + 1):
                    if 0 <= i + di < rows and 0 <= j + dj < columns:
                        total += image[i + di, j + dj]
                        count += 1
            out[i, j] = total / count
    return out


@given(lambda rng, n: (rng.random((n, n, n)), 4))
def heat_cube(u, steps):
    u, new = u.copy(), u.copy()
    nx, ny, nz = u.shape
    for _ in range(steps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    new[i, j, k] = 0.4 * u[i, j, k] + 0.1 * (
                        around + u[i, j, k - 1] + u[i, j, k + 1]
                    )
        u, new = new, u
    return u


@given(lambda rng, n: (rng.random((n, 20)),))
def distance_matrix(points):
    n, features = points.shape
    distances = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(features):
                gap = points[i, k] - points[j, k]
                total += gap * gap
            distances[i, j] = math.sqrt(total)
    return distances


@given(lambda rng, n: (rng.random((n, 3)), rng.random(n)))
def coulomb_energy(positions, charges):
    energy = 0.0
    for i in range(len(charges)):
        for j in range(i + 1, len(charges)):
            dx = positions[i, 0] - positions[j, 0]
            dy = positions[i, 1] - positions[j, 1]
            dz = positions[i, 2] - positions[j, 2]
            r = math.sqrt(dx * dx + dy * dy + dz * dz)
            if r < 0.8:
                energy += charges[i] * charges[j] / r
    return energy


@given(lambda rng, n: (rng.random((n, 8)), rng.random((16, 8))))
def nearest_centre(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in range(len(points)):
        best, nearest = np.inf, 0
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < best:
                best, nearest = distance, c
        labels[i] = nearest
    return labels


@given(lambda rng, n: (rng.random((n, n)) + 0.1,))
def shortest_paths(lengths):
    d = lengths.copy()
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@given(lambda rng, n: (n, 100))
def escape_times(size, limit):
    times = np.zeros((size, size), np.int32)
    for i in range(size):
        for j in range(size):
            x, y = -1.5 + 3.0 * j / size, -1.0 + 2.0 * i / size
            for n in range(limit):
                if x * x + y * y > 4.0:
                    times[i, j] = n
                    break
                x, y = x * x - y * y - 0.8, 2.0 * x * y + 0.156
    return times


@given(lambda rng, n: (rng.random((n, 2)), 32))
def pair_histogram(points, bins):
    counts = np.zeros(bins, np.int64)
    for i in range(len(points)):
        for j in range(i):
            r = math.sqrt((points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2)
            if r < 1.0:
                counts[int(r * bins)] += 1
    return counts


@given(lambda rng, n: (rng.normal(size=(n, 32)), rng.normal(size=(32, 32))))
def most_likely_path(emissions, transitions):
    steps, states = emissions.shape
    score = np.empty((steps, states))
    came_from = np.zeros((steps, states), np.int64)
    score[0] = emissions[0]
    for t in range(1, steps):
        for s in range(states):
            best, previous = -np.inf, 0
            for p in range(states):
                candidate = score[t - 1, p] + transitions[p, s]
                if candidate > best:
                    best, previous = candidate, p
            score[t, s] = best + emissions[t, s]
            came_from[t, s] = previous
    path = np.empty(steps, np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 2, -1, -1):
        path[t] = came_from[t + 1, path[t + 1]]
    return path


@given(lambda rng, n: (rng.random((n, n)),))
def backtrack(cost):
    i, j = cost.shape[0] - 1, cost.shape[1] - 1
    path = np.zeros((i + j + 1, 2), np.int64)
    length = 0
    while i > 0 or j > 0:
        path[length, 0], path[length, 1] = i, j
        length += 1
        if i == 0:
            j -= 1
        elif j == 0:
            i -= 1
        else:
            move = np.argmin(np.array([cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1]]))
            if move == 0:
                i, j = i - 1, j - 1
            elif move == 1:
                i -= 1
            else:
                j -= 1
    return path[: length + 1]


@given(lambda rng, n: (rng.random((n, 2 * n)), rng.random(n) + 1, rng.random(2 * n)))
def simplex(a, b, c):
    m, n = a.shape
    table = np.zeros((m + 1, n + m + 1))
    table[:m, :n], table[:m, n:-1], table[:m, -1], table[m, :n] = a, np.eye(m), b, -c
    while True:
        column = 0
        for j in range(n + m):
            if table[m, j] < table[m, column]:
                column = j
        if table[m, column] > -1e-9:
            return table[m, -1]
        row, least = -1, np.inf
        for i in range(m):
            if table[i, column] > 1e-9 and table[i, -1] / table[i, column] < least:
                row, least = i, table[i, -1] / table[i, column]
        pivot = table[row, column]
        for j in range(n + m + 1):
            table[row, j] /= pivot
        for i in range(m + 1):
            if i != row:
                factor = table[i, column]
                for j in range(n + m + 1):
                    table[i, j] -= factor * table[row, j]
