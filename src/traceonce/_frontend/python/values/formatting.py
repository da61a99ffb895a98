"""Formats traced values. One that is not known yet leaves a placeholder in the text.

A *message* is text that is likely only to be shown, as by `print` or `raise`. Any other text may be
a key or a name, so it has to be exact.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import TraceMode, active_capture
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values import reading
from traceonce._frontend.python.values.constants import concretize, is_constant, is_known
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.node import not_for_strings

PLACEHOLDER = re.compile(r"<traced [^<>]* #(\d+)>")
_FIELD = re.compile(r"%(?:\((\w+)\))?([-+ #0]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


class SymbolicText(str):
    """Text with a placeholder in it. It may yet be raised or printed, but not looked into."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise refusal(
            "this text was made from a traced value, which is not known until the function runs. "
            "It can only be raised or printed. Compute with the number, as with np.round"
        )

    __len__ = __getitem__ = __iter__ = __contains__ = __float__ = __int__ = __hash__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    count = find = index = split = partition = startswith = endswith = isdigit = _refuse

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: str) -> SymbolicText:
        return SymbolicText(str.__add__(self, other))

    def __radd__(self, other: str) -> SymbolicText:
        return SymbolicText(str.__add__(other, self))


class Placeholders:
    """The traced values that have been formatted in one trace."""

    def __init__(self) -> None:
        self.values: list[tuple[Tracer, str]] = []
        """Each value with its format spec, at the number that its placeholder shows."""
        self.is_in_message = False
        """Whether the text that is being made is a message."""


placeholders = trace_local(Placeholders)


def make_text(make: Callable[[], Any], *, is_message: bool) -> Any:
    """Call `make`, which formats values, with traced ones allowed."""
    if active_conversion() is None:
        return make()
    current = placeholders()
    record = recording()
    outer = record.formatter, current.is_in_message
    record.formatter, current.is_in_message = _format_tracer, is_message
    try:
        made = make()
    finally:
        record.formatter, current.is_in_message = outer
    return (
        SymbolicText(made)
        if not is_message and type(made) is str and PLACEHOLDER.search(made)
        else made
    )


def make_message(make: Callable[[], Any]) -> Any:
    """Like `make_text`, for a place where text is likely, but not certain, only to be shown."""
    made, capture = make_text(make, is_message=True), active_capture()
    has_placeholder = type(made) is str and PLACEHOLDER.search(made)
    return (
        SymbolicText(made)
        if has_placeholder and capture and capture.mode is not TraceMode.GRAPH
        else made
    )


def as_str(value: Any) -> Any:
    """Turn symbolic text into a plain `str` that shows its placeholders."""
    return str.__str__(value) if type(value) is SymbolicText else value


def call_formatting(
    function: Callable[..., Any], /, *args: Any, is_message: bool, **kwargs: Any
) -> Any:
    """Call `print`, `str` or the like."""
    if function is repr and len(args) == 1 and isinstance(args[0], int | float):
        function = str if kind_of(args[0]) is Kind.PYTHON else repr
    return make_text(lambda: function(*args, **kwargs), is_message=is_message)


def _format_tracer(value: Tracer, spec: str) -> str:
    current, node = placeholders(), node_of(value)
    is_message = current.is_in_message
    # A guard on its value would cost a trace for each, for a message that may never be shown.
    may_guard = not (is_message and staging_stack()) and kind_of(value) is not Kind.ARRAY
    if is_constant(value) or (may_guard and is_known(value)):
        return format(concretize(value, "formatting"), spec)
    if not is_message and node.is_string:
        raise not_for_strings("formatting")
    if not is_message and not node.rank and node.dtype.kind in "biu":
        raise refusal(
            "this makes text from a traced integer, whose value is not known until the function "
            "runs. Put the text straight into `raise` or `print`, or use to.print"
        )
    current.values.append((wrap(node, kind_of(value)), spec))
    return f"{repr(value)[:-1]} #{len(current.values) - 1}>"


def percent_format(template: str, values: Any) -> str:
    """`template % values`, without Python's asking a traced number for its value."""
    values = reading.read_all(values)
    given = (
        values.values() if type(values) is dict else values if type(values) is tuple else [values]
    )
    if not any(isinstance(each, Tracer) for each in given):
        return template % values  # type: ignore[no-any-return]
    remaining = iter(given)

    def field(found: re.Match[str]) -> str:
        key, flags, size, kind = found.groups()
        if kind == "%":
            return "%"
        value = values[key] if key else next(remaining)
        if not isinstance(value, Tracer):
            return f"%{flags}{size}{kind}" % (value,)
        if kind in "sr":
            return format(value)
        if kind in "diu":
            value, kind = (value.__trunc__() if node_of(value).dtype.kind == "f" else value), "d"
        return format(value, "<" * ("-" in flags) + flags.replace("-", "") + size + kind)

    return _FIELD.sub(field, template)
