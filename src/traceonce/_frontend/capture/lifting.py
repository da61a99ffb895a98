"""Hands a body traced values in the place of data that it captured.

The user's objects are never changed, since other threads may be looking at them. The functions
and containers on the way to each value are copied instead.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from traceonce._frontend.capture.places import Place, Step
from traceonce._frontend.capture.survey import Survey
from traceonce._frontend.tracer import nests

_CONTAINERS = (tuple, list, dict)


def can_lift(place: Place, survey: Survey) -> bool:
    """Whether the body could not tell copies from the objects that lead to `place`."""
    for each in place.lineage():
        if each.parent is None:
            return each is not place and each in survey.roots
        holder = survey.values.get(each.parent)
        if each.parent in survey.shared:
            return False
        if each.step in (Step.CELL, Step.GLOBAL):
            if each.label in survey.usage.stored:
                return False
        elif not (
            type(holder) in (*_CONTAINERS, functools.partial)
            or (
                each.key in ("__func__", "__defaults__", "__kwdefaults__")
                and type(holder) in (MethodType, FunctionType)
            )
        ):
            return False
    return False


class _Globals(dict[str, Any]):
    """A few names, in front of a module's own."""

    def __init__(self, module: dict[str, Any], names: dict[str, Any]) -> None:
        super().__init__({key: module[key] for key in module if key.startswith("__")} | names)
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


class StandIns:
    """Copies of the roots, through which each of the given places holds its new value."""

    def __init__(self, survey: Survey, replacements: Mapping[Place, Any]) -> None:
        self._survey, self._replacements = survey, replacements
        self._children: dict[Place, set[Place]] = {}
        self._copies: list[tuple[Any, list[tuple[Any, Any]]]] = []
        for place in replacements:
            for each in place.lineage():
                if each.parent is not None:
                    self._children.setdefault(each.parent, set()).add(each)

    def __getitem__(self, place: Place) -> Any:
        if place in self._replacements:
            return self._replacements[place]
        value = self._survey.values[place]
        if place not in self._children:
            return value
        new = {child.key: self[child] for child in self._children[place]}
        if type(value) in _CONTAINERS:
            items = (nests.children_of(value) or {}) | new
            copy = nests.assemble(type(value), items, items.values())
            self._copies.append((copy, list(items.items())))
            return copy
        if type(value) is MethodType:
            return MethodType(new["__func__"], value.__self__)
        if type(value) is functools.partial:
            args, keywords = new.get("args", value.args), new.get("keywords", value.keywords)
            return functools.partial(new.get("func", value.func), *args, **keywords)
        return _copy_function(value, new)

    def were_changed(self) -> bool:
        """Whether the body changed a copied container, meaning to change the original."""
        for copy, items in self._copies:
            now = nests.children_of(copy) or {}
            if len(now) != len(items) or any(now.get(key) is not item for key, item in items):
                return True
        return False


def _copy_function(function: FunctionType, new: dict[Any, Any]) -> FunctionType:
    """`new` has cells by position, and globals and the two kinds of defaults by name."""
    cells = enumerate(function.__closure__ or ())
    closure = tuple(CellType(new.pop(index)) if index in new else cell for index, cell in cells)
    defaults = new.pop("__defaults__", function.__defaults__)
    keyword_defaults = new.pop("__kwdefaults__", function.__kwdefaults__)
    namespace = _Globals(function.__globals__, new) if new else function.__globals__
    copy = FunctionType(function.__code__, namespace, function.__name__, defaults, closure)
    copy.__kwdefaults__, copy.__qualname__ = keyword_defaults, function.__qualname__
    copy.__dict__ = function.__dict__
    return copy
