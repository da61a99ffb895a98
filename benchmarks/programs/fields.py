"""Scalar loop nests from six fields, as they are written for Numba."""

import math

import numpy as np

from .table import given


def sequences(rng, n):
    return rng.integers(0, 4, n).astype(np.uint8), rng.integers(0, 4, n + 3).astype(np.uint8)


@given(sequences)
def local_alignment(a, b):
    match, mismatch, gap = 2, -1, 2
    score = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    best, best_i, best_j = 0, 0, 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            s = match if a[i - 1] == b[j - 1] else mismatch
            value = max(0, score[i - 1, j - 1] + s, score[i - 1, j] - gap, score[i, j - 1] - gap)
            score[i, j] = value
            if value > best:
                best, best_i, best_j = value, i, j
    return best, best_i, best_j


@given(lambda rng, n: (rng.uniform(80, 120, 40), rng.uniform(0.1, 0.4, 40), 100.0, 0.03, n))
def american_puts(strikes, volatilities, spot, rate, steps):
    prices = np.empty(len(strikes))
    dt = 1.0 / steps
    discount = math.exp(-rate * dt)
    for k in range(len(strikes)):
        up = math.exp(volatilities[k] * math.sqrt(dt))
        down = 1.0 / up
        p = (math.exp(rate * dt) - down) / (up - down)
        stock = np.empty(steps + 1)
        value = np.empty(steps + 1)
        for j in range(steps + 1):
            stock[j] = spot * up ** (2 * j - steps)
            value[j] = max(strikes[k] - stock[j], 0.0)
        for i in range(steps - 1, -1, -1):
            for j in range(i + 1):
                stock[j] = stock[j] * up
                held = discount * (p * value[j + 1] + (1.0 - p) * value[j])
                value[j] = max(held, strikes[k] - stock[j])
        prices[k] = value[0]
    return prices


def light_curve(rng, n):
    t = np.sort(rng.uniform(0, 100, n + 4))
    return t, np.sin(1.3 * t) + rng.normal(size=n + 4), np.linspace(0.1, 5.0, n)


@given(light_curve)
def lomb_scargle(t, y, frequencies):
    power = np.empty(len(frequencies))
    for i in range(len(frequencies)):
        w = frequencies[i]
        yc = ys = cc = ss = cs = 0.0
        for j in range(len(t)):
            c = math.cos(w * t[j])
            s = math.sin(w * t[j])
            yc += y[j] * c
            ys += y[j] * s
            cc += c * c
            ss += s * s
            cs += c * s
        angle = 0.5 * math.atan2(2.0 * cs, cc - ss)
        c, s = math.cos(angle), math.sin(angle)
        even = (c * yc + s * ys) ** 2 / (c * c * cc + 2.0 * c * s * cs + s * s * ss)
        odd = (c * ys - s * yc) ** 2 / (c * c * ss - 2.0 * c * s * cs + s * s * cc)
        power[i] = 0.5 * (even + odd)
    return power


def weather(rng, n):
    rain = rng.exponential(6.0, (365, n)) * (rng.random((365, n)) < 0.4)
    return rain, rng.normal(6.0, 9.0, (365, n)), rng.uniform(80, 250, n)


@given(weather)
def catchment_runoff(rain, temperature, capacity):
    days, cells = rain.shape
    runoff = np.zeros((days, cells))
    for c in range(cells):
        snow = 0.0
        soil = 0.5 * capacity[c]
        for d in range(days):
            if temperature[d, c] < 0.0:
                snow += rain[d, c]
                water = 0.0
            else:
                melt = min(snow, 3.0 * temperature[d, c])
                snow -= melt
                water = rain[d, c] + melt
            soil += water - 0.2 * max(temperature[d, c], 0.0) * soil / capacity[c]
            if soil > capacity[c]:
                runoff[d, c] = soil - capacity[c]
                soil = capacity[c]
            drained = 0.01 * soil
            runoff[d, c] += drained
            soil -= drained
    return runoff


@given(lambda rng, n: (rng.random((90, n)), np.linspace(0, np.pi, 90, endpoint=False)))
def back_projection(sinogram, angles):
    n = sinogram.shape[1]
    image = np.zeros((n, n))
    centre = (n - 1) / 2
    for a in range(len(angles)):
        c, s = math.cos(angles[a]), math.sin(angles[a])
        for y in range(n):
            for x in range(n):
                position = (x - centre) * c + (y - centre) * s + centre
                left = math.floor(position)
                if 0 <= left < n - 1:
                    weight = position - left
                    image[y, x] += (1 - weight) * sinogram[a, left] + weight * sinogram[a, left + 1]
    return image * np.pi / len(angles)


def links(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 16, n))])
    sources = rng.integers(0, n, starts[-1])
    return starts, sources, np.maximum(np.bincount(sources, minlength=n), 1)


@given(links)
def page_rank(starts, sources, out_degree):
    n = len(out_degree)
    rank = np.full(n, 1.0 / n)
    change = 0.0
    for _ in range(20):
        new = np.empty(n)
        change = 0.0
        for node in range(n):
            total = 0.0
            for edge in range(starts[node], starts[node + 1]):
                source = sources[edge]
                total += rank[source] / out_degree[source]
            new[node] = 0.15 / n + 0.85 * total
            change += abs(new[node] - rank[node])
        rank = new
    return rank, change
