"""The sets on which distributions live, and from which their parameters come."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.base import Bijector, Chain, Identity
from traceonce.prob._bijectors.scalar import Between, Exp, Scale, Shift, Sigmoid
from traceonce.prob._bijectors.structured import (
    Correlation,
    CorrelationCholesky,
    IteratedSigmoidCentered,
    is_not_one,
)
from traceonce.prob._maths import any_last, any_of, broadcast_shapes, split
from traceonce.prob._parameterized import Parameterized, bound, changed
from traceonce.prob._staging import operand, staged

_DISTANCES = np.array([*2.0 ** np.arange(61), np.inf])


class Violation(NamedTuple):
    """One condition that values must meet. NaN breaches none."""

    where: Any
    """For each event, whether it fails. It need only broadcast to their shape."""
    text: str
    """What is then the case, as in "is negative"."""


def anywhere(breaches: list[Violation]) -> Any:
    return any_of(breach.where for breach in breaches)


def over_last(breaches: list[Violation], count: int) -> list[Violation]:
    """The breaches of larger events, each of which spans the last axes."""
    return [Violation(any_last(where, count), text) for where, text in breaches]


class Support(Parameterized):
    """The set of values that a distribution can take."""

    @property
    def event_ndims(self) -> int:
        """How many last axes make up one value."""
        return 0

    @property
    def is_discrete(self) -> bool:
        """Whether the distribution has masses, and not a density."""
        return False

    def contains(self, value: Any) -> Any:
        """For each event, whether it is finite and in the set."""
        return staged(_contains, self, operand(value, "the value"))

    def bijector(self) -> Bijector:
        """A map from unconstrained numbers onto the set, which must not be discrete."""
        raise error(ValueError, f"no bijector leads onto the discrete set {self!r}")

    def _violations(self, x: Any) -> list[Violation]:
        raise NotImplementedError

    def _ends(self) -> tuple[Any, Any]:
        """The bounds of a set of numbers. One that it lacks is infinite."""
        raise NotImplementedError

    def _with_ends(self, log_tail: Any, x: Any, *, upper: bool) -> Any:
        """The log of a tail at any `x`, from one that holds inside the set."""
        low, high = self._ends()
        is_before = x < low if self.is_discrete or self._has_atoms else x <= low
        before, after = (0, -np.inf) if upper else (-np.inf, 0)
        return np.where(x >= high, after, np.where(is_before, before, log_tail))

    @property
    def _has_atoms(self) -> bool:
        """Whether some points have masses of their own, beside the density."""
        return False

    def _closure(self) -> Support:
        return self

    def _hull(self, behind: int = 0) -> Support:
        """One set that holds all of those along the batch axis in front of the last `behind`."""
        return self


def _contains(support: Support, value: Any) -> Any:
    support, x = support._at(value)
    if x.ndim < support.event_ndims:
        raise error(ValueError, f"a value in {support!r} has {support.event_ndims} axes")
    is_out = any_last(~np.isfinite(x), support.event_ndims) | anywhere(support._violations(x))
    shape = broadcast_shapes(split(x.shape, support.event_ndims)[0], support._batch_shape())
    return ~np.broadcast_to(is_out, shape)


class Interval(Support):
    """The numbers from `low` to `high`, as a support. None stands for no bound."""

    low: Any
    high: Any

    def __init__(self, low: Any = None, high: Any = None, *, is_open: bool = False) -> None:
        self.low, self.high, self.is_open = bound(low, -np.inf), bound(high, np.inf), is_open

    def bijector(self) -> Bijector:
        if self.low is None:
            return Identity() if self.high is None else Chain([Shift(self.high), Scale(-1), Exp()])
        if self.high is None:
            return Exp() if _is_zero(self.low) else Chain([Shift(self.low), Exp()])
        return Sigmoid(self.low, self.high)

    def _violations(self, x: Any) -> list[Violation]:
        breaches = []
        if self.low is not None:
            words = "is not above" if self.is_open else "is below"
            where = x <= self.low if self.is_open else x < self.low
            breaches.append(Violation(where, f"{words} {_spelled(self.low, 'its lower bound')}"))
        if self.high is not None:
            words = "is not below" if self.is_open else "is above"
            where = x >= self.high if self.is_open else x > self.high
            breaches.append(Violation(where, f"{words} {_spelled(self.high, 'its upper bound')}"))
        return breaches

    def _ranks(self) -> dict[str, int]:
        return {"low": 0, "high": 0}

    def _ends(self) -> tuple[Any, Any]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def _closure(self) -> Support:
        return type(self)(self.low, self.high)

    def _hull(self, behind: int = 0) -> Support:
        def extreme(reduce: Any, end: Any) -> Any:
            return reduce(end, axis=-behind - 1) if np.ndim(end) > behind else end

        return changed(self, low=extreme(np.min, self.low), high=extreme(np.max, self.high))


def _is_zero(end: Any) -> bool:
    return type(end) is float and end == 0


def _spelled(end: Any, otherwise: str) -> str:
    return f"{end:g}" if type(end) in (int, float) else otherwise


class ExtendedInterval(Interval):
    """An interval whose bounds may be infinite for some members of the batch."""

    def bijector(self) -> Bijector:
        are_plain = all(end is None or type(end) is float for end in (self.low, self.high))
        return super().bijector() if are_plain else Between(*self._ends())


class Clipped(Interval):
    """What is left of `base` between two bounds, and the bounds themselves.

    No bijector leads onto that. Its own leads onto `base`, whose values are then clipped.
    """

    def __init__(self, base: Support, low: Any, high: Any) -> None:
        super().__init__(low, high)
        self.base = base

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    @property
    def _has_atoms(self) -> bool:
        return not self.is_discrete

    def bijector(self) -> Bijector:
        return self.base.bijector()

    def _violations(self, x: Any) -> list[Violation]:
        low, high = self._ends()
        is_between = (x > low) & (x < high)
        inner = [Violation(where & is_between, text) for where, text in self.base._violations(x)]
        return [*super()._violations(x), *inner]

    def _ranks(self) -> dict[str, int]:
        return {"base": 0, **super()._ranks()}

    def _hull(self, behind: int = 0) -> Support:
        return changed(super()._hull(behind), base=self.base._hull(behind))


class Points(Interval):
    """Separate numbers from `low` to `high`, both included."""

    is_discrete = True

    def bijector(self) -> Bijector:
        return Support.bijector(self)


class Integers(Points):
    """The whole numbers from `low` to `high`, both included, as a support."""

    def _violations(self, x: Any) -> list[Violation]:
        return [Violation(np.floor(x) < x, "is not a whole number"), *super()._violations(x)]


class Compositions(Support):
    """The vectors of counts that sum to `total`."""

    event_ndims = 1
    is_discrete = True

    def __init__(self, total: Any) -> None:
        self.total = total

    def _violations(self, x: Any) -> list[Violation]:
        is_off = abs(x.sum(axis=-1) - self.total) > 0
        breaches = over_last(COUNTS._violations(x), 1)
        return [*breaches, Violation(is_off, "does not sum to total_count")]

    def _ranks(self) -> dict[str, int]:
        return {"total": 0}

    def _hull(self, behind: int = 0) -> Support:
        return Arrays(COUNTS, 1) if np.ndim(self.total) > behind else self


class Simplex(Support):
    """The vectors of shares that sum to 1."""

    event_ndims = 1

    def bijector(self) -> Bijector:
        return IteratedSigmoidCentered()

    def _violations(self, x: Any) -> list[Violation]:
        return [
            Violation((x < 0).any(axis=-1), "has a negative share"),
            Violation(is_not_one(x.sum(axis=-1)), "does not sum to 1"),
        ]


class CorrelationFactors(Support):
    """The lower triangular matrices with a positive diagonal and rows of length 1."""

    event_ndims = 2

    def bijector(self) -> Bijector:
        return CorrelationCholesky()

    def _violations(self, x: Any) -> list[Violation]:
        is_wrong = CorrelationCholesky()._misses(x) & ~np.isnan(x).any(axis=(-2, -1))
        return [Violation(is_wrong, "is not the Cholesky factor of a correlation matrix")]


class Correlations(Support):
    """The symmetric, positive definite matrices with a diagonal of ones."""

    event_ndims = 2

    def bijector(self) -> Bijector:
        return Correlation()

    def _violations(self, x: Any) -> list[Violation]:
        is_wrong = Correlation()._misses(x) & ~np.isnan(x).any(axis=(-2, -1))
        return [Violation(is_wrong, "is not a correlation matrix")]


class Arrays(Support):
    """The arrays over `ndims` more axes whose items are each in `base`."""

    def __init__(self, base: Support, ndims: int) -> None:
        self.base, self.ndims = base, ndims

    @property
    def event_ndims(self) -> int:
        return self.base.event_ndims + int(self.ndims)

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    def bijector(self) -> Bijector:
        return self.base.bijector()

    def _violations(self, x: Any) -> list[Violation]:
        return over_last(self.base._violations(x), int(self.ndims))

    def _ranks(self) -> dict[str, int]:
        return {"base": int(self.ndims)}

    def _ends(self) -> tuple[Any, Any]:
        return self.base._ends()

    @property
    def _has_atoms(self) -> bool:
        return self.base._has_atoms

    def _closure(self) -> Support:
        return Arrays(self.base._closure(), self.ndims)

    def _hull(self, behind: int = 0) -> Support:
        return Arrays(self.base._hull(behind + int(self.ndims)), self.ndims)


class Image(Support):
    """What a bijector makes of `base`."""

    def __init__(self, base: Support, through: Bijector) -> None:
        self.base, self.through = base, through

    @property
    def event_ndims(self) -> int:
        return self.through._rank_after(self.base.event_ndims)

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    def bijector(self) -> Bijector:
        return Chain([self.through, self.base.bijector()])

    @property
    def _has_atoms(self) -> bool:
        return self.base._has_atoms

    def _images_of_ends(self) -> list[Any]:
        ends = self.base._ends()
        if not self.through._is_all_ours:
            ends = self._within_reach(ends[0]), self._within_reach(ends[1])
        return [self._image(end) for end in ends]

    def _image(self, x: Any) -> Any:
        # In a chain, a user's `forward` is compiled, and gets an array.
        return Chain([self.through]).forward(x)

    def _within_reach(self, end: Any) -> Any:
        """The farthest point towards an end that has an image: `x / (1 + x)` is NaN at infinity."""
        sizes = _DISTANCES.reshape(-1, *[1] * len(self._batch_shape()))
        images = self._image(np.copysign(sizes, end))
        reach = np.where(np.isnan(images), 0, sizes).max(axis=0)
        return np.where(np.isinf(end), np.copysign(reach, end), end)

    def _ends(self) -> tuple[Any, Any]:
        first, last = self._images_of_ends()
        return np.minimum(first, last), np.maximum(first, last)

    def _source(self, y: Any) -> Any:
        x = self.through._inverse(y)
        if not self.is_discrete:
            return x
        whole = np.rint(x)  # The way there and back has rounded.
        return np.where(abs(x - whole) <= 64 * np.finfo(x.dtype).eps * (1 + abs(x)), whole, x)

    def _violations(self, x: Any) -> list[Violation]:
        is_missed = any_last(self.through._misses(x), self._ranks()["through"])
        is_missed = is_missed & ~any_last(np.isnan(x), self.event_ndims)
        before = self.base._violations(self._source(x))
        return [
            Violation(is_missed, f"is outside the range of {self.through._label}"),
            *(Violation(where, f"comes from a value that {text}") for where, text in before),
        ]

    def _ranks(self) -> dict[str, int]:
        return {"base": 0, "through": self.base.event_ndims - self.through.forward_min_event_ndims}

    def _hull(self, behind: int = 0) -> Support:
        if len(self.through._batch_shape()) <= behind + self._ranks()["through"]:
            return Image(self.base._hull(behind), self.through)
        return Arrays(Points() if self.is_discrete else REAL, self.event_ndims)


REAL = Interval()
POSITIVE = Interval(0.0, is_open=True)
NONNEGATIVE = Interval(0.0)
UNIT = Interval(0.0, 1.0)
COUNTS = Integers(0.0)
