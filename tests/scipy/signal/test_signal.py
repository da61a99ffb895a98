"""Convolutions, filters and spectra agree with `scipy.signal`."""

import numpy as np
import pytest
from scipy import signal
from support.call_tables import agreement_test, call, derivative_test, normal
from support.oracle import agree, agree_on

import traceonce as to

MODES = ("full", "same", "valid")
B, A = signal.butter(3, 0.3)
SOS = signal.butter(5, 0.3, output="sos")
WITH_NAN = np.where(np.arange(400) == 200, np.nan, normal(400))

test_convolutions = agreement_test(
    [
        *(call(signal.convolve, normal(9), normal(4), mode=mode) for mode in MODES),
        *(call(signal.correlate, normal(3, 2), normal(4, 5), mode=mode) for mode in MODES),
        *(call(signal.fftconvolve, normal(4, 6), normal(3, 2), mode=mode) for mode in MODES),
        *(call(signal.oaconvolve, normal(700), normal(6), mode=mode) for mode in MODES),
        *(call(signal.convolve2d, normal(5, 6), normal(2, 3), mode=mode) for mode in MODES),
        *(call(signal.correlate2d, normal(2, 3), normal(4, 4), mode=mode) for mode in MODES),
        call(signal.convolve, normal(4), normal(9), mode="same"),
        call(signal.convolve, WITH_NAN, normal(150)),
        call(signal.convolve, normal(7, dtype=int), normal(3, dtype="i4"), method="fft"),
        call(signal.convolve, normal(50, 40, dtype=int), normal(20, 20, dtype=int), mode="same"),
        call(signal.convolve, normal(3, 4, dtype="u1"), normal(2, 2, dtype="f4"), method="direct"),
        call(signal.correlate, normal(4, dtype="c16"), normal(6, dtype="c16"), method="direct"),
        call(signal.correlate, normal(4), normal(6), mode="same", method="direct"),
        call(signal.correlate, normal(5, 4), normal(2, 2), mode="same", method="direct"),
        call(signal.fftconvolve, normal(3, 8, dtype="f4"), normal(1, 3, dtype="f4"), axes=1),
        call(signal.fftconvolve, normal(1, 8), normal(4, 3, dtype="c16"), mode="valid"),
        call(signal.fftconvolve, normal(1, 3), normal(4, 8), mode="same", axes=-1),
        call(signal.fftconvolve, normal(6, dtype="i2"), normal(3, dtype="u1")),
        call(signal.oaconvolve, normal(4, 1), normal(600, 2), axes=0),
        call(signal.convolve2d, normal(3, 4), normal(5, 2), boundary="symm"),
        call(signal.convolve2d, normal(3, 4), normal(2, 6), mode="same", boundary="wrap"),
        call(signal.convolve2d, normal(3, 4, dtype="i2"), normal(2, 2, dtype="i2"), fillvalue=7),
        call(
            signal.correlate2d, normal(2, 2, dtype="c16"), normal(3, 4, dtype="c16"), mode="valid"
        ),
        call(signal.correlate2d, normal(8, 9), normal(6, 7), mode="same", fillvalue=0.5),
    ],
    atol=1e-10,
)
test_filters = agreement_test(
    [
        call(signal.lfilter, B, 2 * A, normal(20)),
        call(signal.lfilter, B, A[:2], normal(9, 2, dtype="c16"), axis=0),
        call(signal.lfilter, normal(40), A, normal(2, 9)),
        call(signal.lfilter, normal(5), np.array([2.0]), normal(2, 9)),
        call(signal.lfilter, *(np.float32(each) for each in (B, A, normal(9)))),
        call(lambda x: signal.lfilter([1], [1, -0.9], x), normal(9, dtype=int)),
        call(lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), B, A, normal(2, 9), normal(1, 3)),
        call(
            lambda b, x, zi: signal.lfilter(b, 2, x, 0, zi), normal(5), normal(3, 2), normal(4, 2)
        ),
        call(signal.lfilter_zi, B[:2], 2 * A),
        call(signal.sosfilt_zi, SOS),
        call(signal.freqz, B, A, worN=7, whole=True, fs=10),
        call(signal.freqz, B, worN=5, include_nyquist=True),
        call(signal.freqz, B, A, normal(3), fs=4.0),
        call(lambda sos: signal.freqz_sos(sos[:3], 4), SOS),
        call(signal.sosfilt, SOS, normal(20)),
        call(signal.sosfilt, signal.butter(26, 0.4, output="sos"), normal(2, 9)),
        call(lambda s, x, zi: signal.sosfilt(s, x, 0, zi), SOS, normal(9, 4), normal(3, 2, 4)),
        call(signal.filtfilt, B, A, normal(20)),
        call(signal.filtfilt, B, A, normal(9, 2), axis=0, padtype="even", padlen=4),
        call(signal.filtfilt, B, A[:1], normal(15), padtype="constant"),
        call(signal.sosfiltfilt, SOS, normal(2, 25)),
        call(lambda x: signal.sosfiltfilt(SOS, x), normal(25, dtype="f4")),
        call(signal.sosfiltfilt, SOS, normal(9), padtype=None),
        call(signal.detrend, normal(7, 2), axis=0),
        call(signal.detrend, normal(7, dtype=int), type="constant"),
        call(signal.savgol_filter, normal(12, 2), window_length=5, polyorder=2, axis=0),
        call(signal.savgol_filter, normal(12), window_length=6, polyorder=3, deriv=1, delta=0.5),
        call(
            signal.savgol_filter, normal(9, dtype="f4"), window_length=4, polyorder=1, mode="wrap"
        ),
    ]
)
test_spectra = agreement_test(
    [
        call(signal.welch, normal(700), np.float64(50)),
        call(signal.welch, normal(40, 2, dtype="f4"), nperseg=9, nfft=15, axis=0, detrend="linear"),
        call(signal.welch, normal(60), nperseg=8, noverlap=2, scaling="spectrum", average="median"),
        call(signal.welch, normal(30, dtype="c16"), window=("kaiser", 3.0), nperseg=8),
        call(signal.welch, normal(30, dtype="i2"), window=np.hamming(7), return_onesided=False),
        call(signal.periodogram, normal(2, 11), fs=2.0),
        call(signal.periodogram, normal(11), nfft=8, detrend=False),
        call(signal.periodogram, normal(11), nfft=16),
    ]
)
test_errors = agreement_test(
    [
        call(signal.convolve, normal(4), normal(2, 2)),
        call(signal.convolve, normal(4), normal(2), mode="middle"),
        call(signal.convolve, normal(4, 1), normal(2, 2), mode="valid"),
        call(signal.fftconvolve, normal(4, 3), normal(2, 2), axes=0),
        call(signal.convolve2d, normal(4, 1), normal(2, 2), mode="valid"),
        call(signal.lfilter, B, np.array([0.0, 1.0]), normal(5)),
        call(lambda x, zi: signal.lfilter(B, A, x, zi=zi), normal(5), normal(2)),
        call(signal.sosfilt, 2 * SOS, normal(5)),
        call(signal.filtfilt, B, A, normal(12)),
        call(signal.detrend, WITH_NAN),
        call(signal.savgol_filter, normal(4), window_length=5, polyorder=2),
        call(signal.welch, normal(20), nperseg=8, noverlap=8),
        call(signal.welch, normal(20), nperseg=8, nfft=4),
    ],
    raises=ValueError,
)
test_derivatives = derivative_test(
    [
        call(signal.convolve, normal(4, 5), normal(2, 2), mode="same"),
        call(signal.fftconvolve, normal(7), normal(4)),
        call(signal.oaconvolve, normal(600), normal(3)),
        call(signal.correlate2d, normal(7, 7), normal(6, 6), mode="same", boundary="symm"),
        call(lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), B, A, normal(6), normal(3)),
        call(signal.filtfilt, B[:2], np.array([1.0, -0.5]), normal(8)),
        call(lambda s, x: signal.sosfiltfilt(s / s[:, 3:4], x, padlen=2), SOS[1:2], normal(5)),
        call(lambda x, w, fs: signal.welch(x, fs, w, 6), normal(20), np.hamming(6), np.float64(2)),
    ]
)


def test_a_short_signal_warns_in_welch():
    with pytest.warns(UserWarning, match="nperseg"):
        found = to.function(lambda x: signal.welch(x)[1], strict=True, jit_compile=False)(normal(9))
    np.testing.assert_allclose(found, signal.welch(normal(9), nperseg=9)[1])


def test_a_long_convolution_uses_transforms_at_any_size():
    calls = [(normal(n), normal(k)) for n, k in [(30, 4), (5000, 4000), (3, 40)]]
    agree_on(lambda x, h: signal.convolve(x, h), calls, modes=["interpreted"], atol=1e-10)
    concrete = to.function(lambda x, h: signal.convolve(x, h)).get_concrete_function(*calls[1])
    assert "fourier" in str(concrete.graph)


def test_large_integers_are_convolved_exactly():
    x = normal(30, 30, dtype=int) << 20
    agree(lambda x: signal.convolve(x + 1, x + 3), x, modes=["interpreted"])


def test_a_map_over_filters():
    poles, x = np.array([0.2, 0.5, -0.7]), normal(30)
    found = to.vectorized_map(lambda p: signal.filtfilt([1 - p], [1.0, -p], x), poles)
    np.testing.assert_allclose(found, [signal.filtfilt([1 - p], [1, -p], x) for p in poles])


def test_a_keyword_that_is_not_honoured_falls_back():
    def smooth(x):
        return signal.filtfilt(B, A, x, method="gust")

    with pytest.warns(to.FallbackWarning, match="Gustafsson"):
        np.testing.assert_array_equal(to.function(smooth)(normal(30)), smooth(normal(30)))
