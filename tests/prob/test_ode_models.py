"""Models that solve a differential equation, whose solution ends early if the solver fails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from traceonce import prob

TIMES = np.linspace(0.5, 4, 8)


@prob.JointDistribution
def decay():
    start = yield prob.Normal(0.0, 10.0, name="start")
    solution = solve_ivp(lambda t, y: -y, (0, 4), [start], t_eval=TIMES, rtol=1e-6)
    yield prob.Normal(solution.y[0], 0.1, name="y")


@pytest.mark.slow
def test_a_solution_can_be_observed():
    shape = np.exp(-TIMES)
    fit = prob.sample_posterior(decay.pin(y=3 * shape), seed=0)
    precision = shape @ shape / 0.01 + 0.01
    assert_allclose(fit.draws["start"].mean(), 3, atol=0.02)
    assert_allclose(fit.draws["start"].std(), precision**-0.5, rtol=0.1)
    assert fit.log_likelihood()["y"].shape == fit.posterior_predictive(0)["y"].shape == (4, 1000, 8)


@pytest.mark.slow
def test_an_observation_of_another_length_is_named():
    with pytest.raises(ValueError, match=r"pinned to 'y' has shape \(7,\)"):
        prob.sample_posterior(decay.pin(y=np.ones(7)), seed=0)
