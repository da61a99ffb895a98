"""Output that happens when a function is traced: printing, logging, and logs kept in lists.

It waits in the journal, so that it is not repeated if Python has to run the function after all.
"""

from __future__ import annotations

import functools
import io
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import Capture, TraceMode, assume
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.journal import AppendedItems
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values import formatting, reading
from traceonce._frontend.python.values.constants import concretize, is_constant
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.source_info import user_frame, user_line

_LEVELS = frozenset({"debug", "info", "warning", "error", "exception", "critical", "log"})
_QUERIES = frozenset({"isEnabledFor", "getEffectiveLevel", "hasHandlers"})


def rule_for(function: Any, owner: Any) -> Callable[..., Any] | None:
    """The rule for a call that writes output, or None. A rule takes the capture first."""
    name = getattr(function, "__name__", None)
    if function is print:
        return _print
    if function is warnings.warn:
        return _warn
    if owner is not None and (owner is sys.stdout or owner is sys.stderr):
        return functools.partial(_write_stream, function)
    if isinstance(owner, logging.Logger | logging.LoggerAdapter) or (
        getattr(function, "__module__", None) == "logging"
    ):
        if name in _QUERIES:
            return functools.partial(_query, function)
        return functools.partial(_log if name in _LEVELS else _configure_logging, function)
    return None


def _refuse_in_a_region(capture: Capture) -> None:
    """Leave a region's output to Python, which writes it in every call."""
    if capture.mode is TraceMode.REGION:
        raise refusal("this writes output")


def _configure_logging(function: Any, capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    if getattr(function, "__name__", None) in ("setLevel", "disable"):
        capture.prefer_python("this sets the level of logging. Do that outside the function")
    return function(*args, **kwargs)


def _query(function: Any, capture: Capture, /, *args: Any, **kwargs: Any) -> Any:
    """A logger's answer depends on its parents and on the module, so it is asked in each call."""
    levels = [
        concretize(x, "a level") if type(x) is Tracer else x for x in (*args, *kwargs.values())
    ]
    answer, owner = function(*levels), function.__self__
    label = f"{capture.reads.label(owner)}.{function.__name__}({', '.join(map(str, levels))})"
    assume(owner, label, lambda _: function(*levels) == answer)
    return answer


def _write_stream(function: Any, capture: Capture, /, *args: Any) -> Any:
    _refuse_in_a_region(capture)
    if function.__name__ not in ("write", "flush"):
        return function(*args)
    args = tuple(map(formatting.as_str, args))
    capture.journal.output.append(functools.partial(function, *args))
    return len(args[0]) if args else None


def _print(capture: Capture, /, *values: Any, file: Any = None, **options: Any) -> None:
    _refuse_in_a_region(capture)
    buffer, stream = io.StringIO(), file or sys.stdout
    formatting.call_formatting(
        print, *reading.read_all(values), is_message=True, file=buffer, **options
    )
    if stream is sys.stdout or stream is sys.stderr:
        write = functools.partial(print, buffer.getvalue(), end="", file=stream, flush=True)
        capture.journal.output.append(write)
        return
    if capture.reads.is_outer(stream) or formatting.PLACEHOLDER.search(buffer.getvalue()):
        capture.prefer_python("this prints to a file. Return the values, and write them outside")
    stream.write(buffer.getvalue())


def _warn(
    capture: Capture, /, message: Any, category: Any = None, *args: Any, **kwargs: Any
) -> None:
    _refuse_in_a_region(capture)
    if staging_stack():
        capture.prefer_python("this warns under a traced condition. Use to.check, or return a flag")
    frame = user_frame()
    assert frame is not None
    where = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__")
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    capture.journal.output.append(
        functools.partial(
            warnings.warn_explicit,
            formatting.as_str(message),
            category or UserWarning,
            *where,
            registry,
        )
    )


def _log(function: Any, capture: Capture, /, *args: Any, **kwargs: Any) -> None:
    _refuse_in_a_region(capture)
    owner = getattr(function, "__self__", None) or logging.getLogger()
    logger, thread = getattr(owner, "logger", owner), recording()

    def hold_back(record: logging.LogRecord) -> bool:
        if active_recording() is not thread:
            return True
        if frame := user_frame():
            record.pathname, record.lineno = frame.f_code.co_filename, frame.f_lineno
            record.funcName = frame.f_code.co_name
        if record.args:
            fill = functools.partial(formatting.percent_format, str(record.msg), record.args)
            record.msg, record.args = formatting.make_text(fill, is_message=True), ()
        capture.journal.output.append(functools.partial(logger.handle, record))
        return False

    logger.filters.insert(0, hold_back)
    try:
        function(*map(formatting.as_str, reading.read_all(args)), **kwargs)
    finally:
        logger.filters.remove(hold_back)


def append(capture: Capture, target: list[Any], value: Any) -> None:
    """Append to an outer list that the body does not read."""
    journal, label = capture.journal, capture.reads.label(target)
    is_replayed = capture.mode is TraceMode.REGION or (Hint.REPLAY, label) in capture.hints
    if not is_replayed and (constant := _as_constant(capture, value)) is not UNBOUND:
        journal.logs.add(id(target))
        journal.output.append(functools.partial(target.append, constant))
    else:
        tail = journal.appends.setdefault(id(target), AppendedItems(target, [], user_line())).items
        journal.log(ObjectSlot(tail, None, label))
        lists.current(tail).append(value)
    if id(target) in journal.logs and id(target) in journal.appends:
        capture.require_hint(Hint.REPLAY, label)


def _as_constant(capture: Capture, value: Any) -> Any:
    """A value that is the same in every call, or has only sizes in it. Otherwise `UNBOUND`."""
    if type(value) is tuple:
        parts = tuple(_as_constant(capture, part) for part in value)
        return UNBOUND if any(part is UNBOUND for part in parts) else parts
    if type(value) is not Tracer:
        return (
            value if is_atom(value) and not isinstance(value, formatting.SymbolicText) else UNBOUND
        )
    if kind_of(value) is not Kind.PYTHON or is_constant(value):
        return (
            concretize(value, "")
            if kind_of(value) is not Kind.ARRAY and is_constant(value)
            else UNBOUND
        )
    record, node = recording(), node_of(value)
    given = (each for each in ancestors([node]) if isinstance(each.op, Parameter))
    if not all(each.nonnegative for each in given):
        return UNBOUND
    return record.evaluator.value(node).item() if record.evaluator.is_concrete(node) else value
