"""What samplers are made from: blocks of random bits, checks, and a loop for rejection.

Every element of a block depends on the key, the counter and its own position alone. So elements
can be made in any order, by any number of threads, and fused with whatever reads them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce import cond, while_loop
from traceonce.extend import apply_op, as_array, require, rule_for

Shape = tuple[Any, ...]
Attempt = Callable[..., tuple[Any, Any]]

arange, full = rule_for(np.arange), rule_for(np.full)

_NEXT_ATTEMPT = 1 << 48
"""No array has this many elements, so positions beyond it are free for further attempts."""


class Bits(NamedTuple):
    """Two random uint64s for each element."""

    first: Any
    second: Any


class Stream:
    """The state of a generator while one of its methods is traced."""

    def __init__(self, key: Any, counter: Any) -> None:
        self._key = key
        self.counter = as_array(counter).copy()

    def bits(self, shape: Shape) -> Bits:
        return self._next_block()(_positions(shape))

    def uniform(self, shape: Shape) -> Any:
        return open_unit(self.bits(shape).first)

    def normal(self, shape: Shape, dtype: Any = np.float64) -> Any:
        first, second = self.bits(shape)
        return gaussian(open_unit(first).astype(dtype), open_unit(second).astype(dtype))

    def only_if(self, needed: Any, shape: Shape, make: Callable[[Bits], Any]) -> Any:
        """`make(bits)` where it is needed, and zero elsewhere. It is free if needed nowhere."""
        block = self._next_block()

        def made() -> Any:
            return np.where(needed, make(block(_positions(shape))), 0.0)

        # A branch for a single number would keep a map around it from using vectors.
        return cond(needed.any(), made, lambda: full(shape, 0, np.float64)) if shape else made()

    def until_accepted(
        self, shape: Shape, attempt: Attempt, *parameters: Any, needed: Any = True
    ) -> Any:
        """For each needed element, the first float that its attempts do not reject.

        `attempt(bits, *parameters)` gives `(value, is_rejected)`, and must not reject NaN.
        """
        block = self._next_block()
        if not shape:

            def again(offset: Any, *_: Any) -> tuple[Any, ...]:
                value, is_rejected = attempt(block(offset), *parameters)
                return offset + _NEXT_ATTEMPT, value, is_rejected & needed

            return while_loop(lambda *state: state[2], again, again(np.uint64(0)))[1]

        def next_round(offset: Any, values: Any, pending: Any, count: Any) -> tuple[Any, ...]:
            """Only the first `count` of the positions are pending, so rounds get ever shorter."""
            at = pending[:count].copy()
            own = (each[at] if each.ndim else each for each in flat)
            values[at], is_rejected = attempt(block(at.astype(np.uint64) + offset), *own)
            left = at[is_rejected]
            pending[: left.shape[0]] = left
            return offset + _NEXT_ATTEMPT, values, pending, left.shape[0]

        flat = [np.broadcast_to(each, shape).ravel() if each.ndim else each for each in parameters]
        total: Any = math.prod(shape)
        if np.ndim(needed):
            pending: Any = np.flatnonzero(np.broadcast_to(needed, shape))
            count = pending.shape[0]
        else:
            pending, count = arange(total), np.where(needed, total, 0)
        start = (np.uint64(0), full(total, 0, np.float64), pending, count)
        return while_loop(lambda *state: state[3] > 0, next_round, start)[1].reshape(shape)

    def _next_block(self) -> Callable[[Any], Bits]:
        counter = self.counter.copy()
        self.counter[...] = apply_op("advance", counter, steps=1)
        return lambda at: threefry(self._key, counter, at)


def threefry(key: Any, first: Any, second: Any) -> Bits:
    return Bits(*(apply_op("threefry", *key, first, second, word=word) for word in (0, 1)))


def _positions(shape: Shape) -> Any:
    """Each element's place in C order."""
    return arange(math.prod(shape)).reshape(shape).astype(np.uint64)


def result_shape(size: Any, *parameters: Any) -> Shape:
    """`size`, which the parameters must broadcast to, or else the shape that they make together."""
    if size is None:
        return np.broadcast_arrays(*parameters)[0].shape if parameters else ()
    return full(size, 0, bool).shape  # type: ignore[no-any-return]


def special(function: str, *values: Any) -> Any:
    """One of the special functions that are ops, in float64."""
    floats = (as_array(each).astype(np.float64) for each in values)
    return apply_op("special", *floats, function=function)


def unit(word: Any, dtype: Any = np.float64) -> Any:
    """A float in [0, 1), from as many of a word's top bits as its mantissa holds."""
    bits = np.finfo(dtype).nmant + 1
    return (word >> (64 - bits)).astype(np.int64).astype(dtype) * 2.0**-bits


def open_unit(word: Any) -> Any:
    """A float64 that is neither 0 nor 1, and is as likely as its distance from 1."""
    return ((word >> 11) | 1).astype(np.int64) * 2.0**-53


def gaussian(radial: Any, angular: Any) -> Any:
    """A standard normal from two uniforms, as by Box and Muller."""
    return np.sqrt(-2 * np.log(radial)) * np.sin(math.pi * (angular - 0.5))


def valid(value: Any, condition: Any, message: str) -> Any:
    return require(value, condition, ValueError, message)


def not_negative(value: Any, name: str) -> Any:
    """As in NumPy, NaN passes and -0.0 does not."""
    return valid(value, ~np.signbit(value) | np.isnan(value), f"{name} < 0")


def positive(value: Any, name: str) -> Any:
    return valid(value, ~(value <= 0), f"{name} <= 0")


def probability(value: Any, name: str) -> Any:
    message = f"{name} < 0, {name} > 1 or {name} contains NaNs"
    return valid(value, (value >= 0) & (value <= 1), message)
