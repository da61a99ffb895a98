"""Layers, losses and optimisers, under Keras's names."""

from traceonce.nn import activations
from traceonce.nn._spatial import (
    average_pool,
    conv,
    conv2d,
    conv_transpose,
    depthwise_conv,
    max_pool,
)
from traceonce.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
