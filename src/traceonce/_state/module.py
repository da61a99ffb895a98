"""`Module`: an object that knows the variables among its attributes."""

from __future__ import annotations

import os
from typing import Any

from traceonce._frontend.tracer.protocols import BaseModule
from traceonce._state import weights
from traceonce._state.module_contents import ModuleContents, contents_of
from traceonce._state.variable import Variable


class Module(BaseModule):
    """A base class that finds the variables and modules in its attributes.

    It looks through lists, tuples, dicts and dataclasses. Each is listed once, depth first, in
    the order in which the attributes were first set. `super().__init__()` may be left out.
    """

    __slots__ = ("__dict__", "__weakref__", "_module_contents")

    _module_contents: ModuleContents

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @property
    def variables(self) -> list[Variable]:
        """Its own and those of its submodules."""
        return list(contents_of(self).variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if not variable.trainable]

    @property
    def submodules(self) -> list[Module]:
        """The other modules that it holds, at any depth."""
        return list(contents_of(self).modules)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write the variables to a safetensors file, under names such as `layers.0.kernel`."""
        weights.save(contents_of(self), os.fsdecode(path))

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Assign every variable from a safetensors file, or raise `LoadError` and assign none."""
        weights.load(contents_of(self), os.fsdecode(path))

    def __getstate__(self) -> Any:
        attributes, slots = state if type(state := super().__getstate__()) is tuple else (state, {})
        slots = {name: value for name, value in slots.items() if name != "_module_contents"}
        return (attributes, slots) if slots else attributes
