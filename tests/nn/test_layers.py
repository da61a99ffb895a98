"""Each layer, activation, loss and initializer against its formula."""

import numpy as np
import pytest
from scipy import special, stats
from support.derivatives import check_derivatives
from support.primitives import sample

import traceonce as to
from traceonce import nn

IMAGES = sample((2, 6, 5, 4))


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


LAYERS = {
    "dense": (lambda: nn.Dense(3, "relu"), lambda x, w, b: np.maximum(x @ w + b, 0)),
    "conv": (
        lambda: nn.Conv2D(6, 1, strides=2, activation=np.sin),
        lambda x, w, b: np.sin(x[:, ::2, ::2] @ w[0, 0] + b),
    ),
    "depthwise": (
        lambda: nn.DepthwiseConv2D((6, 5), use_bias=False),
        lambda x, w: (x * w[..., 0]).sum((1, 2), keepdims=True),
    ),
    "transposed": (
        lambda: nn.Conv2DTranspose(3, 2, 2),
        lambda x, w, b: np.einsum("nhwc,ijoc->nhiwjo", x, w).reshape(2, 12, 10, 3) + b,
    ),
    "max": (lambda: nn.MaxPooling2D((2, 5)), lambda x: x.reshape(2, 3, 1, 10, 4).max(3)),
    "average": (lambda: nn.AveragePooling2D((3, 1)), lambda x: x.reshape(2, 2, 3, 5, 4).mean(2)),
    "global_max": (nn.GlobalMaxPooling2D, lambda x: x.max((1, 2))),
    "global_average": (nn.GlobalAveragePooling2D, lambda x: x.mean((1, 2))),
    "padding": (lambda: nn.ZeroPadding2D((1, 0)), lambda x: np.insert(x, [0, 6], 0, 1)),
    "flatten": (nn.Flatten, lambda x: x.reshape(2, -1)),
    "reshape": (lambda: nn.Reshape((-1, 3)), lambda x: x.reshape(2, -1, 3)),
    "relu": (lambda: nn.ReLU(2, 0.1, 1), lambda x: np.where(x > 1, x, (x - 1) / 10).clip(None, 2)),
    "leaky": (nn.LeakyReLU, lambda x: np.maximum(x, 0.3 * x)),
    "softmax": (lambda: nn.Softmax(1), lambda x: special.softmax(x, 1)),
    "batch": (nn.BatchNormalization, lambda x, g, b, *_: standardized(x, (0, 1, 2)) * g + b),
    "layer": (
        lambda: nn.LayerNormalization((1, 3)),
        lambda x, g, b: standardized(x, (1, 3)) * g[:, None] + b[:, None],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, formula = LAYERS[name]
    layer, signature = make(), [to.TensorSpec((None, 6, None, 4), np.float64)]
    function = to.function(
        lambda x: layer(x, training=True), input_signature=signature, jit_compile=False
    )
    function(IMAGES)
    weights = [sample(each.shape, seed=seed) for seed, each in enumerate(layer.weights)]
    layer.set_weights(weights)
    expected = formula(IMAGES, *weights)
    np.testing.assert_allclose(function(IMAGES), expected, atol=1e-12, strict=True)
    assert layer.compute_output_shape(IMAGES.shape) == expected.shape
    assert function.trace_count == 1


def test_causal_convolution():
    layer = nn.Conv1D(1, 2, padding="causal", dilation_rate=2, kernel_initializer="ones")
    assert layer(np.arange(5.0).reshape(1, 5, 1)).ravel().tolist() == [0, 1, 2, 4, 6]


def test_moving_averages():
    layer, x = nn.BatchNormalization(axis=1, momentum=0.75), IMAGES + 1e6
    layer(x, training=True)
    mean, variance = x.mean((0, 2, 3)) / 4, 0.75 + x.var((0, 2, 3)) / 4
    np.testing.assert_allclose(layer.get_weights()[2:], [mean, variance])
    expected = (x - mean[:, None, None]) / np.sqrt(variance + 1e-3)[:, None, None]
    np.testing.assert_allclose(layer(x), expected)


@pytest.mark.parametrize("kind", [nn.BatchNormalization, nn.LayerNormalization])
def test_second_derivatives_of_normalization(kind):
    layer = kind()
    check_derivatives(
        lambda x: layer(x, training=True), sample((4, 3)), modes=("forward", "reverse")
    )


def test_dropout():
    layer = nn.Dropout(0.25, noise_shape=(None, 1), seed=0)
    function = to.function(lambda x: layer(x, training=True))
    first, second = (function(np.ones((4000, 2), np.float32)) for _ in range(2))
    assert set(first.ravel()) == {0, np.float32(4 / 3)} and (first[:, 0] == first[:, 1]).all()
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(1 / 16, abs=0.02)


def test_embedding():
    layer, ids = nn.Embedding(4, 2), np.array([[0, 3], [3, 3]])
    np.testing.assert_array_equal(layer(ids), layer.embeddings.numpy()[ids], strict=True)
    (gradient,) = to.grad(lambda layer: layer(ids).sum())(layer)
    assert gradient[:, 0].tolist() == [1, 0, 0, 3]
    for run in layer, to.function(layer):
        for wrong in (-1, 4):
            with pytest.raises(IndexError, match=rf"\[0, 4\), not at {wrong}"):
                run(np.array([0, wrong]))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x.clip(None, 0)))


ACTIVATIONS = {
    "relu6": lambda x: x.clip(0, 6),
    "elu": elu,
    "selu": lambda x: 1.050700987355 * elu(x, 1.673263242354),
    "sigmoid": special.expit,
    "hard_sigmoid": lambda x: (x / 6 + 0.5).clip(0, 1),
    "log_sigmoid": special.log_expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: np.sign(x) * (1 - 1 / (1 + abs(x))),
    "swish": lambda x: x * special.expit(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x * special.ndtr(x),
    "log_softmax": special.log_softmax,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    x, activation = np.array([-2000, -4.5, -0.3, 0.2, 7, 2000]), nn.activations.get(name)
    np.testing.assert_allclose(activation(x), ACTIVATIONS[name](x), 1e-10)
    assert activation(x.astype(np.float32)).dtype == np.float32
    check_derivatives(activation, x, order=1, modes=("reverse",))


def test_activations_at_zero():
    assert to.function(to.grad(nn.relu), jit_compile=False)(0.0) == 0
    check_derivatives(lambda x: (nn.sigmoid(x), nn.softplus(x)), np.zeros(1), order=3)


LOGITS, LABELS = sample((5, 3)), np.array([0, 2, 1, 1, 0])
HOT, CHANCES = np.eye(3)[LABELS], special.softmax(LOGITS, 1)
SURPRISE = -np.log(CHANCES[range(5), LABELS])
BINARY = -stats.bernoulli.logpmf(HOT, special.expit(LOGITS))
LOSSES = [
    (nn.MeanSquaredError(), HOT, LOGITS, np.mean((HOT - LOGITS) ** 2)),
    (nn.MeanSquaredError(), LABELS, LOGITS[:, :1], np.mean((LABELS - LOGITS[:, 0]) ** 2)),
    (nn.MeanAbsoluteError("sum"), HOT, LOGITS, abs(HOT - LOGITS).sum() / 3),
    (nn.Huber(0.5), HOT, LOGITS, special.huber(0.5, HOT - LOGITS).mean()),
    (nn.BinaryCrossentropy(True), HOT, LOGITS, BINARY.mean()),
    (nn.binary_crossentropy, HOT, special.expit(LOGITS), BINARY.mean(1)),
    (nn.CategoricalCrossentropy(reduction=None), HOT, CHANCES, SURPRISE),
    (nn.CategoricalCrossentropy(True, 1.0), HOT, LOGITS, -np.log(CHANCES).mean()),
    (nn.SparseCategoricalCrossentropy(True), LABELS[:, None], LOGITS, SURPRISE.mean()),
    (nn.sparse_categorical_crossentropy, LABELS, CHANCES, SURPRISE),
    (
        lambda *pair: nn.CategoricalCrossentropy()(*pair, LABELS),
        HOT,
        CHANCES,
        SURPRISE @ LABELS / 5,
    ),
]


@pytest.mark.parametrize(("loss", "y_true", "y_pred", "expected"), LOSSES)
def test_losses(loss, y_true, y_pred, expected):
    signature = [to.TensorSpec((None,) * each.ndim, each.dtype) for each in (y_true, y_pred)]
    function = to.function(lambda a, b: loss(a, b), input_signature=signature, jit_compile=False)
    np.testing.assert_allclose([loss(y_true, y_pred), function(y_true, y_pred)], [expected] * 2)


@pytest.mark.parametrize(
    ("name", "variance"),
    [("glorot_uniform", 2 / 900), ("he_normal", 2 / 360), ("lecun_uniform", 1 / 360)],
)
def test_initializers(name, variance):
    values = nn.initializers.get(name, seed=0)((3, 3, 40, 60))
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert abs(values).max() < 2.28 * np.sqrt(variance)


def test_orthogonal():
    matrix = nn.initializers.Orthogonal(2.0)((3, 7), np.float64)
    np.testing.assert_allclose(matrix @ matrix.T, 4 * np.eye(3), atol=1e-12)


def after_images(layer, x):
    layer(IMAGES)
    layer(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Dense(0), "units must be"),
        (lambda: nn.Dense(1, "rleu"), "unknown activation 'rleu'"),
        (lambda: nn.Dense(1, kernel_initializer="he"), "unknown initializer 'he'"),
        (lambda: nn.Dense(1, dtype="int32"), "must be a float"),
        (lambda: nn.Dropout(1.0), "less than 1"),
        (lambda: nn.Conv2D(3, 1, groups=2), "3 filters cannot be split"),
        (lambda: nn.Conv2D(3, 1, data_format="channels_first"), "moveaxis"),
        (lambda: nn.Conv2D(3, 1)(IMAGES[0]), "2 spatial"),
        (lambda: nn.MaxPooling2D(padding="causal"), "unknown padding"),
        (lambda: after_images(nn.Dense(1), IMAGES[..., :3]), "built for inputs with 4 features"),
        (lambda: after_images(nn.BatchNormalization(), IMAGES[..., :1]), "built for size 4"),
        (lambda: nn.mean_squared_error(HOT[:1], LOGITS), "do not fit"),
        (lambda: nn.categorical_crossentropy(LABELS, CHANCES), "use the sparse"),
        (lambda: nn.sparse_categorical_crossentropy(LABELS[:1], CHANCES), "do not fit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
