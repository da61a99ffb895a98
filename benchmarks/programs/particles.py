"""Particles and orbits."""

from dataclasses import dataclass, field

import numpy as np

from .table import given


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


@given(lambda rng, n: (rng.uniform(0, 5, (n, 3)), 5.0))
def lennard_jones(positions, box, cutoff=2.5):
    d = positions[:, None, :] - positions[None, :, :]
    d -= box * np.round(d / box)
    r2 = np.sum(d * d, axis=-1)
    np.fill_diagonal(r2, np.inf)
    inverse6 = np.where(r2 < cutoff**2, r2**-3, 0.0)
    forces = np.einsum("ij,ijk->ik", 24 * inverse6 * (2 * inverse6 - 1) / r2, d)
    return forces, 2 * np.sum(inverse6 * (inverse6 - 1))


@given(lambda rng, n: (rng.random(4 * n), rng.normal(size=4 * n), n))
def deposit_charge(x, charges, cells):
    left = np.floor(x * cells).astype(int)
    share = x * cells - left
    density = np.zeros(cells)
    np.add.at(density, left, charges * (1 - share))
    np.add.at(density, (left + 1) % cells, charges * share)
    return density
