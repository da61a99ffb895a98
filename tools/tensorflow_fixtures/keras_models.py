"""Ordinary networks, as Keras 2 saves them and as Keras 3 exports them."""

import functools

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from .signatures import answers


def _vision(k):
    layers = k.layers
    image = k.Input((8, 8, 3), name="image")
    x = layers.Resizing(10, 10)(layers.Rescaling(0.5, 0.1)(image))
    x = layers.Conv2D(4, 3, strides=2, padding="same", trainable=False)(x)
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.DepthwiseConv2D(3, padding="same", activation="swish")(x)
    x = layers.SeparableConv2D(4, 2, padding="same", activation="gelu")(x) + x
    x = layers.Conv2D(2, 2, dilation_rate=2, padding="same")(layers.ZeroPadding2D()(x))
    x = layers.Conv2DTranspose(2, 3, strides=2, padding="same", activation="elu")(x)
    x = layers.AveragePooling2D(3, padding="same")(layers.MaxPooling2D()(layers.Cropping2D(1)(x)))
    x = layers.GroupNormalization(1)(layers.UpSampling2D()(layers.PReLU()(x)))
    x = layers.Concatenate()([layers.Flatten()(x), layers.GlobalAveragePooling2D()(x)])
    model = k.Model(image, layers.Dense(3, "softmax")(layers.Dropout(0.5)(x)))
    return model, {"image": np.random.default_rng(0).random((2, 8, 8, 3), np.float32).round(2)}


def _recurrent(k):
    layers = k.layers
    tokens = k.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(6, 3, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    x = layers.SimpleRNN(3, return_sequences=True)(x)
    model = k.Model(tokens, layers.Dense(2)(layers.LSTM(3)(x)))
    return model, {"tokens": np.int32([[1, 4, 2, 0], [5, 3, 0, 0], [2, 2, 1, 3]])}


def _attention(k):
    layers = k.layers
    steps = k.Input((None, 4), name="steps")
    x = layers.Conv1D(4, 2, padding="causal")(steps)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    x = layers.TimeDistributed(layers.Dense(3, "hard_sigmoid"))(layers.Attention()([x, x]))
    model = k.Model(steps, layers.UnitNormalization()(layers.GlobalMaxPooling1D()(x)))
    return model, {"steps": np.random.default_rng(1).random((2, 3, 4), np.float32).round(2)}


def _write(build, k, folder):
    k.utils.set_random_seed(0)
    model, inputs = build(k)
    rng = np.random.default_rng(2)
    for weights in model.weights:  # Few digits compress well, and no bias or mean is left at zero.
        if tf.as_dtype(weights.dtype).is_floating:
            low = 1 if "variance" in weights.name else -64
            weights.assign(rng.integers(low, 64, tuple(weights.shape)).astype(np.float32) / 64)
    if k is keras:
        model.export(folder, verbose=False)
    else:
        model.save(folder)
    single = {key: value[:1] for key, value in inputs.items()}
    calls = [("serving_default", inputs), ("serving_default", single)]
    return answers(folder, calls, gradients=True)


MODELS = {
    f"keras{version}{build.__name__}": functools.partial(_write, build, k)
    for version, k in ((2, tf_keras), (3, keras))
    for build in (_vision, _recurrent, _attention)
}
