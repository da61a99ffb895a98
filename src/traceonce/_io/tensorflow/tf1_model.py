"""A TensorFlow 1 model: one graph, with signatures that name its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._function.arguments.calls import Values
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.resources import ModelState, VariableHandle
from traceonce._io.tensorflow.conversion.unsupported import unsupported_in
from traceonce._io.tensorflow.format import schema, tensors
from traceonce._io.tensorflow.format.checkpoint import TensorBundle
from traceonce._io.tensorflow.format.functionalize import functionalize_control_flow
from traceonce._io.tensorflow.format.graphs import Operation, Output, Subgraph
from traceonce._io.tensorflow.format.schema import Message
from traceonce._io.tensorflow.format.specs import PartialSpec, sparse_spec
from traceonce._io.tensorflow.functions import Overload, TensorFlowFunction, by_keywords
from traceonce._io.tensorflow.module import TensorFlowModule
from traceonce._io.tonce.restored import Signatures
from traceonce._state.variable import Variable

_INITIALISERS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_INITIALISING_SIGNATURE = "__saved_model_init_op"


@converts("_Restored")
def _restored(*, values: list[Any]) -> list[Any]:
    """Replaces a RestoreV2 in the graph's own saver. Any other RestoreV2 is refused."""
    return values


class MetaGraphReader:
    """Runs the graph's restore and initialiser ops, and makes a function of each signature."""

    def __init__(self, model: ModelState, graph: Message, bundle: TensorBundle) -> None:
        self._model, self._graph, self._bundle = model, graph, bundle
        self._nodes = model.library.nodes(graph.graph_def.node)

    def restore(self) -> Any:
        functionalize_control_flow(self._nodes)
        self._place_assets()
        if restore_op := self._graph.saver_def.restore_op_name:
            self._perform(restore_op, self._with_checkpoint(restore_op))
        for name in self._initialisers():
            self._perform(name, self._nodes)
        root = TensorFlowModule()
        vars(root).update(variables=self._variables(), signatures=Signatures())
        for name, signature in sorted(self._graph.signature_def.items()):
            if not name.startswith("__saved_model_"):
                vars(root)["signatures"][name] = self._signature(name, signature)
        return root

    def _collection(self, name: str) -> Sequence[Any]:
        found = self._graph.collection_def.get(name)
        kind = found and found.WhichOneof("kind")
        return getattr(found, kind).value if kind else ()

    def _place_assets(self) -> None:
        """Point the graph at this folder's assets. It has the paths of its first machine."""
        packed = self._collection("saved_model_assets")
        listed = [schema.parse("AssetFileDef", each.value, "an asset") for each in packed]
        for asset in [*self._graph.asset_file_def, *listed]:
            name = Output.parse(asset.tensor_info.name).node
            path = self._model.asset(asset.filename)
            self._nodes[name] = Operation(name, "Const", (), (), {"value": path})

    def _initialisers(self) -> list[str]:
        if signature := self._graph.signature_def.get(_INITIALISING_SIGNATURE):
            return [output.name for output in signature.outputs.values()]
        return list(next(filter(None, map(self._collection, _INITIALISERS)), ()))

    def _with_checkpoint(self, restore_op: str) -> dict[str, Operation]:
        """The nodes, with each RestoreV2 of the saver replaced by the values that it would read."""
        nodes = dict(self._nodes)
        for node in Subgraph(
            "the saver", self._nodes, (), (), [Output.parse(restore_op).node]
        ).schedule:
            if node.op == "RestoreV2":
                keys, parts = CallFrame(self._model, Subgraph("", nodes, (), node.inputs[1:])).run(
                    []
                )
                values = list(map(self._read, keys, parts))
                nodes[node.name] = Operation(node.name, "_Restored", (), (), {"values": values})
        return nodes

    def _read(self, key: bytes, part: bytes) -> Any:
        """A checkpoint's tensor. A `part` such as `10 4 0,5:-` has the shape, then each span."""
        value = self._bundle.read(key.decode())
        if value is None or not part:
            return value
        spans = [span.split(b",") for span in part.split()[-1].split(b":")]
        ends = [np.cumsum(list(map(int, span))) if len(span) == 2 else [None] for span in spans]
        return value[tuple(slice(*each) for each in ends)]

    def _perform(self, op: str, nodes: Mapping[str, Operation]) -> None:
        """Run each member of a group alone, so that an unsupported one spoils no other."""
        for name in _members(Output.parse(op).node, nodes):
            body = Subgraph("the graph", nodes, (), (), [name])
            if found := unsupported_in(body):
                self._model.skipped += found
            else:
                CallFrame(self._model, body).run([])

    def _variables(self) -> list[Variable]:
        def names(collection: str) -> list[str]:
            saved = [
                schema.parse("VariableDef", x, "a variable") for x in self._collection(collection)
            ]
            return [Output.parse(each.variable_name).node for each in saved]

        variables, trainable = [], set(names("trainable_variables"))
        for name in filter(self._nodes.__contains__, names("variables")):
            handle = self._model.handle(VariableHandle, self._nodes[name], "")
            if isinstance(handle.variable, Variable):
                handle.variable.trainable = name in trainable
                variables.append(handle.variable)
        return variables

    def _signature(self, name: str, signature: Message) -> TensorFlowFunction:
        inputs = dict(self._tensors(signature.inputs))

        def make(arguments: Callable[[Sequence[PartialSpec]], Values]) -> Overload:
            outputs = dict(self._tensors(signature.outputs))
            specs = [spec for _, spec in inputs.values()]
            fed, fetched = ([output for output, _ in each.values()] for each in (inputs, outputs))
            body = Subgraph(f"the signature {name}", self._nodes, fed, fetched)
            result = {key: spec for key, (_, spec) in outputs.items()}
            return Overload(self._model, body, specs, (), arguments(specs), result)

        defaults = {key: tensors.array_of(value) for key, value in signature.defaults.items()}
        return by_keywords(name, list(inputs), defaults, make, (self._model, [name]))

    def _tensors(
        self, described: Mapping[str, Message]
    ) -> Iterator[tuple[str, tuple[Output, PartialSpec]]]:
        """Each tensor by name. Parts of sparse and composite ones have TensorFlow's names."""
        for key, info in sorted(described.items()):
            shape, dtype = tensors.shape_of(info.tensor_shape), tensors.dtype_of(info.dtype)
            if info.WhichOneof("kind") == "coo_sparse":
                for part, spec in sparse_spec(shape, dtype).items():
                    output = Output.parse(getattr(info.coo_sparse, f"{part}_tensor_name"))
                    yield f"{key}_{part}", (output, spec)
            elif info.WhichOneof("kind") == "composite_tensor":
                for position, part in enumerate(info.composite_tensor.components):
                    yield from self._tensors({f"{key}_component_{position}": part})
            else:
                yield key, (Output.parse(info.name), PartialSpec(shape, dtype, key))


def _members(name: str, nodes: Mapping[str, Operation]) -> list[str]:
    """The ops that a NoOp groups, through other groups, in order."""
    seen: dict[str, None] = {}
    pending = [name]
    while pending:
        if (name := pending.pop()) not in nodes:
            raise LoadError(f"the model is damaged: it has no node {name!r}")
        if name not in seen:
            seen[name] = None
            pending += nodes[name].after[::-1] if nodes[name].op == "NoOp" else ()
    return [name for name in seen if nodes[name].op != "NoOp"]
