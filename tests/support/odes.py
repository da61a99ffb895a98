"""Standard test problems, written as users write them (Hairer and Wanner, volume II, IV.10)."""

import numpy as np


def lotka_volterra(t, y, growth=1.5, loss=1.0, gain=1.0, death=3.0):
    prey, predators = y
    return [prey * (growth - loss * predators), predators * (gain * prey - death)]


def robertson(t, y, slow):
    a, b, c = y
    return (-slow * a + 1e4 * b * c, slow * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2)


def van_der_pol(t, y, damping):
    return np.array([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])


def hires(t, y, binding):
    a, b, c, d, e, f, g, h = y
    bound = binding * f * h - 1.81 * g
    return [
        -1.71 * a + 0.43 * b + 8.32 * c + 0.0007,
        1.71 * a - 8.75 * b,
        -10.03 * c + 0.43 * d + 0.035 * e,
        8.32 * b + 1.71 * c - 1.12 * d,
        -1.745 * e + 0.43 * f + 0.43 * g,
        -binding * f * h + 0.69 * d + 1.71 * e - 0.43 * f + 0.69 * g,
        bound,
        -bound,
    ]


STIFF = {
    "robertson": (robertson, np.logspace(-3, 9, 7), [1.0, 0.0, 0.0], 0.04),
    "van der pol": (van_der_pol, np.linspace(0, 1200, 5), [2.0, 0.0], 1000.0),
    "hires": (hires, np.linspace(0, 321.8122, 5), [1, 0, 0, 0, 0, 0, 0, 0.0057], 280.0),
}
"""Each right-hand side, with its times, its initial state and its parameter."""


def event(function, **settings):
    vars(function).update(settings)
    return function


def fall(t, y, gravity):
    return [y[1], -gravity]


GROUND = event(lambda t, y, gravity: y[0], terminal=True, direction=-1)
