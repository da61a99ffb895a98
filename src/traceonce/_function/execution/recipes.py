"""What a compiled call does after its program has run: build Python objects, and store them.

The graph gives only arrays and numbers. A *recipe* says how to make a Python object from those and
from outer objects, keeping which of them are one and the same. `RecipeWriter` turns recipes into
the last lines of a fast path.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from traceonce._frontend.capture.slots import UNBOUND, assign, slot_names
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.tracer import nests
from traceonce._function.codegen import PythonWriter, commas


@dataclass(eq=False)
class OutputRecipe:
    """One of the trace's outputs."""

    position: int


@dataclass(eq=False)
class ConstantRecipe:
    """An object that is known while tracing. Each call gets its own if it `is_copied`."""

    value: Any
    is_copied: bool = False


@dataclass(eq=False)
class ObjectRecipe:
    """A new container or instance. A mutable one may be among its own parts."""

    kind: type[Any]
    parts: dict[Any, Recipe] = field(default_factory=dict)


@dataclass(eq=False)
class CallRecipe:
    """What a function gives for some other objects, such as a view of an array."""

    function: Callable[..., Any]
    arguments: tuple[Recipe, ...]
    is_view: bool = False


@dataclass(eq=False)
class BoxRecipe:
    """The real object that a proxy stands for."""

    structure: nests.Structure
    leaves: list[OutputRecipe]


Recipe: TypeAlias = OutputRecipe | ConstantRecipe | ObjectRecipe | CallRecipe | BoxRecipe | Source


class Store(NamedTuple):
    """An assignment to an attribute or an item of an outer object."""

    holder: Source
    key: Any
    value: Recipe
    moves_to_end: bool
    """Whether the key was deleted on the way."""
    label: str


class SideEffects(NamedTuple):
    """The writes that a traced body made to objects outside it, and the recipe for its result."""

    result: Recipe
    stores: tuple[Store, ...] = ()
    extensions: tuple[tuple[Source, Recipe], ...] = ()
    """Outer lists, each with a list of what is appended to it."""

    @property
    def has_writes(self) -> bool:
        return bool(self.stores or self.extensions)

    @property
    def changes_containers(self) -> bool:
        """Whether the body stores into a list, dict or dataclass among the arguments."""
        return any(is_in_argument_container(each.holder) for each in self.stores)

    def changes(self, label: str) -> bool:
        """Whether a store is to a source, or to a part of it."""
        return any(x.label == label or x.label.startswith(f"{label}[") for x in self.stores)

    def sources(self) -> Iterator[Source]:
        """All that must be loaded before anything is stored."""
        return (each for each in self._recipes() if type(each) is Source)

    def converted_outputs(self) -> Iterator[int]:
        """The outputs that must be ndarrays, since views, lists or boxes are made of them."""
        converters = [
            each
            for each in self._recipes()
            if type(each) is BoxRecipe
            or (type(each) is CallRecipe and each.is_view)
            or (type(each) is ObjectRecipe and each.kind is nests.UnstackedList)
        ]
        return (each.position for each in _within(converters) if type(each) is OutputRecipe)

    def _recipes(self) -> Iterator[Recipe]:
        roots: list[Any] = [self.result, *(x for each in self.stores for x in (each[0], each[2]))]
        return _within(roots + [x for each in self.extensions for x in each])


def _within(recipes: Iterable[Recipe]) -> Iterator[Recipe]:
    """Some recipes, and all their parts."""
    pending, seen = list(recipes), set()
    while pending:
        if (recipe := pending.pop()) not in seen:
            seen.add(recipe)
            yield recipe
            pending += recipe.parts.values() if type(recipe) is ObjectRecipe else ()
            pending += recipe.arguments if type(recipe) is CallRecipe else ()
            pending += recipe.leaves if type(recipe) is BoxRecipe else ()


def is_in_argument_container(source: Source) -> bool:
    """Whether a source is a list, dict or dataclass among the arguments, or lies inside one."""
    return list(source.lineage())[-1].accessor is Accessor.PARAMETER


class RecipeWriter:
    """Writes the Python that follows recipes. `results` are expressions for the trace's outputs."""

    def __init__(
        self, writer: PythonWriter, results: list[str], load: Callable[[Source], str]
    ) -> None:
        self._results, self._load, self._name, self._emit = results, load, writer.name, writer.add
        self._variables: dict[Recipe, str] = {}

    def write_stores(self, effects: SideEffects) -> None:
        values = [self.build(store.value) for store in effects.stores]
        for store, value in zip(effects.stores, values, strict=True):
            place = f"{self._load(store.holder)}, {self._name(store.key)}"
            if store.moves_to_end:
                self._emit(f"{self._name(assign)}({place}, {self._name(UNBOUND)})")
            if store.holder.is_attribute("__dict__") and type(store.value) is OutputRecipe:
                self._emit(f"{self._load(store.holder)}[{self._name(store.key)}] = {value}")
            else:
                self._emit(f"{self._name(assign)}({place}, {value})")
        for target, items in effects.extensions:
            self._emit(f"{self._load(target)}.extend({self.build(items)})")

    def build(self, recipe: Recipe) -> str:
        """Write what makes a recipe's object, and return a variable that holds it."""
        if type(recipe) is Source:
            return self._load(recipe)
        if type(recipe) is ConstantRecipe and not recipe.is_copied:
            return self._name(recipe.value)
        if recipe not in self._variables:
            variable = self._variables[recipe] = f"built{len(self._variables)}"
            if type(recipe) is ObjectRecipe and not issubclass(recipe.kind, tuple):
                self._fill(variable, recipe)
            else:
                self._emit(f"{variable} = {self._expression(recipe)}")
        return self._variables[recipe]

    def _expression(self, recipe: Any) -> str:
        if type(recipe) is OutputRecipe:
            return self._results[recipe.position]
        if type(recipe) is ConstantRecipe:
            return f"{self._name(copy.deepcopy)}({self._name(recipe.value)})"
        if type(recipe) is CallRecipe:
            return f"{self._name(recipe.function)}({', '.join(map(self.build, recipe.arguments))})"
        if type(recipe) is BoxRecipe:
            leaves = commas(map(self.build, recipe.leaves))
            nest = f"{self._name(nests.unflatten)}({self._name(recipe.structure)}, ({leaves}))"
            return f"{nest}._box(given)"
        items = commas(map(self.build, recipe.parts.values()))
        if recipe.kind is tuple:
            return f"({items})"
        return f"{self._name(nests.assemble)}({self._name(recipe.kind)}, (), ({items}))"

    def _fill(self, variable: str, recipe: ObjectRecipe) -> None:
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
