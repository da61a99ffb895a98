"""Simulations on grids."""

import math

import numpy as np

from .table import given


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


def laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


@given(lambda rng, n: (*rng.random((2, n, n)), {"feed": 0.035, "kill": 0.065, "steps": 20}))
def gray_scott(u, v, settings):
    for _ in range(settings["steps"]):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + settings["feed"] * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (settings["feed"] + settings["kill"]) * v
