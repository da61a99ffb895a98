"""Tracing rules for SciPy, in files and folders named after its subpackages.

The rules are registered by dotted name in `_numpy/registry.py`, and take effect once the user has
imported the subpackage, so importing this package does not import SciPy.
"""

from traceonce._numpy import registry
from traceonce._scipy import fft, linalg, spatial, special, stats  # noqa: F401

registry.defer_rules("scipy.fft", "traceonce._scipy.cosine_transforms")
registry.defer_rules("scipy.interpolate", "traceonce._scipy.interpolate")
registry.defer_rules("scipy.ndimage", "traceonce._scipy.ndimage")
registry.defer_rules("scipy.signal", "traceonce._scipy.signal")
registry.defer_rules("scipy.sparse", "traceonce._scipy.sparse")
registry.defer_rules("scipy.integrate", "traceonce._scipy.integrate")
