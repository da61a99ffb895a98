"""Formatting traced values. In a message, one that is not known yet leaves a mark."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import Mode, active_capture
from traceonce._frontend.python import iteration
from traceonce._frontend.python.session import active_session, is_constant, is_known, real, session
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.node import not_for_strings

MARK = re.compile(r"<traced [^<>]* #(\d+)>")
_FIELD = re.compile(r"%(?:\((\w+)\))?([-+ #0]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


class Draft(str):
    """Text with a mark in it. It may yet become a message, but must not be looked into."""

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

    def __add__(self, other: str) -> Draft:
        return Draft(str.__add__(self, other))

    def __radd__(self, other: str) -> Draft:
        return Draft(str.__add__(other, self))


def formatted(make: Callable[[], Any], *, is_message: bool) -> Any:
    """A message is for people. Other text may be a key or a name, and has to be the real thing."""
    if (current := active_session()) is None:
        return make()
    record = recording()
    outer = record.spell, current.is_in_message
    record.spell, current.is_in_message = _spell, is_message
    try:
        made = make()
    finally:
        record.spell, current.is_in_message = outer
    return Draft(made) if not is_message and type(made) is str and MARK.search(made) else made


def message(make: Callable[[], Any]) -> Any:
    """Text in a place where it is likely to be shown. Nothing says that it will only be shown."""
    made, capture = formatted(make, is_message=True), active_capture()
    has_mark = type(made) is str and MARK.search(made)
    return Draft(made) if has_mark and capture and capture.mode is not Mode.GRAPH else made


def plain(value: Any) -> Any:
    """For text that is shown with its marks."""
    return str.__str__(value) if type(value) is Draft else value


def formatting(function: Callable[..., Any], /, *args: Any, is_message: bool, **kwargs: Any) -> Any:
    """Call `print`, `str` or the like."""
    if function is repr and len(args) == 1 and isinstance(args[0], int | float):
        function = str if kind_of(args[0]) is Kind.PYTHON else repr
    return formatted(lambda: function(*args, **kwargs), is_message=is_message)


def _spell(value: Tracer, spec: str) -> str:
    current, node = session(), node_of(value)
    is_message = current.is_in_message
    # A guard on its value would cost a trace for each, for a message that may never be shown.
    may_guard = not (is_message and current.staged) and kind_of(value) is not Kind.ARRAY
    if is_constant(value) or (may_guard and is_known(value)):
        return format(real(value, "formatting"), spec)
    if not is_message and node.is_string:
        raise not_for_strings("formatting")
    if not is_message and not node.rank and node.dtype.kind in "biu":
        raise refusal(
            "this makes text from a traced integer, whose value is not known until the function "
            "runs. Put the text straight into `raise` or `print`, or use to.print"
        )
    current.spelled.append((wrap(node, kind_of(value)), spec))
    return f"{repr(value)[:-1]} #{len(current.spelled) - 1}>"


def percent(template: str, values: Any) -> str:
    """`template % values`, which would ask a traced number for its value."""
    values = iteration.read(values)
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
