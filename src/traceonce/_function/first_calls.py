"""Whether a trace that set a flag, or filled a blank, also serves the calls that find it set.

It does if the body tests that name only in an `if` which sets things up: one with no `else`, which
writes to no array or variable and leaves nothing behind for the rest of its function.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType

from traceonce._frontend.capture.aftermath import Surroundings
from traceonce._frontend.capture.places import MISSING, Step, fixed
from traceonce._frontend.capture.reads import UNREPEATABLE, Reads
from traceonce._frontend.capture.usage import WHOLE, usage_of
from traceonce._frontend.python.syntax.sources import source_of
from traceonce._frontend.tracer.recording import Recording
from traceonce._graph.failures import is_library_file

_EXITS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_OUTER = (ast.Global, ast.Nonlocal)


def only_for_this_call(surroundings: Surroundings, record: Recording) -> Reads:
    """A test that no later call passes, if a later call might do something else."""
    live = [slot.storage for slot in record.state.slots if slot.holder() is not None]
    if not record.set_up_writes.isdisjoint([*live, record.token._storage]):
        return {fixed(None, "a `build` that assigns"): UNREPEATABLE}
    places = {place.name: (place, old) for place, old in surroundings.filled_in(record.set_up)}
    readings = {name: _reading(name, surroundings.after.codes, record) for name in places}
    is_any_guarded = any(each.is_guarded for each in readings.values())
    for name, (place, old) in places.items():
        reading = readings[name]
        if type(old) is bool:
            is_safe = not reading.others
        else:
            is_item = place.step is Step.ITEM
            is_needed = old is MISSING and all(_needs_it(*x, is_item) for x in reading.others)
            is_safe = is_needed or is_any_guarded or not reading.others
        if reading.is_doubtful or not is_safe:
            return {fixed(None, f"code that changes {place.label}"): UNREPEATABLE}
    return {}


@dataclass
class _Reading:
    """How the user's code reads one name."""

    is_guarded: bool = False
    is_doubtful: bool = False
    """Whether it may act on the value that the name had at first."""
    others: list[tuple[ast.AST, ast.expr]] = field(default_factory=list)
    """The uses outside the tests of guards, each with its function."""


def _reading(name: str, codes: Iterable[CodeType], record: Recording) -> _Reading:
    reading = _Reading()
    for code in codes:
        usage = usage_of(code)
        # Our own layers are known to do no more than set up.
        if is_library_file(code.co_filename) or not (usage.uses.get(name) or name in usage.strings):
            continue
        if (source := source_of(code, {})) is None:
            reading.is_doubtful |= {use for use, _ in usage.uses.get(name, [WHOLE])} != {"item"}
            continue
        function, written = source.tree, record.lines_that_wrote(code.co_filename)
        tests = list(_tests_of(name, function))
        guards = [x for x in tests if isinstance(x, ast.If) and _sets_up(x, function, written)]
        tested = {part for guard in guards for part in ast.walk(guard.test)}
        others = [each for each in _mentions(name, function) if each not in tested]
        setters: list[ast.If | ast.expr] = [*guards, *_mentions(name, function, ast.Store)]
        first = min((x.lineno for x in setters), default=0)
        reading.is_doubtful |= len(guards) < len(tests) or any(x.lineno < first for x in others)
        reading.is_guarded |= bool(guards)
        reading.others += [(function, each) for each in others]
    return reading


def _needs_it(function: ast.AST, use: ast.expr, is_item: bool) -> bool:
    """Whether a use cannot have seen that an attribute or an item was missing."""
    if not is_item:
        return not isinstance(use, ast.Constant)
    parent = next(node for node in ast.walk(function) if use in ast.iter_child_nodes(node))
    return isinstance(parent, ast.Subscript) or getattr(parent, "attr", "") == "setdefault"


def _mentions(name: str, tree: ast.AST, context: type[ast.AST] = ast.Load) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(found, how) | ast.Attribute(_, found, how):
                if found == name and isinstance(how, context):
                    yield node
            case ast.Constant(str(found)) if found == name and context is ast.Load:
                yield node


def _tests_of(name: str, function: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(function):
        match node:
            case ast.If(test) | ast.IfExp(test) | ast.While(test) if any(_mentions(name, test)):
                yield node
            case ast.Try(body) if any(any(_mentions(name, each)) for each in body):
                yield node


def _sets_up(guard: ast.If, function: ast.AST, written: set[int]) -> bool:
    inside = list(ast.walk(guard))
    if guard.orelse or any(isinstance(node, _EXITS) for node in inside):
        return False
    if not written.isdisjoint(range(guard.lineno, (guard.end_lineno or guard.lineno) + 1)):
        return False
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local -= {x for node in ast.walk(function) if isinstance(node, _OUTER) for x in node.names}
    used_outside = {node.id for node in set(names).difference(inside)}
    return (local & used_outside).isdisjoint(map(_changed_by, inside))


def _changed_by(node: ast.AST) -> str | None:
    """The name that is assigned, or whose object may be changed in place."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        node = node.value.func
    elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
