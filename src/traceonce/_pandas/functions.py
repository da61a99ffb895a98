"""What NumPy's and SciPy's functions do when they are given a Series or a frame."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from traceonce._numpy import registry
from traceonce._pandas.base import PandasProxy, apply, unsupported

_CALL_THE_METHOD: dict[str, dict[str, Any]] = {
    **{name: {"axis": None} for name in ("sum", "prod", "mean", "min", "max", "any", "all")},
    **{name: {"axis": None} for name in ("cumsum", "cumprod", "argmin", "argmax")},
    **{name: {"axis": None, "ddof": 0} for name in ("std", "var")},
    **{name: {} for name in ("clip", "round")},
}
"""These call pandas' method of the same name, and pass it NumPy's defaults."""
_SPELLINGS = {"amin": "min", "amax": "max", "around": "round", "a_min": "lower", "a_max": "upper"}
_SPELLINGS |= {"min": "lower", "max": "upper"}

TAKE_ARRAYS = frozenset(
    f"numpy.{name}"
    for names in (
        "array asarray asanyarray ascontiguousarray atleast_1d atleast_2d copy ravel expand_dims",
        "zeros_like ones_like empty_like full_like shape ndim size broadcast_to tile roll",
        "stack column_stack concatenate hstack vstack append meshgrid vander diag where select",
        "dot vdot inner outer einsum tensordot kron convolve correlate cov corrcoef average",
        "median percentile quantile nanmedian nanpercentile nanquantile count_nonzero flatnonzero",
        "nan_to_num isclose allclose array_equal isin sort unique diff gradient trapezoid interp",
        "bincount digitize histogram polyfit sinc",
    )
    for name in names.split()
)
"""These begin with `np.asarray`, and so do all the functions of the modules that follow."""
_MODULES_THAT_TAKE_ARRAYS = (
    *("numpy.linalg.", "numpy.fft.", "scipy.linalg.", "scipy.fft.", "scipy.spatial.distance."),
    *("scipy.special.logsumexp", "scipy.special.softmax", "scipy.special.log_softmax"),
    *("scipy.stats.", "the method dot"),
)


def dispatch(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a call that has proxies among its arguments. `function` is its form for arrays."""
    if name in TAKE_ARRAYS or name.startswith(_MODULES_THAT_TAKE_ARRAYS):
        return function(*map(_as_array, args), **{k: _as_array(x) for k, x in kwargs.items()})
    if ufunc := ufunc_named(name):
        return _call_ufunc(ufunc, args, kwargs)
    short = name.removeprefix("numpy.")
    own = short if short in _CALL_THE_METHOD else _SPELLINGS.get(short)
    if own not in _CALL_THE_METHOD or not args or not isinstance(args[0], PandasProxy):
        raise unsupported(f"{name} of a Series or a DataFrame")
    given = zip(_parameters(short)[1:], args[1:], strict=False)
    options = {_SPELLINGS.get(key, key): value for key, value in (*given, *kwargs.items())}
    return getattr(args[0], own)(**_CALL_THE_METHOD[own] | options)


def ufunc_named(name: str) -> np.ufunc | None:
    ufuncs = (each for each in list(registry.FUNCTIONS) if isinstance(each, np.ufunc))
    return next((each for each in ufuncs if registry.name_of(each) == name), None)


@functools.cache
def _parameters(name: str) -> list[str]:
    return list(inspect.signature(getattr(np, name)).parameters)


def _call_ufunc(ufunc: np.ufunc, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs or len(args) != ufunc.nin:
        out = kwargs.get("out")
        if len(kwargs) != 1 or not isinstance(out, np.ndarray) or out.ndim != 1:
            raise unsupported(f"{ufunc.__name__} of a Series or a DataFrame, with these keywords,")
        # `array += series` fills the array, and gives a Series.
        labelled = apply(ufunc, *args)
        return labelled._like(ufunc(*map(_as_array, args), out=out))
    return apply(ufunc, *args)


def _as_array(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_array, value))
    return value._array() if isinstance(value, PandasProxy) else value
