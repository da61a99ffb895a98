"""The table of generators' methods that can be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.tracer.partial_eval import DependsOn
from traceonce._frontend.tracer.recording import recording, streams
from traceonce._frontend.tracer.streams import TracedStream
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import INT64, ArrayType, DType
from traceonce._ir.ops.effects.draws import Draw
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._numpy.values import error

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[tuple[str, str], Callable[..., Any]] = {}
"""By family and method. A rule takes a `TracedGenerator`, and then the method's arguments."""


def rule(name: str, *families: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({(family, name): function for family in families})
        return function

    return register


class TracedGenerator(NamedTuple):
    """What a rule draws from, in place of the user's generator."""

    stream: TracedStream

    @property
    def family(self) -> str:
        return self.stream.family

    def draw(
        self,
        method: str,
        type: ArrayType,
        /,
        *operands: Node,
        size: Shape | None = None,
        keywords: Sequence[str] = (),
        **options: Any,
    ) -> Node:
        """Call a method of the generator: while tracing if all is known, and else as an op."""
        named = tuple(options.items())
        op = Draw(self.stream.number, self.family, method, type, size, tuple(keywords), named)
        is_known = all(map(_is_known, [*operands, *op.symbols]))
        if not is_known or (generator := streams().concrete_generator(self.stream)) is None:
            return streams().draw(self.stream, op, *operands)

        def value(node: Node) -> Any:
            return recording().evaluator.concrete(node, "a draw from a seeded generator")

        def number(size: Size) -> Size:
            return sizes.substitute(size, lambda symbol: value(from_size(sizes.of(symbol))))

        drawn = op.map_sizes(number).draw(generator, *map(value, operands))
        return constant(False if drawn is None else drawn, type.dtype)


def _is_known(node: Node) -> bool:
    return recording().evaluator.depends_on(node) in (0, DependsOn.CALL)


def check(condition: Any, kind: type[Exception], message: str) -> None:
    """Raise ahead of the next draw, unless the condition holds throughout."""
    holds = np.all(condition)
    if isinstance(holds, Tracer):
        emit_effect(Require(kind, message), node_of(holds))
    elif not holds:
        raise error(kind, message)


def operand(value: Any, dtype: DType) -> Node:
    """A parameter of a draw as a node of this dtype. An unsafe cast is refused."""
    node = node_of(value)
    if node.dtype.kind not in "biuf" or not np.can_cast(node.dtype, dtype):
        raise refusal(f"a draw with a parameter of dtype {node.dtype} cannot be traced")
    return convert(node, dtype)


def scalar(value: Any, dtype: DType = INT64) -> Node:
    """Like `operand`, for a parameter that must have no axes."""
    if (node := operand(value, dtype)).rank:
        raise refusal("a draw cannot be traced with an array for this parameter")
    return node
