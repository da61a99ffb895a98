"""Forward mode and the Laplacian, on graphs."""

import numpy as np
import pytest
from support.node_programs import programs, run

from traceonce._ir.ops.shaping import or_zeros
from traceonce._passes.autodiff.jvp import Pushforward
from traceonce._passes.autodiff.laplacian import laplacian_by

PROGRAMS = programs(random=10)


def along(seeds, node):
    return or_zeros(Pushforward(seeds).tangent(node), node)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("moving", [(1,), (0, 1)])
def test_two_orders_agree_with_finite_differences(name, moving):
    point, direction = np.random.default_rng(1).normal(size=(2, 2, 3))
    direction *= np.isin([0, 1], moving)[:, None]

    def build(a, b, *tangents):
        seeds = {(a, b)[index]: tangents[index] for index in moving}
        value = PROGRAMS[name](a, b)
        slope = along(seeds, value)
        return [value, slope, along(seeds, slope)]

    behind, here, ahead = (
        np.array(run(build, *(point + step * direction), *direction, symbolic=len(moving) == 2))
        for step in (-1e-6, 0, 1e-6)
    )
    np.testing.assert_allclose(here[1:], (ahead - behind)[:2] / 2e-6, 1e-5, 1e-6, equal_nan=False)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("symbolic", [False, True])
def test_the_laplacian_is_the_sum_of_second_derivatives(name, symbolic):
    point = np.random.default_rng(2).normal(size=(2, 2))

    def second(a, b, *tangents):
        seeds = dict(zip((a, b), tangents, strict=True))
        return [along(seeds, along(seeds, PROGRAMS[name](a, b)))]

    def build(a, b):
        return [or_zeros(laplacian_by([a, b])(PROGRAMS[name](a, b)), a)]

    expected = sum(run(second, *point, *unit)[0] for unit in np.eye(4).reshape(4, 2, 2))
    (found,) = run(build, *point, symbolic=symbolic)
    np.testing.assert_allclose(found, expected, 1e-9, 1e-11, equal_nan=False)
