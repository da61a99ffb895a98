"""Defers an exception in a staged block to the runs that reach it."""

from __future__ import annotations

import ast
import sys
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from traceonce._errors import DeviceError, GraphError, Raised, TraceError, Unsupported
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.python.containers.proxies import is_container_proxy
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.python.values import formatting
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable, Inlinable, Proxy
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph import user_exceptions
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.source_info import Origin, is_users_frame, located, user_line
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.bitcast import Reinterpret
from traceonce._ir.ops.effects.messages import text_detail
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._user_code import is_ours

_MAX_DETAILS = 8


class ExceptionState:
    """What tells the program's own exceptions from failures of tracing."""

    def __init__(self) -> None:
        self.handled: list[tuple[Any, ...]] = []
        """The classes that each `try` around the running code catches."""
        self.last_raised: tuple[BaseException, Origin | None] | None = None
        """What the latest `raise` statement raised, and its line."""


exception_state = trace_local(ExceptionState)


def note_raise(error: Any) -> Any:
    """Note what a `raise` statement is about to raise."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if active_conversion():
        exception_state().last_raised = error, user_line()
    return error


def note_reraise() -> None:
    """Note what a bare `raise` is about to raise."""
    if (error := sys.exception()) is not None:
        note_raise(error)


def is_deferrable(error: Exception, *, can_fall_back: bool) -> bool:
    """Whether an exception is the program's own, as opposed to a sign that tracing has failed.

    With `can_fall_back`, only a `raise` statement is trusted, since Python could settle the rest.
    """
    current = exception_state()
    if current.last_raised and current.last_raised[0] is error:
        return True
    if can_fall_back or error is recording().evaluator.failed_guard:
        return False
    if isinstance(error, tuple(current.handled)):
        return not isinstance(error, TraceError)
    if type(error) is ValueError:
        return not is_users_frame(_frames(error)[-1].tb_frame)
    return isinstance(error, LookupError | ArithmeticError) or is_unbound(error)


def is_unbound(error: Exception) -> bool:
    """Whether it is the read of an unbound local, which Python reports as free in a block."""
    is_free = type(error) is NameError and "free variable" in str(error)
    return is_free or isinstance(error, UnboundLocalError)


def defer(error: Exception) -> None:
    """Put a check in the graph that raises this error in each run that gets here."""
    noted = exception_state().last_raised
    origin = noted[1] if noted and noted[0] is error else _origin(error)
    details: list[Node] = []
    attributes = {name: x for name, x in vars(error).items() if not name.startswith("__")}
    parts = (
        tuple(_literal(each, details) for each in error.args),
        {name: _literal(each, details) for name, each in attributes.items()},
    )
    kind = UnboundLocalError if is_unbound(error) else type(error)
    with current_trace().at_origin(origin):
        emit_effect(Require(kind, user_exceptions.PREFIX + repr(parts)), constant(False), *details)


def defer_exit() -> None:
    """Refuse the runs that call `sys.exit`, which compiled code cannot do."""
    message = "this ends the program under a traced condition. Raise an exception instead"
    emit_effect(Require(TraceError, message), constant(False))


def _literal(value: Any, details: list[Node]) -> Any:
    """A value that can be written as source, with gaps for its traced numbers."""

    def gap(number: Tracer, spec: str | None) -> str:
        node = node_of(number)
        is_plain = not node.rank and node.dtype.kind in "biufO" and node.scope.is_visible
        if not is_plain or len(details) == _MAX_DETAILS:
            return repr(number)
        if node.is_string:
            details.append(text_detail(node))
            return user_exceptions.placeholder(len(details) - 1, str, spec)
        is_float = node.dtype.kind == "f"
        details.append(
            Reinterpret(INT64)(convert(node, FLOAT64)) if is_float else convert(node, INT64)
        )
        kind = node.dtype.type if number.__class__ is np.ndarray else number.__class__
        return user_exceptions.placeholder(len(details) - 1, kind, spec)

    if type(value) is OneOf and (text := value.as_text()) is not None:
        value = text
    if isinstance(value, Tracer):
        return gap(value, None)
    if isinstance(value, str):
        formatted = formatting.placeholders().values
        return formatting.PLACEHOLDER.sub(lambda found: gap(*formatted[int(found[1])]), str(value))
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return repr(value)


def as_unsupported(error: Exception) -> Exception:
    """What to raise for an exception that ended an attempt to trace.

    A fault of our own or of a device stays as it is, so that no slow path hides it.
    """
    if isinstance(error, Unsupported | DeviceError) or _is_our_fault(error):
        return error
    text = str(error).partition("\n")[0]
    if not isinstance(error, TraceError):
        text = f"tracing this raises {type(error).__name__}: {text}"
    raised = Raised(located(text, _origin(error) or user_line()))
    raised.__cause__ = error
    return raised


def _is_our_fault(error: Exception) -> bool:
    frame = _frames(error)[-1].tb_frame
    if not is_ours(frame.f_globals.get("__name__")):
        return False
    if type(error) is NameError or (type(error) is AttributeError and _is_internal(error.obj)):
        return error.name in frame.f_code.co_names  # Or else the user's code asked for the name.
    return isinstance(error, GraphError | AssertionError)


def _is_internal(owner: Any) -> bool:
    """Whether an object is one of our modules, or an instance of a class that users never see.

    Any other may lack an attribute because the user passed the wrong thing.
    """
    kind = type(owner)
    if kind is ModuleType:
        return is_ours(owner.__name__)
    is_public = issubclass(kind, Tracer | BaseVariable | BaseModule | Proxy | Inlinable)
    return is_ours(kind.__module__) and not is_public and not is_container_proxy(owner)


def _origin(error: BaseException) -> Origin | None:
    own = [each for each in _frames(error) if is_users_frame(each.tb_frame)]
    return Origin(own[-1].tb_frame.f_code.co_filename, own[-1].tb_lineno) if own else None


def _frames(error: BaseException) -> list[TracebackType]:
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(entry)
        entry = entry.tb_next
    return frames
