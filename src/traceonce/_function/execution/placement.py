"""Decides where a call runs, brings its arguments there, and says where its results go."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from traceonce._frontend.tracer.nests import Structure, UnstackedList
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.execution.recipes import SideEffects
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._state.device_array import DeviceArray, DeviceScalar, wrap_storage
from traceonce._state.device_storage import CPU, DeviceStorage, Resident
from traceonce._state.transactions import as_resident

if TYPE_CHECKING:
    from traceonce._backends.gpu.runtime.values import DeviceValue

_PLACED = frozenset({DeviceArray, DeviceScalar, Resident})


def are_on_host(arguments: Iterable[Any]) -> bool:
    """Whether some arguments of a graph are all ndarrays and numbers."""
    return _PLACED.isdisjoint(map(type, arguments))


def device_for(chosen: str | None, arguments: Iterable[Any]) -> str:
    """The device that was chosen, or else that of the first device array that is not on the CPU."""
    if chosen is not None:
        return chosen
    names = (each.device for each in arguments if isinstance(each, DeviceArray))
    return next((name for name in names if name != CPU), CPU)


def operand(argument: Any, device: str) -> Any:
    """An argument of a graph, in a form that a device's executable takes."""
    if type(argument) is Resident:
        return argument.operand(device)
    return argument._storage.operand(device) if isinstance(argument, DeviceArray) else argument


class DevicePlacement:
    """What one trace's arguments and results are, as far as that decides where they lie."""

    def __init__(self, trace: FunctionTrace, effects: SideEffects | None) -> None:
        self._trace = trace
        own = trace.patterns[: len(trace.structure.paths())]
        self._own = sum(isinstance(each, DataPattern) for each in own)
        """How many of the graph's arguments are the caller's, and not captured."""
        on_host = {*_converted_leaves(trace.result_structure)}
        on_host.update(effects.converted_outputs() if effects else ())
        self._kinds = [
            None if at in on_host or kind is Kind.PYTHON else kind
            for at, kind in enumerate(trace.outputs)
            if isinstance(kind, Kind)
        ]
        """For each output that the graph computes, its kind if it may be a device array."""
        self._written = trace.written_results

    def operands(self, arguments: Sequence[Any], device: str) -> list[Any]:
        given = list(arguments)
        if device != CPU and (variables := self._trace.variables):
            given[-len(variables) :] = map(as_resident, variables, given[-len(variables) :])
        return [operand(each, device) for each in given]

    def results(
        self, made: Sequence[Any], arguments: Sequence[Any], operands: Sequence[Any]
    ) -> tuple[Any, ...]:
        """A program's results, as the fast path and the variables take them."""
        results = list(made)
        stay = any(isinstance(each, DeviceArray) for each in arguments[: self._own])
        for at, kind in enumerate(self._kinds):
            is_kept = stay and kind is not None and not made[at].dtype.hasobject
            results[at] = _as_output(made[at], kind) if is_kept else _on_host(made[at])
        for at, position in self._written.items():
            if not isinstance(arguments[position], DeviceArray):
                results[at] = _on_host(made[at])
            else:  # A scalar says that the CPU's program has changed its operand in place.
                is_in_place = made[at].shape != arguments[position].shape
                results[at] = wrap_storage(
                    DeviceStorage(operands[position] if is_in_place else made[at])
                )
        for at in range(len(made) - len(self._trace.assigned), len(made)):
            results[at] = made[at] if isinstance(made[at], np.ndarray) else Resident(made[at])
        return tuple(results)


def _on_host(result: np.ndarray[Any, Any] | DeviceValue) -> Any:
    if isinstance(result, np.ndarray):
        return result
    with result.device:
        return result.numpy()


def _as_output(result: np.ndarray[Any, Any] | DeviceValue, kind: Kind | None) -> Any:
    array = wrap_storage(DeviceStorage(result), is_scalar=kind is Kind.SCALAR)
    return {(): array} if kind is Kind.SCALAR else array  # The fast path takes `[()]` of a scalar.


def _converted_leaves(structure: Structure, first: int = 0) -> Iterator[int]:
    """The positions of the leaves that become a list or another library's object, on the host."""
    if structure.is_proxy or structure.container is UnstackedList:
        yield from range(first, first + len(structure.paths()))
        return
    for child in structure.children:
        yield from _converted_leaves(child, first)
        first += len(child.paths())
