"""Calls of SciPy's own ufuncs on nodes, and the forward rules that are made of such calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import Bundle, constant, results
from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.graph.types import FLOAT64, INT64, DType
from traceonce._ir.ops.elementwise import add_tangents, convert
from traceonce._ir.ops.scipy_ufuncs import JVP_RULES, SciPyUfunc, find_ufunc
from traceonce._ir.ops.shaping import broadcast

Partial = Callable[..., Any]
"""A partial derivative of each result, as a function of the inputs and then the results."""

_INT32 = np.dtype(np.int32)


def widened(node: Node) -> Node:
    """Floats in double precision, and integers in 64 bits."""
    is_integer = node.dtype.kind in "iu"
    return convert(node, INT64 if is_integer else np.promote_types(node.dtype, FLOAT64))


def call(name: str, *operands: Node | float) -> Node:
    """A ufunc of double-precision nodes and numbers. It is a tuple if the ufunc has several."""
    ufunc = find_ufunc(name)
    if ufunc is None:
        raise NoRule(f"this version of SciPy has no ufunc {name}")
    nodes = [each if isinstance(each, Node) else constant(each) for each in operands]
    # A loop takes its integers as C's `long`, which has 32 bits on Windows.
    given = [_INT32 if each.dtype.kind == "i" else each.dtype for each in nodes]
    loop: tuple[DType, ...] = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    op = SciPyUfunc(name, tuple(np.dtype(each.name) for each in loop))
    return op.applied(*map(convert, nodes, op.dtypes))


def refuse_others(name: str, tangents: Sequence[Tangent], known: Sequence[bool]) -> None:
    """Raise NoRule if an input has a tangent, and the derivative by it is not `known`."""
    for position, (tangent, is_known) in enumerate(zip(tangents, known, strict=True)):
        if tangent is not None and not is_known:
            raise NoRule(
                f"scipy.special.{name} has no derivative by its argument "
                f"{position + 1}. Pass that through to.stop_gradient, or write a to.custom_jvp"
            )


def differentiate(name: str, *partials: Partial | None) -> None:
    """Give a ufunc a partial derivative for each input, or None where there is no rule.

    They are computed in double precision, since many of them cancel.
    """

    def rule(node: Node, tangents: Sequence[Tangent]) -> Tangent:
        refuse_others(name, tangents, [each is not None for each in partials])
        inputs = [widened(each) for each in node.inputs]
        values = results(call(name, *inputs))
        terms: list[list[Node]] = [[] for _ in values]
        for partial, tangent in zip(partials, tangents, strict=True):
            if partial is not None and tangent is not None:
                found = partial(*inputs, *values)
                for own, each in zip(terms, found if values[1:] else [found], strict=True):
                    own.append(convert(tangent, each.dtype) * each)
        totals = []
        for own, type in zip(terms, node.types, strict=True):
            total = add_tangents(convert(each, type.dtype) for each in own)
            assert total is not None
            totals.append(broadcast(total, type.shape))
        return Bundle()(*totals) if totals[1:] else totals[0]

    JVP_RULES[name] = rule
