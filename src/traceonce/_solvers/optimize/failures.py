"""SciPy's exceptions, warnings and messages, for conditions that are known only at run time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._frontend.control.stage import emit_effect, store
from traceonce._frontend.control.values import truth
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph import user_exceptions
from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64, INT64, STRING
from traceonce._ir.ops.bitcast import Reinterpret
from traceonce._ir.ops.complex_numbers import imag, real
from traceonce._ir.ops.elementwise import Require, convert, where
from traceonce._ir.ops.warning import Warn

_FIELD = re.compile(r"\{:?(\w*)\}")


def raise_if(condition: Any, kind: type[Exception], template: str, *numbers: Any) -> None:
    """Raise in the runs where the condition holds. The numbers fill the fields of the template."""
    if literal(flag := truth(condition)) is not False:
        text, details = _encoded(template, numbers)
        emit_effect(Require(kind, text), ~flag, *details)


def warn_if(condition: Any, template: str, *numbers: Any) -> None:
    """Like `raise_if`, for a `RuntimeWarning`."""
    (text, details), token = _encoded(template, numbers), recording().token
    store(token, Warn("RuntimeWarning", text)(token.node, truth(condition), *details))


def _encoded(template: str, numbers: Sequence[Any]) -> tuple[str, list[Node]]:
    details: list[Node] = []
    remaining = map(node_of, numbers)

    def gap(node: Node, spec: str) -> str:
        if node.dtype.kind == "c":
            return f"({gap(real(node), spec)}{gap(imag(node), '+' + spec)}j)"
        is_float = node.dtype.kind == "f"
        details.append(
            Reinterpret(INT64)(convert(node, FLOAT64)) if is_float else convert(node, INT64)
        )
        return user_exceptions.placeholder(len(details) - 1, float if is_float else int, spec)

    message = _FIELD.sub(lambda field: gap(next(remaining), field[1]), template)
    return user_exceptions.PREFIX + repr(((message,), {})), details


def either_text(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two strings, of which either may be traced itself."""
    texts = (constant(x, STRING) if type(x) is str else node_of(x) for x in (if_true, if_false))
    return wrap(where(truth(condition), *texts), Kind.SCALAR)


def as_python(value: Any, dtype: Any = None) -> Any:
    """A traced Python number."""
    node = node_of(value)
    return wrap(node if dtype is None else convert(node, np.dtype(dtype)), Kind.PYTHON)
