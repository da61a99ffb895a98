"""The part of a tape's log that some targets depend on, as a hashable straight-line program.

Data is not part of the program, so each iteration of a training loop gives an equal one.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.guards import same_value
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._state.call_log import CallLog, LoggedValue
from traceonce._state.device_storage import on_host

_MAX_COMPARED_BYTES = 1 << 18


class StaticOperand:
    """An operand that is part of the program, such as an axis, and not one of its inputs."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf
        is_array = type(leaf) is np.ndarray
        self._key = (leaf.dtype, leaf.shape, leaf.tobytes()) if is_array else leaf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticOperand) and same_value(self._key, other._key)

    def __hash__(self) -> int:
        return hash(self.leaf if type(self.leaf) is int else type(self.leaf))


Operand: TypeAlias = int | StaticOperand
"""An int is a register. The inputs fill the first registers, and the calls' results the rest."""


class ProgramCall(NamedTuple):
    """A `LoggedCall`, with operands in place of its leaves."""

    function: Callable[..., Any]
    structure: Structure
    operands: tuple[Operand, ...]
    kept: tuple[int, ...]
    """The positions of the results that go into the next registers."""
    line: Origin | None


class ProgramSource(NamedTuple):
    """Something to differentiate by."""

    example: Operand
    """A value of its type."""
    registers: tuple[int, ...]
    """Its values: one for each read of a variable, and none if no target depends on it."""


class LoggedProgram(NamedTuple):
    calls: tuple[ProgramCall, ...]
    targets: tuple[Operand, ...]
    sources: tuple[ProgramSource, ...]


class LogSlice:
    """The values that the targets were computed from since a log began.

    Each source is a `LoggedValue`, or a variable that stands for all the log's reads of it.
    """

    def __init__(
        self,
        log: CallLog,
        targets: Sequence[LoggedValue],
        sources: Sequence[LoggedValue | BaseVariable],
    ) -> None:
        self._log, self._targets, self._sources = log, targets, sources
        self._examples = [
            each if isinstance(each, LoggedValue) else LoggedValue(on_host(each._value))
            for each in sources
        ]
        self._values = self._ancestors([*targets, *self._examples])
        self.inputs = [x for x in self._values if x.call is None or x.serial < log.start]

    def program(self, static: Container[int] = ()) -> tuple[LoggedProgram, list[LoggedValue]]:
        """The program and its inputs. Those whose serials are `static` become part of it."""
        operands: dict[int, Any] = {
            x.serial: StaticOperand(x.array) for x in self.inputs if x.serial in static
        }
        inputs = _number_inputs([x for x in self.inputs if x.serial not in static], operands)
        results = [x for x in self._values if x.serial not in operands]
        calls = _number_results(results, operands, len(inputs))
        sources = tuple(
            ProgramSource(operands[example.serial], tuple(operands[x.serial] for x in values))
            for example, values in zip(self._examples, self._by_source(self._values), strict=True)
        )
        targets = tuple(operands[x.serial] for x in self._targets)
        return LoggedProgram(calls, targets, sources), inputs

    def refuse_escapes(self) -> None:
        """Raise if the targets use plain floats that could have been computed from the sources."""
        used = self._ancestors(self._targets) if self._log.escapes else ()
        floats = (x for x in used if x.is_constant and np.result_type(x.array).kind in "fc")
        last = max((x.serial for x in floats), default=-1)
        for serial, value, line in self._log.escapes:
            if serial < last and any(self._by_source(self._ancestors([value]))):
                message = (
                    "a watched value became a plain array or number here, as by float(), `math`, "
                    "np.array() or a write to a plain array, so its derivative may be lost. Use "
                    "NumPy's functions, such as np.stack, or take .numpy() if it is a constant"
                )
                raise TraceError(located(message, line or user_line()))

    def _ancestors(self, roots: Iterable[LoggedValue]) -> list[LoggedValue]:
        """The roots and the values that they were made from since the log began, oldest first."""
        pending, found, start = list(roots), dict[int, LoggedValue](), self._log.start
        while pending:
            value = pending.pop()
            if value.serial not in found:
                found[value.serial] = value
                if value.call and value.serial > start:
                    pending += [x for x in value.call.leaves if isinstance(x, LoggedValue)]
        return [found[serial] for serial in sorted(found)]

    def _by_source(self, values: Sequence[LoggedValue]) -> list[list[LoggedValue]]:
        """For each source, those of the values that are it or are reads of it."""
        reads: dict[int, list[LoggedValue]] = {}
        for value in values:
            if self._log in value.logs:
                reads.setdefault(id(value.variable), []).append(value)
        serials = {value.serial for value in values}
        return [
            [x] * (x.serial in serials) if isinstance(x, LoggedValue) else reads.get(id(x), [])
            for x in self._sources
        ]


def _number_inputs(inputs: Sequence[LoggedValue], operands: dict[int, Any]) -> list[LoggedValue]:
    """Enter each input's register in `operands` under its serial, and give the distinct inputs.

    Equal constants share a register, or nested derivatives along one direction would cost 2**order.
    """
    distinct: dict[object, tuple[int, LoggedValue]] = {}
    for value in inputs:
        key: object = value.serial
        if value.is_constant and (array := np.asarray(value.array)).nbytes <= _MAX_COMPARED_BYTES:
            key = type(value.array), array.dtype, array.shape, array.tobytes()
        operands[value.serial] = distinct.setdefault(key, (len(distinct), value))[0]
    return [value for _, value in distinct.values()]


def _number_results(
    results: Sequence[LoggedValue], operands: dict[int, Any], register: int
) -> tuple[ProgramCall, ...]:
    """Enter registers for results, from `register` on, and give the calls that make them."""
    by_call: dict[int, list[LoggedValue]] = {}
    for value in results:
        by_call.setdefault(id(value.call), []).append(value)
    calls = []
    for values in by_call.values():
        assert values[0].call is not None
        function, structure, leaves, line = values[0].call
        taken = (
            operands[x.serial] if isinstance(x, LoggedValue) else StaticOperand(x) for x in leaves
        )
        kept = tuple(value.position for value in values)
        calls.append(ProgramCall(function, structure, tuple(taken), kept, line))
        operands |= {value.serial: register + at for at, value in enumerate(values)}
        register += len(values)
    return tuple(calls)
