"""Window functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, max_size
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array


def _taper(shape: Callable[[Any], Any]) -> Callable[..., Any]:
    """The rule for a window function, whose `shape` gives the weight at positions from -1 to 1."""

    def function(M: Any) -> Any:
        return shape((2 * arange(max_size(M, 0)) + 1 - M) / max_size(M - 1, 1))

    return function


implements(np.bartlett)(_taper(lambda x: 1 - abs(x)))
implements(np.hanning)(_taper(lambda x: 0.5 + 0.5 * np.cos(math.pi * x)))
implements(np.hamming)(_taper(lambda x: 0.54 + 0.46 * np.cos(math.pi * x)))
implements(np.blackman)(
    _taper(lambda x: 0.42 + 0.5 * np.cos(math.pi * x) + 0.08 * np.cos(2 * math.pi * x))
)


@implements(np.kaiser)
def _kaiser(M: Any, beta: Any) -> Any:
    beta = as_array(beta).astype(np.float64)
    return _taper(lambda x: np.i0(beta * np.sqrt(1 - x * x)) / np.i0(beta))(M)
