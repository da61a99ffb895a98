"""The table that the programs enter themselves in, and the arguments that several share."""

import numpy as np

PROGRAMS = {}
"""Each program, with a function that makes its arguments from a generator and a size."""


def given(arguments):
    """Enter a program in the table. The program itself is left as it is."""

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
