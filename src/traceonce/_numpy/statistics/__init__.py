"""Statistics: `averages.py`, `quantiles.py` and `histograms.py`.

`mean`, `var` and `std` are with the other reductions in `math/`.
"""

from traceonce._numpy.statistics import averages, histograms, quantiles  # noqa: F401
