"""Convolution and pooling against loops over their windows."""

import functools

import numpy as np
import pytest
from support.derivatives import check_derivatives
from support.primitives import sample

import traceonce as to
from traceonce import nn
from traceonce._schedule.fusion import plan
from traceonce._schedule.prepare import prepare


def padded_windows(x, widths, strides=1, padding="valid", dilation_rate=1, fill=0.0):
    """Shaped `(n, *counts, *widths, c)`."""
    rank, extents = len(widths), np.array(x.shape[1:-1])
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilation_rate, rank)
    reach = (np.array(widths) - 1) * dilations + 1
    if padding == "same":
        total = np.maximum((-(-extents // strides) - 1) * strides + reach - extents, 0)
        padding = np.stack([total // 2, total - total // 2], 1)
    elif padding == "valid":
        padding = 0
    x = np.pad(x, [(0, 0), *np.broadcast_to(padding, (rank, 2)), (0, 0)], constant_values=fill)
    counts = (x.shape[1:-1] - reach) // strides + 1
    windows = np.empty((len(x), *counts, *widths, x.shape[-1]), x.dtype)
    for place in np.ndindex(*counts):
        windows[:, *place] = x[:, *map(slice, place * strides, place * strides + reach, dilations)]
    return windows


def correlate(x, kernel, **options):
    windows = padded_windows(x, kernel.shape[:-2], **options)
    groups = x.shape[-1] // kernel.shape[-2]
    pairs = zip(np.split(windows, groups, -1), np.split(kernel, groups, -1), strict=True)
    return np.concatenate([np.tensordot(w, k, kernel.ndim - 1) for w, k in pairs], -1)


def with_gradients(x, kernel, **options):
    y, pullback = to.vjp(functools.partial(nn.conv, **options), x, kernel)
    return y, *pullback(np.cos(y))


def check_with_gradients(function, x, kernel, options):
    """Convolution is linear in each input, so a gradient must agree along a random direction."""
    y, by_x, by_kernel = function(x, kernel)
    np.testing.assert_allclose(y, correlate(x, kernel, **options), atol=1e-9, strict=True)
    dx, dk = sample(x.shape, seed=2), sample(kernel.shape, seed=3)
    for slope, change in [(by_x * dx, (dx, kernel)), (by_kernel * dk, (x, dk))]:
        expected = np.vdot(np.cos(y), correlate(*change, **options))
        np.testing.assert_allclose(slope.sum(), expected, 1e-9, 1e-8)


CONVOLUTIONS = {
    "same": ((2, 9, 11, 12), (3, 3, 12, 20), {"padding": "same"}),
    "strided": ((2, 12, 13, 3), (7, 4, 3, 17), {"strides": (2, 3), "padding": "same"}),
    "grouped": ((3, 9, 9, 12), (3, 2, 6, 14), {"padding": ((2, 0), (1, 3))}),
    "depthwise": ((2, 8, 7, 19), (3, 3, 1, 19), {"strides": 2, "padding": 1}),
    "valid": ((1, 10, 8, 5), (2, 3, 5, 6), {}),
    "pointwise": ((2, 9, 9, 20), (1, 1, 20, 18), {}),
    "skipping": ((2, 9, 10, 20), (1, 1, 20, 18), {"strides": 2}),
    "patches": ((2, 13, 12, 3), (4, 4, 3, 24), {"strides": 4}),
    "dilated": ((2, 11, 11, 8), (3, 3, 8, 9), {"dilation_rate": (2, 3), "padding": "same"}),
    "both": ((2, 19, 20, 6), (4, 3, 3, 10), {"strides": (4, 2), "dilation_rate": (2, 3)}),
    "wide_margins": ((1, 2, 3, 4), (2, 2, 4, 3), {"padding": 4, "strides": (1, 3)}),
    "one_axis": ((3, 50, 7), (5, 7, 13), {"strides": 2}),
    "three_axes": ((1, 5, 6, 7, 4), (2, 3, 2, 4, 9), {"padding": "same", "strides": (1, 2, 1)}),
    "no_examples": ((0, 5, 5, 4), (3, 3, 4, 6), {}),
    "long": ((3, 40, 41, 30), (3, 3, 30, 70), {"padding": "same"}),
}
QUICK = ("same", "strided", "grouped", "depthwise")


def slow_unless(names, quick):
    return [pytest.param(n, marks=[] if n in quick else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_interpreted(name):
    *shapes, options = CONVOLUTIONS[name]
    function = to.function(functools.partial(with_gradients, **options), jit_compile=False)
    check_with_gradients(function, *map(sample, shapes), options)


@pytest.mark.parametrize("name", slow_unless(CONVOLUTIONS, QUICK))
def test_compiled(name):
    *shapes, options = CONVOLUTIONS[name]
    function = to.function(functools.partial(with_gradients, **options))
    check_with_gradients(function, *map(sample, shapes), options)


@pytest.mark.parametrize("name", slow_unless(CONVOLUTIONS, ["strided"]))
def test_open_sizes(name):
    shape, kernel, options = CONVOLUTIONS[name]
    signature = [to.TensorSpec((None,) * len(shape), np.float64)] * 2
    function = to.function(lambda x, k: with_gradients(x, k, **options), input_signature=signature)
    for more in range(3):
        x = sample((*(size + more for size in shape[:-1]), shape[-1]))
        check_with_gradients(function, x, sample(kernel), options)
    assert function.trace_count == 1


@pytest.mark.parametrize("name", ["long", "grouped", "depthwise", "strided"])
def test_no_buffer_holds_the_windows(name):
    *shapes, options = CONVOLUTIONS[name]
    x, kernel = map(sample, shapes)
    function = to.function(functools.partial(with_gradients, **options))
    steps = plan(prepare(function.get_concrete_function(x, kernel).graph))
    largest = max(np.prod(node.shape) for step in steps for node in step.reads)
    assert largest < padded_windows(x, kernel.shape[:-2], **options).size


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_dtypes_outside_function(dtype):
    x, kernel = sample((2, 8, 8, 6), dtype), sample((3, 3, 6, 10), dtype)
    y = nn.conv2d(x, kernel, padding="SAME")
    assert y.dtype == dtype
    expected = correlate(x.astype(float), kernel.astype(float), padding="same")
    np.testing.assert_allclose(y, expected, 1e-3, 1e-4)


def test_second_derivatives():
    def fn(x, kernel):
        return np.sin(nn.conv(x, kernel, 2, "same") / 9)

    check_derivatives(fn, sample((2, 4, 5, 4)), sample((3, 2, 2, 6)), modes=("forward", "reverse"))


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_maps(in_axes):
    fn = functools.partial(with_gradients, strides=2, padding="same")
    stacks = sample((3, 2, 5, 4, 4)), sample((3, 2, 3, 2, 6))
    given = [stack if axis == 0 else stack[0] for stack, axis in zip(stacks, in_axes, strict=True)]
    mapped = to.function(to.vmap(fn, in_axes), jit_compile=False)(*given)
    for row in range(3):
        own = [each[row] if axis == 0 else each for each, axis in zip(given, in_axes, strict=True)]
        for got, wanted in zip(mapped, to.function(fn, jit_compile=False)(*own), strict=True):
            np.testing.assert_allclose(got[row], wanted, atol=1e-9)


def interpreted(function, *arrays, **options):
    return to.function(functools.partial(function, **options), jit_compile=False)(*arrays)


def test_depthwise():
    x, kernel = sample((2, 6, 6, 3)), sample((3, 3, 3, 2))
    expected = np.einsum("nhwijc,ijcm->nhwcm", padded_windows(x, (3, 3)), kernel)
    y = interpreted(nn.depthwise_conv, x, kernel)
    np.testing.assert_allclose(y, expected.reshape(2, 4, 4, 6), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "sizing", "shape"),
    [
        ({}, {}, (6, 6)),
        ({"strides": 3}, {}, (12, 15)),
        ({"strides": 2, "padding": "same"}, {}, (8, 10)),
        ({"strides": 2, "padding": "same"}, {"output_shape": (7, 10)}, (7, 10)),
        ({"strides": 2, "padding": 1}, {"output_padding": 1}, (8, 9)),
        ({"dilation_rate": 2}, {}, (8, 7)),
    ],
)
def test_transposed(options, sizing, shape):
    y, kernel, x = sample((2, 4, 5, 6)), sample((3, 2, 3, 6)), sample((2, *shape, 3))
    spread = interpreted(nn.conv_transpose, y, kernel, **options, **sizing)
    assert spread.shape == x.shape
    np.testing.assert_allclose(np.vdot(spread, x), np.vdot(y, correlate(x, kernel, **options)))


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [((2, 2), None, "valid"), ((3, 2), 2, "same"), ((3, 3), (1, 2), ((1, 2), (0, 1)))],
)
def test_pooling(size, strides, padding):
    def pools(x):
        return nn.max_pool(x, size, strides, padding), nn.average_pool(x, size, strides, padding)

    function = to.function(pools, input_signature=[to.TensorSpec((None,) * 4, np.float64)])
    for x in sample((2, 7, 8, 3)) - 5, sample((1, 4, 3, 20)):
        windows = padded_windows(x, size, strides or size, padding, fill=np.nan)
        expected = np.nanmax(windows, (3, 4)), np.nanmean(windows, (3, 4))
        np.testing.assert_allclose(function(x), expected, atol=1e-12)
    check_derivatives(pools, sample((1, 5, 4, 2)), order=1, modes=("reverse",))


IMAGE, KERNEL = np.ones((1, 4, 4, 6)), np.ones((3, 3, 6, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(IMAGE[0], KERNEL), "batch, height, width, channels"),
        (lambda: nn.conv(IMAGE, KERNEL[0]), "a kernel with 4 axes"),
        (lambda: nn.conv(IMAGE[..., :5], KERNEL), "does not fit inputs with 5 channels"),
        (lambda: nn.conv(IMAGE, KERNEL[:, :, :2]), "from 2 channels to 2"),
        (lambda: nn.conv(IMAGE, KERNEL, dilation_rate=2), "spans 5 does not fit .* size 4"),
        (lambda: nn.conv(IMAGE, KERNEL, 0), "strides must be an integer of at least 1"),
        (lambda: nn.conv(IMAGE, KERNEL, (1, 1, 1)), "have 2 entries"),
        (lambda: nn.conv(IMAGE, KERNEL, padding="full"), "unknown padding 'full'"),
        (lambda: nn.conv(IMAGE, KERNEL, padding=-1), "padding must be"),
        (lambda: nn.depthwise_conv(IMAGE[..., :5], KERNEL), "channels must fit the kernel"),
        (lambda: nn.conv_transpose(IMAGE, KERNEL), "must fit the kernel"),
        (lambda: nn.conv_transpose(IMAGE, KERNEL, output_shape=(9, 6)), "input of size 7, not 4"),
        (lambda: nn.max_pool(IMAGE, 5), "spans 5 does not fit"),
        (lambda: nn.max_pool(IMAGE, 2, padding=2), "less than pool_size"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_image_that_turns_out_too_small():
    signature = [to.TensorSpec((1, None, 4, 6), np.float64)]
    function = to.function(lambda x: nn.conv(x, KERNEL), input_signature=signature)
    for height in range(3):
        with pytest.raises(ValueError, match=f"does not fit an input of size {height}"):
            function(IMAGE[:, :height])
