"""`scipy.signal`: convolutions, filters and their responses, spectra and trends."""

from traceonce._scipy.signal import convolution, filters, responses, smoothing, spectra  # noqa: F401
