"""Runs a subgraph by calling the converter of each node. Under a trace, that records it."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.registry import CONVERTERS
from traceonce._io.tensorflow.conversion.resources import ModelState
from traceonce._io.tensorflow.conversion.values import with_shape
from traceonce._io.tensorflow.format.graphs import Operation, Output, Subgraph, schedule


class CallFrame:
    """The values in one run of a subgraph."""

    def __init__(self, model: ModelState, body: Subgraph, caller: CallFrame | None = None) -> None:
        self.model, self.body, self.caller = model, body, caller
        self.is_in_gradient: bool = caller is not None and caller.is_in_gradient
        self._given: dict[Output, Any] = {}
        self._results: dict[str, dict[str | None, list[Any]]] = {}
        """For each node that has run, its results by group. Under None are all of them."""

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(self.body.parameters):
            raise LoadError(
                f"the model is damaged: {self.body.name} takes {len(self.body.parameters)} "
                f"values, and is given {len(arguments)}"
            )
        self._given = dict(zip(self.body.parameters, map(with_shape, arguments), strict=True))
        self._run_nodes(self.body.schedule)
        return [self._value(output) for output in self.body.results]

    def call(self, body: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        return CallFrame(self.model, body, self).run(arguments)

    def call_gradient(self, body: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        frame = CallFrame(self.model, body, self)
        frame.is_in_gradient = True
        return frame.run(arguments)

    def captured(self, function: str, output: Output) -> Any:
        """A tensor of this body or of a caller's, which the body's own results may not need."""
        frame: CallFrame | None = self
        while frame and frame.body.name != function:
            frame = frame.caller
        if frame is None:
            raise LoadError(f"a custom gradient reads a tensor of {function}, which is not running")
        if frame is not self:  # What is computed here may be in a branch, so it cannot be kept.
            outer, frame = frame, CallFrame(self.model, frame.body, frame.caller)
            frame._given, frame._results = outer._given, dict(outer._results)
        if output not in frame._given:
            frame._run_nodes(schedule(frame.body.nodes, [output.node], set(frame._given)))
        return frame._value(output)

    def _run_nodes(self, nodes: list[Operation]) -> None:
        for node in nodes:
            if node.name not in self._results:
                try:
                    self._results[node.name] = self._convert(node)
                except Exception as error:
                    if not getattr(error, "__notes__", None):
                        error.add_note(f"In the {node.op} op {node.name!r} of {self.body.name}.")
                    raise

    def _convert(self, node: Operation) -> dict[str | None, list[Any]]:
        converter, keywords = CONVERTERS[node.op], {}
        context = {"frame": self, "node": node}
        for name, default in converter.attributes.items():
            if name in context or name in node.attributes:
                keywords[name] = context[name] if name in context else node.attributes[name]
            elif default is inspect.Parameter.empty:
                raise LoadError(f"the model is damaged: an op has no attribute {name!r}")
        found = converter([self._value(each) for each in node.inputs], keywords)
        groups = converter.grouped(found)
        named: dict[str | None, list[Any]] = dict(zip(converter.outputs, groups, strict=False))
        return named | {None: [value for group in groups for value in group]}

    def _value(self, output: Output) -> Any:
        if output in self._given:
            return self._given[output]
        groups = self._results[output.node]
        values = groups.get(output.group, groups[None])
        if output.position >= len(values):
            raise LoadError(f"the model is damaged: {output.node} has no result {output.position}")
        return values[output.position]
