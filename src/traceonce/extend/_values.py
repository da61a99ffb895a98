"""Telling traced values from real ones, converting them, and checking them."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.tracer.protocols import BaseVariable, Proxy
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, kind_of, node_of, refusal, wrap
from traceonce._function.arguments.leaves import accept
from traceonce._ir.graph import strings
from traceonce._ir.graph.failures import Failure
from traceonce._ir.graph.source_info import user_line
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import Require
from traceonce._numpy import values
from traceonce._numpy.composing import checked
from traceonce._state.device_array import to_host


def is_traced(value: Any) -> bool:
    """Whether a value is traced, or is a list or a tuple with a traced value inside.

    In a trace, a variable counts. `isinstance` cannot tell: it takes a traced value for a real one.
    """
    return holds_tracer(value)


def is_variable(value: Any) -> bool:
    """Whether it is a `Variable` or a watched array, which `np.asarray` would hide from a tape."""
    return isinstance(value, BaseVariable)


def as_array(value: Any) -> Any:
    """`np.asarray`, but a trace gets a traced array, and outside one a variable stays itself."""
    if active_recording():
        return values.as_array(value)
    return value if isinstance(value, BaseVariable) else np.asarray(value)


def as_strings(value: Any, name: str) -> Any:
    """An array of strings, traced or real, or a `TypeError` that calls the value `name`.

    A string or a list becomes an object array, in which bytes keep their trailing zeros.
    """
    if holds_tracer(value):
        if node_of(value).is_string:
            return values.new_array(values.as_objects(node_of(value)))
    elif strings.is_string(value) or type(value) in (list, tuple):
        try:
            return strings.as_strings(value)
        except TraceError:
            raise error(TypeError, f"{name} is ragged, or holds more than bytes and str") from None
    elif hasattr(value, "__array__") and strings.holds_strings(array := np.asarray(value)):
        return array
    found = f"of dtype {value.dtype}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise error(TypeError, f"{name} must hold strings, and is {found}")


def as_argument(value: Any, name: str) -> Any:
    """A value as a compiled function takes it: an array of another library becomes a plain one.

    What is not array-like stays as it is. `ArgumentError` calls the value `name`.
    """
    if isinstance(value, Proxy):
        return value._plain()
    return value if isinstance(value, Tracer) else to_host(accept(value, name))


def error(kind: type[Exception], message: str) -> Exception:
    """An exception to raise, with the user's line. With `TraceError`, a call falls back."""
    return refusal(message) if kind is TraceError else values.error(kind, message)


def require(value: Any, condition: Any, kind: type[Exception], message: str, *details: Any) -> Any:
    """The same array or number, which raises `kind` unless the condition holds throughout.

    As with all work, the check may be left out for elements that nothing uses. For a value of None
    it is always made, in program order.
    `details` are integers for the `{}`s of the message, taken where the condition fails.
    """
    if any(as_array(each).dtype.kind not in "biu" for each in details):
        raise error(TypeError, "the details of a requirement must be integers")
    if not active_recording():
        holds, *numbers = np.broadcast_arrays(condition, *details)
        if not holds.all():
            failing = [int(each.flat[holds.argmin()]) for each in numbers]
            raise Failure(kind, message).exception(failing, user_line())
        return value
    nodes = [values.cast(each, INT64) for each in details]
    test = condition if type(condition) is bool else node_of(condition)
    shapes = {each.shape for each in (*nodes, node_of(condition))} - {()}
    if value is not None and details and shapes <= {node_of(value).shape}:  # It fuses.
        return wrap(values.require(node_of(value), test, kind, message, *nodes), kind_of(value))
    if details:  # Only an elementwise check knows which element has failed.
        condition = values.result(values.require(node_of(condition), test, kind, message, *nodes))
    if value is not None:
        return checked(value, condition, kind, message)
    emit_effect(Require(kind, message), node_of(np.all(condition)))
    return None
