"""Distributions, bijectors, models of several variables, and samplers for their posteriors.

Each folder builds on those before it: `_bijectors`, `_distributions`, `_models` and `_mcmc`. Start
at `_distributions/base.py`. All share `_parameterized.py` for batches of parameters, `_maths.py`,
and `_staging.py`, by which a method that is called outside a trace runs compiled.
"""

from traceonce.prob import bijectors
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.composite import (
    Independent,
    MixtureSameFamily,
    Sample,
    TransformedDistribution,
)
from traceonce.prob._distributions.continuous import (
    Beta,
    Cauchy,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)
from traceonce.prob._distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    NegativeBinomial,
    Poisson,
)
from traceonce.prob._distributions.improper import Deterministic, Factor, Flat
from traceonce.prob._distributions.multivariate import (
    CholeskyLKJ,
    Dirichlet,
    MultivariateNormalTriL,
)
from traceonce.prob._mcmc.fit import DivergenceWarning, Fit
from traceonce.prob._mcmc.sampling import sample_chain, sample_posterior
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob.bijectors import (
    Ascending,
    Bijector,
    Chain,
    CorrelationCholesky,
    Exp,
    Identity,
    Invert,
    IteratedSigmoidCentered,
    Log,
    Scale,
    ScaleMatvecTriL,
    Shift,
    Sigmoid,
    SoftmaxCentered,
    Softplus,
    Tanh,
)

__all__ = [
    "Ascending",
    "Bernoulli",
    "Beta",
    "Bijector",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chain",
    "CholeskyLKJ",
    "CorrelationCholesky",
    "Deterministic",
    "Dirichlet",
    "Distribution",
    "DivergenceWarning",
    "Exp",
    "Exponential",
    "Factor",
    "Fit",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Identity",
    "Independent",
    "InverseGamma",
    "Invert",
    "IteratedSigmoidCentered",
    "JointDistribution",
    "Laplace",
    "Log",
    "LogNormal",
    "MixtureSameFamily",
    "MultivariateNormalTriL",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Sample",
    "Scale",
    "ScaleMatvecTriL",
    "Shift",
    "Sigmoid",
    "SoftmaxCentered",
    "Softplus",
    "StudentT",
    "Tanh",
    "TransformedDistribution",
    "Uniform",
    "bijectors",
    "sample_chain",
    "sample_posterior",
]
