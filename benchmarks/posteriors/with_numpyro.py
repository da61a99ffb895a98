"""The models for NumPyro, in float64, with a device for each chain."""

import diffrax
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS

from benchmarks.posteriors.catalogue import ALL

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


def regression(X, D, y, **_):
    beta, sigma = flat("beta", constraints.real, D), flat("sigma", constraints.positive)
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def scores(X, D, y, **_):
    beta, sigma = flat("beta", constraints.real, D), sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(X @ beta, sigma), obs=y)


def blr(X, D, y, **_):
    beta = sample("beta", dist.Normal(jnp.zeros(D), 10))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = sample("beta", dist.Normal(pmubeta, psbeta))
    sample("y", dist.Normal(alpha + beta * x, flat("sigma", constraints.positive)), obs=y)


def diamonds(X, Y, K, **_):
    b, sigma = sample("b", dist.Normal(jnp.zeros(K - 1))), flat("sigma", constraints.positive)
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    factor("prior", dist.StudentT(3, 0, 10).log_prob(sigma))
    sample("y", dist.Normal(intercept + (X[:, 1:] - X[:, 1:].mean(0)) @ b, sigma), obs=Y)


def radon(J, county_idx, floor_measure, log_radon, **_):
    def by_county(name):
        centre = sample(f"mu_{name}", dist.Normal(0, 10))
        spread = sample(f"sigma_{name}", dist.HalfNormal())
        raw = sample(f"{name}_raw", dist.Normal(jnp.zeros(J)))
        return deterministic(name, centre + spread * raw)[county_idx - 1]

    fitted = by_county("alpha") + by_county("beta") * floor_measure
    sample("y", dist.Normal(fitted, sample("sigma_y", dist.HalfNormal())), obs=log_radon)


def irt_2pl(y, **_):
    items, people = y.shape
    scales = {x: sample(f"sigma_{x}", dist.HalfCauchy(2)) for x in ("theta", "a", "b")}
    theta = sample("theta", dist.Normal(jnp.zeros(people), scales["theta"]))
    a = sample("a", dist.LogNormal(jnp.zeros(items), scales["a"]))
    b = sample("b", dist.Normal(jnp.full(items, sample("mu_b", dist.Normal(0, 5))), scales["b"]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def arma11(y, **_):
    mu, sigma = sample("mu", dist.Normal(0, 10)), sample("sigma", dist.HalfCauchy(2.5))
    phi, theta = sample("phi", dist.Normal(0, 2)), sample("theta", dist.Normal(0, 2))

    def step(before, value):
        error = value - theta * before
        return error, error

    errors = jax.lax.scan(step, 0.0, y - mu - phi * jnp.append(mu, y[:-1]))[1]
    sample("errors", dist.Normal(0, sigma), obs=errors)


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


def squared_exponential(x):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


def gp_regression(x, y, N, **_):
    kernel = squared_exponential(x) + sample("sigma", dist.HalfNormal()) * jnp.eye(N)
    sample("y", dist.MultivariateNormal(jnp.zeros(N), kernel), obs=y)


def gp_poisson(x, k, N, **_):
    kernel = squared_exponential(x) + 1e-10 * jnp.eye(N)
    f = deterministic("f", jnp.linalg.cholesky(kernel) @ sample("z", dist.Normal(jnp.zeros(N))))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def two_means(name, centres, support):
    means = flat(name, support, 2)
    factor(f"{name}_prior", dist.Normal(jnp.array(centres)).log_prob(means).sum())
    return means


def hidden_states(concentration, emissions):
    rows = [sample(f"theta{k + 1}", dist.Dirichlet(1.0 * concentration[k])) for k in range(2)]
    moves = jnp.log(jnp.stack(rows))

    def step(forward, emission):
        return jnp.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) + emission, None

    factor("y", jax.nn.logsumexp(jax.lax.scan(step, emissions[0], emissions[1:])[0]))


def hmm(y, **_):
    mu = two_means("mu", (3, 10), constraints.positive_ordered_vector)
    hidden_states(jnp.ones((2, 2)), dist.Normal(mu).log_prob(y[:, None]))


def hmm_exponential(u, v, alpha, **_):
    phi = two_means("phi", (0, 3), constraints.positive_ordered_vector)
    rate = two_means("lambda", (0, 3), constraints.positive_ordered_vector)
    speeds = dist.Exponential(phi).log_prob(u[:, None])
    hidden_states(alpha, speeds + dist.Exponential(rate).log_prob(v[:, None]))


def hmm_normal(u, v, alpha, tau, rho, **_):
    phi = two_means("phi", (0, 3), constraints.ordered_vector)
    centre = two_means("lambda", (0, 3), constraints.ordered_vector)
    speeds = dist.Normal(phi, tau).log_prob(u[:, None])
    hidden_states(alpha, speeds + dist.Normal(centre, rho).log_prob(v[:, None]))


def solved(change, start, t0, times, rtol, atol, method=diffrax.Tsit5):
    """By an explicit method in forward mode, which is Diffrax's fastest for so small a system."""
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: change(t, y)),
        method(),
        t0=float(t0),
        t1=float(times[-1]),
        dt0=None,
        y0=start,
        saveat=diffrax.SaveAt(ts=1.0 * times),
        stepsize_controller=diffrax.PIDController(rtol, atol),
        adjoint=diffrax.ForwardMode(),
        max_steps=1000,
        throw=False,
    ).ys


def lotka_volterra(ts, y_init, y, **_):
    centres, scales = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
    alpha, beta, gamma, delta = sample("theta", dist.TruncatedNormal(centres, scales, low=0))
    start = sample("z_init", dist.LogNormal(jnp.full(2, jnp.log(10))))
    sigma = sample("sigma", dist.LogNormal(jnp.full(2, -1.0)))

    def change(t, z):
        return jnp.stack([alpha - beta * z[1], delta * z[0] - gamma]) * z

    z = jnp.vstack([start, solved(change, start, 0, ts, 1e-5, 1e-3)])
    sample("y", dist.LogNormal(jnp.log(z), sigma, validate_args=False), obs=jnp.vstack([y_init, y]))


def one_compartment(t0, times, D, V, C_hat, **_):
    k_a, K_m, V_m, sigma = (sample(x, dist.HalfCauchy()) for x in ("k_a", "K_m", "V_m", "sigma"))

    def change(t, level):
        return (jnp.exp(-k_a * t) * D * k_a - V_m * level / (K_m + level)) / V

    levels = solved(change, 0.0, t0, times, 1e-10, 1e-10, diffrax.Dopri8)
    sample("y", dist.LogNormal(jnp.log(levels), sigma, validate_args=False), obs=C_hat)


_FORWARD_MODE = (lotka_volterra, one_compartment)
MODELS = {
    model.__name__: model
    for model in (
        *(kidiq, regression, scores, blr, kilpisjarvi, diamonds, eight_schools, radon, irt_2pl),
        *(ar5, arma11, garch, mixture, hmm, hmm_exponential, hmm_normal, gp_regression, gp_poisson),
        *_FORWARD_MODE,
    )
}


def sampler(name, data, *, chains=4, draws=1000, is_reused=True):
    """`MCMC.run` compiles again in each call, so one that is reused is compiled as a whole."""
    model = MODELS[ALL[name].model]
    kernel = NUTS(lambda: model(**data), forward_mode_differentiation=model in _FORWARD_MODE)

    def run(key, count):
        mcmc = MCMC(
            kernel, num_warmup=draws, num_samples=draws, num_chains=count, progress_bar=False
        )
        mcmc.run(key)
        return mcmc.get_samples(group_by_chain=count > 1)

    def keys(seed):
        return jax.random.split(jax.random.key(seed), chains)

    if not is_reused:
        return lambda seed: jax.block_until_ready(run(jax.random.key(seed), chains))
    compiled = jax.pmap(lambda key: run(key, 1)).lower(keys(0)).compile()
    return lambda seed: jax.block_until_ready(compiled(keys(seed)))
