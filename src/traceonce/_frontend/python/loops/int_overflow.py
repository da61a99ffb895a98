"""Finds the short loops whose Python ints would outgrow 64 bits, as a factorial's does.

Where those ints depend on no data, Python can run the loop instead, and keep them exact.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._ir.graph.core_ops import Parameter, literal
from traceonce._ir.graph.failures import OVERFLOW
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.node import Node, Scope, current_trace
from traceonce._ir.ops.control import Control
from traceonce._ir.ops.elementwise import Require

MOST_ITERATIONS = 256


class _OuterNodes:
    """The set of all nodes outside one scope."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __contains__(self, node: Any) -> bool:
        return node.scope is not self._scope


def overflows_within(
    count: int, starts: Mapping[Node, int], following: Mapping[Node, Node], results: Iterable[Node]
) -> bool:
    """Whether `count` iterations overflow, found by interpreting the scalar arithmetic alone.

    `starts` and `following` have the first and the next value of each int that is carried.
    """
    nodes = ancestors([*following.values(), *results], known=_OuterNodes(current_trace().scope))
    given = {x for node in nodes for x in node.dependencies}.union(following.values())
    constants = {node: value for node in given if (value := _literal(node)) is not None}
    carried = set(starts)
    while True:
        known, work = carried | constants.keys(), []
        for node in nodes:
            if _is_arithmetic(node) and known.issuperset(node.dependencies):
                known.add(node)
                work.append(node)
        if not (lost := {each for each in carried if following[each] not in known}):
            break
        carried -= lost
    if len(carried) < 2 and not any(map(_is_limit, work)):  # One of them counts the iterations.
        return False
    values: dict[Node, Any] = constants | {each: np.int64(starts[each]) for each in carried}
    try:
        with np.errstate(all="ignore"):
            for _ in range(count):
                for node in work:
                    values[node] = evaluate(node, values)
                values |= {each: values[following[each]] for each in carried}
    except (OverflowError, TraceError):
        return True
    except (ArithmeticError, ValueError, IndexError):  # Python would raise it too.
        pass
    return False


def _literal(node: Node) -> Any:
    is_scalar = not isinstance(node.type, tuple) and not node.rank and not node.is_string
    return node.dtype.type(value) if is_scalar and (value := literal(node)) is not None else None


def _is_arithmetic(node: Node) -> bool:
    is_plain = not isinstance(node.op, Parameter | Control) and not node.op.has_effect
    return is_plain and not any(each.rank for each in node.types)


def _is_limit(node: Node) -> bool:
    """Whether a node checks something that Python's own ints do not need."""
    return isinstance(node.op, Require) and node.op.error in (OVERFLOW.error, TraceError)
