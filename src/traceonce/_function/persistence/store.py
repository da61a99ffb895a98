"""Finds a trace on disk, or leaves one there.

An *index* is keyed by the function's code and by what it is to be traced for. It holds a few lists
of probes, since other code or other classes lead to other reads. Following one gives a fingerprint,
and that is the key of the trace itself.
"""

from __future__ import annotations

import marshal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._backends import disk_cache
from traceonce._backends.llvm.target import code_key, host
from traceonce._frontend.capture.assumptions import Assumptions
from traceonce._frontend.capture.guards import GuardEvaluator
from traceonce._frontend.capture.reachability import names_in
from traceonce._frontend.capture.sources import Source
from traceonce._function.arguments.patterns import as_argument, example_of
from traceonce._function.arguments.signatures import PythonFunction, codes_of
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.persistence.encoding import Decoder, Encoder
from traceonce._function.persistence.fingerprints import (
    MARSHAL_VERSION,
    Fingerprint,
    Unstable,
)
from traceonce._function.persistence.probes import read_probes, write_probes
from traceonce._function.requests import UNKNOWN, TraceRequest
from traceonce._function.traces import DataPattern, Outer
from traceonce._numpy import registry
from traceonce._state.device_array import to_host
from traceonce._user_code import claim

_MOST_PROBE_LISTS = 32
_ENTRY_FIELDS = ("trace", "side_effects", "reads_bytes", "needs", "device")
"""What is stored of a `CacheEntry`. The rest comes from the request and the probes."""
_written: set[str] = set()
"""The keys that this process has written. Within it, a new `Function` still traces anew."""


class StoredTrace(NamedTuple):
    entry: CacheEntry
    inputs: list[DataPattern]
    """The exact pattern of each of the entry's `captured` inputs."""
    inlined_calls: Sequence[Any]
    history: Any
    """What the driver stored beside it."""


class TraceStore:
    """The place on disk for one request. `state` is all else of the driver's that decides a trace.

    It must be made before tracing, which may change that state.
    """

    def __init__(self, function: PythonFunction, request: TraceRequest, state: Any) -> None:
        self._function, self._request, self._state = function, request, state
        claim(getattr(getattr(function.fn, "__func__", function.fn), "__module__", None))

    def load(self) -> StoredTrace | None:
        """The trace for the values that the function would read now, if there is one."""
        try:
            index = self._index(self._begin().hexdigest())
        except Exception:  # Looking at the user's objects may raise anything.
            return None
        for probes in index:
            try:
                if stored := self._load(probes):
                    return stored
            except Exception:
                continue  # A source has gone, or holds something else.
        return None

    def _load(self, listed: bytes) -> StoredTrace | None:
        fingerprint, found = self._begin(), self._evaluator()
        rows, probes, rest = marshal.loads(listed)
        decoder = Decoder(fingerprint, rows)
        if (guards := read_probes(probes, found, fingerprint, decoder)) is None:
            return None
        captured, members, needs_values = decoder.decode(rest)
        inputs = self._finish(fingerprint, listed, found, captured, members, needs_values)
        key = fingerprint.hexdigest()
        if key in _written or (payload := disk_cache.read(key)) is None:
            return None
        rows, contents, files = marshal.loads(payload)
        if files and files != tuple(fingerprint.files):
            return None
        decoder.rows += rows
        fields, inlined_calls, history = decoder.decode(contents)
        entry = CacheEntry(
            **dict(zip(_ENTRY_FIELDS, fields, strict=True)),
            jit_compile=self._function.options.jit_compile,
            mode=self._request.mode,
            guards=guards,
            captured=captured,
            examples=[x if x is UNKNOWN else example_of(x) for x in self._request.examples],
        )
        return StoredTrace(entry, inputs, inlined_calls, history)

    def save(self, entry: CacheEntry, assumptions: Assumptions, history: Any) -> str | None:
        """Keep a trace that has just been made, or else say why it cannot be kept."""
        try:
            self._save(entry, assumptions, history)
        except Unstable as cause:
            return str(cause)
        except Exception as error:  # The call itself can still be served.
            return f"storing it raises {error!r}"
        return None

    def _save(self, entry: CacheEntry, assumptions: Assumptions, history: Any) -> None:
        assumptions.note_names(set[str]().union(*map(names_in, assumptions.codes.values())))
        if assumptions.obstacle:
            raise Unstable(assumptions.obstacle)
        fingerprint, found = self._begin(), self._evaluator()
        index_key, encoder = fingerprint.hexdigest(), Encoder(fingerprint)
        probes = write_probes(entry.guards, found, fingerprint, encoder)
        trace, asked = entry.trace, self._request.patterns
        needs_values = bool(trace.expected) or trace.patterns[: len(asked)] != tuple(asked)
        rest = entry.captured, tuple(assumptions.members.values()), needs_values
        listed = _dump(encoder.rows, probes, encoder.encode(rest))
        for code in assumptions.codes.values():
            if not fingerprint.covers(code):
                raise Unstable(f"an edit to {code.co_qualname} would not be seen")
        self._finish(fingerprint, listed, found, *rest)
        first, encoder.is_sealed = len(encoder.rows), True
        fields = tuple(getattr(entry, name) for name in _ENTRY_FIELDS)
        calls = tuple(_reachable(assumptions.inlined_calls, fingerprint.position))
        contents = encoder.encode((fields, calls, history))
        files = tuple(fingerprint.files) if encoder.names_files else ()
        _written.add(key := fingerprint.hexdigest())
        disk_cache.write(key, _dump(encoder.rows[first:], contents, files))
        if listed not in (index := self._index(index_key)):
            disk_cache.write(index_key, _dump(listed, *index[: _MOST_PROBE_LISTS - 1]))

    def _begin(self) -> Fingerprint:
        """The fingerprint of the request, which is the key of the index."""
        request, function, fingerprint = self._request, self._function, Fingerprint()
        for each in (function.fn, request.structure, *request.patterns):
            fingerprint.bind(each)
        process = code_key(host()), sys.flags.optimize, np.geterr(), np.get_printoptions()
        fingerprint.add((*process, *registry.EXTENSIONS.values()))
        fingerprint.add((function.options, tuple(function.signature.parameters), self._state))
        fingerprint.add((request.structure, request.mode, request.draws, request.is_portable))
        for pattern, example in zip(request.patterns, request.examples, strict=True):
            given = pattern.label if isinstance(pattern, Outer) else pattern
            fingerprint.add((given, example is UNKNOWN))
        fingerprint.add((request.values is None, *codes_of(function.fn, *request.examples)))
        return fingerprint

    def _evaluator(self) -> GuardEvaluator:
        return GuardEvaluator(self._request.examples, (self._request.values or {}).values())

    def _finish(
        self,
        fingerprint: Fingerprint,
        listed: bytes,
        found: GuardEvaluator,
        captured: Sequence[Source],
        members: Sequence[tuple[Any, str]],
        needs_values: bool,
    ) -> list[DataPattern]:
        """Add what decides a trace besides its guards. Returns the patterns of its `captured`."""
        values = list(map(found.value, captured))
        inputs = [pattern for value in values if (pattern := as_argument(value))]
        if len(inputs) < len(values):
            raise Unstable("its captured data has gone")
        fingerprint.add((listed, *inputs))
        if needs_values:
            fingerprint.add(tuple(map(_known_while_tracing, (*self._request.examples, *values))))
        for module, name in members:
            fingerprint.add_member(module, name)
        return inputs

    @staticmethod
    def _index(key: str) -> Sequence[bytes]:
        payload = disk_cache.read(key)
        return () if payload is None else marshal.loads(payload)


def _dump(*parts: Any) -> bytes:
    return marshal.dumps(parts, MARSHAL_VERSION)


def _known_while_tracing(example: Any) -> Any:
    """What the body can learn of an input's value: the sizes of an array, or all of a number."""
    pattern = as_argument(example)
    return pattern and (pattern.shape or to_host(example))


def _reachable(calls: Sequence[Any], position: Callable[[Any], int | None]) -> Iterator[Any]:
    """The inlined calls of functions that outlive the trace."""
    for function, instance, *arguments in calls:
        if all(each is None or position(each) is not None for each in (function, instance)):
            yield function, instance, *arguments
