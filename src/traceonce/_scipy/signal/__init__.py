"""`scipy.signal`: convolutions, recursive filters, and estimates of spectra and trends."""

from traceonce._scipy.signal import convolution, filters, smoothing, spectra  # noqa: F401
