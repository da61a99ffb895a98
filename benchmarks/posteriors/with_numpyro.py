"""The models for NumPyro, in float64, with a device for each chain."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS

numpyro.set_host_device_count(4)
numpyro.enable_x64()


def flat(name, support, *shape):
    return sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(y, sigma, **_):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * sample("z", dist.Normal(jnp.zeros(len(y)))))
    sample("y", dist.Normal(theta, sigma), obs=y)


def kidiq(kid_score, mom_iq, **_):
    beta, sigma = flat("beta", constraints.real, 2), sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def ar5(y, K, T):
    lags = jnp.stack([y[K - lag : T - lag] for lag in range(1, K + 1)])
    alpha, beta = sample("alpha", dist.Normal(0, 10)), sample("beta", dist.Normal(jnp.zeros(K), 10))
    sample("y", dist.Normal(alpha + beta @ lags, sample("sigma", dist.HalfCauchy(2.5))), obs=y[K:])


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = sample("beta1", dist.Uniform(0.0, 1 - alpha1))
    factor("flat", jnp.log1p(-alpha1))

    def step(variance, value):
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

    sample("y", dist.Normal(mu, jnp.sqrt(jax.lax.scan(step, sigma1**2, y)[1])), obs=y)


def mixture(y, **_):
    mu = flat("mu", constraints.ordered_vector, 2)
    factor("prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma, theta = (
        sample("sigma", dist.HalfNormal(jnp.full(2, 2))),
        sample("theta", dist.Beta(5, 5)),
    )
    weights = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(mu, sigma)), obs=y)


def gp_poisson(x, k, N, **_):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    kernel = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * jnp.eye(N)
    f = deterministic("f", jnp.linalg.cholesky(kernel) @ sample("z", dist.Normal(jnp.zeros(N))))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def hmm(y, **_):
    rows = [sample(name, dist.Dirichlet(jnp.ones(2))) for name in ("theta1", "theta2")]
    mu, moves = flat("mu", constraints.positive_ordered_vector, 2), jnp.log(jnp.stack(rows))
    factor("prior", dist.Normal(jnp.array([3, 10])).log_prob(mu).sum())
    emissions = dist.Normal(mu).log_prob(y[:, None])

    def step(forward, emission):
        return jnp.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) + emission, None

    factor("y", jax.nn.logsumexp(jax.lax.scan(step, emissions[0], emissions[1:])[0]))


MODELS = {f.__name__: f for f in (eight_schools, kidiq, ar5, garch, mixture, gp_poisson, hmm)}


def sampler(name, data, *, is_reused=True):
    """`MCMC.run` compiles again in each call, so one that is reused is compiled as a whole."""
    kernel = NUTS(lambda: MODELS[name](**data))

    def run(key, chains):
        mcmc = MCMC(
            kernel, num_warmup=1000, num_samples=1000, num_chains=chains, progress_bar=False
        )
        mcmc.run(key)
        return mcmc.get_samples(group_by_chain=chains > 1)

    if not is_reused:
        return lambda seed: jax.block_until_ready(run(jax.random.key(seed), 4))
    chains = jax.pmap(lambda key: run(key, 1))
    return lambda seed: jax.block_until_ready(chains(jax.random.split(jax.random.key(seed), 4)))
