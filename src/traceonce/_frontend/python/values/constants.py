"""Asks whether a traced value is known while tracing, and gets its concrete value if so."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.partial_eval import DependsOn
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._numpy.values import python_int


def is_constant(value: Tracer) -> bool:
    """Whether a traced value is the same in every call, and quick to compute now."""
    return not recording().evaluator.depends_on(node_of(value))


def is_known(value: Any) -> bool:
    """Whether a value can be had while tracing, if need be under a guard."""
    return not isinstance(value, Tracer) or recording().evaluator.is_concrete(node_of(value))


def is_cheaply_known(value: Any) -> bool:
    """Whether a value is known, and no loop has to run to find it."""
    if not isinstance(value, Tracer):
        return True
    return is_known(value) and not recording().evaluator.depends_on(node_of(value)) & DependsOn.LOOP


def require_equal_shapes(
    first: Shape, second: Shape, message: str, *, can_fall_back: bool
) -> list[Node]:
    """Refuse shapes that differ, and return the conditions that only a run can test.

    With `can_fall_back`, any such condition is refused too, since Python can then take over.
    """
    open_questions = []
    for one, other in zip(first, second, strict=False):
        is_equal = one == other or python_int(one) == python_int(other)
        if not is_cheaply_known(is_equal) and not can_fall_back:
            open_questions.append(node_of(is_equal))
        elif not (is_cheaply_known(is_equal) and is_equal):
            raise refusal(message)
    return open_questions


def concretize(value: Tracer, why: str) -> Any:
    """The real array or number of a known value. `why` names what needs it, for an error."""
    node, kind = node_of(value), kind_of(value)
    found = recording().evaluator.concrete(node, why)
    if kind is Kind.PYTHON:
        return found
    array = np.asarray(found, node.dtype)
    return array if kind is Kind.ARRAY else array[()]
