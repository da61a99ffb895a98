"""Traces the body of a branch or a loop, and leaves the arrays around it as they were."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from traceonce._frontend.control.values import AliasKey, BodyValue, find_aliases, values_among
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import Body, close
from traceonce._ir.graph.core_ops import as_size, from_size, results
from traceonce._ir.graph.graph import ancestors, subgraphs
from traceonce._ir.graph.node import Node, Scope, current_trace, require_visible, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import Nodes, Sweep, While
from traceonce._ir.ops.elementwise import Extent


class TracedBody:
    """What a body returned and wrote. Nodes can be added to it until it is closed as a `Body`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.leaves: Sequence[Any] = ()
        self.values: dict[int, BodyValue] = {}
        """The leaves that are data or strings, by position."""
        self.shared: dict[AliasKey, Alias] = {}
        """What the returned arrays may alias: each other, and outer storages."""
        self.written: dict[Storage, Node] = {}
        """Each outer storage that the body changed, with its contents at the end."""

    def returns(self, leaves: Sequence[Any]) -> None:
        """Record the body's results. Call this while its scope is open."""
        self.leaves = leaves
        self.values = values_among(leaves)
        for value in self.values.values():
            require_visible(value.node)
        self.shared = {
            (position, other): alias
            for (position, other), alias in find_aliases(dict(enumerate(leaves))).items()
            if isinstance(other, int) or other.scope is not self.scope
        }

    def reopened(self) -> AbstractContextManager[Scope]:
        """Open the body's scope again, to add nodes to it."""
        return current_trace().nested(self.scope)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Reopen the scope with the outer arrays as the body left them. Nothing may be written."""
        before = {storage: storage.node for storage in self.written}
        try:
            with self.reopened():
                for storage, node in self.written.items():
                    storage.node = node
                yield
        finally:
            for storage, node in before.items():
                storage.node = node

    def makes(self, size: Size) -> bool:
        """Whether a size is computed in the body, and so means nothing outside it."""
        return any(symbol.scope is self.scope for symbol in symbols_of([size]))

    def repeats_to_measure(self, size: Size) -> bool:
        """Whether `measure` would run one of the body's loops or effects a second time."""
        own = (node for node in ancestors(symbols_of([size])) if node.scope is self.scope)
        return any(map(_has_loop_or_effect, own))

    def measure(self, size: Size, arguments: Mapping[Node, Node], name: str) -> Node:
        """Compute a size outside the body, given a value for each of the body's parameters."""
        with self.reopened():
            body = Body(self.scope, list(arguments), [from_size(size)])
        (graph,), captured = close(body)
        if graph.has_effect:
            raise refusal(
                f"the shape of {name} comes from a callback inside a traced branch or loop. "
                "Give all its sizes in the callback's result_spec"
            )
        return inline(graph, [*captured, *arguments.values()])[0]

    def body(self, parameters: Nodes, results: Nodes) -> Body:
        return Body(self.scope, parameters, results)


def _has_loop_or_effect(node: Node) -> bool:
    inside = (each for graph in subgraphs(node.op) for each in graph.walk())
    return any(isinstance(each.op, While | Sweep) or each.op.has_effect for each in (node, *inside))


@contextmanager
def staging(*, is_loop: bool = False) -> Iterator[TracedBody]:
    """Trace a body in a scope of its own. Its writes to outer arrays are gathered, then undone."""
    record = recording()
    with current_trace().nested() as scope, record.writes.watching(alone=True) as before:
        stage, outer = TracedBody(scope), record.loop
        try:
            record.loop = scope if is_loop else outer
            yield stage
        finally:
            record.loop = outer
            for storage, node in before.items():
                if storage.scope is not scope and storage.scope.is_visible:
                    if storage.node is not node:
                        stage.written[storage] = storage.node
                    storage.node = node


def store(storage: Storage, node: Node) -> None:
    """Set a storage and not its aliases, which a body's own writes have reached already."""
    recording().writes.store(storage, node)


def emit_effect(effect: Callable[..., Node], *inputs: Node) -> list[Node]:
    """Apply an op whose first input and first result are the token. Returns its other results."""
    token = recording().token
    after, *others = results(effect(token.node, *inputs))
    store(token, after)
    return others


def as_extent(node: Node) -> Size:
    """The size that an integer node holds, which is known not to be negative."""
    return as_size(Extent()(node))
