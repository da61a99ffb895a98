"""Numbers whose Python type differs from run to run, such as `max(pixel, 50)`.

A graph gives each value one dtype. That is harmless until the program asks for the type, or does
arithmetic that would wrap around in a narrow integer though it might have been Python's own.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.context import TraceMode, active_capture
from traceonce._frontend.python.state.conversion import trace_local
from traceonce._frontend.tracer import maybe_array
from traceonce._frontend.tracer.tracer import PYTHON_DTYPES, Kind, Tracer, kind_of, node_of
from traceonce._ir.graph.node import Node
from traceonce._numpy.composing import checked

_WRAPS = (
    "this arithmetic wraps around in a narrow integer, and its operand may have been a Python int, "
    "as after max(). Convert that with int()"
)
_MAY_WRAP = (operator.add, operator.sub, operator.mul, operator.pow, operator.lshift, operator.neg)


unions = trace_local(dict[Node, frozenset[type[Any]]])
"""The types that each number may have in Python, where there are several."""


def types_of(value: Any, node: Node | None = None) -> frozenset[type[Any]]:
    """The types that a number has in Python, in one run or another."""
    own = frozenset([value.__class__])
    if type(value) is not Tracer or kind_of(value) is Kind.ARRAY:
        return own
    return unions().get(node_of(value) if node is None else node, own)


def note_union(value: Any, types: Iterable[frozenset[type[Any]]]) -> Any:
    """Record that a traced number may have any of these types, and return it."""
    is_number = type(value) is Tracer and kind_of(value) is not Kind.ARRAY
    if is_number and len(union := frozenset[type[Any]]().union(*types)) > 1:
        unions()[node_of(value)] = union
    return value


def ask_type(value: Any, question: Callable[[type[Any]], Any]) -> Any:
    """`question(type(value))`. It is refused unless every possible type gives one answer."""
    if (
        maybe_array.is_maybe_array(value)
        and len(set(map(question, (np.ndarray, *PYTHON_DTYPES)))) > 1
    ):
        maybe_array.expect_array_for_query(value)
    if len(set(map(question, types_of(value)))) > 1 and (capture := active_capture()):
        capture.hints.inspects_types = True
        capture.prefer_python(
            "the type of this number depends on a traced condition or position. "
            "Give it one type, as with float()"
        )
    return question(value.__class__)


def apply_operator(operation: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator to numbers, and infer the types that the result may have."""
    result, capture = operation(*operands), active_capture()
    choices = list(map(types_of, operands))
    if capture is None or type(result) is not Tracer or kind_of(result) is Kind.ARRAY:
        return result
    if all(len(each) == 1 for each in choices):
        return result
    types = frozenset(_result_type(operation, x) for x in itertools.product(*choices)) - {None}
    dtype = node_of(result).dtype
    is_narrow = dtype.kind in "iu" and dtype != np.int64
    if (
        is_narrow
        and int in types
        and operation in _MAY_WRAP
        and capture.mode is not TraceMode.GRAPH
    ):
        exact = operation(*(x.item() if isinstance(x, np.integer) else x for x in operands))
        result = checked(result, result.item() == exact, TraceError, _WRAPS)
    return note_union(result, [types])  # type: ignore[list-item]


def _result_type(operation: Callable[..., Any], types: Iterable[type[Any]]) -> type[Any] | None:
    try:
        with np.errstate(all="ignore"):
            return type(operation(*(kind(1) for kind in types)))
    except TypeError:
        return None
