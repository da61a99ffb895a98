"""`to.supported()` is true."""

import pkgutil

import numpy as np

import traceonce as to


def test_takes_names_and_functions():
    supported = to.supported()
    for item in ("numpy.median", "numpy.ndarray.sum", "numpy.r_", np.median, np.add, np.vectorize):
        assert item in supported
    for item in ("numpy.savetxt", "numpy.ndarray.tobytes", np.savetxt, [np.add]):
        assert item not in supported


def test_every_name_exists():
    assert all(pkgutil.resolve_name(name) is not None for name in to.supported())
