"""The state of a generator, and the running of a sampler on it."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from traceonce._frontend.capture import guards
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, refusal
from traceonce._function.transient import run_staged
from traceonce._ir.ops.counters import COUNTER, threefry
from traceonce._numpy.composing import filled
from traceonce._numpy.values import as_array, error
from traceonce._state.access import Access
from traceonce._state.module import Module
from traceonce._state.variable import Variable
from traceonce.random._stream import Stream, enciphered, result_shape, valid

Sampler = Callable[..., Any]

_UNSEEDED = guards.never("a random generator without a seed")
_WORD = 2**64
_MIXING = _WORD - 1
"""A position that no draw has, so that a key made of several words is no other's output."""


class Source(Module):
    """A key that the seed decides, and a counter that each draw advances."""

    def __init__(self, seed: Any = None) -> None:
        self._start(key_for(seed))
        if seed is None and (capture := active_capture()):
            # One that dies with the body has to be seeded anew for each call.
            weakref.finalize(self, capture.reads.add, _UNSEEDED).atexit = False

    def _start(self, key: Any) -> None:
        self._key: Any
        self._counter: Any
        if isinstance(key, Tracer):  # It lives and dies with the call.
            self._key, self._counter = key.copy(), filled((), 0, np.uint64)
        else:
            self._key = Variable(key, name="key")
            self._counter = Variable(np.uint64(0), name="counter")

    def reset(self, seed: Any = None) -> None:
        """Go back to the state of a new `Generator(seed)`. Compiled functions follow."""
        self._key[...] = key_for(seed)
        self._counter[...] = 0
        if seed is None and (capture := active_capture()):
            capture.reads.add(_UNSEEDED)

    def spawn(self, n_children: int) -> list[Self]:
        """New generators, independent of this one and of each other. It counts as one draw."""
        keys = self._run(_keys, (count := operator.index(n_children),))
        children = [type(self).__new__(type(self)) for _ in range(count)]
        for child, key in zip(children, keys, strict=True):
            child._start(key)
        return children

    def _run(self, sampler: Sampler, size: Any, *parameters: Any, **options: Any) -> Any:
        """`sampler(stream, size, *parameters, **options)`: traced, or else as compiled code."""
        if active_recording():
            drawn, counter = _sample(sampler, self._key, self._counter, size, parameters, options)
            self._counter[...] = counter
            return drawn
        if isinstance(self._key, Tracer):
            raise refusal("a generator with a traced seed was used after its function returned")
        # As NumPy scalars, sizes are data from the start, and so one compilation serves them all.
        size = None if size is None else tuple(np.int64(operator.index(n)) for n in _axes(size))
        while True:
            # The state goes in as plain arrays, so that all generators share their traces.
            before = self._key._value, self._counter._value
            drawn, counter = run_staged(_sample, sampler, *before, size, parameters, options)
            if self._replace(before, counter):
                return drawn

    def _replace(self, before: tuple[Any, Any], counter: Any) -> bool:
        """Store the counter, unless another thread has moved the state meanwhile."""
        is_unmoved = False

        def update(*arrays: Any) -> list[Any]:
            nonlocal is_unmoved
            is_unmoved = all(map(operator.is_, (self._key._value, self._counter._value), before))
            return [counter if is_unmoved else self._counter._value]

        Access([self._key, self._counter], [self._counter]).run(update)
        return is_unmoved

    def _draw(self, sampler: Sampler, size: Any, *parameters: Any, **options: Any) -> Any:
        """Run a sampler that makes each element from its own element of each parameter."""
        drawn = self._run(_elementwise(sampler), size, *parameters, **options)
        # As in NumPy, a single draw is a Python number. A tape could not follow one.
        is_single = size is None and not drawn.ndim and not isinstance(drawn, Holder)
        return drawn.item() if is_single else drawn

    def _check_loaded(self) -> None:
        for name, shape in (("_key", (2,)), ("_counter", ())):
            part = getattr(self, name, None)
            if not isinstance(part, Variable) or (part.dtype, part.shape) != (COUNTER, shape):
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
    """Two uint64s. A seed gives the same key whether or not it is traced."""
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
        key = enciphered(key, *block) if holds_tracer([key, word]) else threefry(*key, *block)
    return np.concatenate(key)


def _words(seed: Any) -> list[Any]:
    """Each integer in the seed as arrays of one uint64, which wrap around without a warning."""
    if isinstance(seed, list | tuple | range) or getattr(seed, "ndim", 0) > 0:
        return [word for part in seed for word in _words(part)]
    is_traced = active_recording() is not None and holds_tracer(seed)
    if not (as_array(seed).dtype.kind in "biu" if is_traced else hasattr(seed, "__index__")):
        raise error(TypeError, f"a seed is None, an integer or a sequence of them, not {seed!r}")
    number = as_array(seed) if is_traced else operator.index(seed)
    number = valid(number, number >= 0, "a seed must not be negative")
    if is_traced:
        return [number.astype(np.uint64).reshape(1)]
    shifts = range(0, max(number.bit_length(), 1), 64)
    return [np.array([(number >> shift) % _WORD], np.uint64) for shift in shifts]
