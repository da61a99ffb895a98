"""The models for traceonce. Each function takes the data and gives a pinned model."""

import numpy as np
from scipy.integrate import solve_ivp

import traceonce as to
from benchmarks.posteriors import loop_ports
from benchmarks.posteriors.catalogue import ALL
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
def regression(X, coefficients, noise):
    beta = yield coefficients
    sigma = yield noise
    yield prob.Normal(X @ beta, sigma, name="y")


@prob.JointDistribution
def warming(year, pmualpha, psalpha, pmubeta, psbeta):
    alpha = yield prob.Normal(pmualpha, psalpha, name="alpha")
    beta = yield prob.Normal(pmubeta, psbeta, name="beta")
    sigma = yield prob.Flat(low=0.0, name="sigma")
    yield prob.Normal(alpha + beta * year, sigma, name="y")


@prob.JointDistribution
def prices(X):
    b = yield prob.Normal(np.zeros(X.shape[1]), 1.0, name="b")
    intercept = yield prob.StudentT(3.0, 8.0, 10.0, name="Intercept")
    sigma = yield prob.HalfStudentT(3.0, 0.0, 10.0, name="sigma")
    yield prob.Normal(intercept + (X - X.mean(0)) @ b, sigma, name="y")


@prob.JointDistribution
def counties(county, floor, zeros):
    sigma_y = yield prob.HalfNormal(1.0, name="sigma_y")
    sigma_alpha = yield prob.HalfNormal(1.0, name="sigma_alpha")
    sigma_beta = yield prob.HalfNormal(1.0, name="sigma_beta")
    alpha_raw = yield prob.Normal(zeros, 1.0, name="alpha_raw")
    beta_raw = yield prob.Normal(zeros, 1.0, name="beta_raw")
    mu_alpha = yield prob.Normal(0.0, 10.0, name="mu_alpha")
    mu_beta = yield prob.Normal(0.0, 10.0, name="mu_beta")
    alpha = yield prob.Deterministic(mu_alpha + sigma_alpha * alpha_raw, name="alpha")
    beta = yield prob.Deterministic(mu_beta + sigma_beta * beta_raw, name="beta")
    yield prob.Normal(alpha[county] + beta[county] * floor, sigma_y, name="y")


@prob.JointDistribution
def item_responses(answers):
    items, people = answers.shape
    sigma_theta = yield prob.HalfCauchy(0.0, 2.0, name="sigma_theta")
    theta = yield prob.Normal(np.zeros(people), sigma_theta, name="theta")
    sigma_a = yield prob.HalfCauchy(0.0, 2.0, name="sigma_a")
    a = yield prob.LogNormal(np.zeros(items), sigma_a, name="a")
    mu_b = yield prob.Normal(0.0, 5.0, name="mu_b")
    sigma_b = yield prob.HalfCauchy(0.0, 2.0, name="sigma_b")
    b = yield prob.Normal(np.full(items, mu_b), sigma_b, name="b")
    yield prob.Bernoulli(logits=a[:, None] * (theta - b[:, None]), name="y")


@prob.JointDistribution
def autoregression(lags):
    alpha = yield prob.Normal(0.0, 10.0, name="alpha")
    beta = yield prob.Normal(np.zeros(len(lags)), 10.0, name="beta")
    sigma = yield prob.HalfCauchy(0.0, 2.5, name="sigma")
    yield prob.Normal(alpha + beta @ lags, sigma, name="y")


@prob.JointDistribution
def moving_average(y):
    mu = yield prob.Normal(0.0, 10.0, name="mu")
    phi = yield prob.Normal(0.0, 2.0, name="phi")
    theta = yield prob.Normal(0.0, 2.0, name="theta")
    sigma = yield prob.HalfCauchy(0.0, 2.5, name="sigma")

    def step(before, value):
        error = value - (mu + phi * before[0] + theta * before[1])
        return (value, error), error

    _, errors = to.scan(step, (mu, 0.0), y)
    yield prob.Factor(prob.Normal(0.0, sigma).log_prob(errors))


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


def squared_exponential(x, alpha, rho):
    return alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


@prob.JointDistribution
def smooth_values(x):
    rho = yield prob.Gamma(25.0, 4.0, name="rho")
    alpha = yield prob.HalfNormal(2.0, name="alpha")
    sigma = yield prob.HalfNormal(1.0, name="sigma")
    kernel = squared_exponential(x, alpha, rho) + sigma * np.eye(len(x))
    yield prob.MultivariateNormalTriL(np.zeros(len(x)), np.linalg.cholesky(kernel), name="y")


@prob.JointDistribution
def smooth_counts(x):
    rho = yield prob.Gamma(25.0, 4.0, name="rho")
    alpha = yield prob.HalfNormal(2.0, name="alpha")
    z = yield prob.Normal(np.zeros(len(x)), 1.0, name="z")
    kernel = squared_exponential(x, alpha, rho) + 1e-10 * np.eye(len(x))
    f = yield prob.Deterministic(np.linalg.cholesky(kernel) @ z, name="f")
    yield prob.Poisson(log_rate=f, name="k")


def two_means(name, centres, *, is_positive):
    increasing = bijectors.Ascending()
    if is_positive:
        increasing = bijectors.Chain([bijectors.Exp(), increasing])
    means = yield prob.Flat(2, bijector=increasing, name=name)
    yield prob.Factor(prob.Normal(np.array(centres), 1.0).log_prob(means))
    return means


def hidden_states(concentration, emissions, steps):
    theta1 = yield prob.Dirichlet(concentration[0], name="theta1")
    theta2 = yield prob.Dirichlet(concentration[1], name="theta2")
    first = prob.Categorical(logits=np.zeros(2))
    moves = prob.Categorical(probs=np.stack([theta1, theta2]))
    yield prob.HiddenMarkovModel(first, moves, emissions, steps, name="y")


@prob.JointDistribution
def two_states(steps):
    mu = yield from two_means("mu", (3.0, 10.0), is_positive=True)
    yield from hidden_states(np.ones((2, 2)), prob.Normal(mu, 1.0), steps)


@prob.JointDistribution
def exponential_drives(steps, alpha):
    phi = yield from two_means("phi", (0.0, 3.0), is_positive=True)
    rate = yield from two_means("lambda", (0.0, 3.0), is_positive=True)
    emissions = prob.Independent(prob.Exponential(np.stack([phi, rate], axis=1)), 1)
    yield from hidden_states(alpha, emissions, steps)


@prob.JointDistribution
def normal_drives(steps, alpha, scales):
    phi = yield from two_means("phi", (0.0, 3.0), is_positive=False)
    centre = yield from two_means("lambda", (0.0, 3.0), is_positive=False)
    emissions = prob.Independent(prob.Normal(np.stack([phi, centre], axis=1), scales), 1)
    yield from hidden_states(alpha, emissions, steps)


def predation(t, z, alpha, beta, gamma, delta):
    prey, predators = z
    return [(alpha - beta * predators) * prey, (delta * prey - gamma) * predators]


@prob.JointDistribution
def lynx_and_hare(times):
    prior = prob.Normal(np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05]))
    theta = yield prob.Truncated(prior, low=0.0, name="theta")
    start = yield prob.LogNormal(np.full(2, np.log(10)), 1.0, name="z_init")
    sigma = yield prob.LogNormal(np.full(2, -1.0), 1.0, name="sigma")
    solution = solve_ivp(
        predation, (0, times[-1]), start, t_eval=times, args=tuple(theta), rtol=1e-5, atol=1e-3
    )
    yield prob.LogNormal(np.log(start), sigma, name="y_init")
    yield prob.LogNormal(np.log(solution.y.T), sigma, name="y")


@prob.JointDistribution
def absorption(start, times, dose, volume):
    k_a = yield prob.HalfCauchy(0.0, 1.0, name="k_a")
    K_m = yield prob.HalfCauchy(0.0, 1.0, name="K_m")
    V_m = yield prob.HalfCauchy(0.0, 1.0, name="V_m")
    sigma = yield prob.HalfCauchy(0.0, 1.0, name="sigma")

    def change(t, level):
        return (np.exp(-k_a * t) * dose * k_a - V_m * level / (K_m + level)) / volume

    # The tolerances are Stan's, and the method is the one that SciPy advises for such tight ones.
    solution = solve_ivp(change, (start, times[-1]), [0.0], "DOP853", times, rtol=1e-10, atol=1e-10)
    yield prob.LogNormal(np.log(solution.y[0]), sigma, name="y")


MODELS = loop_ports.MODELS | {
    "kidiq": lambda kid_score, mom_iq, **_: line(mom_iq).pin(y=kid_score),
    "regression": lambda X, D, y, **_: regression(
        X, prob.Flat(D, name="beta"), prob.Flat(low=0.0, name="sigma")
    ).pin(y=y),
    "scores": lambda X, D, y, **_: regression(
        X, prob.Flat(D, name="beta"), prob.HalfCauchy(0.0, 2.5, name="sigma")
    ).pin(y=y),
    "blr": lambda X, D, y, **_: regression(
        X, prob.Normal(np.zeros(D), 10.0, name="beta"), prob.HalfNormal(10.0, name="sigma")
    ).pin(y=y),
    "kilpisjarvi": lambda x, y, N, xpred, **priors: warming(x, **priors).pin(y=y),
    "diamonds": lambda X, Y, **_: prices(X[:, 1:]).pin(y=Y),
    "eight_schools": lambda y, sigma, **_: schools(sigma).pin(y=y),
    "radon": lambda J, county_idx, floor_measure, log_radon, **_: counties(
        county_idx - 1, floor_measure, np.zeros(J)
    ).pin(y=log_radon),
    "irt_2pl": lambda y, **_: item_responses(y).pin(y=y),
    "ar5": lambda y, K, T: autoregression(
        np.stack([y[K - lag : T - lag] for lag in range(1, K + 1)])
    ).pin(y=y[K:]),
    "arma11": lambda y, **_: moving_average(y),
    "garch": lambda y, sigma1, **_: volatility(y, sigma1).pin(y=y),
    "mixture": lambda y, **_: two_normals.pin(y=y),
    "hmm": lambda y, **_: two_states(len(y)).pin(y=y),
    "hmm_exponential": lambda N, u, v, alpha, **_: exponential_drives(N, alpha).pin(y=np.c_[u, v]),
    "hmm_normal": lambda N, u, v, alpha, tau, rho, **_: normal_drives(
        N, alpha, np.array([tau, rho])
    ).pin(y=np.c_[u, v]),
    "gp_regression": lambda x, y, **_: smooth_values(x).pin(y=y),
    "gp_poisson": lambda x, k, **_: smooth_counts(x).pin(k=k),
    "lotka_volterra": lambda ts, y_init, y, **_: lynx_and_hare(ts).pin(y_init=y_init, y=y),
    "one_compartment": lambda t0, times, D, V, C_hat, **_: absorption(t0, times, D, V).pin(y=C_hat),
}


def sampler(name, data, *, chains=4, draws=1000, is_reused=True):
    model = MODELS[ALL[name].model](**data)
    options = {"draws": draws, "warmup": draws, "chains": chains, "progress_bar": False}
    if is_reused:  # The shortest trajectories compile all that a real run needs.
        prob.sample_posterior(model, seed=0, max_tree_depth=1, **options)
    return lambda seed: prob.sample_posterior(model, seed=seed, **options).draws
