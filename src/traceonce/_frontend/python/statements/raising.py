"""Exceptions that only some runs raise."""

from __future__ import annotations

import ast
import sys
from types import TracebackType
from typing import Any

import numpy as np

from traceonce._errors import GraphError, Raised, TraceError, Unsupported
from traceonce._frontend.control.stage import in_order
from traceonce._frontend.python import text
from traceonce._frontend.python.session import active_session, session
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph import spelling
from traceonce._ir.graph.failures import Origin, is_users_frame, located, user_line
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.bits import Reinterpret
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._user_code import is_ours

_MAX_DETAILS = 8


def raised(error: Any) -> Any:
    """Note what a `raise` statement is about to raise."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if current := active_session():
        current.raised = error, user_line()
    return error


def raised_again() -> None:
    """Before a bare `raise`."""
    if (error := sys.exception()) is not None:
        raised(error)


def is_deferrable(error: Exception, *, can_guess: bool) -> bool:
    """Whether an exception is the program's own, as opposed to a sign that tracing has failed.

    With `can_guess`, only a `raise` statement is trusted, since Python could settle the rest.
    """
    current = session()
    if current.raised and current.raised[0] is error:
        return True
    if can_guess or error is recording().failed_guard:
        return False
    if isinstance(error, tuple(current.handlers)):
        return not isinstance(error, TraceError)
    if type(error) is ValueError:
        return not is_users_frame(_frames(error)[-1].tb_frame)
    return isinstance(error, LookupError | ArithmeticError) or is_unbound(error)


def is_unbound(error: Exception) -> bool:
    """A block shares its function's variables, so Python reports them as free."""
    is_free = type(error) is NameError and "free variable" in str(error)
    return is_free or isinstance(error, UnboundLocalError)


def defer(error: Exception) -> None:
    """Raise it in each run that gets here."""
    noted = session().raised
    origin = noted[1] if noted and noted[0] is error else _origin(error)
    details: list[Node] = []
    attributes = {name: x for name, x in vars(error).items() if not name.startswith("__")}
    parts = (
        tuple(_literal(each, details) for each in error.args),
        {name: _literal(each, details) for name, each in attributes.items()},
    )
    kind = UnboundLocalError if is_unbound(error) else type(error)
    with current_trace().crediting(origin):
        in_order(Require(kind, spelling.OWN + repr(parts)), constant(False), *details)


def defer_exit() -> None:
    """For `sys.exit`, which compiled code cannot do."""
    message = "this ends the program under a traced condition. Raise an exception instead"
    in_order(Require(TraceError, message), constant(False))


def _literal(value: Any, details: list[Node]) -> Any:
    """A value that can be written as source, with gaps for its traced numbers."""

    def gap(number: Tracer, spec: str | None) -> str:
        node = node_of(number)
        is_plain = not node.rank and node.dtype.kind in "biuf" and node.scope.is_visible
        if not is_plain or len(details) == _MAX_DETAILS:
            return repr(number)
        is_float = node.dtype.kind == "f"
        details.append(
            Reinterpret(INT64)(convert(node, FLOAT64)) if is_float else convert(node, INT64)
        )
        kind = node.dtype.type if number.__class__ is np.ndarray else number.__class__
        return spelling.gap(len(details) - 1, kind, spec)

    if isinstance(value, Tracer):
        return gap(value, None)
    if isinstance(value, str):
        return text.MARK.sub(lambda found: gap(*session().spelled[int(found[1])]), str(value))
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return repr(value)


def as_unsupported(error: Exception) -> Exception:
    """What to raise for an exception that ended an attempt to trace.

    A fault of our own stays as it is, so that no slow path hides it.
    """
    if isinstance(error, Unsupported) or _is_our_fault(error):
        return error
    text = str(error).partition("\n")[0]
    if not isinstance(error, TraceError):
        text = f"tracing this raises {type(error).__name__}: {text}"
    raised = Raised(located(text, _origin(error) or user_line()))
    raised.__cause__ = error
    return raised


def _is_our_fault(error: Exception) -> bool:
    frame = _frames(error)[-1].tb_frame
    module = frame.f_globals.get("__name__")
    is_spelled = getattr(error, "name", None) in frame.f_code.co_names
    if not is_ours(module):
        return False
    # Elsewhere an attribute that our code asks for may be missing from the user's own object.
    is_internal = str(module).startswith(("traceonce._frontend.capture", "traceonce._function"))
    is_typo = type(error) is NameError or (type(error) is AttributeError and is_internal)
    return isinstance(error, GraphError | AssertionError) or (is_typo and is_spelled)


def _origin(error: BaseException) -> Origin | None:
    own = [each for each in _frames(error) if is_users_frame(each.tb_frame)]
    return Origin(own[-1].tb_frame.f_code.co_filename, own[-1].tb_lineno) if own else None


def _frames(error: BaseException) -> list[TracebackType]:
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(entry)
        entry = entry.tb_next
    return frames
