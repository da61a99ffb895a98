"""Writes the Python that builds a call's objects from their recipes, and stores them."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.slots import UNBOUND, assign, slot_names
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer import nests
from traceonce._function.side_effects import (
    Applied,
    Boxed,
    Built,
    Constant,
    Recipe,
    Result,
    SideEffects,
)


class Replay:
    """Writes the Python that follows recipes. `results` are expressions for the trace's outputs."""

    def __init__(
        self,
        results: list[str],
        load: Callable[[Source], str],
        name: Callable[[Any], str],
        emit: Callable[[str], None],
    ) -> None:
        self._results, self._load, self._name, self._emit = results, load, name, emit
        self._variables: dict[Recipe, str] = {}

    def apply(self, effects: SideEffects) -> None:
        values = [self.build(store.value) for store in effects.stores]
        for store, value in zip(effects.stores, values, strict=True):
            place = f"{self._load(store.holder)}, {self._name(store.key)}"
            if store.moves_to_end:
                self._emit(f"{self._name(assign)}({place}, {self._name(UNBOUND)})")
            if store.holder.is_attribute("__dict__") and type(store.value) is Result:
                self._emit(f"{self._load(store.holder)}[{self._name(store.key)}] = {value}")
            else:
                self._emit(f"{self._name(assign)}({place}, {value})")
        for target, items in effects.extensions:
            self._emit(f"{self._load(target)}.extend({self.build(items)})")

    def build(self, recipe: Recipe) -> str:
        """A variable that holds the object."""
        if type(recipe) is Source:
            return self._load(recipe)
        if type(recipe) is Constant and not recipe.is_copied:
            return self._name(recipe.value)
        if recipe not in self._variables:
            variable = self._variables[recipe] = f"built{len(self._variables)}"
            if type(recipe) is Built and not issubclass(recipe.kind, tuple):
                self._fill(variable, recipe)
            else:
                self._emit(f"{variable} = {self._expression(recipe)}")
        return self._variables[recipe]

    def _expression(self, recipe: Any) -> str:
        if type(recipe) is Result:
            return self._results[recipe.position]
        if type(recipe) is Constant:
            return f"{self._name(copy.deepcopy)}({self._name(recipe.value)})"
        if type(recipe) is Applied:
            return f"{self._name(recipe.function)}({', '.join(map(self.build, recipe.arguments))})"
        if type(recipe) is Boxed:
            leaves = "".join(f"{self.build(leaf)}, " for leaf in recipe.leaves)
            nest = f"{self._name(nests.unflatten)}({self._name(recipe.structure)}, ({leaves}))"
            return f"{nest}._box(given)"
        items = "".join(f"{self.build(part)}, " for part in recipe.parts.values())
        if recipe.kind is tuple:
            return f"({items})"
        return f"{self._name(nests.assemble)}({self._name(recipe.kind)}, (), ({items}))"

    def _fill(self, variable: str, recipe: Built) -> None:
        kind, name = recipe.kind, self._name
        is_container = kind in (list, dict, OrderedDict)
        self._emit(f"{variable} = {name(nests.assemble)}({name(kind)}, (), ())")
        for key, part in recipe.parts.items():
            value = self.build(part)
            if kind is list:
                self._emit(f"{variable}.append({value})")
            elif is_container:
                self._emit(f"{variable}[{name(key)}] = {value}")
            elif key in slot_names(kind):
                self._emit(f"{name(object.__setattr__)}({variable}, {name(key)}, {value})")
            else:
                self._emit(f"{variable}.__dict__[{name(key)}] = {value}")
