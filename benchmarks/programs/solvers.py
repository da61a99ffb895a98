"""Roots, integrals and linear systems."""

import math

import numpy as np

from .table import given, system


def bisect(f, low, high, tolerance=1e-9):
    if f(low) * f(high) > 0:
        raise ValueError(f"no root between {low} and {high}")
    while high - low > tolerance:
        middle = (low + high) / 2
        if f(middle) == 0:
            return middle
        elif f(low) * f(middle) < 0:  # noqa: RET505
            high = middle
        else:
            low = middle
    return (low + high) / 2


@given(lambda rng, n: (rng.uniform(0, 6, n), 0.3))
def kepler(anomalies, eccentricity):
    def solve(m):
        return bisect(lambda e: e - eccentricity * math.sin(e) - m, 0, 2 * math.pi, 1e-4)

    return np.array([solve(m) for m in anomalies])


@given(lambda rng, n: (0.0, float(n), 2 * n))
def simpson(a, b, n):
    if n % 2:
        raise ValueError("n must be even, got %d" % n)  # noqa: UP031
    h = (b - a) / n
    total = math.exp(-a) + math.exp(-b)
    for i in range(1, n):
        total += (4 if i % 2 else 2) * math.exp(-(a + i * h))
    return total * h / 3


@given(system)
def conjugate_gradients(A, b):
    x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    residuals = [np.sqrt(r @ r)]
    while residuals[-1] > 1e-4:
        Ap = A @ p
        alpha = residuals[-1] ** 2 / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        residuals.append(np.linalg.norm(r))
        p = r + (residuals[-1] / residuals[-2]) ** 2 * p
    return x, residuals


@given(lambda rng, n: (rng.normal(size=(n, n)), rng.normal(size=n)))
def gaussian_elimination(A, b):
    n = len(b)
    M = np.hstack([A, b.reshape(-1, 1)])
    for k in range(n):
        pivot = k + np.argmax(np.abs(M[k:, k]))
        if M[pivot, k] == 0:
            raise np.linalg.LinAlgError("singular")
        if pivot != k:
            M[[k, pivot]] = M[[pivot, k]]
        for i in range(k + 1, n):
            M[i, k:] -= M[i, k] / M[k, k] * M[k, k:]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (M[i, -1] - np.dot(M[i, i + 1 : n], x[i + 1 :])) / M[i, i]
    return x


@given(lambda rng, n: system(rng, n)[:1])
def cholesky(A):
    L = np.zeros(A.shape)
    for i in range(len(A)):
        for j in range(i + 1):
            s = sum(L[i][k] * L[j][k] for k in range(j))
            L[i][j] = math.sqrt(A[i][i] - s) if i == j else (A[i][j] - s) / L[j][j]
    return L


@given(lambda rng, n: (rng.random(n - 1), 3 + rng.random(n), rng.random(n - 1), rng.random(n)))
def tridiagonal(below, diagonal, above, right):
    b, d = diagonal.copy(), right.copy()
    for i in range(1, len(d)):
        factor = below[i - 1] / b[i - 1]
        b[i] -= factor * above[i - 1]
        d[i] -= factor * d[i - 1]
    d[-1] /= b[-1]
    for i in reversed(range(len(d) - 1)):
        d[i] = (d[i] - above[i] * d[i + 1]) / b[i]
    return d
