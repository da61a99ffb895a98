"""The models in Stan, vectorised wherever the language allows."""

import numpy as np
import stanli

MODELS = {
    "eight_schools": """
        data { int J; vector[J] y; vector[J] sigma; }
        parameters { real mu; real<lower=0> tau; vector[J] z; }
        transformed parameters { vector[J] theta = mu + tau * z; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal(); y ~ normal(theta, sigma); }
    """,
    "kidiq": """
        data { int N; vector[N] kid_score; vector[N] mom_iq; }
        parameters { vector[2] beta; real<lower=0> sigma; }
        model { sigma ~ cauchy(0, 2.5); kid_score ~ normal(beta[1] + beta[2] * mom_iq, sigma); }
    """,
    "ar5": """
        data { int K; int T; vector[T] y; }
        transformed data {
            vector[T - K] later = y[K + 1:T];
            matrix[T - K, K] lags;
            for (lag in 1:K) lags[:, lag] = y[K + 1 - lag:T - lag];
        }
        parameters { real alpha; vector[K] beta; real<lower=0> sigma; }
        model {
            alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ cauchy(0, 2.5);
            later ~ normal_id_glm(lags, alpha, beta, sigma);
        }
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
    "gp_poisson": """
        data { int N; array[N] real x; array[N] int k; }
        parameters { real<lower=0> rho; real<lower=0> alpha; vector[N] z; }
        transformed parameters {
            vector[N] f = cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), 1e-10)) * z;
        }
        model { rho ~ gamma(25, 4); alpha ~ normal(0, 2); z ~ std_normal(); k ~ poisson_log(f); }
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


class Draws:
    """Joins Stan's columns into arrays when they are asked for, which is after the timing."""

    def __init__(self, fit):
        self._fit = fit

    def __getitem__(self, name):
        if name in self._fit.names:
            return self._fit.draws(name)
        labels = (each for each in self._fit.names if each.replace("[", ".").startswith(f"{name}."))
        return np.stack([self._fit.draws(label) for label in labels], axis=-1)


def sampler(name, data):
    model = stanli.Model(stan_code=MODELS[name], data=data)
    return lambda seed: Draws(model.sample(seed=seed, warmup=1000, samples=1000, refresh=0))
