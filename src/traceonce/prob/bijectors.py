"""The bijectors, in a namespace of their own. Each is also a name in `prob`."""

from traceonce.prob._bijectors.base import Bijector, Chain, Identity, Invert
from traceonce.prob._bijectors.scalar import Exp, Log, Scale, Shift, Sigmoid, Softplus, Tanh
from traceonce.prob._bijectors.structured import (
    Ascending,
    CorrelationCholesky,
    IteratedSigmoidCentered,
    ScaleMatvecTriL,
    SoftmaxCentered,
)

__all__ = [
    "Ascending",
    "Bijector",
    "Chain",
    "CorrelationCholesky",
    "Exp",
    "Identity",
    "Invert",
    "IteratedSigmoidCentered",
    "Log",
    "Scale",
    "ScaleMatvecTriL",
    "Shift",
    "Sigmoid",
    "SoftmaxCentered",
    "Softplus",
    "Tanh",
]
