"""Says why a cache entry does not serve a call, for `explain` and to decide on a new trace."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.guards import Check, Guard, GuardEvaluator, brief, same_value
from traceonce._function.arguments.calls import MatchedCall, leaf_names
from traceonce._function.arguments.matching import Matcher, same_structure
from traceonce._function.arguments.patterns import pattern_of, show
from traceonce._function.execution.entries import CacheEntry, evaluation_for
from traceonce._function.execution.programs import ValueGuard
from traceonce._function.traces import DataPattern, Outer, Pattern


class MissStage(enum.IntEnum):
    """The tests of an entry, in the order in which a call meets them."""

    ARGUMENTS = enum.auto()
    GUARDS = enum.auto()
    """What the body read from outside."""
    VALUES = enum.auto()
    """The sizes and scalars whose values the body needed."""


class CacheMiss(NamedTuple):
    """The first test of an entry that a call fails."""

    stage: MissStage
    subject: str
    """The argument or source that differs."""
    text: str
    is_unbounded: bool = True
    """False for a difference that can take only a few forms, such as a dtype."""
    is_structural: bool = False
    """Whether an argument is another nest."""
    failed: tuple[Guard, ...] = ()


def find_miss(entry: CacheEntry, call: MatchedCall) -> CacheMiss | None:
    """Why an entry does not serve a call, or None if it does."""
    trace, matcher = entry.trace, Matcher()
    for name, was, now in zip(
        trace.structure.keys, trace.structure.children, call.structure.children, strict=True
    ):
        if not same_structure(was, now):
            text = f"{name} has the structure {now}, not {was}"
            return CacheMiss(MissStage.ARGUMENTS, name, text, is_structural=True)
    for leaf, pattern, name in zip(call.leaves, trace.patterns, call.names, strict=False):
        if not matcher.matches(leaf, pattern, name):
            return _mismatch(MissStage.ARGUMENTS, name, leaf, pattern)
    found = evaluation_for(call)
    if failed := found.failed(entry.guards):
        text = _describe_failure(failed[0], found.value(failed[0].subject or failed[0].source))
        return CacheMiss(MissStage.GUARDS, failed[0].label, text, failed=tuple(failed))
    leaves = list(call.leaves)
    for source, pattern in zip(entry.captured, trace.patterns[len(leaves) :], strict=True):
        if (value := found.value(source)) is GuardEvaluator.GONE:
            return CacheMiss(MissStage.GUARDS, source.label, f"{source.label} has gone")
        if not matcher.matches(value, pattern, source.label):
            return _mismatch(MissStage.GUARDS, source.label, value, pattern)
        leaves.append(value)
    return _value_miss(entry, leaves, matcher.sizes.values) if trace.expected else None


def was_traced_for(entry: CacheEntry, call: MatchedCall, patterns: Sequence[Pattern]) -> bool:
    """Whether an entry has just these patterns, and nothing that its body read has changed."""
    return (
        entry.trace.structure == call.structure
        and not entry.trace.expected
        and all(map(_same_pattern, entry.trace.patterns, patterns))
        and not entry.failed_guards(call)
    )


def _same_pattern(first: Pattern, second: Pattern) -> bool:
    if isinstance(first, DataPattern | Outer) or isinstance(second, DataPattern | Outer):
        return first == second or (isinstance(first, Outer) and isinstance(second, Outer))
    return same_value(first.value, second.value)


def _value_miss(entry: CacheEntry, leaves: list[Any], sizes: dict[str, int]) -> CacheMiss | None:
    trace, guard = entry.trace, ValueGuard(entry.trace)
    names = leaf_names(trace.structure) + [source.label for source in entry.captured]
    triples = zip(names, leaves, trace.patterns, strict=True)
    inputs = [*sizes.items(), *((n, x) for n, x, p in triples if isinstance(p, DataPattern))]
    used = dict(inputs[position] for position in guard.positions)
    if guard(*used.values()):
        return None
    shown = ", ".join(f"{name} is {value!r}" for name, value in used.items())
    text = f"{shown}, and {entry.needs} needs the value"
    return CacheMiss(MissStage.VALUES, ", ".join(used), text)


def _mismatch(stage: MissStage, name: str, leaf: Any, was: Pattern) -> CacheMiss:
    now, is_unbounded = pattern_of(leaf, name), True
    if isinstance(now, DataPattern) and isinstance(was, DataPattern):
        has_same_type = (now.kind, now.dtype) == (was.kind, was.dtype)
        is_unbounded = has_same_type and len(now.shape) == len(was.shape)
    return CacheMiss(stage, name, f"{name} is {show(now)}, not {show(was)}", is_unbounded)


def _describe_failure(guard: Guard, value: Any) -> str:
    label = guard.label
    if guard.check is Check.NEVER:
        return f"{label} gives something new on every call"
    if guard.check is Check.ORDER:
        return f"{label} has another layout, which decides whether a reshape is a view"
    if value is GuardEvaluator.GONE:
        return f"{label} has gone"
    if guard.subject:
        return f"{label} has appeared"
    if guard.check is Check.LACKS_ALL:
        return f"{label} changed: {label}.{min(guard.operands[0] & value.keys())} has appeared"
    if guard.source.is_attribute("__dict__"):
        return f"{label} changed"
    if guard.shown and brief(value) != guard.shown and guard.check is not Check.DISTINCT:
        return f"{label} is {brief(value)}, not {guard.shown}"
    is_data = isinstance(value, np.ndarray | list | dict | set)
    return f"{'the contents of ' * is_data}{label} changed"
