"""The benchmark's posteriors. Those that need posteriordb's data are skipped without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.posteriors import accuracy, catalogue, with_traceonce
from traceonce import prob

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("change", "is_right"),
    [
        (lambda x: x, True),
        (lambda x: x + 0.5, False),
        (lambda x: x * 1.5, False),
        (lambda x: np.vstack([x[1:], np.zeros(1000)]), False),
    ],
)
def test_a_run_is_judged_even_where_it_has_no_mean(change, is_right):
    reference = {"x": RANDOM.standard_cauchy((10, 1000))}
    draws = {"x": change(RANDOM.standard_cauchy((4, 1000)))}
    assert accuracy.is_right(draws, reference) == is_right


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::traceonce.prob.DivergenceWarning")
@pytest.mark.parametrize("name", ["garch", "mixture", "hmm"])
def test_a_port_in_loops_has_the_same_density(name):
    data = {"y": RANDOM.normal(5, 3, 40), "sigma1": 0.5}
    arrays, loops = (with_traceonce.MODELS[each](**data) for each in (name, f"{name}_loops"))
    fit = prob.sample_posterior(arrays, draws=5, warmup=100, chains=1, seed=0, target_accept=0.99)
    difference = loops.log_prob(fit.draws) - arrays.log_prob(fit.draws)
    assert_allclose(difference, np.log(2) * (name == "hmm"), atol=1e-8)  # Its first state's chance.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::traceonce.prob.DivergenceWarning")
@pytest.mark.skipif(not catalogue.is_available(), reason=f"{catalogue.VARIABLE} is not set")
@pytest.mark.parametrize("name", catalogue.ALL)
def test_the_defaults_give_the_reference_posterior(name):
    if (reference := catalogue.reference_draws(name)) is None:
        pytest.skip("posteriordb has no reference draws")
    draws = with_traceonce.sampler(name, catalogue.data(name), is_reused=False)(seed=1)
    assert accuracy.is_right(accuracy.labelled(draws), reference)
