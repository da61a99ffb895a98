"""Checks derivatives of any order against finite differences of the order below."""

import numpy as np

import traceonce as to
from traceonce._frontend.tracer.nests import flatten, map_leaves, unflatten

STEP = 1e-6


def assert_close(found, expected):
    """Equal to rounding, and not NaN."""
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12, equal_nan=False)


def check_derivatives(fn, *args, order=2, modes=("forward",), jit_compile=False, tolerance=1e-5):
    """Check each sequence of up to `order` modes ("forward", "reverse") at one point.

    Arguments and results are nests. Float64 leaves of the arguments vary, and the rest stay fixed.
    Only float64 results are precise enough to check.
    """
    leaves, structure = flatten(args)
    varying = [index for index, leaf in enumerate(leaves) if np.asarray(leaf).dtype == np.float64]
    assert varying, "there is no float64 argument to differentiate by"
    rng = np.random.default_rng(0)

    def of_floats(*floats):
        given = dict(zip(varying, floats, strict=True))
        # Copies, since `fn` may write to its arguments.
        filled = [_copy(given.get(index, leaf)) for index, leaf in enumerate(leaves)]
        returned = flatten(fn(*unflatten(structure, filled)))[0]
        return [each for each in returned if np.result_type(each) == np.float64]

    def random_like(nest):
        return map_leaves(lambda leaf: rng.normal(size=np.shape(leaf)), nest)

    def check(function, point, path):
        run = to.function(function, jit_compile=jit_compile)
        direction = random_like(point)
        ahead, behind = (
            run(*(np.asarray(x + step * dx) for x, dx in zip(point, direction, strict=True)))
            for step in (STEP, -STEP)
        )
        slopes = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
        for mode in modes:
            derived = _DERIVATIVES[mode](function, len(point))
            seeds = direction if mode == "forward" else random_like(slopes)
            found = to.function(derived, jit_compile=jit_compile)(*point, *seeds)
            label = " then ".join((*path, mode))
            like = slopes if mode == "forward" else point
            assert list(map(np.shape, found)) == list(map(np.shape, like)), label
            if mode == "forward":
                pairs = zip(found, slopes, strict=True)
            else:
                pairs = [(_dot(found, direction), _dot(seeds, slopes))]
            for actual, expected in pairs:
                np.testing.assert_allclose(
                    actual, expected, tolerance, tolerance, equal_nan=False, err_msg=label
                )
            if len(path) + 1 < order:
                check(derived, [*point, *seeds], (*path, mode))

    check(of_floats, [np.asarray(leaves[index]) for index in varying], ())


def _forward(function, count):
    return lambda *both: to.jvp(function, both[:count], both[count:])[1]


def _reverse(function, count):
    return lambda *both: list(to.vjp(function, *both[:count])[1](list(both[count:])))


_DERIVATIVES = {"forward": _forward, "reverse": _reverse}


def _copy(leaf):
    return leaf.copy() if hasattr(leaf, "copy") else leaf


def _dot(left, right):
    return sum(np.vdot(a, b) for a, b in zip(left, right, strict=True))
