"""Statistics."""

from traceonce._numpy.statistics import averages, histograms, quantiles  # noqa: F401
