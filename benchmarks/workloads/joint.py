"""Scoring draws from an automatically batched model, with no decorator around the call."""

import numpy as np

from benchmarks.workload import OURS, Faster, Workload

ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def draws():
    rng = np.random.default_rng(0)
    mu, tau = rng.normal(0, 5, 100), abs(5 * rng.standard_cauchy(100))
    z = rng.normal(size=(100, 8))
    return mu, tau, z, rng.normal(mu[:, None] + tau[:, None] * z, ERRORS)


def log_density(mu, tau, z, y):
    from scipy import stats

    schools = stats.norm.logpdf(z) + stats.norm.logpdf(y, mu[:, None] + tau[:, None] * z, ERRORS)
    return stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5) + schools.sum(axis=1)


joint = Workload(
    "joint",
    "Eight schools `log_prob` of 100 draws, called outside `function`.",
    inputs=draws,
    expected=log_density,
    target=Faster(1000, "TensorFlow Probability"),
)


@joint.contender(OURS)
def _(mu, tau, z, y):
    from traceonce import prob

    @prob.JointDistribution
    def schools():
        mu = yield prob.Normal(0.0, 5.0, name="mu")
        tau = yield prob.HalfCauchy(0.0, 5.0, name="tau")
        z = yield prob.Normal(np.zeros(8), 1.0, name="z")
        yield prob.Normal(mu + tau * z, ERRORS, name="y")

    values = {"mu": mu, "tau": tau, "z": z, "y": y}
    return lambda: schools.log_prob(values)


def in_tfp(*values):
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd

    @tfd.JointDistributionCoroutineAutoBatched
    def schools():
        mu = yield tfd.Normal(np.float64(0), 5.0, name="mu")
        tau = yield tfd.HalfCauchy(np.float64(0), 5.0, name="tau")
        z = yield tfd.Normal(np.zeros(8), 1.0, name="z")
        yield tfd.Normal(mu + tau * z, ERRORS, name="y")

    return schools.log_prob, tuple(map(tf.constant, values))


@joint.contender("TensorFlow Probability")
def _(*values):
    log_prob, tensors = in_tfp(*values)
    return lambda: log_prob(tensors).numpy()


@joint.contender("TFP in tf.function")
def _(*values):
    import tensorflow as tf

    log_prob, tensors = in_tfp(*values)
    compiled = tf.function(log_prob, jit_compile=True)
    return lambda: compiled(tensors).numpy()
