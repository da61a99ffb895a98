"""Traces one of the user's functions once, as a graph that a solver may call many times."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from traceonce._api.custom_rules.root import close_over_arrays
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLAG, DType, is_inexact
from traceonce._ir.ops.effects.draws import StreamOp
from traceonce._ir.ops.elementwise import stop_gradient


@dataclasses.dataclass(frozen=True)
class Objective:
    """A graph from the `captured` values, a token and arguments, to results and a token."""

    graph: Graph
    captured: Sequence[Node]
    kinds: Sequence[Kind]

    @classmethod
    def of(
        cls,
        function: Any,
        examples: Sequence[Any],
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        count: int = 0,
    ) -> Objective:
        """`function(*examples, *args)`. With a `count`, it gives a sequence of so many results."""

        def results(*given: Any) -> Sequence[Any]:
            found = call_user(function, *given, *args, **kwargs or {})
            return [found[at] for at in range(count)] if count else [found]

        return cls.trace(results, examples, (function, args, kwargs))

    @classmethod
    def trace(
        cls, results: Callable[..., Sequence[Any]], examples: Sequence[Any], reached: Any = ()
    ) -> Objective:
        """Trace `results` for values like the `examples`. It may call the functions `reached`."""
        token, checkpoint = recording().token, current_capture().checkpoint([reached])
        types = [FLAG, *(node_of(each).array_type for each in examples)]
        with staging() as stage:
            parameters = list(map(parameter, types))
            store(token, parameters[0])
            found = results(*map(wrap, parameters[1:], map(kind_of, examples)))
            if any(isinstance(each, Proxy) and getattr(each, "ndim", 2) > 1 for each in found):
                raise refusal("a solver's function must return dense arrays or numbers")
            nodes = [*map(node_of, found), token.node]
        stage.written.pop(token, None)
        (graph,), captured = close_over_arrays(stage.body(parameters, nodes))
        draws = any(isinstance(node.op, StreamOp) for node in graph.walk())
        if stage.written or draws or checkpoint.opaque_change() or checkpoint.changes():
            checkpoint.restore()
            raise refusal(
                "a solver's function changes something outside it, or draws random numbers. "
                "Let it only compute and return its result"
            )
        return cls(graph, captured, list(map(kind_of, found)))

    def _inlined(self, token: Node, arguments: Sequence[Any]) -> tuple[Any, Node]:
        *nodes, token = inline(self.graph, [*self.captured, token, *map(node_of, arguments)])
        return wrap(nodes[0], self.kinds[0]), token

    def __call__(self, *arguments: Any) -> Any:
        """The first result. The function raises and prints as it would in Python."""
        found, token = self._inlined(recording().token.node, arguments)
        store(recording().token, token)
        return found

    def value(self, *arguments: Any) -> Any:
        """The first result alone, for an evaluation that only a derivative needs."""
        return self._inlined(constant(True), arguments)[0]

    def part(self, position: int) -> Objective:
        """The function for one of the results."""
        graph = Graph(self.graph.parameters, [self.graph.results[at] for at in (position, -1)])
        return Objective(graph, self.captured, [self.kinds[position]])

    def frozen(self) -> Objective:
        """The same function, with no derivative by what it captures."""
        captured = [stop_gradient(x) if is_inexact(x.dtype) else x for x in self.captured]
        return dataclasses.replace(self, captured=captured)

    @property
    def dtype(self) -> DType:
        return self.graph.results[0].dtype

    @property
    def rank(self) -> int:
        return self.graph.results[0].rank

    def like_its_result(self, value: Any) -> Any:
        """A real vector or number with the first result's rank, dtype and Python type."""
        array = np.asarray(value, self.dtype)
        array = array.reshape((-1, *[1] * (self.rank - 1)) if self.rank else ())
        return {Kind.ARRAY: array, Kind.SCALAR: array[()]}.get(self.kinds[0], array.tolist())


def as_tuple(args: Any) -> tuple[Any, ...]:
    """SciPy takes anything but a tuple for a single extra argument."""
    return args if isinstance(args, tuple) else (args,)
