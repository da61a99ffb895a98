"""A training step of ResNet-50 on the card. Each library keeps its own weights there."""

import functools
import itertools

import numpy as np

from benchmarks.workload import OURS, Faster, Workload
from benchmarks.workloads import resnet
from benchmarks.workloads.gpu.contenders import (
    DEVICE,
    PEERS,
    jax_on_card,
    on_host,
    torch_call,
    torch_on_card,
)

step = Workload(
    "gpu_resnet_step",
    "`resnet_step` on 32 images. The peers keep their defaults, which convolve in TF32.",
    inputs=functools.partial(resnet.batch, 32),
    expected=resnet.first_loss,
    target=Faster(0.5, PEERS),
    tolerance=5e-3,
    answer=on_host,
)


@step.contender(OURS)
def _(images, labels):
    import traceonce as to
    from examples.resnet50 import training_step
    from traceonce import nn

    function = training_step(resnet.our_model(), nn.SGD(resnet.RATE), DEVICE)
    return functools.partial(function, *to.device_put((images, labels), DEVICE))


def first_weights():
    """Each convolution's kernel with its normalization's scale and offset, then the dense layer."""
    weights, positions = [], itertools.count()

    def convolve(x, filters, size, strides):
        taps = resnet.kernel(next(positions), (size, size, len(x), filters))
        weights.extend([taps, np.ones(filters, np.float32), np.zeros(filters, np.float32)])
        return np.zeros(filters)

    resnet.network(np.zeros(3), convolve, np.copy, np.copy, np.maximum)
    return [*weights, resnet.kernel(next(positions), (2048, 1000)), np.zeros(1000, np.float32)]


@step.contender("JAX")
def _(images, labels):
    jax = jax_on_card()
    jax.config.update("jax_enable_x64", False)
    jnp, lax = jax.numpy, jax.lax

    def loss(weights, images, labels):
        taken = iter(weights)

        def convolve(x, filters, size, strides):
            padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            taps = next(taken)
            return lax.conv_general_dilated(x, taps, (strides,) * 2, padding, None, None, layout)

        def normalize(x):
            scaled = (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)
            return scaled * next(taken) + next(taken)

        def pool(x):
            padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
            return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

        features = resnet.network(images, convolve, pool, normalize, jnp.maximum).mean((1, 2))
        scores = jax.nn.log_softmax(features @ next(taken) + next(taken))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(weights, images, labels):
        value, slopes = jax.value_and_grad(loss)(weights, images, labels)
        return [w - resnet.RATE * slope for w, slope in zip(weights, slopes, strict=True)], value

    weights, *held = jax.device_put((first_weights(), images, labels))

    def run():
        weights[:], value = jax.block_until_ready(update(weights, *held))
        return value

    return run


@step.contender("PyTorch")
def _(images, labels):
    torch = torch_on_card()
    functional = torch.nn.functional
    torch.backends.cudnn.benchmark = True
    weights = [torch.tensor(each) for each in first_weights()]
    weights = [each.permute(3, 2, 0, 1) if each.ndim == 4 else each for each in weights]
    weights = [
        (x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x).requires_grad_()
        for x in weights
    ]
    optimizer = torch.optim.SGD(weights, resnet.RATE)

    def logits(images):
        taken = iter(weights)
        features = resnet.network(
            images.permute(0, 3, 1, 2),
            lambda x, _, size, strides: functional.conv2d(x, next(taken), None, strides, size // 2),
            lambda x: functional.max_pool2d(x, 3, 2, 1),
            lambda x: functional.batch_norm(x, None, None, next(taken), next(taken), True),
            lambda x, _: functional.relu(x),
        )
        return features.mean((2, 3)) @ next(taken) + next(taken)

    compiled = torch.compile(logits)

    def update(images, labels):
        optimizer.zero_grad()
        value = functional.cross_entropy(compiled(images), labels)
        value.backward()
        optimizer.step()
        return value.detach()

    return torch_call(update, images, labels)
