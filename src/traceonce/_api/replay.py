"""Derivatives outside `function`: the history of some results is traced, and then differentiated.

A history that comes up again, as in each round of a training loop, finds its trace and is compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.guards import same_value
from traceonce._frontend.tracer.nests import Structure, flatten, unflatten
from traceonce._frontend.tracer.tracer import kind_of, node_of, refusal, wrap
from traceonce._function.following import GraphCall
from traceonce._function.function import Function
from traceonce._function.options import Options
from traceonce._ir.graph.failures import Origin, located, user_line
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import current_trace
from traceonce._ir.ops.effects.state import Tied
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.shaping import conform, zeros_like
from traceonce._state import history
from traceonce._state.history import Span, Value
from traceonce._state.watched import Watched, as_data_value

Question: TypeAlias = Callable[..., Any]
"""Takes a nest of traced targets, a nest of traced sources, and then arguments of its own."""

_MAX_PROGRAMS = 64
_COMPARED = 1 << 18
_LARGE = 1 << 22
"""From this many bytes of inputs, compiling pays even for one use."""


class _Fixed:
    """A leaf that is part of a program, and not an input of it."""

    def __init__(self, leaf: Any) -> None:
        self.leaf = leaf
        is_array = type(leaf) is np.ndarray
        self._key = (leaf.dtype, leaf.shape, leaf.tobytes()) if is_array else leaf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and same_value(self._key, other._key)

    def __hash__(self) -> int:
        return hash(self.leaf if type(self.leaf) is int else type(self.leaf))


class _Call(NamedTuple):
    function: Callable[..., Any]
    structure: Structure
    operands: tuple[int | _Fixed, ...]
    """An int is the number of an earlier value."""
    kept: tuple[int, ...]
    """The positions of the results that become the next values."""
    line: Origin | None


class _Program(NamedTuple):
    """The inputs are its first values. Equal programs give equal answers."""

    calls: tuple[_Call, ...]
    targets: tuple[int | _Fixed, ...]
    sources: tuple[tuple[int | _Fixed, tuple[int, ...]], ...]
    """For each, a value of its type, and all the values that stand for it."""
    structures: tuple[Structure, Structure]
    question: Question


class _Replay:
    def __init__(self, program: _Program) -> None:
        self._program = program
        self._interpreted, self._compiled = (
            Function._internal(self._answer, Options(jit_compile=flag)) for flag in (False, True)
        )
        self._is_hot = any(isinstance(call.function, GraphCall) for call in program.calls)

    def run(self, inputs: list[Any], arguments: Sequence[Any]) -> Any:
        self._is_hot |= sum(getattr(each, "nbytes", 0) for each in inputs) >= _LARGE
        answer = (self._compiled if self._is_hot else self._interpreted)(inputs, arguments)
        self._is_hot = True
        return answer

    def _answer(self, inputs: list[Any], arguments: Sequence[Any]) -> Any:
        program, values, anchors = self._program, list[Any](), dict[int, Any]()
        owners: dict[int, list[int]] = {}
        for source, (_, members) in enumerate(program.sources):
            for member in members:
                owners.setdefault(member, []).append(source)

        def anchor(source: int, like: Any) -> Any:
            if source not in anchors:
                anchors[source] = wrap(Fresh()(zeros_like(node_of(like))), kind_of(like))
            return anchors[source]

        def add(value: Any) -> None:
            for source in owners.get(len(values), ()):
                tie = node_of(anchor(source, value))
                node = Tied()(conform(node_of(value), tie.shape, "a variable"), tie)
                value = wrap(node, kind_of(value))
            values.append(value)

        def look_up(operand: int | _Fixed) -> Any:
            return operand.leaf if isinstance(operand, _Fixed) else values[operand]

        for value in inputs:
            add(value)
        for call in program.calls:
            args, kwargs = unflatten(call.structure, map(look_up, call.operands))
            with current_trace().crediting(call.line):
                results = flatten(call.function(*args, **kwargs))[0]
            for position in call.kept:
                add(results[position])
        sources = [anchor(at, look_up(like)) for at, (like, _) in enumerate(program.sources)]
        nests = map(unflatten, program.structures, (map(look_up, program.targets), sources))
        answer = program.question(*nests, *arguments)
        if Graph((), map(node_of, flatten(answer)[0])).has_effect:
            raise refusal(
                "this derivative would run a to.numpy_function a second time. "
                "Take it inside to.function, or make that call apart"
            )
        return answer


_replay_for = functools.lru_cache(maxsize=_MAX_PROGRAMS)(_Replay)


def ask(
    question: Question,
    span: Span,
    target: Any,
    sources: tuple[Sequence[Any], Structure],
    arguments: Sequence[Any],
    *,
    sees_itself: bool = False,
) -> Any:
    """Answer from what `span` saw. Each source is a `Value`, or a variable for all reads of it.

    The spans around it see the answer being made, even if they have ended.
    """
    leaves, structure = flatten(target)
    with history.only([span]):
        targets = list(map(as_data_value, leaves))
    likes = [each if isinstance(each, Value) else Value(each._value) for each in sources[0]]
    values = _ancestors([*targets, *likes], span.start)
    members = _members(sources[0], values, span)
    _refuse_escapes(span, sources[0], targets)
    inputs = [value for value in values if _is_input(value, span.start)]
    around = [*span.enclosing, *(s for s in history.open_spans() if s is not span or sees_itself)]

    def attempt(fixed: set[int]) -> Any:
        given = [value for value in inputs if value.serial not in fixed]
        numbers: dict[int, Any] = {v.serial: _Fixed(v.array) for v in inputs if v.serial in fixed}
        given = _number_inputs(given, numbers)
        calls = _calls([v for v in values if v.serial not in numbers], numbers, len(given))
        program = _Program(
            calls,
            tuple(numbers[value.serial] for value in targets),
            tuple(
                (numbers[like.serial], tuple(numbers[value.serial] for value in own))
                for like, own in zip(likes, members, strict=True)
            ),
            (structure, sources[1]),
            question,
        )
        with history.only(list(dict.fromkeys(around))):
            arrays = [Watched(value) if around else value.array for value in given]
            return _replay_for(program).run(arrays, arguments)

    try:
        return attempt(set())
    except TraceError:  # Some functions need their integer arrays as constants.
        if not (integers := {v.serial for v in inputs if _kind(v) in "biu"}):
            raise
    return attempt(integers)


def _kind(value: Value) -> str:
    return np.result_type(value.array).kind


def _is_input(value: Value, start: int) -> bool:
    return value.step is None or value.serial < start


def _ancestors(roots: Iterable[Value], start: int) -> list[Value]:
    """The roots and what they were made from since `start`, oldest first."""
    pending, found = list(roots), dict[int, Value]()
    while pending:
        value = pending.pop()
        if value.serial not in found:
            found[value.serial] = value
            if value.step and value.serial > start:
                pending += [leaf for leaf in value.step.leaves if isinstance(leaf, Value)]
    return [found[serial] for serial in sorted(found)]


def _members(sources: Sequence[Any], values: Sequence[Value], span: Span) -> list[list[Value]]:
    """For each source, those among the values that stand for it."""
    reads: dict[int, list[Value]] = {}
    for value in values:
        if span in value.spans:
            reads.setdefault(id(value.variable), []).append(value)
    serials = {value.serial for value in values}
    return [
        [each] * (each.serial in serials) if isinstance(each, Value) else reads.get(id(each), [])
        for each in sources
    ]


def _number_inputs(inputs: Sequence[Value], numbers: dict[int, Any]) -> list[Value]:
    """The distinct inputs. Equal constants are one, or a repeated direction would cost 2**order."""
    distinct: dict[object, tuple[int, Value]] = {}
    for value in inputs:
        key: object = value.serial
        if value.is_constant and (array := np.asarray(value.array)).nbytes <= _COMPARED:
            key = type(value.array), array.dtype, array.shape, array.tobytes()
        numbers[value.serial] = distinct.setdefault(key, (len(distinct), value))[0]
    return [value for _, value in distinct.values()]


def _calls(made: Sequence[Value], numbers: dict[int, Any], count: int) -> tuple[_Call, ...]:
    """The calls that make some values, which are given the numbers from `count` on."""
    by_step: dict[int, list[Value]] = {}
    for value in made:
        by_step.setdefault(id(value.step), []).append(value)
    calls = []
    for results in by_step.values():
        assert results[0].step is not None
        function, structure, leaves, line = results[0].step
        operands = (numbers[x.serial] if isinstance(x, Value) else _Fixed(x) for x in leaves)
        kept = tuple(value.position for value in results)
        calls.append(_Call(function, structure, tuple(operands), kept, line))
        numbers |= {value.serial: count + at for at, value in enumerate(results)}
        count += len(results)
    return tuple(calls)


def _refuse_escapes(span: Span, sources: Sequence[Any], targets: Sequence[Value]) -> None:
    """Raise if the targets use plain floats that could have been computed from the sources."""
    used = _ancestors(targets, span.start) if span.escapes else ()
    last = max((v.serial for v in used if v.is_constant and _kind(v) in "fc"), default=-1)
    for serial, value, line in span.escapes:
        if serial < last and any(_members(sources, _ancestors([value], span.start), span)):
            message = (
                "a watched value became a plain array or number here, as by float(), `math`, "
                "np.array() or a write to a plain array, so its derivative may be lost. "
                "Use NumPy's functions, such as np.stack, or take .numpy() if it is a constant"
            )
            raise TraceError(located(message, line or user_line()))
