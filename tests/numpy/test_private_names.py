"""NumPy's private names are reached through public ones, or missed with a clear error."""

import numpy as np
import pytest

import traceonce as to
from traceonce._numpy import values

X = np.array([[2.0, 1.0], [1.0, 3.0]])


@pytest.mark.parametrize("name", ["eigh", "qr", "slogdet", "svd"])
def test_linalg_returns_numpys_own_named_tuples(name):
    function = getattr(np.linalg, name)
    traced = to.function(lambda x: function(x), strict=True, jit_compile=False)
    assert type(traced(X)) is type(function(X))


def test_the_sentinel_is_numpys():
    assert values.MISSING is np._NoValue


@pytest.mark.parametrize("diff", [lambda a: a, lambda a, prepend=None: a])
def test_without_numpys_sentinel_there_is_one_of_our_own(diff, monkeypatch):
    monkeypatch.setattr(np, "diff", diff)
    assert type(values._numpys_sentinel()) is object


def test_a_series_without_its_private_evaluator_is_refused(monkeypatch):
    series = np.polynomial.Chebyshev([1.0, 2.0])
    monkeypatch.setattr(np.polynomial.Chebyshev, "_val", None)
    with pytest.raises(to.TraceError, match="Chebyshev in this version of NumPy"):
        to.function(lambda x: series(x), strict=True)(X)


def test_a_poly1d_that_keeps_its_coefficients_elsewhere_is_refused(monkeypatch):
    monkeypatch.setattr(np.poly1d, "coeffs", property(lambda self: np.ones(1)))
    with pytest.raises(to.TraceError, match="poly1d in this version of NumPy"):
        to.function(lambda x: np.poly1d(x[0])(x), strict=True)(X)
