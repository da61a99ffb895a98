"""Fourier transforms against NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.fft
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same
from support.primitives import sample

import traceonce as to

F = np.fft


def interpreted(fn, *args):
    assert_same(to.function(fn, jit_compile=False)(*args), fn(*args), 2e-3, 2e-3)


def every_form(z, n=None, axis=-1):
    return [
        *(each(z, n, axis) for each in (F.fft, F.ifft)),
        F.rfft(z.real, n, axis, "ortho"),
        F.irfft(z, z.shape[axis] if n is None else n, axis, "forward"),
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex128", 1e-11), ("complex64", 1e-3)])
def test_every_length(dtype, tolerance):
    lengths = [*range(70), 96, 121, 128, 169, 210, 243, 256, 625, 1009, 1024, 2018, 4096, 30030]
    calls = [(sample((rows, n), dtype),) for n in lengths for rows in (1, 3)]
    calls += [(sample(shape, dtype),) for shape in [(0, 4), (37, 5), (100, 512), (70, 101)]]
    found = agree_on(every_form, calls, open_sizes=True, atol=tolerance, raises=ValueError)
    assert [isinstance(each, ValueError) for each in found[:3]] == [True, True, False]


def test_shared_lines_round_as_numpy_does():
    agree(lambda z: F.fftn(z), sample((7, 33, 130), complex), rtol=0, atol=0)


def test_an_inner_axis_with_padding_and_cutting():
    shapes = [(2, 6, 1), (3, 5, 2), (1, 64, 37), (5, 23, 9), (3, 100, 100), (2, 4, 0)]
    calls = [(sample(shape, complex), np.int64(n)) for shape in shapes for n in (1, 7, 64, 0)]
    agree_on(lambda z, n: every_form(z, n, 1), calls, open_sizes=True, raises=ValueError)


@pytest.mark.parametrize("library", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float32", "float64"])
def test_every_function_and_its_dtype(library, dtype):
    names = [name for name in library.__all__ if name.rstrip("2n").endswith("fft")]

    def fn(x):
        return {name: getattr(library, name)(x) for name in names}

    interpreted(fn, sample((2, 3, 4), dtype))


@pytest.mark.parametrize("library", [np.fft, scipy.fft], ids=["numpy", "scipy"])
def test_keywords(library):
    def fn(z):
        x, norms = z.real, (None, "backward", "ortho", "forward")
        return [
            [(library.hfft(z, 5, 0, norm), library.ihfft(x, 5, 1, norm)) for norm in norms],
            [library.irfftn(z, (3, 5), (2, 0), norm) for norm in norms],
            library.fftn(z, (-1, 7), (0, -1)),
            library.rfft2(x, axes=(2, 1)),
            library.ifftn(z, axes=()),
            scipy.fft.hfftn(z, (4, 3), norm="ortho", workers=2),
            scipy.fft.ihfftn(x, 3, 1),
        ]

    z = sample((2, 3, 4), complex)
    assert_same(to.function(fn, jit_compile=False)(z), fn(z))


def test_shifts_and_frequencies_with_open_sizes():
    def fn(x):
        shifts = F.fftshift(x), F.ifftshift(x, 1), scipy.fft.fftshift(x, (0,))
        return shifts, F.fftfreq(x.shape[0], 0.1), F.rfftfreq(x.shape[1], x[0, 0])

    agree_on(fn, [(sample(shape),) for shape in [(1, 1), (4, 5), (7, 6)]], open_sizes=True)


@pytest.mark.parametrize(
    "fn",
    [
        lambda z: F.fft(z, -1),
        lambda z: F.fft(z, axis=1),
        lambda z: F.fft(z, norm="unit"),
        lambda z: F.fft(z, 2.5),
        lambda z: F.fft(z[0]),
        lambda z: F.rfft(z),
        lambda z: F.irfft(z[:1]),
        lambda z: F.fft2(z),
        lambda z: F.fftn(z, (2, 2), (0,)),
        lambda z: F.fft(z, out=z[1:]),
        lambda z: scipy.fft.fftn(z, axes=(0, 0)),
        lambda z: scipy.fft.fftn(z, axes=1),
    ],
)
def test_bad_arguments(fn):
    agree(fn, sample(4, complex), raises=Exception)


@pytest.mark.parametrize("n", [4, 5])
def test_derivatives(n):
    def fn(x, y):
        z = x + 1j * y
        return [abs(each) ** 2 for each in (*every_form(z, n), F.hfft(z, n, 0), F.rfft2(x))]

    check_derivatives(fn, sample((2, 4)), sample((2, 4), seed=1), modes=("forward", "reverse"))


def test_a_power_spectrum_is_smooth_where_it_is_zero():
    hessian = to.hessian(lambda x: np.sum(abs(F.fft(x)) ** 2))
    assert_same(to.function(hessian, jit_compile=False)(np.ones(4)), 8 * np.eye(4))


def test_mapped_gradients_of_a_loaded_spectrum(tmp_path):
    signature = [to.TensorSpec((None,), np.float64)]
    energy = to.function(lambda x: np.sum(abs(F.fft(x)) ** 2), input_signature=signature)
    to.save(energy, tmp_path / "energy.tonce")
    xs = np.stack([sample(12), np.ones(12), np.zeros(12)])
    # By Parseval's theorem. Most of the last two spectra is exactly zero.
    assert_same(to.vmap(to.grad(to.load(tmp_path / "energy.tonce")))(xs), 24 * xs)
