"""A value that is a Python number in some runs and an array in others.

That is `total` after `total = 0` and a loop of `total += array`, which may not run. It is held as
an array throughout, with a flag for whether it really is one. Arithmetic that would broadcast the
number anyway ignores the flag. Any other use raises while it is still a number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_view,
    node_of,
    refusal,
    storage_of,
    view_of,
    wrap,
    write,
)
from traceonce._frontend.tracer.views import View
from traceonce._ir.graph.core_ops import literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.elementwise import Require, where
from traceonce._records import record

_IS_ARRAY = Require(
    TraceError,
    "a variable is still a Python number in this run, where other runs have added an array to it. "
    "Start it as an array, such as np.zeros(shape)",
)
_SCALING = (np.add, np.subtract, np.multiply, np.negative)


@record
class _IfArray(View):
    """A view of the whole of an array. Reading it fails at run time unless `is_array`."""

    array: Tracer
    is_array: Node

    def read(self, whole: Node) -> Node:
        return _IS_ARRAY(whole, self.is_array)

    def write(self, whole: Node, part: Node) -> Node:
        return self.read(part)

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return strides


def is_maybe_array(value: Any) -> bool:
    return type(value) is Tracer and is_view(value) and type(value._view) is _IfArray


def with_flag(array: Any, is_array: Node) -> Any:
    """A maybe-array: it stands for `array` if `is_array`, and otherwise for a number."""
    return array if literal(is_array) is True else view_of(array, _IfArray(array, is_array))


def parts_of(value: Tracer) -> tuple[Tracer, Node]:
    """A maybe-array's array, without the check on reads, and its flag."""
    assert type(value._view) is _IfArray
    return value._view.array, value._view.is_array


def expect_array(value: Any) -> None:
    """Check at run time that a maybe-array is an array, for a use that may read only its shape."""
    if is_maybe_array(value):
        active = recording()
        active.writes.write(active.token, _IS_ARRAY(active.token.node, parts_of(value)[1]))


def expect_array_for_query(value: Any) -> None:
    """The same for a query of the type or the shape, which is valid for a number too."""
    if is_maybe_array(value):
        loop = recording().loop
        # Once its first iteration is peeled, the loop may know the answer.
        if loop is not None and parts_of(value)[1].scope.depth >= loop.depth:
            raise refusal(
                "this asks about a variable that is a Python number in some iterations and an "
                "array in others. Start it as an array, such as np.zeros(shape)"
            )
        expect_array(value)


def apply_operator(
    apply: Callable[..., Any], ufunc: np.ufunc, operands: Sequence[Any], *, in_place: bool
) -> Any:
    """Apply an operator to a maybe-array, or give None if the result would depend on the flag."""
    total = next(filter(is_maybe_array, operands))
    held, is_array = parts_of(total)
    array, others = node_of(held), [each for each in operands if each is not total]
    meets_array = any(node_of(x).type == array.type and not is_maybe_array(x) for x in others)
    is_scaled = ufunc in _SCALING and is_inexact(array.dtype)
    is_scaled = is_scaled and not any(node_of(each).rank for each in others)
    if ufunc.signature or not (meets_array or is_scaled):
        return None
    copy = wrap(array, Kind.ARRAY)
    given = [copy if each is total else each for each in operands]
    if in_place and operands[0] is not total:
        return apply(ufunc, *given, out=given[0]) if meets_array else None
    result = apply(ufunc, *given, **({"out": copy} if in_place else {}))
    if in_place:  # A number is rebound, so its other names keep the old value.
        write(held, where(is_array, node_of(result), array))
        aliases, own = recording().aliases, storage_of(held)
        for storage, (when, is_whole) in {own: Alias(is_array, True), **aliases.of(own)}.items():
            aliases.add(storage_of(result), storage, Alias(is_array & when, is_whole))
    return result if meets_array else with_flag(result, is_array)
