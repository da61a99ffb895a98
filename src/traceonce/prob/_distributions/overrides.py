"""The formulas of a subclass of `Distribution`, in terms of the public methods that it defines."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce.extend import as_array, call, error
from traceonce.prob._maths import Shape, check_trailing_shape
from traceonce.prob._subclassing import Formulas, for_each_event, overrides
from traceonce.random import Generator

_TAILS = {False: ("log_cdf", "cdf"), True: ("log_survival_function", "survival_function")}


def _at(self: Any, method: str, x: Any) -> Any:
    """A method at the values, which it may write to."""
    result = call(getattr(self, method), x.copy())
    return for_each_event(result, x, self._events(x), f"{method} of {self._label}")


def _terms(self: Any, x: Any) -> Any:
    is_log = overrides(type(self), "log_prob")
    return (_at(self, "log_prob", x) if is_log else np.log(_at(self, "prob", x)),)


def _draw(self: Any, rng: Generator, shape: Shape) -> Any:
    """`shape` may stretch any axis of the batch, so those draws are dealt out from the front."""
    batch, event, rank = self.batch_shape, self.event_shape, len(shape)
    padded = (*[1] * (rank - len(batch)), *batch)
    repeats = [size // (own + (own == 0)) for size, own in zip(shape, padded, strict=True)]
    count = math.prod(repeats)
    try:
        draws = as_array(call(self.sample, (count,), seed=rng))
    except TypeError:  # `np.random.default_rng` takes a traced integer, but no generator of ours.
        draws = as_array(call(self.sample, (count,), seed=rng.integers(2**63)))
    what = f"what sample of {self._label} gave for one axis of draws"
    if draws.ndim != 1 + len(batch) + len(event):
        message = f"has shape {draws.shape}, and not sample_shape + {batch} + {event}"
        raise error(ValueError, f"{what} {message}, the batch and event shapes")
    draws = check_trailing_shape(draws, (count, *batch, *event), what)
    in_pairs = [axis + side for axis in range(rank) for side in (0, rank)]
    draws = draws.reshape((*repeats, *padded, *event))
    return draws.transpose([*in_pairs, *range(2 * rank, draws.ndim)]).reshape((*shape, *event))


def _log_tail(self: Any, x: Any, *, upper: bool) -> Any:
    """From the most accurate of the methods that there are."""
    methods = (*_TAILS[upper], *_TAILS[not upper])
    method = next(each for each in methods if overrides(type(self), each))
    value = _at(self, method, np.floor(x) if self.support.is_discrete else x)
    if method in _TAILS[upper]:
        value = value if method.startswith("log") else np.log(value)
    else:
        value = np.log(-np.expm1(value)) if method.startswith("log") else np.log1p(-value)
    return self.support._with_ends(value, x, upper=upper)


def _statistic(method: str) -> Formulas:
    return {f"_{method}": lambda self: as_array(call(getattr(self, method)))}


def formulas_by_method(base: Any) -> dict[str, Formulas]:
    """A family's shortcuts would pass the user's method by, so they are reset to `base`'s."""
    density = {"_terms": _terms, "_free_terms": base._free_terms, "_log_prob": base._log_prob}
    tails = {"_log_tail": _log_tail} | {
        name: getattr(base, name) for name in ("_tail", "_closed_quantile", "_inverse")
    }
    return {
        "log_prob": density,
        "prob": density,
        "support": {"_free_terms": base._free_terms},
        "sample": {"_draw": _draw},
        "batch_shape": {"_batch_shape": lambda self: tuple(self.batch_shape)},
        **dict.fromkeys((*_TAILS[False], *_TAILS[True]), tails),
        **{
            name: _statistic(name) for name in ("mean", "variance", "covariance", "mode", "entropy")
        },
        "stddev": {"_variance": lambda self: as_array(call(self.stddev)) ** 2},
    }
