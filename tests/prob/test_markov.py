"""The hidden Markov model against sums over every sequence of states."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support.derivatives import check_derivatives

import traceonce as to
from traceonce import prob

START, MEANS = np.array([0.2, 0.5, 0.3]), np.array([-1.0, 0.5, 2.0])
MOVES = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.05, 0.15, 0.8]])
ONE_WAY = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
Y = np.array([0.1, 2.2, -1.4, 0.9])


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


def chain(start=START, moves=MOVES, means=MEANS, steps=4, **options):
    return prob.HiddenMarkovModel(
        prob.Categorical(probs=start),
        prob.Categorical(probs=moves),
        prob.Normal(means, 1.0),
        steps,
        time_varying_transition_distribution=np.ndim(moves) == 3,
        time_varying_observation_distribution=np.ndim(means) == 2,
        **options,
    )


def enumerated(start, moves, means, y):
    """The log density, the marginals and the best path. NaN is a missing observation."""
    steps = np.arange(len(y))
    paths = np.array(list(itertools.product(range(3), repeat=len(y))))
    moves = np.broadcast_to(moves, (len(y) - 1, 3, 3))[steps[:-1], paths[:, :-1], paths[:, 1:]]
    seen = stats.norm.logpdf(y, np.broadcast_to(means, (len(y), 3))[steps, paths])
    with np.errstate(divide="ignore"):
        scores = np.log(start[paths[:, 0]]) + np.log(moves).sum(1) + np.nansum(seen, 1)
    marginals = np.einsum("p,ptk->tk", special.softmax(scores), np.eye(3)[paths])
    return special.logsumexp(scores), marginals, paths[scores.argmax()]


CASES = {
    "plain": (START, MOVES, MEANS, Y),
    "one step": (START, MOVES, MEANS, Y[:1]),
    "in time": (START, np.stack([MOVES, MOVES[::-1], ONE_WAY]), MEANS + Y[::-1, None], Y),
    "missing": (START, MOVES, MEANS, np.where([0, 1, 0, 0], np.nan, Y)),
    "all but ruled out": (np.eye(3)[0], ONE_WAY, 50 * MEANS, np.array([-50, 25, -50, -50.0])),
}


@pytest.mark.parametrize("case", CASES)
def test_against_all_paths(case):
    *parameters, y = CASES[case]

    def measure(d, y):
        return d.log_prob(y), d.posterior_marginals(y).probs_parameter(), d.posterior_mode(y)

    d = chain(*parameters, len(y), mask=np.isnan(y) if case == "missing" else None)
    found, expected = on_numpy(measure, d, y), enumerated(*parameters, y)
    assert_allclose(found[0], expected[0], rtol=1e-12)
    assert_allclose(found[1], expected[1], atol=1e-12)
    assert_array_equal(found[2], expected[2])


def test_a_batch_of_long_chains_of_vectors():
    """With equal rows of transitions, the steps are independent mixtures."""
    weights = np.array([START, START[::-1]])
    seen = prob.MultivariateNormalDiag(np.stack([MEANS, -MEANS], -1), [1.0, 2.0])
    moves = prob.Categorical(probs=np.repeat(weights[:, None], 3, 1))
    d = prob.HiddenMarkovModel(prob.Categorical(probs=weights), moves, seen, 3000)
    y = on_numpy(lambda d: d.sample(2, seed=0), d)
    assert y.shape == (2, 2, 3000, 2)
    each = stats.norm.logpdf(y[..., None, :], seen.loc, [1, 2]).sum(-1)
    assert_allclose(d.log_prob(y), special.logsumexp(each, -1, weights[:, None]).sum(-1))


def test_draws_and_moments():
    y, mean, variance = on_numpy(lambda d: (d.sample(20_000, 0), d.mean(), d.variance()), chain())
    shares = np.array([START @ np.linalg.matrix_power(MOVES, t) for t in range(4)])
    assert_allclose(mean, shares @ MEANS)
    assert_allclose(variance, 1 + shares @ MEANS**2 - mean**2)
    assert_allclose(y.mean(0), mean, atol=0.04)
    assert np.mean(y[:, 1] * y[:, 2]) == pytest.approx(
        (shares[1] * MEANS) @ MOVES @ MEANS, abs=0.07
    )


@pytest.mark.parametrize("pattern", [MOVES, ONE_WAY], ids=["mixing", "one way"])
def test_derivatives(pattern):
    def density(start, moves, means):
        return chain(start, np.where(pattern > 0, moves, 0), means).log_prob(Y)

    check_derivatives(density, START, MOVES, MEANS, order=1, modes=("reverse",))


@pytest.mark.slow
def test_the_sampler_finds_the_means():
    y = chain(means=3 * MEANS, steps=400).sample(seed=0)

    @prob.JointDistribution
    def model():
        moves = yield prob.Dirichlet(np.ones((3, 3)), name="moves")
        means = yield prob.Normal(3 * MEANS + 0.5, 1.0, name="means")
        yield chain(START, moves, means, len(y), name="y")

    fit = prob.sample_posterior(model.pin(y=y), seed=0, initial_state={"means": 3 * MEANS})
    assert_allclose(fit.draws["means"].mean((0, 1)), 3 * MEANS, atol=0.3)
    assert_allclose(fit.draws["moves"].mean((0, 1)), MOVES, atol=0.15)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: chain(moves=MOVES[:2]), r"has shape \(2, 3\), and must end in \(3, 3\)"),
        (lambda: chain(means=0.0), r"observation_distribution has shape \(\)"),
        (lambda: chain(steps=0), "at least 1"),
        (lambda: chain().log_prob(Y[:3]), r"does not end in \(4,\)"),
        (lambda: chain().posterior_mode(Y * np.nan), "NaN, or impossible"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_missing_steps_may_be_nan():
    gaps = np.array([False, True, False, False])
    y, expected = np.where(gaps, np.nan, Y), np.where(gaps | gaps[::-1], np.nan, Y)
    model = prob.JointDistribution({"y": chain(mask=gaps)})
    assert on_numpy(model.pin(y=y).log_prob) == pytest.approx(enumerated(START, MOVES, MEANS, y)[0])
    both = on_numpy(lambda: chain(mask=gaps).posterior_marginals(Y, gaps[::-1]).probs)
    assert_allclose(both, enumerated(START, MOVES, MEANS, expected)[1])
    with pytest.raises(ValueError, match="cannot be imputed"):
        model.pin(y=np.ma.masked_invalid(y))

    def of_vectors(scale, y):
        seen = prob.MultivariateNormalTriL(MEANS[:, None], scale * np.eye(1))
        states = prob.Categorical(probs=START), prob.Categorical(probs=MOVES)
        return prob.HiddenMarkovModel(*states, seen, 4, mask=gaps).log_prob(y[:, None])

    slope = to.function(to.grad(of_vectors), jit_compile=False)
    assert slope(1.5, y) == slope(1.5, Y)
