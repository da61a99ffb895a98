"""The formulas of a subclass of `Distribution`, in terms of the public methods that it defines."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from traceonce import TraceError, numpy_function
from traceonce.extend import as_array, call, error
from traceonce.prob._distributions.supports import Arrays, Support
from traceonce.prob._maths import Shape, check_trailing_shape, full, log1m_exp
from traceonce.prob._subclassing import Formulas, for_each_event, overrides
from traceonce.random import Generator

_TAILS = {False: ("log_cdf", "cdf"), True: ("log_survival_function", "survival_function")}


class SupportOfEvents:
    """Stands for a subclass's `support`, which may be that of the entries of its events."""

    def __init__(self, stated: Any) -> None:
        self._stated = stated

    def __get__(self, instance: Any, owner: type) -> Any:
        support = self._stated
        if instance is None:
            return support
        if hasattr(support, "__get__"):
            support = support.__get__(instance, owner)
        return of_events(instance, support)


def of_events(self: Any, support: Any) -> Support:
    if not isinstance(support, Support):
        message = "must be a prob.Interval, a prob.Integers or another distribution's support"
        raise error(TypeError, f"support of {self._label} {message}, not {support!r}")
    lacking = len(self.event_shape) - support.event_ndims
    return Arrays(support, lacking) if lacking > 0 else support


def _spelling(self: Any, method: str) -> str | None:
    """The name that the user gave a method: the public one, or TensorFlow Probability's."""
    return next((name for name in (method, f"_{method}") if overrides(type(self), name)), None)


def _call_at(self: Any, method: str, x: Any) -> Any:
    try:
        return call(getattr(self, method), x.copy())
    except IndexError:  # Counts are floats here, and the method looks them up in a table.
        if not self.support.is_discrete:
            raise
    counts = np.clip(np.where(np.isfinite(x), x, 0), *self.support._ends())
    return call(getattr(self, method), counts.astype(np.int64))


def _at(self: Any, method: str, x: Any) -> Any:
    """A method at the values, which it may write to."""
    try:
        result = _call_at(self, _spelling(self, method) or method, x)
    except TraceError as problem:
        problem.add_note(
            f"{method} of {self._label} is compiled, so it can call only the supported functions "
            "of NumPy and SciPy. Write any other's formula with those."
        )
        raise
    return for_each_event(result, x, self._events(x), f"{method} of {self._label}")


def _terms(self: Any, x: Any) -> Any:
    is_log = _spelling(self, "log_prob")
    return (_at(self, "log_prob", x) if is_log else np.log(_at(self, "prob", x)),)


def _sample(self: Any, count: Any, seed: Any) -> Any:
    if overrides(type(self), "sample"):
        return call(self.sample, (count,), seed=seed)
    return call(self._sample_n, count, seed=seed)


def _sample_in_python(self: Any, count: Any, key: Any) -> Any:
    return np.asarray(_sample(self, count, np.random.default_rng(key)), self.dtype)


def _draws(self: Any, count: Any, rng: Generator) -> Any:
    # `np.random.default_rng` takes a traced integer, but no generator of ours.
    for seed in (rng, key := rng.integers(2**63)):
        with contextlib.suppress(TypeError, ValueError, TraceError):
            return _sample(self, count, seed)
    # SciPy's `rvs` does not trace. A mistake of the user's is raised from here too.
    spec = full((count, *self.batch_shape, *self.event_shape), 0, self.dtype)
    return numpy_function(_sample_in_python, (self, count, key), spec)


def _draw(self: Any, rng: Generator, shape: Shape) -> Any:
    """`shape` may stretch any axis of the batch, so those draws are dealt out from the front."""
    batch, event, rank = self.batch_shape, self.event_shape, len(shape)
    padded = (*[1] * (rank - len(batch)), *batch)
    repeats = [size // (own + (own == 0)) for size, own in zip(shape, padded, strict=True)]
    count = math.prod(repeats)
    draws = as_array(_draws(self, count, rng))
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
    method = next(each for each in methods if _spelling(self, each))
    value = _at(self, method, np.floor(x) if self.support.is_discrete else x)
    if method in _TAILS[upper]:
        value = value if method.startswith("log") else np.log(value)
    else:
        value = log1m_exp(value) if method.startswith("log") else np.log1p(-value)
    return self.support._with_ends(value, x, upper=upper)


def _statistic(method: str) -> Formulas:
    return {f"_{method}": lambda self: as_array(call(getattr(self, method)))}


def formulas_by_method(base: Any) -> dict[str, Formulas]:
    """A family's shortcuts would pass the user's method by, so they are reset to `base`'s."""
    density = {"_terms": _terms} | {
        name: getattr(base, name) for name in ("_free_terms", "_checked_log_prob")
    }
    tails = {"_log_tail": _log_tail} | {
        name: getattr(base, name) for name in ("_tail", "_closed_quantile", "_inverse")
    }
    return {
        **dict.fromkeys(("log_prob", "_log_prob", "prob"), density),
        "support": {"_free_terms": base._free_terms},
        **{name: {"_draw": _draw} for name in ("sample", "_sample_n")},
        "batch_shape": {"_batch_shape": lambda self: tuple(self.batch_shape)},
        **{mark + name: tails for name in _TAILS[False] + _TAILS[True] for mark in ("", "_")},
        **{
            name: _statistic(name) for name in ("mean", "variance", "covariance", "mode", "entropy")
        },
        "stddev": {"_variance": lambda self: as_array(call(self.stddev)) ** 2},
    }
