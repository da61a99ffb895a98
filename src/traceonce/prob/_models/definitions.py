"""The ways to write a model, each turned into a generator of named parts."""

from __future__ import annotations

import graphlib
import inspect
from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from traceonce import extend
from traceonce.extend import error
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Factor

Part = Distribution | Factor
Steps = Generator[tuple[str | None, Any], Any, None]
"""Yields each part after the name that its place gives it, if any, and is sent its value."""


class NamedValue(NamedTuple):
    """A value, and the name that it went by."""

    name: str | None
    value: Any


def steps_of(definition: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps:
    made = extend.call(definition, *args, **kwargs) if callable(definition) else definition
    if isinstance(made, dict):
        return _of_dict(made)
    if isinstance(made, list | tuple):
        return _of_list(made)
    if inspect.isgenerator(made):
        return _of_generator(made)
    message = f"a model must yield its distributions, and {definition!r} returned {made!r}"
    raise error(TypeError, message)


def _of_generator(generator: Generator[Any, Any, Any]) -> Steps:
    value = None
    try:
        while True:
            try:
                part = generator.send(value)
            except StopIteration:
                return
            try:
                value = yield None, part
            except Exception as problem:  # Raised at the `yield`, it shows the user's line.
                generator.throw(problem)
                raise
    finally:
        generator.close()


def _of_list(entries: Sequence[Any]) -> Steps:
    """A function takes earlier values by their names, or else the latest first."""
    earlier: list[NamedValue] = []
    for position, entry in enumerate(entries):
        if not isinstance(entry, Part):
            named = {name: value for name, value in earlier if name}
            wanted = _parameters(entry, named, f"entry {position} of the model")
            if len(wanted) > len(earlier):
                message = f"takes {len(wanted)} values, and only {len(earlier)} come before it"
                raise error(ValueError, f"entry {position} of the model {message}")
            if named.keys() >= set(wanted):
                entry = extend.call(entry, **{name: named[name] for name in wanted})
            else:
                latest = [value for _, value in earlier[::-1]]
                entry = extend.call(entry, *latest[: None if "*" in wanted else len(wanted)])
        value = yield None, entry
        if not isinstance(entry, Factor):
            earlier.append(NamedValue(entry.name, value))


def _of_dict(entries: Mapping[str, Any]) -> Steps:
    values: dict[str, Any] = {}
    for name, wanted in _in_order(entries).items():
        entry = entries[name]
        if not isinstance(entry, Part):
            entry = extend.call(entry, **{each: values[each] for each in wanted})
        values[name] = yield name, entry


def _in_order(entries: Mapping[str, Any]) -> dict[str, list[str]]:
    """What each entry takes, with every entry after those that it takes."""
    needs = {}
    for name, entry in entries.items():
        if not isinstance(name, str):
            raise error(TypeError, f"the keys of a model are names, and {name!r} is not a string")
        needs[name] = [] if isinstance(entry, Part) else _parameters(entry, entries, repr(name))
        if unknown := [each for each in needs[name] if each not in entries]:
            raise error(ValueError, f"{name!r} takes {unknown[0]!r}, which is not in the model")
    try:
        return {name: needs[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as cycle:
        names = " -> ".join(map(repr, cycle.args[1]))
        raise error(ValueError, f"the model's variables depend on each other: {names}") from None


def _parameters(function: Any, known: Collection[str], what: str) -> list[str]:
    """Those that need a value. One with a default gets it only if it names a variable."""
    if not callable(function):
        raise error(TypeError, f"{what} must be a distribution or a function, not {function!r}")
    return [
        "*" if each.kind is each.VAR_POSITIONAL else each.name
        for each in inspect.signature(function).parameters.values()
        if each.kind is not each.VAR_KEYWORD and (each.default is each.empty or each.name in known)
    ]
