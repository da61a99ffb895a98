"""The checks that a node makes when the program runs, each as an explicit flag."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from traceonce._errors import TraceError
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import SizeValue, constant, from_size
from traceonce._ir.graph.failures import OVERFLOW, ZERO_DIVISION, Failure
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.ops.elementwise import Require, not_equal
from traceonce._ir.ops.indexing import Indexed, Nonzero
from traceonce._ir.ops.reductions import reduce


class RuntimeCheck(NamedTuple):
    """A node raises `failure` unless `passes`. `details` are the numbers in its message."""

    failure: Failure
    passes: Node
    details: Sequence[Node] = ()

    def exception(self, origin: Origin | None) -> Exception:
        record = recording()
        shown = [
            record.evaluator.value(each)
            if record.evaluator.is_concrete(each) and not each.rank
            else "?"
            for each in self.details
        ]
        return self.failure.exception(shown, origin)


def checks_in(node: Node, kinds: tuple[Any, ...]) -> Iterator[RuntimeCheck]:
    """A node's checks that raise one of `kinds`, in the order in which they are made."""

    def is_wanted(failure: Failure) -> bool:
        # These two come from tracing. The program itself would not have failed.
        is_own = failure != OVERFLOW and failure.error is not TraceError
        return is_own and issubclass(failure.error, kinds)

    for alternatives, failure, details in node.requirements:
        if is_wanted(failure):
            ways = (_all(from_size(size) >= 0 for size in each) for each in alternatives)
            yield RuntimeCheck(
                failure, functools.reduce(operator.or_, ways), [*map(from_size, details)]
            )
    op = node.op
    if isinstance(op, SizeValue) and is_wanted(ZERO_DIVISION):
        for factor in sizes.factors(op.size):
            if isinstance(factor, sizes.Call) and factor.name == "floordiv":
                yield RuntimeCheck(ZERO_DIVISION, not_equal(from_size(factor.arguments[1]), 0))
    if op.failure is None or not is_wanted(op.failure) or isinstance(op, Nonzero):
        return
    if isinstance(op, Require):
        yield RuntimeCheck(op.failure, _all([node.inputs[1]]), node.inputs[2:])
    elif isinstance(op, Indexed):
        for axis, index in zip(op.axes, node.inputs[-len(op.axes) :], strict=True):
            size = from_size(node.inputs[0].shape[axis])
            yield RuntimeCheck(op.failure, _all([(index >= -size) & (index < size)]), [index, size])
    else:
        raise refusal(
            f"this can raise {op.failure.error.__name__} when the function runs, which the "
            "`except` around it could not catch. Move it out of the `try`"
        )


def _all(flags: Iterable[Node]) -> Node:
    wholes = [reduce(flag, "multiply", range(flag.rank)) if flag.rank else flag for flag in flags]
    return functools.reduce(operator.and_, wholes) if wholes else constant(True)
