"""Derivatives outside a trace: the calls that a tape logged are traced, under a new tape.

The trace is kept. It is interpreted the first time, and compiled if the same calls come up again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from traceonce._api.derivatives.logged_program import (
    LoggedProgram,
    LogSlice,
    Operand,
    StaticOperand,
)
from traceonce._api.derivatives.tangents import tangent_nodes
from traceonce._api.derivatives.tape import Tape
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import Structure, flatten, map_leaves, unflatten
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import new_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._function.execution.taped import GraphCall
from traceonce._function.internal import internal_function
from traceonce._function.options import FunctionOptions
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import current_trace
from traceonce._ir.ops.effects.state import Tied
from traceonce._ir.ops.shaping import conform, full, zeros_like
from traceonce._state.call_log import LoggedValue, logging_to, open_call_logs
from traceonce._state.device_storage import on_host
from traceonce._state.watched_array import WatchedArray, as_logged_value

Derivative: TypeAlias = Callable[..., Any]
"""`Tape.gradient`, `Tape.jacobian` or `Tape.jvp`."""

_MAX_PROGRAMS = 64
_LARGE_BYTES = 1 << 22
"""From this many bytes of inputs, compiling pays even for one use."""


def replay(derivative: Derivative, tape: Tape, target: Any, sources: Any, *arguments: Any) -> Any:
    """What `derivative(tape, target, sources, *arguments)` would give, had the block been traced.

    The tapes around this one log the replay as a call, even if their blocks have ended.
    """
    log = tape.log
    assert log is not None
    (outputs, layout), (leaves, structure) = flatten(target), flatten(sources)
    logged_sources = [_logged_source(tape, leaf) for leaf in leaves]
    with logging_to([log]):
        targets = list(map(as_logged_value, outputs))
    needed = LogSlice(log, targets, logged_sources)
    needed.refuse_escapes()
    still_open = (each for each in open_call_logs() if each is not log or log.sees_own_replays)
    around = list(dict.fromkeys([*log.enclosing, *still_open]))

    def run(static: Container[int]) -> Any:
        program, inputs = needed.program(static)
        with logging_to(around):
            arrays = [WatchedArray(value) if around else value.array for value in inputs]
            return _replayer(derivative, program, layout, structure).run(arrays, arguments)

    try:
        return run(())
    except TraceError:  # Some functions, such as np.split, need their integer arrays as constants.
        integers = {x.serial for x in needed.inputs if np.result_type(x.array).kind in "biu"}
        if not integers:
            raise
    return run(integers)


def _logged_source(tape: Tape, leaf: BaseVariable) -> LoggedValue | BaseVariable:
    if isinstance(leaf, WatchedArray):
        return tape.when_watched(leaf) or leaf.value
    # No target depends on a new value, so a variable that is not watched is unconnected.
    return leaf if tape.watches(leaf) else LoggedValue(on_host(leaf._value))


def logged_tangents(primals: Any, tangents: Any) -> Any:
    """An accumulator's tangents for later replays: checked now, and safe from later writes."""

    def blank(leaf: Any) -> Tracer:
        array = leaf._value if isinstance(leaf, BaseVariable) else np.asarray(leaf)
        return wrap(full(array.shape, 0, array.dtype), Kind.ARRAY)

    with logging_to([]), new_recording():
        leaves, structure = flatten(primals)
        tangent_nodes(map_leaves(blank, tangents), structure, [node_of(blank(x)) for x in leaves])
    return map_leaves(lambda leaf: WatchedArray(as_logged_value(leaf)), tangents)


class _Replayer:
    """One derivative of one logged program, as a function of the program's inputs."""

    def __init__(
        self, derivative: Derivative, program: LoggedProgram, target: Structure, sources: Structure
    ) -> None:
        self._derivative, self._program, self._structures = derivative, program, (target, sources)
        self._interpreted, self._compiled = (
            internal_function(self._trace, FunctionOptions(jit_compile=flag, device=None))
            for flag in (False, True)
        )
        self._is_hot = any(isinstance(call.function, GraphCall) for call in program.calls)

    def run(self, inputs: list[Any], arguments: Sequence[Any]) -> Any:
        self._is_hot |= sum(getattr(each, "nbytes", 0) for each in inputs) >= _LARGE_BYTES
        result = (self._compiled if self._is_hot else self._interpreted)(inputs, arguments)
        self._is_hot = True
        return result

    def _trace(self, inputs: list[Any], arguments: Sequence[Any]) -> Any:
        tape = Tape()
        nests = map(unflatten, self._structures, _trace_program(self._program, inputs, tape))
        result = self._derivative(tape, *nests, *arguments)
        if Graph((), map(node_of, flatten(result)[0])).has_effect:
            raise refusal(
                "this derivative would run a to.numpy_function a second time. "
                "Take it inside to.function, or make that call apart"
            )
        return result


_replayer = functools.lru_cache(maxsize=_MAX_PROGRAMS)(_Replayer)


def _trace_program(
    program: LoggedProgram, inputs: Sequence[Any], tape: Tape
) -> tuple[list[Any], list[Tracer]]:
    """Run a program on tracers, and give its targets and its sources, which the tape watches.

    A source may have many values, as a variable does that is assigned. So the tape watches zeros in
    its place, and each of its values is tied to those.
    """
    registers, sources = list[Any](), dict[int, Tracer]()
    sources_in: dict[int, list[int]] = {}
    for number, source in enumerate(program.sources):
        for register in source.registers:
            sources_in.setdefault(register, []).append(number)

    def watched(number: int, example: Any) -> Tracer:
        if number not in sources:
            sources[number] = wrap(zeros_like(node_of(example)), kind_of(example))
            tape.watch(sources[number], "a source")
        return sources[number]

    def store(value: Any) -> None:
        for number in sources_in.get(len(registers), ()):
            tie = node_of(watched(number, value))
            node = Tied()(conform(node_of(value), tie.shape, "a variable"), tie)
            value = wrap(node, kind_of(value))
        registers.append(value)

    def load(operand: Operand) -> Any:
        return operand.leaf if isinstance(operand, StaticOperand) else registers[operand]

    for value in inputs:
        store(value)
    for call in program.calls:
        args, kwargs = unflatten(call.structure, map(load, call.operands))
        with current_trace().at_origin(call.line):
            results = flatten(call.function(*args, **kwargs))[0]
        for position in call.kept:
            store(results[position])
    examples = (load(source.example) for source in program.sources)
    return list(map(load, program.targets)), [watched(*each) for each in enumerate(examples)]
