"""Filters and signal processing."""

import math

import numpy as np

from .table import given, signal


@given(signal)
def kalman_filter(measurements, dt=0.1, noise=0.5):
    F = np.array([[1, dt], [0, 1]])
    H = np.array([[1.0, 0.0]])
    x, P = np.zeros(2), np.eye(2)
    estimates, log_likelihood = [], 0
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + 0.01 * np.eye(2)
        if np.isnan(z):
            estimates.append(x.copy())
            continue
        S = H @ P @ H.T + noise
        K = P @ H.T @ np.linalg.inv(S)
        residual = z - H @ x
        x = x + K @ residual
        P = (np.eye(2) - K @ H) @ P
        log_likelihood -= 0.5 * (math.log(2 * math.pi * S[0, 0]) + residual[0] ** 2 / S[0, 0])
        estimates.append(x.copy())
    return np.array(estimates), log_likelihood


@given(signal)
def iir_filter(x, b=(0.2, 0.3, 0.1), a=(1.0, -0.5, 0.1)):
    y = np.zeros(len(x))
    for n in range(len(x)):
        for k in range(len(b)):
            if n - k >= 0:
                y[n] += b[k] * x[n - k]
        for k in range(1, min(len(a), n + 1)):
            y[n] -= a[k] * y[n - k]
    return y


@given(signal)
def running_median(x, width=5):
    half = width // 2
    out = np.empty_like(x)
    for i in range(x.size):
        out[i] = np.median(x[max(0, i - half) : min(x.size, i + half + 1)])
    return out


@given(signal)
def find_peaks(x, height=0.0, distance=2):
    peaks = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1] and x[i] >= height:
            if not peaks or i - peaks[-1] > distance:
                peaks.append(i)
            elif x[i] > x[peaks[-1]]:
                peaks[-1] = i
    return peaks, x[np.array(peaks, dtype=int)]


@given(signal)
def discrete_fourier(x):
    n = len(x)
    spectrum = np.zeros(n, dtype=complex)
    for k in range(n):
        spectrum[k] = sum(x[t] * np.exp(-2j * np.pi * k * t / n) for t in range(n))
    return spectrum


@given(lambda rng, n: (rng.normal(size=8 * n).astype(np.float32),))
def spectrogram(x, width=8):
    window = np.hanning(width).astype(x.dtype)
    frames = [x[start : start + width] * window for start in range(0, len(x) - width + 1, 4)]
    return np.abs(np.fft.rfft(np.stack(frames), axis=1)) ** 2


@given(lambda rng, n: (rng.normal(size=n + 4), rng.normal(size=n + 4)))
def adaptive_filter(x, desired, taps=4, rate=0.05):
    w, errors = np.zeros(taps), np.zeros_like(x)
    for t in range(taps, len(x)):
        recent = x[t - taps : t][::-1]
        errors[t] = desired[t] - w @ recent
        w += rate * errors[t] * recent / (1e-6 + recent @ recent)
    return w, errors
