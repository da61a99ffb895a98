"""A special function is one op with exact derivatives, until lowering replaces it by a formula.

So a derivative never meets the seams of an approximation, and a saved file does not fix one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import from_size, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, Tangent, new_trace
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.control import Nodes, map_rows
from traceonce._ir.ops.elementwise import (
    Partial,
    Pointwise,
    add_tangents,
    as_nodes,
    common_shape,
    convert,
    minimum,
)
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import Iota, broadcast, full, or_zeros, reshape, slice_axis
from traceonce._passes.autodiff.jvp import jvp
from traceonce._passes.rewriting import applying
from traceonce._records import record

Formula = Callable[..., Node]

_BLOCK = 128
"""How many elements go through a formula's loops together, each waiting for the slowest."""


class SpecialDefinition(NamedTuple):
    """How to compute and differentiate one special function."""

    formula: Formula
    partials: tuple[Partial | None, ...]
    """A partial derivative for each input. None stands for the derivative of the formula."""
    in_scipy: bool
    """Whether `scipy.special` has a ufunc of this name and meaning."""
    loops: bool
    """Whether the formula iterates, and so runs on blocks of elements."""
    widens: bool
    """Whether the formula is for float64 alone."""


DEFINITIONS: dict[str, SpecialDefinition] = {}


@record
class Special(Pointwise):
    """A function, or its partial derivative `by` the inputs at these positions in turn."""

    kind = "special"
    cost = 40
    function: str
    by: tuple[int, ...] = ()

    def __call__(self, *operands: Node | float) -> Node:
        return super().__call__(*as_nodes(operands))

    @property
    def name(self) -> str:
        return self.function + "".join(f"_d{position}" for position in self.by)

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.function in DEFINITIONS, "a known function")
        arity = len(DEFINITIONS[self.function].partials)
        self.expect(len(inputs) == arity, "another number of inputs")
        self.expect(all(0 <= position < arity for position in self.by), "inputs to derive by")
        dtype = inputs[0].dtype
        self.expect(dtype.kind == "f" and all(x.dtype == dtype for x in inputs), "one float dtype")
        return ArrayType(dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        dtype = np.result_type(arrays[0])
        if DEFINITIONS[self.function].in_scipy and not self.by:
            import scipy.special

            return getattr(scipy.special, self.function)(*arrays).astype(dtype, copy=False)
        wide = np.broadcast_arrays(*(np.asarray(each, FLOAT64) for each in arrays))
        return run(_whole_graph(self, wide[0].shape), wide)[0].astype(dtype)

    def decompose(self, *inputs: Node) -> Node:
        definition = DEFINITIONS[self.function]
        dtype, shape = inputs[0].dtype, common_shape(self, inputs)
        nodes = [convert(each, FLOAT64) if definition.widens else each for each in inputs]
        count = sizes.static_count(shape)
        if definition.loops and (count is None or count > _BLOCK):
            return convert(self._in_blocks(nodes), dtype)
        return convert(broadcast(self._expanded(nodes), shape), dtype)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        def partial(position: int) -> Node | float:
            known = None if self.by else DEFINITIONS[self.function].partials[position]
            if known is None:
                return Special(self.function, tuple(sorted((*self.by, position))))(*node.inputs)
            return known(*node.inputs, node)

        total = add_tangents(
            None if tangent is None else tangent * partial(at)
            for at, tangent in enumerate(tangents)
        )
        return None if total is None else broadcast(total, node.shape)

    def _expanded(self, inputs: Nodes) -> Node:
        """The formula, or its derivative by forward mode, in the current trace."""
        if not self.by:
            return DEFINITIONS[self.function].formula(*inputs)
        *earlier, position = self.by
        below = Special(self.function, tuple(earlier))
        types = [each.array_type for each in inputs]

        def derivative(nodes: list[Node]) -> list[Node]:
            (graph,), captured = close(trace_body(types, lambda own: [below._expanded(own)]))
            seeds: list[Tangent] = [None] * (len(captured) + len(nodes))
            seeds[len(captured) + position] = full(nodes[position].shape, 1, nodes[0].dtype)
            (value,), (tangent,) = jvp(graph, [*captured, *nodes], seeds)
            return [or_zeros(tangent, value)]

        with applying(None):  # Lowering would take the derivatives from the functions inside.
            (graph,), captured = close(trace_body(types, derivative))
        return inline(graph, [*captured, *inputs])[0]

    def _in_blocks(self, inputs: Nodes) -> Node:
        """The formula mapped over blocks, which fit the cache. The last block is padded."""
        shape = common_shape(self, inputs)
        count = sizes.product(shape)
        blocks = (count + _BLOCK - 1) // _BLOCK
        flat = [reshape(broadcast(each, shape), (count,)) if each.rank else each for each in inputs]

        def block(numbers: list[Node]) -> list[Node]:
            at = minimum(numbers[0] * _BLOCK + Iota(_BLOCK)(), from_size(count - 1))
            own = [Gather((0,))(each, at) if each.rank else each for each in flat]
            return [broadcast(self._expanded(own), (_BLOCK,))]

        (made,) = map_rows(block, [Iota(blocks)()], blocks)
        return reshape(slice_axis(reshape(made, (blocks * _BLOCK,)), 0, 0, count), shape)


@functools.lru_cache(maxsize=32)
def _whole_graph(op: Special, shape: tuple[int, ...]) -> Graph:
    with new_trace():
        inputs = [parameter(ArrayType(FLOAT64, shape)) for _ in DEFINITIONS[op.function].partials]
        return Graph(inputs, [broadcast(op._expanded(inputs), shape)])


def special(
    *partials: Partial | None, in_scipy: bool = True, loops: bool = False, widens: bool = True
) -> Callable[[Formula], Special]:
    """Make an op of a formula, under the formula's name, given its partial derivatives."""

    def define(formula: Formula) -> Special:
        DEFINITIONS[formula.__name__] = SpecialDefinition(
            formula, partials, in_scipy, loops, widens
        )
        return Special(formula.__name__)

    return define


def polynomial(x: Node, coefficients: Sequence[Node | float]) -> Node:
    """Evaluate by Horner's rule. There are at least two coefficients, lowest power first."""
    *lower, before, last = coefficients
    return functools.reduce(
        lambda total, each: total * x + each, reversed(lower), x * last + before
    )
