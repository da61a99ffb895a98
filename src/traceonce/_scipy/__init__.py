"""Tracing rules for SciPy, in files and folders named after its subpackages.

The rules are registered by dotted name in `_numpy/registry.py`, and take effect once the user has
imported the subpackage, so importing this package does not import SciPy.
"""

from traceonce._scipy import fft, linalg, spatial, special, stats  # noqa: F401
