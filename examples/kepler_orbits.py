"""Places planets on their orbits: a Newton loop for one planet, mapped over many.

Each planet needs its own number of rounds, so the map is a native loop on threads.
"""

import numpy as np

import traceonce as to


def eccentric_anomaly(mean_anomaly, eccentricity):
    """Solve Kepler's equation, M = E - e sin E, for E."""

    def residual(angle):
        return angle - eccentricity * np.sin(angle) - mean_anomaly

    def improve(angle):
        return angle - residual(angle) / (1 - eccentricity * np.cos(angle))

    to.check((eccentricity >= 0) & (eccentricity < 1), "the orbit must be an ellipse")
    guess = to.cond(eccentricity < 0.8, lambda: mean_anomaly, lambda: np.pi)
    (angle,) = to.while_loop(
        lambda angle: np.abs(residual(angle)) > 1e-13, improve, (guess,), maximum_iterations=50
    )
    return angle


@to.function
def positions(mean_anomalies, eccentricities):
    """(x, y) for each planet, in units of its semi-major axis, with the star at the origin."""

    def position(mean_anomaly, eccentricity):
        angle = eccentric_anomaly(mean_anomaly, eccentricity)
        return np.stack(
            [np.cos(angle) - eccentricity, np.sqrt(1 - eccentricity**2) * np.sin(angle)]
        )

    return to.vmap(position)(mean_anomalies, eccentricities)


def main():
    rng = np.random.default_rng(0)
    mean_anomalies, eccentricities = rng.uniform(0, 2 * np.pi, 10_000), rng.uniform(0, 0.99, 10_000)
    x, y = positions(mean_anomalies, eccentricities).T

    angles = np.arctan2(y / np.sqrt(1 - eccentricities**2), x + eccentricities) % (2 * np.pi)
    error = np.abs(angles - eccentricities * np.sin(angles) - mean_anomalies).max()
    print(f"largest error in Kepler's equation over {len(x):,} planets: {error:.1e}")
    print(positions.explain())


if __name__ == "__main__":
    main()
