"""ResNet-50, as examples/resnet50.py has it, beside the same network in Keras on TensorFlow."""

import functools
import os

import numpy as np

from benchmarks.workload import FIRST_CALL, OURS, Faster, Workload

BLOCKS, RATE = (3, 4, 6, 3), 0.001


def network(x, convolve, pool, normalize, maximum):
    """The features of some images. Layers are asked for in the order of the example's weights."""

    def unit(x, filters, size, strides=1):
        return normalize(convolve(x, filters, size, strides))

    x = pool(maximum(unit(x, 64, 7, 2), 0))
    for stage, blocks in enumerate(BLOCKS):
        for block in range(blocks):
            width, strides = 64 << stage, 2 if stage and not block else 1
            y = maximum(unit(maximum(unit(x, width, 1), 0), width, 3, strides), 0)
            y = unit(y, 4 * width, 1)
            x = maximum(y + (x if block else unit(x, 4 * width, 1, strides)), 0)
    return x


def windows(x, size, strides, fill):
    padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    return every[:, ::strides, ::strides]


def kernel(position, shape):
    """Every contender starts from the same weights."""
    values = np.random.default_rng(position).standard_normal(shape, np.float32)
    return values / np.float32(np.sqrt(np.prod(shape[:-1])))


def logits(images, is_training):
    positions = iter(range(100))

    def convolve(x, filters, size, strides):
        taps = kernel(next(positions), (size, size, x.shape[-1], filters))
        return np.tensordot(windows(x, size, strides, 0), taps, ((4, 5, 3), (0, 1, 2)))

    def normalize(x):
        moments = (x.mean((0, 1, 2), float), x.var((0, 1, 2), float)) if is_training else (0, 1)
        return (x - np.float32(moments[0])) / np.sqrt(np.float32(moments[1]) + 1e-5)

    def pool(x):
        return windows(x, 3, 2, -np.inf).max((4, 5))

    features = network(images, convolve, pool, normalize, np.maximum).mean((1, 2))
    return features @ kernel(next(positions), (2048, 1000))


def batch(count):
    images = np.random.default_rng(0).standard_normal((count, 224, 224, 3), np.float32)
    return images, np.arange(count)


def first_loss(images, labels):
    scores = logits(images, is_training=True)
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[range(len(labels)), labels])


def start(variables):
    kernels = [each for each in variables if len(each.shape) > 1]
    for position, variable in enumerate(kernels):
        variable.assign(kernel(position, tuple(variable.shape)))


def our_model():
    import traceonce as to
    from examples.resnet50 import ResNet

    model = ResNet()
    to.function(model).get_concrete_function(to.TensorSpec((1, 224, 224, 3), np.float32))
    start(model.variables)
    return model


def keras_model():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import keras
    from keras import layers

    made = []

    def convolve(x, filters, size, strides):
        is_strided = strides > 1 and size > 1
        x = layers.ZeroPadding2D(size // 2)(x) if is_strided else x
        padding = "valid" if is_strided else "same"
        made.append(layers.Conv2D(filters, size, strides, padding, use_bias=False))
        return made[-1](x)

    images = keras.Input((224, 224, 3))
    features = network(
        images,
        convolve,
        lambda x: layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x)),  # No input is negative.
        lambda x: layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x),
        lambda x, _: layers.ReLU()(x),
    )
    made.append(layers.Dense(1000))
    model = keras.Model(images, made[-1](layers.GlobalAveragePooling2D()(features)))
    start(layer.kernel for layer in made)
    return model


def our_step(images, labels):
    from examples.resnet50 import training_step
    from traceonce import nn

    return functools.partial(training_step(our_model(), nn.SGD(RATE)), images, labels)


def keras_step(images, labels):
    model = keras_model()
    import keras
    import tensorflow as tf

    optimizer = keras.optimizers.SGD(RATE)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function
    def step(images, labels):
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, model(images, training=True))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    held = tf.constant(images), tf.constant(labels)
    return lambda: step(*held).numpy()


training = {"inputs": functools.partial(batch, 8), "expected": first_loss, "tolerance": 1e-4}
for workload in (
    Workload(
        "resnet_step",
        "A step of SGD for ResNet-50, on 8 images of 224 by 224 in float32.",
        target=Faster(0.7, "TensorFlow"),
        **training,
    ),
    Workload(
        "resnet_first",
        "The first such step: tracing, differentiating and compiling, on a cold cache.",
        target=Faster(2, "TensorFlow"),
        measure=FIRST_CALL,
        **training,
    ),
):
    workload.contender(OURS)(our_step)
    workload.contender("TensorFlow")(keras_step)

inference = Workload(
    "resnet_inference",
    "ResNet-50's logits for one image.",
    inputs=lambda: batch(1)[:1],
    expected=functools.partial(logits, is_training=False),
    target=Faster(1.3, "TensorFlow"),
    tolerance=1e-4,
)


@inference.contender(OURS)
def _(images):
    import traceonce as to

    return functools.partial(to.function(our_model()), images)


@inference.contender("TensorFlow")
def _(images):
    model = keras_model()
    import tensorflow as tf

    function, held = tf.function(model), tf.constant(images)
    return lambda: function(held).numpy()
