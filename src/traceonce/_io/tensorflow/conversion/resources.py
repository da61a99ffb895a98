"""The state of one loaded model: its variables and tables, which no other load shares."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import is_tracing, traced
from traceonce._io.tensorflow.format.folder import ModelFolder
from traceonce._io.tensorflow.format.graphs import FunctionLibrary, Operation, Output, Subgraph
from traceonce._io.tensorflow.format.tensors import STRING, Array, DType
from traceonce._state.variable import Variable
from traceonce.lookup import StaticHashTable

H = TypeVar("H", bound="Handle")


class Handle:
    """A resource on an edge of a graph."""

    def __init__(self, name: str, model: ModelState) -> None:
        self.name, self._skipped = name, model.skipped
        model.resources.append(self)

    def _uninitialised(self, kind: str) -> LoadError:
        why = f", perhaps for want of {', '.join(self._skipped)}" if self._skipped else ""
        return LoadError(f"the {kind} {self.name} was given no contents while loading{why}")

    def _require_loading(self, what: str) -> None:
        if is_tracing():
            raise LoadError(f"{self.name} is {what} by a function, but can be only while loading")


class VariableHandle(Handle):
    """A variable, which comes to exist when it is first assigned."""

    def __init__(self, name: str, model: ModelState, trainable: bool = False) -> None:
        super().__init__(name, model)
        self.trainable = trainable
        self.variable: Any = None
        """A `Variable`, or an array for strings, which a `Variable` cannot hold."""

    def read(self) -> Any:
        if self.variable is None:
            raise self._uninitialised("variable")
        return self.variable[...]

    def assign(self, value: Any) -> None:
        if isinstance(self.variable, Variable):
            self.variable.assign(value)
            return
        self._require_loading("given its first value" if self.variable is None else "assigned")
        if value.dtype == STRING:
            self.variable = np.asarray(value)
        else:
            self.variable = Variable._around(
                np.asarray(value, order="C"), self.trainable, self.name
            )


class TableHandle(Handle):
    """A lookup table, which is filled while the model loads."""

    def __init__(self, name: str, model: ModelState) -> None:
        super().__init__(name, model)
        self.dtypes: tuple[DType, ...] = ()
        """The dtypes of its keys and its values."""
        self._contents: tuple[Array, Array] | None = None

    @property
    def is_filled(self) -> bool:
        return self._contents is not None

    def fill(self, keys: Any, values: Any) -> None:
        if len(keys) or self.is_filled:  # A mutable table starts empty, wherever it is first met.
            self._require_loading("filled")
        self._contents = keys, values
        vars(self).pop("_positions", None)

    def contents(self) -> tuple[Array, Array]:
        if self._contents is None:
            raise self._uninitialised("table")
        return self._contents

    @functools.cached_property
    def _positions(self) -> StaticHashTable:
        """Where each key is among the contents, or the place just past them."""
        keys, values = self.contents()
        last = dict(zip(keys.tolist(), range(len(keys)), strict=True))
        if len(last) < len(keys) and np.any(values != values[[last[key] for key in keys.tolist()]]):
            raise LoadError(f"the table {self.name} has a key twice, with different values")
        rows = np.fromiter(last.values(), np.int64)
        return StaticHashTable(keys[rows], rows, len(keys))

    def find(self, keys: Any, default: Any) -> Any:
        values = self.contents()[1]
        positions = self._positions.lookup(keys)
        if not len(values):
            return np.broadcast_to(
                default, (*keys.shape, *default.shape[default.ndim - values.ndim + 1 :])
            )
        is_found = np.reshape(positions < len(values), (*keys.shape, *[1] * (values.ndim - 1)))
        return np.where(
            is_found, traced(values)[np.minimum(positions, len(values) - 1), ...], default
        )


class CapturedTensor(NamedTuple):
    """A tensor of a function, which a custom gradient reads."""

    function: str
    output: Output


class SavedGradient(NamedTuple):
    """A custom gradient. It takes the cotangents, and then what it has captured."""

    body: Subgraph
    captured: Sequence[Any]
    arrange: Callable[[Sequence[Any]], Sequence[Any]]
    """From its results to one for each input, with None for those that have no gradient."""


class ModelState:
    """What the converters of one model share: its files, functions, resources and generator."""

    def __init__(self, folder: ModelFolder, library: FunctionLibrary, device: str = "cpu") -> None:
        self.folder, self.library, self.device = folder, library, device
        self.gradients: dict[str, Callable[[], SavedGradient]] = {}
        """The custom gradients, by the name that an IdentityN gives."""
        self.skipped: list[str] = []
        """The unsupported ops for which an initialiser was skipped."""
        self.resources: list[Handle] = []
        self._handles: dict[tuple[type[Handle], str], Any] = {}

    def handle(self, kind: type[H], node: Operation, function: str) -> H:
        """The resource that a node stands for. Nodes with one `shared_name` stand for the same."""
        shared = node.attributes.get("shared_name") or node.name
        is_own = kind is not VariableHandle and not node.attributes.get("use_node_name_sharing")
        if shared == _ANONYMOUS or (shared == node.name and is_own and function in self.library):
            shared = f"{function}/{node.name}"
        if (kind, shared) not in self._handles:
            self._handles[kind, shared] = kind(shared, self)
        found: H = self._handles[kind, shared]
        return found

    def __fingerprint__(self) -> Any:
        files = str(self.folder.path), self.folder.graph_digest
        return files, self.resources, vars(self).get("generator")

    def asset(self, name: str) -> Array:
        """The tensor by which a graph names an asset."""
        return np.array(os.fsencode(self.folder.asset(name)), STRING)

    @functools.cached_property
    def generator(self) -> Any:
        """The generator for random ops. Its draws are not TensorFlow's, which vary by run."""
        from traceonce.random import Generator

        return Generator()


_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The name by which TensorFlow asks for a resource that is not shared."""
