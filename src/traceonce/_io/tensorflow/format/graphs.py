"""One form for TensorFlow's graphs and functions, decoded lazily from their messages."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from traceonce._errors import LoadError
from traceonce._io.tensorflow.format import tensors
from traceonce._io.tensorflow.format.schema import Message

GRADIENT = "_gradient_op_type"
"""The attribute by which an IdentityN names its custom gradient."""

_CALLERS = ("PartitionedCall", "If", "Case", "While")
_LISTS = ("i", "f", "b", "s", "type", "shape", "tensor", "func")


class Output(NamedTuple):
    """One result of a node. In a function, `position` counts within a named group of results."""

    node: str
    position: int = 0
    group: str | None = None

    @classmethod
    def parse(cls, text: str) -> Output:
        match text.split(":"):
            case [node]:
                return cls(node)
            case [node, position] if position.isdecimal():
                return cls(node, int(position))
            case [node, group, position] if position.isdecimal():
                return cls(node, int(position), group)
        raise LoadError(f"the model is damaged: {text!r} is not the name of a tensor")


class Operation(NamedTuple):
    """A node of a TensorFlow graph."""

    name: str
    op: str
    inputs: tuple[Output, ...]
    after: tuple[str, ...]
    """Its control dependencies: the nodes that must run first."""
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A function, or a part of a graph that is run as one."""

    name: str
    nodes: Mapping[str, Operation]
    parameters: Sequence[Output]
    results: Sequence[Output]
    effects: Sequence[str] = ()
    """Nodes that run although no result needs them."""

    @functools.cached_property
    def schedule(self) -> list[Operation]:
        given = set(self.parameters)
        wanted = [each.node for each in self.results if each not in given]
        return schedule(self.nodes, [*wanted, *self.effects], given)

    @functools.cached_property
    def unchanged(self) -> set[int]:
        """The positions at which the result is the parameter itself."""
        copies = {node.name: node.inputs[0] for node in self.schedule if node.op == "Identity"}

        def origin(output: Output) -> Output:
            while output.node in copies:
                output = copies[output.node]
            return output

        pairs = enumerate(zip(self.parameters, self.results, strict=False))
        return {position for position, (given, result) in pairs if origin(result) == given}


def schedule(
    nodes: Mapping[str, Operation], wanted: Iterable[str], given: set[Output]
) -> list[Operation]:
    """The wanted nodes and all that they need, each after its inputs."""
    fed = {output.node for output in given}

    def needs(name: str) -> list[str]:
        if name not in nodes:
            raise LoadError(f"the model is damaged: it has no node {name!r}")
        data = [each.node for each in nodes[name].inputs if each not in given]
        return data + [each for each in nodes[name].after if each not in fed]

    return [nodes[name] for name in in_dependency_order(wanted, needs, "nodes")]


def in_dependency_order(
    roots: Iterable[str], needs: Callable[[str], list[str]], kind: str
) -> list[str]:
    edges: dict[str, list[str]] = {}
    pending = list(roots)[::-1]
    while pending:
        if (name := pending.pop()) not in edges:
            edges[name] = needs(name)
            pending += edges[name]
    try:
        return list(graphlib.TopologicalSorter(edges).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise LoadError(f"its {kind} form a cycle, which is not supported: {cycle}") from None


class OpAttributes(Mapping[str, Any]):
    """A node's attributes as Python values, each decoded when it is first read."""

    def __init__(self, messages: Mapping[str, Message], library: FunctionLibrary) -> None:
        self._messages, self._library = messages, library
        self._decoded: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._messages)

    def __len__(self) -> int:
        return len(self._messages)

    def __contains__(self, name: object) -> bool:
        return name in self._messages

    def __getitem__(self, name: str) -> Any:
        if name not in self._decoded:
            if name not in self._messages:  # Reading a missing key would add it.
                raise KeyError(name)
            message = self._messages[name]
            kind = message.WhichOneof("kind") or "list"
            self._decoded[name] = self._decode(kind, getattr(message, kind))
        return self._decoded[name]

    def _decode(self, kind: str, value: Any) -> Any:
        match kind:
            case "list":
                return tuple(self._decode(k, each) for k in _LISTS for each in getattr(value, k))
            case "s":
                return value.decode(errors="surrogateescape")
            case "type":
                return tensors.dtype_of(value)
            case "shape":
                return tensors.shape_of(value)
            case "tensor":
                return tensors.array_of(value)
            case "func":
                return self._library[value.name]
        return value

    def foreign_dtypes(self) -> list[str]:
        """The names of the dtypes among the attributes that NumPy lacks."""
        numbers = (message.type for message in self._messages.values())
        return [tensors.dtype_name(each) for each in numbers if each and tensors.is_foreign(each)]


class FunctionLibrary:
    """The functions of a graph, by name. Functions that call each other are refused."""

    def __init__(self, message: Message) -> None:
        self._messages = {each.signature.name: each for each in message.function}
        self._bodies: dict[str, Subgraph] = {}
        self.gradients: dict[str, str] = {
            each.registered_op_type: each.gradient_func for each in message.registered_gradients
        }
        """The function for each value of the `GRADIENT` attribute."""
        in_dependency_order(self._messages, self._callees, "functions")

    def _callees(self, name: str) -> list[str]:
        callees = []
        for node in self._message(name).node_def:
            if (op := node.op) in self._messages:
                callees.append(op)
            elif op.endswith(_CALLERS):
                for value in node.attr.values():
                    callees += [each.name for each in (value.func, *value.list.func) if each.name]
            elif op == "IdentityN" and GRADIENT in node.attr:
                gradient = self.gradients.get(node.attr[GRADIENT].s.decode())
                callees += [gradient] if gradient else []
        return callees

    def _message(self, name: str) -> Message:
        if name not in self._messages:
            raise LoadError(f"the model is damaged: it has no function {name!r}")
        return self._messages[name]

    def __contains__(self, name: str) -> bool:
        return name in self._messages

    def __getitem__(self, name: str) -> Subgraph:
        if name not in self._bodies:
            function = self._message(name)
            self._bodies[name] = Subgraph(
                name,
                self.nodes(function.node_def),
                [Output(each.name) for each in function.signature.input_arg],
                [Output.parse(function.ret[each.name]) for each in function.signature.output_arg],
                sorted(function.control_ret.values()),
            )
        return self._bodies[name]

    def nodes(self, messages: Sequence[Message]) -> dict[str, Operation]:
        nodes = {message.name: self._node(message) for message in messages}
        for node in [node for node in nodes.values() if node.op == "Assert"]:
            nodes[node.name] = _with_message(node, nodes)
        return nodes

    def _node(self, message: Message) -> Operation:
        names = list(message.input)
        inputs = tuple(Output.parse(name) for name in names if not name.startswith("^"))
        after = tuple(name[1:] for name in names if name.startswith("^"))
        if message.op in self._messages:
            return Operation(
                message.name, "PartitionedCall", inputs, after, {"f": self[message.op]}
            )
        return Operation(message.name, message.op, inputs, after, OpAttributes(message.attr, self))


def _with_message(assertion: Operation, nodes: Mapping[str, Operation]) -> Operation:
    """An Assert with its fixed words as an attribute. What else it would print is not computed."""
    shown = [nodes[each.node] for each in assertion.inputs[1:] if each.node in nodes]
    constants = [node.attributes["value"] for node in shown if node.op == "Const"]
    words = [word for each in constants if each.dtype == tensors.STRING for word in each.flat]
    message = b" ".join(words).decode(errors="replace")
    return assertion._replace(inputs=assertion.inputs[:1], attributes={"message": message})
