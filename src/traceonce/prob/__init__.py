"""Distributions, bijectors, models of several variables, and samplers for their posteriors.

Each folder builds on those before it: `_bijectors`, `_distributions`, `_models`, `_mcmc` and
`_approximations`. Start at `_distributions/base.py`. All share `_parameterized.py` for batches of
parameters, `_subclassing.py`, `_maths.py`, and `_staging.py`, by which a method that is called
outside a trace runs compiled. `bijectors.py`, `distributions.py` and `mcmc.py` are TensorFlow
Probability's namespaces.
"""

from traceonce.prob import bijectors, distributions, mcmc
from traceonce.prob._approximations.fit import ApproximateFit
from traceonce.prob._approximations.fitting import (
    find_map,
    fit_laplace,
    fit_variational,
)
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.bounded import (
    Censored,
    Truncated,
    TruncatedCauchy,
    TruncatedNormal,
)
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
    Gumbel,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
    Weibull,
)
from traceonce.prob._distributions.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    Geometric,
    NegativeBinomial,
    OrderedLogistic,
    Poisson,
)
from traceonce.prob._distributions.divergences import kl_divergence
from traceonce.prob._distributions.improper import Deterministic, Factor, Flat
from traceonce.prob._distributions.inflated import (
    Inflated,
    ZeroInflatedBinomial,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)
from traceonce.prob._distributions.markov import HiddenMarkovModel
from traceonce.prob._distributions.multivariate import (
    LKJ,
    CholeskyLKJ,
    Dirichlet,
    Multinomial,
    MultivariateNormalDiag,
    MultivariateNormalFullCovariance,
    MultivariateNormalTriL,
    MultivariateStudentT,
)
from traceonce.prob._distributions.supports import Integers, Interval
from traceonce.prob._mcmc.fit import ConvergenceWarning, DivergenceWarning, Fit
from traceonce.prob._mcmc.sampling import sample_chain, sample_posterior
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.structured import (
    JointDistributionCoroutine,
    JointDistributionCoroutineAutoBatched,
    JointDistributionNamed,
    JointDistributionNamedAutoBatched,
    JointDistributionSequential,
    JointDistributionSequentialAutoBatched,
)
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
    "LKJ",
    "ApproximateFit",
    "Ascending",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Bijector",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Chain",
    "CholeskyLKJ",
    "ConvergenceWarning",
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
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkovModel",
    "Identity",
    "Independent",
    "Inflated",
    "Integers",
    "Interval",
    "InverseGamma",
    "Invert",
    "IteratedSigmoidCentered",
    "JointDistribution",
    "JointDistributionCoroutine",
    "JointDistributionCoroutineAutoBatched",
    "JointDistributionNamed",
    "JointDistributionNamedAutoBatched",
    "JointDistributionSequential",
    "JointDistributionSequentialAutoBatched",
    "Laplace",
    "Log",
    "LogNormal",
    "Logistic",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormalDiag",
    "MultivariateNormalFullCovariance",
    "MultivariateNormalTriL",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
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
    "Truncated",
    "TruncatedCauchy",
    "TruncatedNormal",
    "Uniform",
    "Weibull",
    "ZeroInflatedBinomial",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "bijectors",
    "distributions",
    "find_map",
    "fit_laplace",
    "fit_variational",
    "kl_divergence",
    "mcmc",
    "sample_chain",
    "sample_posterior",
]
