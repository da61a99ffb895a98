"""Calls that make NumPy's and Python's random generators, or draw from them."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import traceonce._numpy.random  # noqa: F401 (rules)
from traceonce._backends.cpu.runtime.random_state import bit_generator_of, family_of
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.snapshots import global_generators, is_generator
from traceonce._frontend.capture.sources import Accessor
from traceonce._frontend.python.calls import container_methods, sampling
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.proxies import as_array, as_sequence, replace_proxies
from traceonce._frontend.python.values import arrays, reading
from traceonce._frontend.tracer.recording import recording, streams
from traceonce._frontend.tracer.streams import TracedStream
from traceonce._frontend.tracer.tracer import holds_tracer, refusal
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY, PYTHON
from traceonce._numpy import registry
from traceonce._numpy.random.python import seed_of
from traceonce._numpy.random.rules import RULES, TracedGenerator, operand

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_MAKERS = ("default_rng", "Generator", "RandomState", *_BIT_GENERATORS)
_GLOBAL_METHODS = {"seed": "seed", "ranf": "random", "sample": "random"}
"""The functions of `np.random` that are not bound methods of its generator."""
_TAKE_SEQUENCES = frozenset({"choice", "choices", "sample", "shuffle"})


def rule_for(function: Any, owner: Any) -> Callable[..., Any] | None:
    """The rule for a call that involves a generator, or None. A rule takes the capture first."""
    name = getattr(function, "__name__", "")
    if is_generator(owner):
        return functools.partial(_method, owner, name)
    if function is random.Random:
        return functools.partial(_make, function)
    if "numpy.random" not in sys.modules:  # It takes long to import.
        return None
    if name == "spawn" and isinstance(owner, np.random.SeedSequence):
        return functools.partial(_spawn_seeds, owner)
    if type(name) is not str or vars(np.random).get(name) is not function:
        return None
    if name in _GLOBAL_METHODS:
        return functools.partial(_method, np.random.mtrand._rand, _GLOBAL_METHODS[name])
    if name == "SeedSequence":
        return _seed_sequence
    return functools.partial(_make, function) if name in _MAKERS else None


def _call_now(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    made = arrays.call_on_values(function, args, kwargs, "a seeded generator")
    return arrays.note_result(made, [*args, *kwargs.values()])


def _make(function: Any, capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = replace_proxies(reading.read_all((args, kwargs)), as_array)
    seed, *others = [*args, *kwargs.values()] or [None]
    if is_generator(seed) and not others:
        return _wrap(function, seed)
    is_seeded = any(x is not None for x in (*args[:1], *map(kwargs.get, ("seed", "key", "x"))))
    is_plain = not others and kwargs.keys() <= {"seed", "x"}
    if not is_seeded and not is_plain:
        raise refusal("a generator without a seed cannot be traced with further arguments")
    if not is_plain or (is_seeded and arrays.are_constant(seed)) or recording().set_up.is_active:
        made = _call_now(function, args, kwargs)
        streams().add_seeded(_as_generator(made))
        return made
    as_node = seed_of if function is random.Random else functools.partial(operand, dtype=INT64)
    seeds, placeholder = [] if seed is None else [as_node(seed)], function(0)
    streams().add_unseeded(_as_generator(placeholder), _maker(function), *seeds)
    return placeholder


def _as_generator(made: Any) -> Any:
    """A bit generator's stream is that of any `Generator` around it."""
    return made if family_of(made) else np.random.Generator(made)


@functools.cache
def _maker(function: Any) -> Callable[..., Any]:
    return lambda *seed: _as_generator(function(*seed))


def _wrap(function: Any, inner: Any) -> Any:
    if function is np.random.default_rng and family_of(inner) == GENERATOR:
        return inner
    stream = streams().made(inner)
    if stream is None or stream.family != GENERATOR:
        raise refusal("a generator can be traced only around a bit generator that is made here")
    if family_of(made := function(inner)) == LEGACY:
        streams().expect_current([inner])
        streams().add_seeded(made)
    return made


def _seed_sequence(capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    if (args[0] if args else kwargs.get("entropy")) is None:
        if recording().loop:
            raise refusal("every iteration of this loop would draw the same numbers. Give a seed")
        capture.impure_read("a SeedSequence without a seed", "Call default_rng() instead")
    return _call_now(
        np.random.SeedSequence, *replace_proxies(reading.read_all((args, kwargs)), as_array)
    )


def _spawn_seeds(seeds: Any, capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    if capture.speculations or recording().loop:
        capture.prefer_python(
            "this spawns seeds in a traced branch or loop. Spawn them all before it"
        )
    if capture.reads.is_outer(seeds):
        capture.impure_read("spawning from an outer SeedSequence", "Spawn outside the function")
    return _call_now(seeds.spawn, args, kwargs)


def _stream_of(capture: Capture, generator: Any) -> TracedStream:
    reads = capture.reads
    for each, label in global_generators():
        if generator is each:
            reads.pin(generator, label)
            if (
                known := reads.origin(generator)
            ) and known.source.accessor is not Accessor.CONSTANT:
                reads.fix_identity(generator)
    stream = None
    if not reads.is_outer(generator):
        stream = streams().made(generator)
    elif family_of(generator):
        stream = streams().outer(generator)
    if stream is None or (family_of(generator) or GENERATOR) != stream.family:
        raise refusal(
            f"a draw from this {type(generator).__name__} cannot be traced. "
            "Use np.random.default_rng, np.random.RandomState or random.Random"
        )
    return stream


def _method(owner: Any, name: str, capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    stream = _stream_of(capture, owner)
    only = lists.current(args[0]) if len(args) == 1 and not kwargs else None
    if name == "shuffle" and type(only) is list:
        return _shuffle_list(capture, stream, only)
    # Python's own methods only move the items of a sequence.
    moved = args[:1] if stream.family == PYTHON and name in _TAKE_SEQUENCES else ()
    moved = tuple(map(reading.read_items, moved))
    rest, kwargs = replace_proxies(reading.read_all((args[len(moved) :], kwargs)), as_array)
    args = (*replace_proxies(moved, as_sequence), *rest)
    if name == "shuffle" and args and type(args[0]) is np.ndarray:
        args = (arrays.protected_copy(args[0]), *args[1:])
    traced = [x for at, x in enumerate(args) if at >= len(moved) or type(x) not in (list, tuple)]
    is_constant = arrays.are_constant((traced, kwargs)) and not any(map(lists.is_traced, args))
    if name == "seed" and family_of(owner):
        if stream.family == LEGACY and type(bit_generator_of(owner)) is not np.random.MT19937:
            raise refusal("only a generator with an MT19937 can be seeded again")
        if (args[0] if args else kwargs.get("seed", kwargs.get("a"))) is None:
            is_constant = False
        elif (
            is_constant
            and not recording().set_up.is_active
            and streams().concrete_generator(stream) is None
        ):
            _call_now((fresh := type(owner)(0)).seed, args, kwargs)
            return streams().reseed(stream, fresh)
    rule = RULES.get((stream.family, name)) if family_of(owner) else None
    if (is_constant or (rule is None and name != "seed")) and (held := _real_generator(stream)):
        return _draw_now(capture, held if family_of(owner) else owner, name, args, kwargs, moved)
    if rule is None:
        raise refusal(f"{type(owner).__name__}.{name} cannot be traced here. Call it outside")
    return registry.invoke(name, rule, (TracedGenerator(stream), *args), kwargs)


def _real_generator(stream: TracedStream) -> Any:
    """The generator to draw from while tracing, or None if the draw belongs in the graph.

    Work that is done only once, such as a layer's `build`, may draw from an outer generator.
    """
    if stream.is_outer and recording().set_up.is_active and not stream.is_used:
        return stream.generator
    return streams().concrete_generator(stream)


def _draw_now(
    capture: Capture, generator: Any, name: str, args: Any, kwargs: dict[str, Any], moved: Any
) -> Any:
    if name == "spawn" and capture.reads.is_outer(bit_generator_of(generator).seed_seq):
        capture.impure_read("spawning from an outer SeedSequence", "Spawn outside the function")
    if type(kwargs.get("out")) is np.ndarray:
        kwargs = kwargs | {"out": arrays.protected_copy(kwargs["out"])}
    method = getattr(generator, name)
    if moved and type(args[0]) in (list, tuple) and holds_tracer(args[0]):
        method, args = functools.partial(method, args[0]), args[1:]
    drawn = _call_now(method, args, kwargs)
    for child in {"spawn": drawn, "jumped": [drawn]}.get(name, ()):
        streams().add_seeded(_as_generator(child))
    return drawn


def _shuffle_list(capture: Capture, stream: TracedStream, items: list[Any]) -> None:
    shuffled = [*reading.read_items(items)]
    if (generator := _real_generator(stream)) is not None:
        generator.shuffle(shuffled)
    else:
        sampling.shuffle(TracedGenerator(stream), shuffled)
    container_methods.call(capture, items.__setitem__, items, slice(None), shuffled)
