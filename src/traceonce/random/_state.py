"""The state of a generator, and the running of a sampler on it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from traceonce import Module, TraceError, Variable
from traceonce.extend import (
    as_array,
    error,
    is_traced,
    is_tracing,
    is_variable,
    mark_unseeded,
    stage,
    transact,
)
from traceonce.random._stream import Stream, full, result_shape, threefry, valid

Sampler = Callable[..., Any]

_WORD = 2**64
_MIXING = _WORD - 1
"""A position that no draw has, so that a key made of several words is no other's output."""


class GeneratorState(Module):
    """A key that the seed decides, and a counter that each draw advances."""

    def __init__(self, seed: Any = None) -> None:
        self._start(key_for(seed))
        if seed is None:
            mark_unseeded(self)

    def _start(self, key: Any) -> None:
        self._key: Any
        self._counter: Any
        if is_traced(key):  # It lives and dies with the call.
            self._key, self._counter = key.copy(), full((), 0, np.uint64)
        else:
            self._key = Variable(key, name="key")
            self._counter = Variable(np.uint64(0), name="counter")

    def reset(self, seed: Any = None) -> None:
        """Go back to the state of a new `Generator(seed)`. Compiled functions follow."""
        self._key[...] = key_for(seed)
        self._counter[...] = 0
        if seed is None:
            mark_unseeded()

    def spawn(self, n_children: int) -> list[Self]:
        """New generators, independent of this one and of each other. It counts as one draw."""
        keys = self._run(_keys, (count := operator.index(n_children),))
        children = [type(self).__new__(type(self)) for _ in range(count)]
        for child, key in zip(children, keys, strict=True):
            child._start(key)
        return children

    def _run(self, sampler: Sampler, size: Any, *parameters: Any, **options: Any) -> Any:
        """`sampler(stream, size, *parameters, **options)`: traced, or else as compiled code."""
        if is_tracing():
            drawn, counter = _sample(sampler, self._key, self._counter, size, parameters, options)
            self._counter[...] = counter
            return drawn
        if not is_variable(self._key):
            raise error(
                TraceError, "a generator with a traced seed was used after its function returned"
            )
        # As NumPy scalars, sizes are data from the start, and so one compilation serves them all.
        size = None if size is None else tuple(np.int64(operator.index(n)) for n in _axes(size))

        def draw(key: Any, counter: Any) -> tuple[Any, Any, Any]:
            # The state goes in as plain arrays, so that all generators share their traces.
            drawn, counter = stage(_sample, sampler, key, counter, size, parameters, options)
            return drawn, key, counter

        return transact([self._key, self._counter], draw)

    def _draw(self, sampler: Sampler, size: Any, *parameters: Any, **options: Any) -> Any:
        """Run a sampler that makes each element from its own element of each parameter."""
        drawn = self._run(_elementwise(sampler), size, *parameters, **options)
        # As in NumPy, a single draw is a Python number. A tape could not follow one.
        is_single = size is None and not drawn.ndim and not is_variable(drawn)
        return drawn.item() if is_single else drawn

    def _check_loaded(self) -> None:
        for name, shape in (("_key", (2,)), ("_counter", ())):
            part = getattr(self, name, None)
            if not isinstance(part, Variable) or (part.dtype, part.shape) != (
                np.dtype("u8"),
                shape,
            ):
                raise ValueError(f"a generator's {name} is a uint64 variable of shape {shape}")


def _axes(size: Any) -> Any:
    return size if np.iterable(size) else (size,)


def _sample(
    sampler: Sampler, key: Any, counter: Any, size: Any, parameters: Any, options: dict[str, Any]
) -> tuple[Any, Any]:
    stream = Stream(as_array(key), counter)
    arrays = (None if each is None else as_array(each) for each in parameters)
    return sampler(stream, size, *arrays, **options), stream.counter


@functools.cache
def _elementwise(sampler: Sampler) -> Sampler:
    def sample(stream: Stream, size: Any, *parameters: Any, **options: Any) -> Any:
        shape = result_shape(size, *parameters)
        fitted = (np.broadcast_to(each, shape) if each.ndim else each for each in parameters)
        return as_array(sampler(stream, shape, *fitted, **options))

    return sample


def _keys(stream: Stream, size: Any) -> Any:
    return np.stack(stream.bits(result_shape(size)), axis=-1)


def key_for(seed: Any) -> Any:
    """The two uint64s that a seed stands for, traced or not. They can seed a generator as data."""
    if isinstance(seed, GeneratorState):
        return seed._run(_keys, (1,))[0]
    if seed is None:
        seed = np.random.SeedSequence()
    if isinstance(seed, np.random.SeedSequence):
        return seed.generate_state(2, np.uint64)
    words = _words(seed)
    if not words:
        raise error(ValueError, "the seed is an empty sequence")
    key = (words[0], np.array([len(words)], np.uint64))
    for word in words[1:]:
        block = word, np.array([_MIXING], np.uint64)
        key = threefry(key, *block)
    return np.concatenate(key)


def _words(seed: Any) -> list[Any]:
    """Each integer in the seed as arrays of one uint64, which wrap around without a warning."""
    if isinstance(seed, list | tuple | range) or getattr(seed, "ndim", 0) > 0:
        return [word for part in seed for word in _words(part)]
    is_data = is_tracing() and is_traced(seed)
    if not (as_array(seed).dtype.kind in "biu" if is_data else hasattr(seed, "__index__")):
        raise error(TypeError, f"a seed is None, an integer or a sequence of them, not {seed!r}")
    number = as_array(seed) if is_data else operator.index(seed)
    number = valid(number, number >= 0, "a seed must not be negative")
    if is_data:
        return [number.astype(np.uint64).reshape(1)]
    shifts = range(0, max(number.bit_length(), 1), 64)
    return [np.array([(number >> shift) % _WORD], np.uint64) for shift in shifts]
