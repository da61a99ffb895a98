"""The models for traceonce. Each function takes the data and gives a pinned model."""

import numpy as np

import traceonce as to
from traceonce import prob
from traceonce.prob import bijectors


@prob.JointDistribution
def schools(errors):
    mu = yield prob.Normal(0.0, 5.0, name="mu")
    tau = yield prob.HalfCauchy(0.0, 5.0, name="tau")
    z = yield prob.Normal(np.zeros(len(errors)), 1.0, name="z")
    theta = yield prob.Deterministic(mu + tau * z, name="theta")
    yield prob.Normal(theta, errors, name="y")


@prob.JointDistribution
def line(x):
    beta = yield prob.Flat(2, name="beta")
    sigma = yield prob.HalfCauchy(0.0, 2.5, name="sigma")
    yield prob.Normal(beta[0] + beta[1] * x, sigma, name="y")


@prob.JointDistribution
def autoregression(lags):
    alpha = yield prob.Normal(0.0, 10.0, name="alpha")
    beta = yield prob.Normal(np.zeros(len(lags)), 10.0, name="beta")
    sigma = yield prob.HalfCauchy(0.0, 2.5, name="sigma")
    yield prob.Normal(alpha + beta @ lags, sigma, name="y")


@prob.JointDistribution
def volatility(y, first_scale):
    mu = yield prob.Flat(name="mu")
    alpha0 = yield prob.Flat(low=0.0, name="alpha0")
    alpha1 = yield prob.Flat(low=0.0, high=1.0, name="alpha1")
    beta1 = yield prob.Flat(low=0.0, high=1.0 - alpha1, name="beta1")

    def step(variance, value):
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

    _, variances = to.scan(step, first_scale**2, y)
    yield prob.Normal(mu, np.sqrt(variances), name="y")


@prob.JointDistribution
def two_normals():
    mu = yield prob.Flat(2, bijector=bijectors.Ascending(), name="mu")
    yield prob.Factor(prob.Normal(0.0, 2.0).log_prob(mu))
    sigma = yield prob.HalfNormal(np.full(2, 2.0), name="sigma")
    theta = yield prob.Beta(5.0, 5.0, name="theta")
    weights = prob.Categorical(probs=np.stack([theta, 1 - theta]))
    yield prob.MixtureSameFamily(weights, prob.Normal(mu, sigma), name="y")


@prob.JointDistribution
def smooth_counts(x):
    rho = yield prob.Gamma(25.0, 4.0, name="rho")
    alpha = yield prob.HalfNormal(2.0, name="alpha")
    z = yield prob.Normal(np.zeros(len(x)), 1.0, name="z")
    kernel = alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(x))
    f = yield prob.Deterministic(np.linalg.cholesky(kernel) @ z, name="f")
    yield prob.Poisson(log_rate=f, name="k")


@prob.JointDistribution
def two_states(y):
    theta1 = yield prob.Dirichlet(np.ones(2), name="theta1")
    theta2 = yield prob.Dirichlet(np.ones(2), name="theta2")
    increasing = bijectors.Chain([bijectors.Exp(), bijectors.Ascending()])
    mu = yield prob.Flat(2, bijector=increasing, name="mu")
    yield prob.Factor(prob.Normal(np.array([3.0, 10.0]), 1.0).log_prob(mu))
    emissions = prob.Normal(mu, 1.0).log_prob(y[:, None])
    moves = np.log(np.stack([theta1, theta2]))

    def step(forward, emission):
        return np.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) + emission, None

    last, _ = to.scan(step, emissions[0], emissions[1:])
    yield prob.Factor(np.logaddexp(last[0], last[1]))


MODELS = {
    "eight_schools": lambda y, sigma, **_: schools(sigma).pin(y=y),
    "kidiq": lambda kid_score, mom_iq, **_: line(mom_iq).pin(y=kid_score),
    "ar5": lambda y, K, T: autoregression(
        np.stack([y[K - lag : T - lag] for lag in range(1, K + 1)])
    ).pin(y=y[K:]),
    "garch": lambda y, sigma1, **_: volatility(y, sigma1).pin(y=y),
    "mixture": lambda y, **_: two_normals.pin(y=y),
    "gp_poisson": lambda x, k, **_: smooth_counts(x).pin(k=k),
    "hmm": lambda y, **_: two_states(y),
}


def sampler(name, data, **options):
    model = MODELS[name](**data)
    return lambda seed: prob.sample_posterior(model, seed=seed, progress_bar=False, **options).draws
