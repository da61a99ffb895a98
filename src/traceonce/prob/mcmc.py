"""TensorFlow Probability's way to call a sampler. Its arrays start with (draws, chains)."""

from traceonce.prob._mcmc.kernel_chain import (
    effective_sample_size,
    potential_scale_reduction,
    sample_chain,
    windowed_adaptive_nuts,
)
from traceonce.prob._mcmc.kernel_options import (
    DualAveragingStepSizeAdaptation,
    HamiltonianMonteCarlo,
    NoUTurnSampler,
    SimpleStepSizeAdaptation,
    TransformedTransitionKernel,
)

__all__ = [
    "DualAveragingStepSizeAdaptation",
    "HamiltonianMonteCarlo",
    "NoUTurnSampler",
    "SimpleStepSizeAdaptation",
    "TransformedTransitionKernel",
    "effective_sample_size",
    "potential_scale_reduction",
    "sample_chain",
    "windowed_adaptive_nuts",
]
