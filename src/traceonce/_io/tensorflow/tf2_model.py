"""A TensorFlow 2 model: a numbered graph of modules, variables and functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._frontend.tracer import nests
from traceonce._function.arguments.calls import Values
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.resources import (
    CapturedTensor,
    ModelState,
    SavedGradient,
    TableHandle,
    VariableHandle,
)
from traceonce._io.tensorflow.conversion.unsupported import unsupported_in
from traceonce._io.tensorflow.format import schema, specs, tensors
from traceonce._io.tensorflow.format.checkpoint import TensorBundle
from traceonce._io.tensorflow.format.graphs import Output
from traceonce._io.tensorflow.format.schema import Message
from traceonce._io.tensorflow.format.specs import PartialSpec, specs_in
from traceonce._io.tensorflow.functions import Overload, TensorFlowFunction, by_keywords
from traceonce._io.tensorflow.module import TensorFlowModule
from traceonce._io.tonce.restored import RestoredModule, Signatures
from traceonce._state.variable import Variable

_CONTAINERS: dict[str, Callable[[], Any]] = {
    "trackable_list_wrapper": list,
    "trackable_tuple_wrapper": list,
    "trackable_dict_wrapper": dict,
    "signature_map": Signatures,
}
_CHECKPOINT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_RESOURCE_STEPS = ("_create_resource", "_initialize", "_destroy_resource")
_BOOKKEEPING = ("keras_api", *_RESOURCE_STEPS)
"""Children that serve only TensorFlow's own loader."""


class ObjectGraphReader:
    """Makes a Python object for each node of the SavedObjectGraph, and restores its state."""

    def __init__(self, model: ModelState, graph: Message, bundle: TensorBundle) -> None:
        self._model, self._graph, self._bundle = model, graph, bundle
        self._nodes = list(graph.object_graph_def.nodes)
        self._children = [{c.local_name: c.node_id for c in node.children} for node in self._nodes]
        self._keys = self._checkpoint_keys()
        self._values: dict[int, Any] = {}
        """What a function gets for each object that it captures."""
        self._objects: dict[int, Any] = {}
        """What the user gets."""

    def restore(self) -> Any:
        for name, function in self._model.library.gradients.items():
            self._model.gradients[name] = functools.partial(self._gradient, function)
        for number in self._of_kind("variable", "asset", "constant", "resource"):
            self._value(number)
        for number in self._of_kind("resource"):
            self._initialise(number)
        self._link()
        root = self._objects[0]
        if not isinstance(root, RestoredModule):
            raise LoadError("the model is damaged: its root is not an object")
        if not isinstance(vars(root).setdefault("signatures", Signatures()), dict):
            raise LoadError("the model is damaged: its signatures are not a mapping")
        return root

    def _of_kind(self, *kinds: str) -> list[int]:
        return [at for at, node in enumerate(self._nodes) if node.WhichOneof("kind") in kinds]

    def _checkpoint_keys(self) -> dict[int, list[str]]:
        """Each object's keys in the checkpoint, by its number. The last objects may have none."""
        if not self._of_kind("variable") and _CHECKPOINT_GRAPH not in self._bundle:
            return {}
        data = np.asarray(self._bundle.read(_CHECKPOINT_GRAPH)).item()
        nodes = schema.parse("TrackableObjectGraph", data, "the checkpoint's object graph").nodes
        return {at: [each.checkpoint_key for each in n.attributes] for at, n in enumerate(nodes)}

    def _value(self, number: int) -> Any:
        if number not in self._values:
            node = self._nodes[number]
            self._values[number] = None  # So that a resource that needs itself comes to an end.
            match node.WhichOneof("kind"):
                case "variable":
                    self._values[number] = self._variable(node.variable, number)
                case "asset":
                    name = self._graph.asset_file_def[node.asset.asset_file_def_index].filename
                    self._values[number] = self._model.asset(name)
                case "constant":
                    self._values[number] = self._constants[node.constant.operation]
                case "resource":
                    (self._values[number],) = self._step(number, "_create_resource") or [None]
                case "captured_tensor":
                    tensor = node.captured_tensor
                    output = Output.parse(tensor.name)
                    self._values[number] = CapturedTensor(tensor.concrete_function, output)
        return self._values[number]

    @functools.cached_property
    def _constants(self) -> dict[str, Any]:
        wanted = {self._nodes[at].constant.operation for at in self._of_kind("constant")}
        found = {
            n.name: n.attr["value"].tensor for n in self._graph.graph_def.node if n.name in wanted
        }
        return {
            name: None if tensors.is_foreign(tensor.dtype) else tensors.array_of(tensor)
            for name, tensor in found.items()
        }

    def _variable(self, saved: Message, number: int) -> VariableHandle:
        handle = VariableHandle(saved.name or "Variable", self._model, saved.trainable)
        keys = self._keys.get(number, [])
        if keys and (value := self._bundle.read(keys[0])) is not None:
            handle.assign(value)
        return handle

    def _step(self, resource: int, name: str) -> list[Any] | None:
        """Run a resource's set-up function. Returns None if it has none that is supported."""
        child = self._children[resource].get(name)
        for function in () if child is None else self._traces(self._nodes[child]):
            body = self._model.library[function]
            if not (found := unsupported_in(body)):
                return CallFrame(self._model, body).run(self._captured(function))
            self._model.skipped += found
        return None

    def _initialise(self, resource: int) -> None:
        self._step(resource, "_initialize")
        table = self._value(resource)
        for key in self._keys.get(resource, []):
            stem = key.removesuffix("-keys")
            if isinstance(table, TableHandle) and f"{stem}-keys" in self._bundle:
                table.fill(self._bundle.read(f"{stem}-keys"), self._bundle.read(f"{stem}-values"))

    def _link(self) -> None:
        """Make each object that the root reaches, and then give it its children."""
        pending = [(0, "model", 0)]
        for number, name, depth in pending:
            if number not in self._objects:
                self._objects[number] = made = self._make(number, name)
                if isinstance(made, TensorFlowFunction):
                    # Keras saves several functions for every layer, only to rebuild it from them.
                    made.is_keras_helper = depth > 1 or (depth == 1 and name in _KERAS_FUNCTIONS)
                elif isinstance(made, list | dict | RestoredModule):
                    is_keras = self._nodes[number].user_object.identifier.startswith("_tf_keras")
                    pending += [
                        (n, key, depth + is_keras)
                        for key, n in self._visible_children(number).items()
                    ]
        self._make_tuples()
        for number, made in self._objects.items():
            if isinstance(made, list):
                made += self._items(number)
            elif isinstance(made, dict | RestoredModule):
                children = {
                    key: self._objects[n] for key, n in self._visible_children(number).items()
                }
                (made if isinstance(made, dict) else vars(made)).update(children)
        _freeze(self._objects[0])

    def _visible_children(self, number: int) -> dict[str, int]:
        children = self._children[number]
        # A module lists its variables in the order of its attributes, so Keras's list goes first.
        names = sorted(children, key=lambda name: name != "variables")
        return {name: children[name] for name in names if name not in _BOOKKEEPING}

    def _items(self, number: int) -> list[Any]:
        """The items of a list or a tuple. TensorFlow saves only objects, so any other is None."""
        items = {int(key): self._objects[n] for key, n in self._children[number].items()}
        return [items.get(position) for position in range(max(items, default=-1) + 1)]

    def _make_tuples(self) -> None:
        """Make the tuples, inner ones first. Those have the higher numbers."""
        for number in sorted(self._objects, reverse=True):
            is_tuple = self._nodes[number].user_object.identifier == "trackable_tuple_wrapper"
            if is_tuple and all(key.isdecimal() for key in self._children[number]):
                self._objects[number] = tuple(self._items(number))
            elif is_tuple:  # A named tuple has each child under its field as well.
                self._objects[number] = TensorFlowModule()

    def _make(self, number: int, name: str) -> Any:
        node = self._nodes[number]
        match node.WhichOneof("kind"):
            case "variable":
                return self._value(number).variable
            case "constant":
                return self._value(number)
            case "asset":
                asset = RestoredModule()
                vars(asset)["asset_path"] = self._value(number).item().decode()
                return asset
            case "bare_concrete_function" if number in self._signatures:
                return self._by_keywords(node.bare_concrete_function, self._signatures[number])
            case "bare_concrete_function" if not _has_parameters(node.bare_concrete_function):
                return self._by_keywords(node.bare_concrete_function, name)
            case "function" | "bare_concrete_function" as kind:
                return self._function(getattr(node, kind).function_spec, self._traces(node), name)
        return _CONTAINERS.get(node.user_object.identifier, TensorFlowModule)()

    @functools.cached_property
    def _signatures(self) -> dict[int, str]:
        found = self._children[0].get("signatures")
        return {} if found is None else {n: name for name, n in self._children[found].items()}

    @staticmethod
    def _traces(node: Message) -> list[str]:
        single = node.bare_concrete_function.concrete_function_name
        return [single] if single else list(node.function.concrete_functions)

    def _saved(self, function: str) -> Message:
        return self._graph.object_graph_def.concrete_functions.get(function) or schema.new(
            "SavedConcreteFunction"
        )

    def _captured(self, function: str) -> list[Any]:
        return list(map(self._value, self._saved(function).bound_inputs))

    def _overload(self, function: str, arrange: Callable[[Any], Values]) -> Overload:
        saved = self._saved(function)
        described = specs.decode(saved.canonicalized_input_signature)
        return Overload(
            self._model,
            self._model.library[function],
            specs_in(described),
            self._captured(function),
            arrange(described),
            specs.decode(saved.output_signature),
        )

    def _by_keywords(self, saved: Message, name: str) -> TensorFlowFunction:
        def make(arguments: Callable[[Sequence[PartialSpec]], Values]) -> Overload:
            function = saved.concrete_function_name
            return self._overload(function, lambda described: arguments(specs_in(described)))

        listed = self._graph.signature_def.get(name)
        defaults = (
            {key: tensors.array_of(x) for key, x in listed.defaults.items()} if listed else {}
        )
        origin = self._model, [saved.concrete_function_name]
        return by_keywords(name, list(saved.argument_keywords), defaults, make, origin)

    def _function(self, spec: Message, traces: list[str], name: str) -> TensorFlowFunction:
        signature = _parameters(spec)

        def arrange(described: Any) -> Values:
            args, kwargs = described
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise LoadError(f"a trace of {name} does not fit its parameters: {error}") from None
            bound.apply_defaults()
            return dict(bound.arguments)

        def describe() -> list[Overload]:
            return [self._overload(each, arrange) for each in traces]

        return TensorFlowFunction(name, signature, describe, (self._model, traces))

    def _gradient(self, function: str) -> SavedGradient:
        described = specs.decode(self._saved(function).output_signature)

        def arrange(results: Sequence[Any]) -> list[Any]:
            found = specs.with_tensors(described, results)
            return nests.flatten(found, lambda part: part is None)[0]

        return SavedGradient(self._model.library[function], self._captured(function), arrange)


_KERAS_FUNCTIONS = ("call_and_return_all_conditional_losses", "_default_save_signature")


def _has_parameters(function: Message) -> bool:
    return bool(function.function_spec.HasField("fullargspec"))


def _parameters(spec: Message) -> inspect.Signature:
    """A function's signature, from the `inspect.getfullargspec` that TensorFlow saved."""
    Parameter = inspect.Parameter
    fields = spec.fullargspec.named_tuple_value.values
    saved = {pair.key: specs.decode(pair.value) for pair in fields if pair.key != "annotations"}
    names = list(saved.get("args") or ())
    defaults = dict(zip(names[::-1], (saved.get("defaults") or ())[::-1], strict=False))
    defaults |= saved.get("kwonlydefaults") or {}
    groups = {
        Parameter.POSITIONAL_OR_KEYWORD: names[spec.is_method :],
        Parameter.VAR_POSITIONAL: [saved.get("varargs")],
        Parameter.KEYWORD_ONLY: saved.get("kwonlyargs") or (),
        Parameter.VAR_KEYWORD: [saved.get("varkw")],
    }
    return inspect.Signature(
        [
            Parameter(name, kind, default=defaults.get(name, Parameter.empty))
            for kind, group in groups.items()
            for name in filter(None, group)
        ]
    )


def _freeze(root: Any) -> None:
    """Mark as not trainable the weights that Keras leaves out of `trainable_variables`."""
    listed = vars(root).get("trainable_variables") if isinstance(root, RestoredModule) else None
    if isinstance(listed, list) and isinstance(vars(root).get("variables"), list):
        trainable = set(map(id, listed))
        for variable in root.variables:
            if isinstance(variable, Variable) and id(variable) not in trainable:
                variable.trainable = False
