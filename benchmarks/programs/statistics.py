"""Statistics, sampling and clustering."""

import math
from collections import namedtuple

import numpy as np

from .table import cloud, given, signal


@given(signal)
def welford(values):
    n, mean, m2 = 0, 0.0, 0.0
    for value in values:
        n += 1
        delta = value - mean
        mean += delta / n
        m2 += delta * (value - mean)
    if n < 2:
        return float("nan")
    return math.sqrt(m2 / (n - 1))


@given(signal)
def histogram(samples, bins=6):
    low, high = samples.min(), samples.max()
    counts = np.zeros(bins, dtype=np.int64)
    for s in samples:
        counts[min(int((s - low) / (high - low) * bins), bins - 1)] += 1
    return counts


Fit = namedtuple("Fit", "weights iterations converged")


@given(lambda rng, n: (rng.normal(size=(4 * n, 2)), rng.integers(0, 2, 4 * n)))
def logistic_regression(X, y):
    assert X.ndim == 2 and len(X) == len(y), "one label for each row"
    w, converged = np.zeros(X.shape[1]), False
    for iteration in range(1, 51):  # noqa: B007
        p = 1 / (1 + np.exp(-X @ w))
        step = np.linalg.solve(X.T * (p * (1 - p)) @ X + np.eye(len(w)), X.T @ (y - p) - w)
        w += step
        if np.linalg.norm(step) < 1e-10:
            converged = True
            break
    return Fit(w, iteration, converged)


@given(lambda rng, n: (rng.normal(size=n), rng.random(n)))
def metropolis(steps, uniforms):
    def log_density(x):
        return -np.inf if abs(x) > 2 else -0.5 * x * x

    x, chain = 0.0, np.empty(len(steps))
    for t, (step, u) in enumerate(zip(steps, uniforms, strict=True)):
        if np.log(u) < log_density(x + step) - log_density(x):
            x += step
        chain[t] = x
    return {"chain": chain, "mean": round(float(chain.mean()), 3)}


@given(cloud)
def kmeans(points, k=3):
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    while True:
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        if np.array_equal(nearest, labels):
            return centres, labels
        labels = nearest
        for c in range(k):
            members = points[labels == c]
            if len(members):
                centres[c] = members.mean(axis=0)


def find(parents, i):
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@given(cloud)
def friends_of_friends(points, radius=0.7):
    parents = np.arange(len(points))
    for i, p in enumerate(points):
        for j, q in enumerate(points[:i]):
            if ((p - q) ** 2).sum() < radius**2:
                parents[find(parents, i)] = find(parents, j)
    return np.array([find(parents, i) for i in range(len(points))])


@given(lambda rng, n: (np.concatenate([rng.normal(-2, 1, n), rng.normal(3, 0.5, n)]),))
def gaussian_mixture(x, rounds=20):
    weights, means, variances = np.full(2, 0.5), np.array([x.min(), x.max()]), np.ones(2)
    for _ in range(rounds):
        density = np.exp(-((x[:, None] - means) ** 2) / (2 * variances)) / np.sqrt(variances)
        shares = weights * density
        shares /= shares.sum(axis=1, keepdims=True)
        counts = shares.sum(axis=0)
        weights, means = counts / len(x), shares.T @ x / counts
        variances = (shares * (x[:, None] - means) ** 2).sum(axis=0) / counts + 1e-6
    return weights, means, variances
