"""Linear filters and `map_coordinates` agree with `scipy.ndimage`."""

import numpy as np
import pytest
from scipy import ndimage
from support.call_tables import agreement_test, call, derivative_test, normal
from support.oracle import agree, agree_on

import traceonce as to

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap")
IMAGE, BYTES = normal(5, 6), normal(9, 8, dtype="u1")
FLAT = np.full((6, 6), 255, np.uint8)
POINTS = 2 + 3 * normal(2, 20)
HOLED = np.where(IMAGE > 1.2, np.nan, IMAGE)
TURN = np.array([[0.9, 0.3, 0.7], [-0.2, 1.1, 0.4], [0, 0, 1]])
CROSS = np.array([[0, 1, 0], [1, 1e-20, 1], [0, 1, 0]])


def into_output(image, out):
    return ndimage.gaussian_filter(image, 1.0, output=out) is out


test_filters = agreement_test(
    [
        *(call(ndimage.correlate1d, IMAGE, normal(14), mode=m, cval=2, origin=-3) for m in MODES),
        call(ndimage.convolve1d, IMAGE, normal(4), axis=0, origin=1),
        call(ndimage.correlate1d, IMAGE, normal(3, dtype="c16")),
        call(ndimage.convolve1d, normal(6, dtype="c8"), normal(70), mode="constant", cval=1j),
        call(ndimage.convolve1d, BYTES, normal(3, dtype=int)),
        call(ndimage.correlate, IMAGE, normal(2, 3), origin=(-1, 1), mode="mirror"),
        call(ndimage.convolve, IMAGE, normal(2, 3), output=np.float32, mode="wrap"),
        call(ndimage.convolve, IMAGE, normal(9, 8), mode="constant", cval=1.5),
        call(ndimage.convolve, normal(3, 4, 5), normal(2, 2, dtype="c16"), axes=(0, 2)),
        call(ndimage.correlate, HOLED, CROSS),
        call(lambda image: ndimage.correlate(image, CROSS), HOLED),
        call(lambda image: ndimage.convolve(image, np.ones((3, 3)) / 9), BYTES),
        call(ndimage.gaussian_filter, IMAGE, sigma=1.2),
        call(ndimage.gaussian_filter, np.float32(IMAGE), sigma=(0, 9), mode=("wrap", "nearest")),
        call(ndimage.gaussian_filter, IMAGE, np.float64(0.7), order=(1, 3), truncate=3),
        call(ndimage.gaussian_filter, IMAGE, np.float64(0), order=1, radius=2, axes=[1]),
        call(ndimage.gaussian_filter, HOLED, np.array([0, 1.0]), radius=2),
        call(ndimage.gaussian_filter1d, IMAGE, np.float64(0.9), order=2, axis=0),
        *(call(ndimage.gaussian_filter, x, sigma=s) for x in (BYTES, FLAT) for s in (0.6, 2.1)),
        call(into_output, IMAGE, np.zeros((5, 6), "f4")),
        call(ndimage.uniform_filter, HOLED, size=(2, 3), origin=(-1, 0)),
        call(ndimage.uniform_filter, BYTES, size=5),
        call(ndimage.uniform_filter1d, IMAGE, size=9, mode="constant", cval=3),
        call(ndimage.sobel, BYTES, axis=0),
        call(ndimage.prewitt, normal(3, 4, 5), mode="constant", cval=1),
        call(ndimage.laplace, IMAGE, mode="wrap"),
        call(ndimage.laplace, BYTES, output=np.int16, axes=[0]),
        call(ndimage.gaussian_laplace, IMAGE, sigma=0.5),
        call(ndimage.gaussian_laplace, IMAGE, sigma=0.5, axes=[1], truncate=2),
        call(ndimage.gaussian_gradient_magnitude, IMAGE, sigma=0.5),
    ]
)
test_interpolation = agreement_test(
    [
        *(call(ndimage.map_coordinates, IMAGE, POINTS, mode=mode, cval=2.0) for mode in MODES),
        call(ndimage.map_coordinates, IMAGE, POINTS, order=1),
        call(ndimage.map_coordinates, BYTES, POINTS.reshape(2, 4, 5), order=0, mode="nearest"),
        call(ndimage.map_coordinates, BYTES, POINTS, order=2, cval=-4),
        call(ndimage.map_coordinates, normal(7, dtype="c8"), POINTS[:1], order=5, mode="mirror"),
        call(ndimage.map_coordinates, IMAGE, np.full((2, 1), np.nan), prefilter=False),
        call(ndimage.map_coordinates, IMAGE, np.full((2, 1), np.nan), order=1, mode="nearest"),
        call(ndimage.spline_filter, IMAGE, order=4),
        call(ndimage.shift, IMAGE, np.array([0.3, -1.0]), cval=2),
        call(ndimage.zoom, BYTES, zoom=(0.1, 1.7), order=1),
        call(ndimage.zoom, IMAGE, zoom=2, order=0, mode="nearest", grid_mode=True),
        call(ndimage.rotate, IMAGE, np.float64(20), reshape=False, order=1),
        call(ndimage.rotate, IMAGE, angle=45, order=0),
        call(lambda x, m: ndimage.affine_transform(x, m, 1, (3, 4), order=1), IMAGE, TURN[:2, :2]),
        call(lambda x: ndimage.affine_transform(x, TURN, order=1, mode="mirror"), IMAGE),
    ]
)
test_errors = agreement_test(
    [
        call(ndimage.correlate1d, IMAGE, normal(3), origin=2),
        call(ndimage.convolve, IMAGE, normal(3)),
        call(ndimage.convolve, IMAGE, normal(3, 3), mode="edge"),
        call(ndimage.gaussian_filter, IMAGE, sigma=(1, 2, 3)),
        call(ndimage.uniform_filter1d, IMAGE, size=0),
        call(ndimage.map_coordinates, IMAGE, normal(3, 4)),
        call(ndimage.map_coordinates, IMAGE, POINTS, order=6),
        call(into_output, IMAGE, np.zeros((6, 5))),
    ],
    raises=Exception,
)
test_derivatives = derivative_test(
    [
        call(ndimage.convolve, IMAGE, np.array([[0.0, 1.0], [2.0, 0.0]])),
        call(ndimage.gaussian_filter, IMAGE, np.float64(0.8)),
        call(ndimage.uniform_filter, IMAGE, mode="mirror"),
        call(ndimage.map_coordinates, IMAGE, POINTS, order=1, mode="nearest"),
        call(ndimage.map_coordinates, normal(6), POINTS[:1], mode="reflect"),
        call(ndimage.rotate, IMAGE, np.float64(12), reshape=False, order=1, mode="nearest"),
    ]
)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_every_order_in_every_mode(order, mode):
    """The points include the ties and edges of several periods."""
    points = np.concatenate([np.arange(-120, 120) / 4, 9 * normal(50)])[None]
    calls = [(normal(n), points) for n in (1, 2, 3, 6, 30)]

    def resample(line, points):
        return ndimage.map_coordinates(line, points, order=order, mode=mode, cval=0.5)

    agree_on(resample, calls, open_sizes=True, modes=["interpreted"])


def test_an_integer_image_with_a_changing_sigma():
    calls = [(FLAT, sigma) for sigma in (0.5, 0.6, 1.3)]
    agree_on(lambda x, sigma: ndimage.gaussian_filter(x, sigma), calls, modes=["interpreted"])


def test_compiled_sums_truncate_to_the_same_integers():
    agree(lambda x: ndimage.convolve(x, np.ones((3, 3)) / 9), BYTES, modes=["compiled"])


def test_a_map_over_widths():
    sigmas = np.array([0.0, 0.5, 2.0])
    found = to.vectorized_map(lambda sigma: ndimage.gaussian_filter(IMAGE[0], sigma), sigmas)
    np.testing.assert_allclose(found, [ndimage.gaussian_filter(IMAGE[0], s) for s in sigmas])
