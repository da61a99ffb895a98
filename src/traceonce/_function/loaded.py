"""A function that was loaded or unpickled, and so has traces and no source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from traceonce._errors import ArgumentError
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import active_recording
from traceonce._function.arguments.calls import Declared, FlatCall, MatchedCall, Values, declared_by
from traceonce._function.arguments.patterns import show, show_leaf
from traceonce._function.compiled import Compiled
from traceonce._function.dispatch.stub import make_stub
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.inlining import inline_trace
from traceonce._function.execution.programs import describe_device
from traceonce._function.execution.rollback import Undone
from traceonce._function.options import calling_on
from traceonce._function.traces import ExportedFunction
from traceonce._ir.graph.graph import Graph
from traceonce._state.device_storage import CPU


def restore(portable: ExportedFunction, device: str = CPU) -> LoadedFunction:
    return LoadedFunction(portable, device)


class LoadedFunction(Compiled):
    """Chooses among fixed traces by overload resolution: an exact match, or else a conversion.

    A subclass whose traces are made on demand overrides `_choices`, `_options`, `_export`, `_call`,
    `_inline`, `_graphs` and `__fingerprint__`, and keeps `_fast_paths` up to date.
    """

    __slots__ = (
        "_declared",
        "_device",
        "_entries",
        "_exported",
        "_fast_paths",
        "_name",
        "_signature",
    )

    trace_count = 0

    def __init__(self, portable: ExportedFunction, device: str = CPU) -> None:
        name, signature, traces = portable.name, portable.signature, portable.traces
        self._name: str = name
        self._exported, self._signature, self._device = portable, signature, device
        self.__name__, self.__signature__ = name, signature
        # With one trace, no exact match could come before a conversion.
        loose = frozenset(signature.parameters if len(traces) == 1 else ())
        self._entries = [
            CacheEntry(each, jit_compile=True, loose=loose, device=device) for each in traces
        ]
        self._declared = [declared_by(each) for each in traces]
        self._fast_paths = [entry.fast_path for entry in self._entries]
        self._stub = make_stub(name, signature, self._fast_paths, self._call, self._inline)

    def explain(self) -> str:
        lines = [f"{self._name} was loaded, with traces for:", *self._options()]
        return "\n".join([*lines, *describe_device(self._device, self._graphs())])

    def _graphs(self) -> list[Graph]:
        return [entry.trace.graph for entry in self._entries]

    def why_it_cannot_run(self) -> str | None:
        """None, unless it comes from a TensorFlow model and needs what is not supported."""
        return None if self._entries else "it was saved without a trace"

    def _export(self) -> ExportedFunction:
        return self._exported

    def __fingerprint__(self) -> Any:
        return self._name, str(self._signature), self._exported.traces, self._device

    def __reduce__(self) -> tuple[Any, ...]:
        # The traces come as state, since they may lead back here through a module.
        state = self._export(), vars(self), *[self._device] * (self._device != CPU)
        return object.__new__, (LoadedFunction,), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        LoadedFunction.__init__(self, state[0], *state[2:])
        vars(self).update(state[1])

    def __repr__(self) -> str:
        return f"<loaded function {self._name}{self._signature}>"

    def _call(self, values: Values, failure: Undone | None = None) -> Any:
        for entry, call in self._candidates(values):
            if (result := entry.run(call)) is not NotImplemented:
                return result
        raise self._refusal(values)

    def _inline(self, values: Values) -> Any:
        candidates = list(self._candidates(values))
        is_only = len({entry for entry, _ in candidates}) == 1
        for entry, call in candidates:
            with calling_on(self._device):
                result = inline_trace(call, entry.trace, is_last=is_only)
            if result is not NotImplemented:
                return result
        raise self._refusal(values)

    def _choices(self, values: Values) -> list[tuple[Any, Declared]]:
        """What could serve a call, each with what it asks of the arguments."""
        return list(zip(self._entries, self._declared, strict=True))

    def _candidates(self, values: Values) -> Iterator[tuple[Any, MatchedCall]]:
        """The choices that the arguments match as they are, and then those that they convert to."""
        is_traced = active_recording() is not None
        for converts in (False, True):
            for key, declared in self._choices(values):
                try:
                    yield key, MatchedCall(values, declared, converts=converts, is_traced=is_traced)
                except ArgumentError:
                    continue

    def _options(self) -> list[str]:
        """A line for each choice."""
        options = []
        for number, trace in enumerate(self._exported.traces, 1):
            shown = _show_arguments(trace.structure, map(show, trace.patterns))
            guarded = ", for certain values only" if trace.expected else ""
            options.append(f"  Option {number}: {self._name}({shown}){guarded}")
        return options

    def _refusal(self, values: Values) -> ArgumentError:
        """The error for a call that nothing serves, which says what each choice has against it."""
        flat = FlatCall(values, {})
        got = _show_arguments(flat.structure, map(show_leaf, flat.given, flat.names))
        lines = [f"no trace of the loaded function takes {self._name}({got}). It has:"]
        for option, (_, declared) in zip(self._options(), self._choices(values), strict=True):
            lines.append(option)
            try:
                MatchedCall(values, declared, is_traced=active_recording() is not None)
            except ArgumentError as error:
                lines.append(f"    {error}")
        return ArgumentError("\n".join(lines))


def _show_arguments(structure: Structure, leaves: Iterator[str]) -> str:
    pairs = zip(structure.keys, structure.children, strict=True)
    return ", ".join(f"{name}={child.show(leaves)}" for name, child in pairs)
