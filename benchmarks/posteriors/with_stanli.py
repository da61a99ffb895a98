"""The models for stanli: posteriordb's programs, or one from here that is faster."""

import stanli

from benchmarks.posteriors.catalogue import ALL, stan_program

_TWO_STATES = """
    data { int N; vector[N] u; vector[N] v; array[2] vector[2] alpha; %(data)s }
    parameters { simplex[2] theta1; simplex[2] theta2; %(means)s[2] phi; %(means)s[2] lambda; }
    model {
        vector[2] from1 = log(theta1);
        vector[2] from2 = log(theta2);
        array[N, 2] real forward;
        theta1 ~ dirichlet(alpha[1]); theta2 ~ dirichlet(alpha[2]);
        phi ~ normal([0, 3]', 1); lambda ~ normal([0, 3]', 1);
        for (k in 1:2) {
            int t = 1;
            forward[1, k] = %(emission)s;
        }
        for (t in 2:N) for (k in 1:2)
            forward[t, k] = %(emission)s
                + log_sum_exp(forward[t - 1, 1] + from1[k], forward[t - 1, 2] + from2[k]);
        target += log_sum_exp(forward[N]);
    }
"""

MODELS = {
    "hmm_exponential": _TWO_STATES
    % {
        "data": "",
        "means": "positive_ordered",
        "emission": "exponential_lpdf(u[t] | phi[k]) + exponential_lpdf(v[t] | lambda[k])",
    },
    "hmm_normal": _TWO_STATES
    % {
        "data": "real tau; real rho;",
        "means": "ordered",
        "emission": "normal_lpdf(u[t] | phi[k], tau) + normal_lpdf(v[t] | lambda[k], rho)",
    },
    "eight_schools": """
        data { int J; vector[J] y; vector[J] sigma; }
        parameters { real mu; real<lower=0> tau; vector[J] z; }
        transformed parameters { vector[J] theta = mu + tau * z; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(theta, sigma); }
    """,
    "garch": """
        data { int T; vector[T] y; real sigma1; }
        parameters {
            real mu; real<lower=0> alpha0;
            real<lower=0, upper=1> alpha1; real<lower=0, upper=1 - alpha1> beta1;
        }
        model {
            vector[T] variances;
            variances[1] = square(sigma1);
            for (t in 2:T)
                variances[t] = alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * variances[t - 1];
            y ~ normal(mu, sqrt(variances));
        }
    """,
    "mixture": """
        data { int N; vector[N] y; }
        parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
        model {
            mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);
            for (n in 1:N)
                target += log_mix(theta, normal_lpdf(y[n] | mu[1], sigma[1]),
                                         normal_lpdf(y[n] | mu[2], sigma[2]));
        }
    """,
    "one_compartment": """
        functions {
            vector change(real t, vector c, real k_a, real K_m, real V_m, real D, real V) {
                return (exp(-k_a * t) * D * k_a - V_m * c ./ (K_m + c)) / V;
            }
        }
        data { real t0; real D; real V; int N_t; array[N_t] real times; vector[N_t] C_hat; }
        parameters {
            real<lower=0> k_a; real<lower=0> K_m; real<lower=0> V_m; real<lower=0> sigma;
        }
        model {
            array[N_t] vector[1] c = ode_rk45_tol(
                change, [0.0]', t0, times, 1e-10, 1e-10, 100000, k_a, K_m, V_m, D, V);
            k_a ~ cauchy(0, 1); K_m ~ cauchy(0, 1); V_m ~ cauchy(0, 1); sigma ~ cauchy(0, 1);
            for (n in 1:N_t) C_hat[n] ~ lognormal(log(c[n, 1]), sigma);
        }
    """,
    "hmm": """
        data { int N; vector[N] y; }
        parameters { simplex[2] theta1; simplex[2] theta2; positive_ordered[2] mu; }
        model {
            vector[2] from1 = log(theta1);
            vector[2] from2 = log(theta2);
            array[N, 2] real forward;
            mu ~ normal([3, 10]', 1);
            for (k in 1:2) forward[1, k] = normal_lpdf(y[1] | mu[k], 1);
            for (t in 2:N) for (k in 1:2)
                forward[t, k] = normal_lpdf(y[t] | mu[k], 1)
                    + log_sum_exp(forward[t - 1, 1] + from1[k], forward[t - 1, 2] + from2[k]);
            target += log_sum_exp(forward[N]);
        }
    """,
}


def sampler(name, data, *, chains=4, draws=1000):
    """No other sampler is asked for generated quantities, so they are left out.

    With `fast_math`, stanli reduces a normal regression to its sufficient statistics.
    """
    program = MODELS.get(ALL[name].model) or stan_program(name).split("generated quantities {")[0]
    model = stanli.Model(stan_code=program, data=data, fast_math=True)

    def run(seed):
        fit = model.sample(seed=seed, chains=chains, warmup=draws, samples=draws, refresh=0)
        return {variable: fit.draws(variable) for variable in fit.variables}

    return run
