"""`GradientTape`: reverse mode for code that is not a function of its variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from traceonce._api.differentiable import derivative_like, floating_node, with_variables
from traceonce._api.forward import UnconnectedGradients
from traceonce._api.jacobians import as_block, by_rows
from traceonce._api.observers import Eager, Observer
from traceonce._api.reverse import optional_nodes
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.shaping import full
from traceonce._passes.autodiff.vjp import Pullback
from traceonce._state.variable import Variable


class GradientTape:
    """Gives derivatives by the values that it watches. Use it as a context manager.

    It watches the trainable variables that its block uses, unless `watch_accessed_variables` is
    false. Unless it is `persistent`, it answers once. Tapes and accumulators nest in any order.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._is_used = persistent, False
        self._observer = Observer.here(follows_trainable=watch_accessed_variables)
        if isinstance(self._observer, Eager):
            self._observer.sees_its_answers = persistent

    def __enter__(self) -> Self:
        self._observer.require_home()
        self._observer.open()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._observer.close(has_failed=error is not None)

    def watch(self, tensor: Any) -> None:
        """Follow the uses of a value, or of each in a nest, from here on."""
        self._observer.require_home()
        leaves, structure = flatten(with_variables(tensor))
        for leaf, name in zip(leaves, structure.paths("the watched value"), strict=True):
            self._observer.watch(leaf, name)

    def watched_variables(self) -> list[Variable]:
        """Those that it follows and that its block used, in the order of first use."""
        followed = filter(self._observer.follows, self._observer.holders())
        return [holder for holder in followed if isinstance(holder, Variable)]

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of all of `target`, weighted by `output_gradients`.

        A module among the sources stands for the list of its trainable variables.
        """
        return self._ask(_gradient, target, sources, unconnected_gradients, output_gradients)

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: str = UnconnectedGradients.NONE
    ) -> Any:
        """The derivative of each element of `target` by each of the sources, in that order."""
        return self._ask(_jacobian, target, sources, unconnected_gradients)

    def _ask(self, question: Any, target: Any, sources: Any, unconnected: str, *more: Any) -> Any:
        wants_zeros = UnconnectedGradients(unconnected) is UnconnectedGradients.ZERO
        if self._is_used and not self._persistent:
            message = (
                "this GradientTape has answered once. Make it with persistent=True to ask again"
            )
            raise RuntimeError(located(message, user_line()))
        self._is_used = True
        leaves, structure = flatten(target)
        if not leaves:
            raise TypeError(located(f"the target is {structure}, not an array", user_line()))
        self._observer.require_home()
        return self._observer.ask(question, target, with_variables(sources), wants_zeros, *more)


def _target_nodes(target: Any) -> list[Node]:
    leaves, structure = flatten(target)
    return list(map(floating_node, leaves, structure.paths("the target")))


def _gradient(target: Any, sources: Any, wants_zeros: bool, weights: Any) -> Any:
    targets, (leaves, structure) = _target_nodes(target), flatten(sources)
    given = (
        [None] * len(targets)
        if weights is None
        else optional_nodes(weights, flatten(target)[1], targets, "output_gradients")
    )
    seeds = [
        full(node.shape, 1, node.dtype) if weight is None else weight
        for node, weight in zip(targets, given, strict=True)
    ]
    found = Pullback(list(map(node_of, leaves)), targets)(seeds)
    gradients = [
        derivative_like(leaf, each) if each is not None or wants_zeros else None
        for leaf, each in zip(leaves, found, strict=True)
    ]
    return unflatten(structure, gradients)


def _jacobian(target: Any, sources: Any, wants_zeros: bool) -> Any:
    targets, (leaves, structure) = _target_nodes(target), flatten(sources)
    nodes = list(map(node_of, leaves))

    def row(output: Node, blocks: Sequence[Node | None]) -> Any:
        found = [
            as_block(each, output, node) if each is not None or wants_zeros else None
            for node, each in zip(nodes, blocks, strict=True)
        ]
        return unflatten(structure, found)

    return unflatten(flatten(target)[1], map(row, targets, by_rows(nodes, targets)))
