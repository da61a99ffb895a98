"""Loops, each with what its schedule must say. All take a matrix, a vector as long, and an int."""

import copy
import math

import numpy as np

NESTS = {}


def says(*phrases):
    def register(program):
        NESTS[program] = phrases
        return program

    return register


def arguments(n, k=1):
    """Small whole numbers, so that sums are exact in any order and ties are common."""
    rng = np.random.default_rng(n)
    return rng.integers(-4, 5, (n, n)).astype(float), rng.integers(0, 5, n).astype(float), k


def outcome(function, given):
    given = copy.deepcopy(given)
    try:
        return function(*given), given
    except (IndexError, ValueError, OverflowError) as error:
        return type(error), given


@says("threads", "vectors of", "each lane runs it")
def correlate(a, x, k):
    out = np.zeros((len(a), len(x) // 2))
    for i in range(len(a)):
        for j in range(len(x) // 2):
            for t in range(len(x) // 3):
                out[i, j] += a[i, j + t] * x[t]
    return out


@says("matrix product of")
def product_by_rows(a, x, k):
    c = np.ones((len(a), len(a)))
    for i in range(len(a)):
        for t in range(1, len(a)):
            for j in range(len(a)):
                c[i, j] += a[i, t - 1] * a[t, j]
    return c


@says("matrix product of")
def triangle_of_dots(a, x, k):
    c = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        for j in range(i, len(a)):
            total = x[i]
            for t in range(len(a) - 1, -1, -2):
                total += a[t, i] * a[t, j]
            c[i, j] = c[j, i] = 2 * total
    return c


@says("with axis 0 last")
def city_blocks(a, x, k):
    out = np.empty((len(a), len(a)))
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for t in range(len(a) // 8):
                total += abs(a[i, t] - a[j, t])
            out[i, j] = total
    return out


@says("a1[i0, i1] =")
def by_columns(a, x, k):
    out = np.empty_like(a)
    for j in range(len(a)):
        for i in range(len(a)):
            out[i, j] = 2 * a[i, j]
    return out


@says("threads", "vectors of")
def flattened(a, x, k):
    n, out = len(a), np.zeros(a.size)
    for i in range(n):
        for j in range(n):
            out[i * n + j] = out[i * n + j] * 2 + a[i, j]
    return out


@says("runs alone")
def relax(a, x, k):
    for m in range(len(a)):
        for i in range(len(a)):
            for j in range(len(a)):
                a[i, j] = max(min(a[i, j], a[i, m] + a[m, j]), -50)


@says("threads", "vectors of")
def periodic(a, x, k):
    n, out = len(a), np.empty_like(a)
    for i in range(n):
        for j in range(n):
            out[i - 1, (j + 1) % n] = a[i, j - 1] - a[(i + 3) % n, min(j + 1, n - 1)]
    return out


@says("threads", "] += ")
def histogram(a, x, k):
    counts = np.zeros(40)
    for i in range(len(a)):
        for j in range(i):
            if a[i, j] != 0:
                counts[int(a[i, j] * x[j])] -= x[i]
    return counts


@says("by maximum", "by minimum", "by the last", "by greater", "by add")
def selections(a, x, k):
    best, first, least, last, found, top, count = -np.inf, -1, np.inf, -1, -1, 0.0, 0
    for i, value in enumerate(a.ravel()):
        if value > best:
            best, first = value, i
        if value != -4 and value <= least:
            least, last = value, i
        if value == 1:
            found, count = i, count + 1
        top = max(top, value)
    return best, first, least, last, found, top, count


@says("refilled")
def collatz(a, x, k):
    steps, total = np.zeros(a.size, np.int64), 0
    for start in range(1, a.size):
        n = np.int64(start)
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps[start] += 1
        total += start % 3
    return steps, total


@says("no threads: iterations share elements")
def reads_ahead(a, x, k):
    for i in range(3, len(x) - 3):
        x[i] = x[i] - x[i + k]


@says("vectors of")
def two_rows(a, x, k):
    for j in range(1, len(a)):
        a[k, j] = a[1 - k * k, j - 1] + x[j]


@says("scratch(", "threads")
def work_array(a, x, k):
    out, work = np.zeros(len(a)), np.zeros(len(a))
    for i in range(len(a)):
        for j in range(len(a)):
            work[j] = a[i, j] * x[j]
        for j in range(1, len(a)):
            out[i] += abs(work[j] - work[j - 1])
    return out


@says("may write an element that")
def stale_work_array(a, x, k):
    out, work = np.zeros(len(a)), np.zeros(len(a))
    for i in range(len(a)):
        for j in range(len(a) - i):
            work[j] = a[i, j]
        for j in range(len(a)):
            out[i] += work[j] * x[j]
    return out


@says("vectors of")
def partly_written(a, x, k):
    out = np.full(a.shape, 7.0)
    for i in range(len(a)):
        for j in range(len(a) - k):
            out[i, j] = a[i, j]
    return out


@says("serial: line", "c0, c1 =")
def recurrence(a, x, k):
    for i in range(2, len(x)):
        x[i] = (x[i - 1] - x[i - 2] + x[i]) % 7


@says("each iteration needs a value from the one before")
def compensated_sum(a, x, k):
    total = error = 0.0
    for value in a.ravel():
        step = value / 3 - error
        error = (total + step) - total - step
        total += step
    return total


@says("vectors of")
def counted_while(a, x, k):
    i, total = len(x) - k - 2, 0.0
    while i >= 0:
        total += math.sqrt(x[i] * x[i])
        i -= 3
    return total, i


@says("threads")
def variables_that_outlive_an_inner_loop(a, x, k):
    nearest, escapes = np.zeros(len(a), int), np.zeros(len(a), int)
    for i in range(len(a)):
        best = 3.0  # Some rows have nothing nearer, and keep the answer of the one before.
        for j in range(len(a) if k > 0 else min(len(a), 1 + 9 * (i == 0))):
            if abs(a[i, j] - x[j]) < best or i == j == 0:
                best, chosen = abs(a[i, j] - x[j]), j
        for step in range(9):
            if step > x[i]:
                break
        nearest[i], escapes[i] = chosen, step
    return nearest, escapes


@says("it calls sort")
def sorts(a, x, k):
    for i in range(1, len(a)):
        a[i] = np.sort(a[i - 1] + x)
