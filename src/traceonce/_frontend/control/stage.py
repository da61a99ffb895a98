"""One run of a body, which leaves the arrays around it as it found them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from traceonce._frontend.control.values import Pair, Value, shared_memory, values_among
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Storage, refusal, storage_of
from traceonce._ir.graph.graph import Body, ancestors, close, inline, subgraphs
from traceonce._ir.graph.leaves import as_size, from_size, results
from traceonce._ir.graph.node import Node, Scope, current_trace, require_visible, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import Nodes, Sweep, While
from traceonce._ir.ops.elementwise import Extent


class Stage:
    """What a body returned and wrote. Its nodes can be added to until it is made a `Body`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.leaves: Sequence[Any] = ()
        self.values: dict[int, Value] = {}
        """The leaves that are data or strings, by position."""
        self.shared: dict[Pair, Alias] = {}
        self.written: dict[Storage, Node] = {}
        """Each outer storage that the body changed, with its contents at the end."""

    def returns(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.values = values_among(leaves)
        for value in self.values.values():
            require_visible(value.node)
        self.shared = {
            (position, other): alias
            for (position, other), alias in shared_memory(dict(enumerate(leaves))).items()
            if isinstance(other, int) or other.scope is not self.scope
        }

    def reopened(self) -> AbstractContextManager[Scope]:
        return current_trace().nested(self.scope)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Reopen it with the outer arrays as the body left them. Nothing more may be written."""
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
def staging(*, repeats: bool = False) -> Iterator[Stage]:
    """Trace a body in a scope of its own. Its writes to outer arrays are gathered, then undone."""
    record = recording()
    with current_trace().nested() as scope, record.watching_writes(alone=True) as before:
        stage, outer = Stage(scope), record.loop
        try:
            record.loop = scope if repeats else outer
            yield stage
        finally:
            record.loop = outer
            for storage, node in before.items():
                if storage.scope is not scope and storage.scope.is_visible:
                    if storage.node is not node:
                        stage.written[storage] = storage.node
                    storage.node = node


def store(storage: Storage, node: Node) -> None:
    """Set a storage alone. A body's writes have already reached all that they alias."""
    recording().note_write(storage)
    storage.node = node


def in_order(effect: Callable[..., Node], *inputs: Node) -> list[Node]:
    """Apply an op that takes the token first and gives it first. Returns its other results."""
    token = storage_of(recording().token)
    after, *others = results(effect(token.node, *inputs))
    store(token, after)
    return others


def as_extent(node: Node) -> Size:
    return as_size(Extent()(node))
