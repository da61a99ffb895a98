"""Programs of the kind that scientists already have, with arguments for each at any size."""

import math
from collections import namedtuple
from dataclasses import dataclass, field

import numpy as np

PROGRAMS = {}


def given(arguments):
    """`arguments` takes a generator and a size."""

    def register(fn):
        PROGRAMS[fn] = arguments
        return fn

    return register


def signal(rng, n):
    return (rng.normal(size=n),)


def cloud(rng, n):
    return (rng.normal(size=(n, 2)),)


def system(rng, n):
    a = rng.normal(size=(n, n))
    return a @ a.T + n * np.eye(n), rng.normal(size=n)


@given(signal)
def kalman_filter(measurements, dt=0.1, noise=0.5):
    F = np.array([[1, dt], [0, 1]])
    H = np.array([[1.0, 0.0]])
    x, P = np.zeros(2), np.eye(2)
    estimates, log_likelihood = [], 0
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + 0.01 * np.eye(2)
        if np.isnan(z):
            estimates.append(x.copy())
            continue
        S = H @ P @ H.T + noise
        K = P @ H.T @ np.linalg.inv(S)
        residual = z - H @ x
        x = x + K @ residual
        P = (np.eye(2) - K @ H) @ P
        log_likelihood -= 0.5 * (math.log(2 * math.pi * S[0, 0]) + residual[0] ** 2 / S[0, 0])
        estimates.append(x.copy())
    return np.array(estimates), log_likelihood


@given(signal)
def iir_filter(x, b=(0.2, 0.3, 0.1), a=(1.0, -0.5, 0.1)):
    y = np.zeros(len(x))
    for n in range(len(x)):
        for k in range(len(b)):
            if n - k >= 0:
                y[n] += b[k] * x[n - k]
        for k in range(1, min(len(a), n + 1)):
            y[n] -= a[k] * y[n - k]
    return y


@given(signal)
def running_median(x, width=5):
    half = width // 2
    out = np.empty_like(x)
    for i in range(x.size):
        out[i] = np.median(x[max(0, i - half) : min(x.size, i + half + 1)])
    return out


@given(signal)
def find_peaks(x, height=0.0, distance=2):
    peaks = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1] and x[i] >= height:
            if not peaks or i - peaks[-1] > distance:
                peaks.append(i)
            elif x[i] > x[peaks[-1]]:
                peaks[-1] = i
    return peaks, x[np.array(peaks, dtype=int)]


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


@given(signal)
def discrete_fourier(x):
    n = len(x)
    spectrum = np.zeros(n, dtype=complex)
    for k in range(n):
        spectrum[k] = sum(x[t] * np.exp(-2j * np.pi * k * t / n) for t in range(n))
    return spectrum


def accelerations(positions, masses, softening=0.1):
    n = positions.shape[0]
    acc = np.zeros((n, 2))
    for i in range(n):
        for j in range(i + 1, n):
            d = positions[j] - positions[i]
            inverse_cube = (d @ d + softening**2) ** -1.5
            acc[i] += masses[j] * inverse_cube * d
            acc[j] -= masses[i] * inverse_cube * d
    return acc


@given(lambda rng, n: (*rng.normal(size=(2, n, 2)), rng.random(n), 0.01, n // 3))
def leapfrog(positions, velocities, masses, dt, steps):
    for _ in range(steps):
        velocities += 0.5 * dt * accelerations(positions, masses)
        positions += dt * velocities
        velocities += 0.5 * dt * accelerations(positions, masses)
    return 0.5 * np.sum(masses * (velocities**2).sum(axis=1))


@dataclass
class Box:
    width: float
    hits: int = 0
    impulse: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def reflect(self, position, velocity):
        for axis in range(2):
            if abs(position[axis]) > self.width and position[axis] * velocity[axis] > 0:
                velocity[axis] *= -1
                self.hits += 1
                self.impulse[axis] += 2 * abs(velocity[axis])


@given(lambda rng, n: tuple(rng.normal(size=(2, n, 2))))
def bouncing(positions, velocities):
    box = Box(1.0)
    for _ in range(10):
        positions += 0.2 * velocities
        for position, velocity in zip(positions, velocities, strict=True):
            box.reflect(position, velocity)
    return box.hits, box.impulse


@given(lambda rng, n: (rng.random((n, n)),))
def jacobi(u, tolerance=0.05):
    new = u.copy()
    for iteration in range(1000):  # noqa: B007
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        change = np.abs(new - u).max()
        u, new = new, u
        if change < tolerance:
            break
    return u, iteration


@given(lambda rng, n: (n, 0.05))
def wave(points, duration):
    x = np.linspace(0, 1, points)
    dx = x[1] - x[0]
    dt = 0.2 * dx
    u = np.exp(-100 * (x - 0.5) ** 2)
    old, new = u.copy(), np.zeros(points)
    t = 0
    while t < duration:
        for i in range(1, points - 1):
            new[i] = 2 * u[i] - old[i] + (dt / dx) ** 2 * (u[i + 1] - 2 * u[i] + u[i - 1])
        new[0] = new[-1] = 0
        old, u, new = u, new, old
        t += dt
    return u, t


@given(lambda rng, n: (rng.integers(0, 2, (n, 5), dtype=np.uint8),))
def game_of_life(grid):
    rows, columns = grid.shape
    new = np.zeros_like(grid)
    for i in range(rows):
        for j in range(columns):
            neighbours = sum(
                grid[(i + di) % rows, (j + dj) % columns]
                for di in (-1, 0, 1)
                for dj in (-1, 0, 1)
                if (di, dj) != (0, 0)
            )
            new[i, j] = 1 if neighbours == 3 or (grid[i, j] and neighbours in (2, 3)) else 0
    return new


@given(lambda rng, n: (rng.choice([-1, 1], (n, n)), rng.integers(0, n, (30, 2)), rng.random(30)))
def ising(spins, sites, uniforms, beta=0.4):
    n, accepted = len(spins), 0
    for (i, j), u in zip(sites, uniforms, strict=True):
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or u < math.exp(-beta * cost):
            spins[i, j] = -spins[i, j]
            accepted += 1
    return accepted / len(sites)


@given(lambda rng, n: (n, 3, 12))
def mandelbrot(width, height, limit):
    image = np.zeros((height, width), np.int32)
    for row, y in enumerate(np.linspace(-1, 1, height)):
        for column, x in enumerate(np.linspace(-2, 0.6, width)):
            c, z, n = complex(x, y), 0j, 0
            while abs(z) <= 2 and n < limit:
                z = z * z + c
                n += 1
            image[row, column] = n
    return image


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


def lorenz(state, sigma=10, rho=28, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@given(lambda rng, n: ([1.0, 1.0, 1.0], n / 100))
def adaptive_steps(start, end, tolerance=1e-3):
    y, t, h = np.asarray(start, dtype=float), 0.0, 0.01
    times, states = [t], [y]
    while t < end:
        h = min(h, end - t)
        k1 = lorenz(y)
        k2 = lorenz(y + h * k1)
        error = float(h / 2 * np.max(np.abs(k2 - k1)))
        if error <= tolerance:
            t, y = t + h, y + h / 2 * (k1 + k2)
            times.append(t)
            states.append(y)
        h *= min(2, max(0.2, 0.9 * (tolerance / error) ** 0.5))
    return np.array(times), np.array(states)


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


@given(lambda rng, n: (0.0, float(n), 2 * n))
def simpson(a, b, n):
    if n % 2:
        raise ValueError("n must be even, got %d" % n)  # noqa: UP031
    h = (b - a) / n
    total = math.exp(-a) + math.exp(-b)
    for i in range(1, n):
        total += (4 if i % 2 else 2) * math.exp(-(a + i * h))
    return total * h / 3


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
