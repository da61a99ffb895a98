"""Sliding windows and their transpose."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.derivatives import check_derivatives

import traceonce as to
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.ops.windows import Windows


def patches(images):
    """Windows of 2 by 3, with steps (2, 1) and dilations (1, 2)."""
    if type(images) is np.ndarray:
        view = sliding_window_view(images, (2, 5), axis=(1, 2))[:, ::2, :, :, :, ::2]
        return np.moveaxis(view, 3, -1)
    node = node_of(images)
    counts = (node.shape[1] // 2, node.shape[2] - 4)
    return wrap(Windows(1, counts, (2, 3), (2, 1), (1, 2))(node), Kind.ARRAY)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_windows_and_their_transpose(jit_compile):
    def both(images):
        windows, pullback = to.vjp(patches, images)
        return windows, pullback(windows)[0]

    signature = [to.TensorSpec((None,) * 4, np.float64)]
    function = to.function(both, input_signature=signature, jit_compile=jit_compile)
    for shape in [(1, 2, 5, 1), (0, 3, 6, 2), (3, 7, 9, 11), (40, 20, 20, 33)]:
        images = np.random.default_rng(0).normal(size=shape)
        owners = patches(np.arange(images.size).reshape(shape))
        uses = np.bincount(owners.ravel(), minlength=images.size).reshape(shape)
        windows, pulled = function(images)
        np.testing.assert_array_equal(windows, patches(images), strict=True)
        np.testing.assert_allclose(pulled, uses * images)


def test_derivatives_under_a_map():
    stacks = np.random.default_rng(0).normal(size=(2, 1, 4, 6, 2))
    mapped = to.vmap(lambda images: np.sin(patches(images)))
    check_derivatives(mapped, stacks, order=2, modes=("forward", "reverse"))


def test_windows_that_do_not_fit():
    signature = [to.TensorSpec((None,), np.float64)]
    windows = Windows(0, (2,), (3,), (1,), (1,))
    function = to.function(
        lambda x: wrap(windows(node_of(x)), Kind.ARRAY), input_signature=signature
    )
    with pytest.raises(ValueError, match="windows of 3 elements do not fit an axis of size 3"):
        function(np.zeros(3))
