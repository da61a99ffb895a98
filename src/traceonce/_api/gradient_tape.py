"""`GradientTape`: reverse mode for code that is not a function of its variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from traceonce._api.differentiable import (
    derivative_like,
    floating_node,
    require_followed,
    watch_in_place,
)
from traceonce._api.forward import UnconnectedGradients
from traceonce._api.jacobians import as_block, by_rows
from traceonce._api.reverse import optional_nodes
from traceonce._errors import TraceError
from traceonce._graph.failures import located, user_line
from traceonce._graph.leaves import Parameter
from traceonce._graph.node import Node, current_trace
from traceonce._ops.shaping import full
from traceonce._tracing.nests import flatten, unflatten
from traceonce._tracing.tracer import Tracer
from traceonce._transforms.reverse import Pullback, float_ancestors


class GradientTape:
    """Gives derivatives by the values that it watches. Use it as a context manager.

    Unless it is `persistent`, it answers once. Tapes nest with each other and with accumulators.
    """

    def __init__(self, persistent: bool = False) -> None:
        self._persistent, self._is_used = persistent, False
        self._watched: dict[int, tuple[Tracer, Node]] = {}
        """By identity, each watched value and the node that it had from then on."""
        self._depth: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            for value, variable in self._watched.values():
                require_followed(value, variable)

    def watch(self, tensor: Any) -> None:
        """Follow the uses of a value, or of each in a nest, from here on."""
        leaves, structure = flatten(tensor)
        for leaf, name in zip(leaves, structure.paths("the watched value"), strict=True):
            if id(leaf) not in self._watched:
                self._watched[id(leaf)] = leaf, watch_in_place(leaf, name)
                self._depth = max(self._depth or 0, current_trace().scope.depth)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of all of `target`, weighted by `output_gradients`."""
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        targets, (leaves, structure) = self._targets(target), flatten(sources)
        weights = [None] * len(targets)
        given = (
            weights
            if output_gradients is None
            else optional_nodes(output_gradients, flatten(target)[1], targets, "output_gradients")
        )
        seeds = [
            full(node.shape, 1, node.dtype) if weight is None else weight
            for node, weight in zip(targets, given, strict=True)
        ]
        nodes, followed = self._sources(sources)
        found = dict(zip(followed, Pullback(followed, targets)(seeds), strict=True))
        gradients = [
            derivative_like(leaf, each) if each is not None or wants_zeros else None
            for leaf, each in zip(leaves, map(found.get, nodes), strict=True)
        ]
        return unflatten(structure, gradients)

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: str = UnconnectedGradients.NONE
    ) -> Any:
        """The derivative of each element of `target` by each of the sources, in that order."""
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        targets = self._targets(target)
        nodes, followed = self._sources(sources)

        def row(output: Node, blocks: Sequence[Node | None]) -> Any:
            found = dict(zip(followed, blocks, strict=True))
            leaves = [
                as_block(each, output, node) if each is not None or wants_zeros else None
                for node, each in zip(nodes, map(found.get, nodes), strict=True)
            ]
            return unflatten(flatten(sources)[1], leaves)

        return unflatten(flatten(target)[1], map(row, targets, by_rows(followed, targets)))

    def _targets(self, target: Any) -> list[Node]:
        if self._is_used and not self._persistent:
            message = (
                "this GradientTape has answered once. Make it with persistent=True to ask again"
            )
            raise RuntimeError(located(message, user_line()))
        self._is_used = True
        leaves, structure = flatten(target)
        if not leaves:
            raise TypeError(located(f"the target is {structure}, not an array", user_line()))
        targets = list(map(floating_node, leaves, structure.paths("the target")))
        for node in float_ancestors(targets, self._variables()):
            if isinstance(node.op, Parameter) and node.scope.depth > (self._depth or 0):
                raise TraceError(located(_UNFINISHED_LOOP, user_line()))
        return targets

    def _variables(self) -> list[Node]:
        return [node for _, node in self._watched.values()]

    def _sources(self, sources: Any) -> tuple[list[Node], list[Node]]:
        """The node of each source, and those among them that are or come from watched values."""
        leaves, structure = flatten(sources)
        nodes = []
        for leaf, name in zip(leaves, structure.paths("sources"), strict=True):
            if not isinstance(leaf, Tracer):
                watch_in_place(leaf, name)  # It raises, and says why.
            known = self._watched.get(id(leaf))
            nodes.append(floating_node(leaf, name) if known is None else known[1])
        followed = set(self._variables())
        for node in float_ancestors(nodes, self._variables()):
            if not followed.isdisjoint(node.inputs):
                followed.add(node)
        return nodes, [node for node in dict.fromkeys(nodes) if node in followed]


_UNFINISHED_LOOP = (
    "this derivative depends on a variable of a loop or map that began after the tape did. "
    "Ask for it after the loop, or start the tape inside the loop's body"
)
