"""Models for traceonce as a first port from Stan has them: in loops, one number at a time."""

import numpy as np
from scipy.special import expit

from traceonce import prob
from traceonce.prob import bijectors


@prob.JointDistribution
def volatility(y, first_scale):
    mu = yield prob.Flat(name="mu")
    alpha0 = yield prob.Flat(low=0.0, name="alpha0")
    alpha1 = yield prob.Flat(low=0.0, high=1.0, name="alpha1")
    beta1 = yield prob.Flat(low=0.0, high=1.0 - alpha1, name="beta1")
    sigma, total = np.zeros(len(y)), 0.0
    for t in range(len(y)):
        if t == 0:
            sigma[t] = first_scale
        else:
            sigma[t] = np.sqrt(alpha0 + alpha1 * (y[t - 1] - mu) ** 2 + beta1 * sigma[t - 1] ** 2)
        total += prob.Normal(mu, sigma[t]).log_prob(y[t])
    yield prob.Factor(total)


@prob.JointDistribution
def two_normals(y):
    mu = yield prob.Flat(2, bijector=bijectors.Ascending(), name="mu")
    sigma = yield prob.HalfNormal(np.full(2, 2.0), name="sigma")
    theta = yield prob.Beta(5.0, 5.0, name="theta")
    total = 0.0
    for k in range(2):
        total += prob.Normal(0.0, 2.0).log_prob(mu[k])
    for n in range(len(y)):
        first = np.log(theta) + prob.Normal(mu[0], sigma[0]).log_prob(y[n])
        second = np.log1p(-theta) + prob.Normal(mu[1], sigma[1]).log_prob(y[n])
        if first > second:
            total += first + np.log1p(np.exp(second - first))
        else:
            total += second + np.log1p(np.exp(first - second))
    yield prob.Factor(total)


@prob.JointDistribution
def two_states(y):
    theta1 = yield prob.Dirichlet(np.ones(2), name="theta1")
    theta2 = yield prob.Dirichlet(np.ones(2), name="theta2")
    increasing = bijectors.Chain([bijectors.Exp(), bijectors.Ascending()])
    mu = yield prob.Flat(2, bijector=increasing, name="mu")
    total = prob.Normal(3.0, 1.0).log_prob(mu[0]) + prob.Normal(10.0, 1.0).log_prob(mu[1])
    theta, forward, paths = np.stack([theta1, theta2]), np.zeros((len(y), 2)), np.zeros(2)
    for k in range(2):
        forward[0, k] = prob.Normal(mu[k], 1.0).log_prob(y[0])
    for t in range(1, len(y)):
        for k in range(2):
            for j in range(2):
                emission = prob.Normal(mu[k], 1.0).log_prob(y[t])
                paths[j] = forward[t - 1, j] + np.log(theta[j, k]) + emission
            forward[t, k] = np.logaddexp(paths[0], paths[1])
    yield prob.Factor(total + np.logaddexp(forward[-1, 0], forward[-1, 1]))


@prob.JointDistribution
def learning(shocked):
    beta = yield prob.Normal(np.zeros(3), 100.0, name="beta")
    total = 0.0
    for dog in range(shocked.shape[0]):
        escapes, shocks = 0, 0
        for trial in range(shocked.shape[1]):
            logit = beta[0] + beta[1] * escapes + beta[2] * shocks
            total += prob.Bernoulli(logits=logit).log_prob(shocked[dog, trial])
            if shocked[dog, trial] == 1:
                shocks += 1
            else:
                escapes += 1
    yield prob.Factor(total)


@prob.JointDistribution
def bone_ages(grade, gamma, delta, categories):
    theta = yield prob.Normal(np.zeros(len(grade)), 36.0, name="theta")
    above, p, total = np.zeros((*grade.shape, 4)), np.zeros((*grade.shape, 5)), 0.0
    for child in range(grade.shape[0]):
        for j in range(grade.shape[1]):
            last = categories[j] - 1
            for k in range(last):
                above[child, j, k] = expit(delta[j] * (theta[child] - gamma[j, k]))
            p[child, j, 0] = 1 - above[child, j, 0]
            for k in range(1, last):
                p[child, j, k] = above[child, j, k - 1] - above[child, j, k]
            p[child, j, last] = above[child, j, last - 1]
            if grade[child, j] != -1:
                total += np.log(p[child, j, grade[child, j] - 1])
    yield prob.Factor(total)


MODELS = {
    "bones_loops": lambda grade, gamma, delta, ncat, **_: bone_ages(grade, gamma, delta, ncat),
    "garch_loops": lambda y, sigma1, **_: volatility(y, sigma1),
    "mixture_loops": lambda y, **_: two_normals(y),
    "hmm_loops": lambda y, **_: two_states(y),
    "dogs_loops": lambda y, **_: learning(y),
}
