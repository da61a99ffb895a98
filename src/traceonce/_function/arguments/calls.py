"""The arguments of one call, as a flat list of leaves."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import ArgumentError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._function.arguments.matching import Matcher
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import FunctionTrace, Outer, Pattern
from traceonce._locks import cached_property
from traceonce._pandas import Unboxer, UntracedPart
from traceonce._state.array_box import ArrayBox

Values: TypeAlias = dict[str, Any]
"""A value for each of a function's parameters: a tuple for `*args`, and a dict for `**kwargs`."""


class Declaration(NamedTuple):
    """What one parameter must be: a nest with a pattern for each leaf."""

    structure: Structure
    patterns: tuple[Pattern, ...]


Declared: TypeAlias = Mapping[str, Declaration]
"""By name, the parameters that an `input_signature` or a fixed trace constrains."""


def declared_by(trace: FunctionTrace) -> dict[str, Declaration]:
    """What a trace asks of each parameter."""
    patterns = iter(trace.patterns)
    return {
        name: Declaration(child, tuple(next(patterns) for _ in child.paths()))
        for name, child in zip(trace.structure.keys, trace.structure.children, strict=True)
    }


def find_lists(
    values: Values, declared: Declared, is_wanted: Callable[[Any], bool]
) -> dict[str, list[Any]]:
    """The wanted lists inside the undeclared arguments, by the names that they have as leaves."""
    found: dict[str, list[Any]] = {}
    for name in values.keys() - declared.keys():
        with contextlib.suppress(RecursionError, ValueError):  # `FlatCall` reports these.
            leaves, structure = nests.flatten(
                values[name], lambda part: is_wanted(part) or nests.is_frame(type(part))
            )
            found |= {
                k: x for k, x in zip(structure.paths(name), leaves, strict=True) if type(x) is list
            }
    return found


def leaf_names(structure: Structure) -> list[str]:
    """An expression for each leaf of the arguments, such as `state.mass`."""
    pairs = zip(structure.keys, structure.children, strict=True)
    return [path for name, child in pairs for path in child.paths(name)]


class FlatCall:
    """The leaves of a call as they were `given`, each with its `declared` pattern or None.

    `whole` has the ids of the lists that are leaves.
    """

    def __init__(
        self,
        values: Values,
        declared: Declared,
        whole: Container[int] = (),
        unbox: Unboxer | None = None,
    ) -> None:
        self.values = values
        self.given: list[Any] = []
        self.declared: list[Pattern | None] = []
        children = []
        for name, value in values.items():
            try:
                if name in declared:
                    child, patterns = declared[name]
                    self.given += nests.flatten_like(child, value, name, unbox)
                    self.declared += [None if isinstance(p, Outer) else p for p in patterns]
                else:
                    leaves, child = nests.flatten(value, lambda part: id(part) in whole, unbox)
                    self.given += leaves
                    self.declared += [None] * len(leaves)
            except RecursionError:
                raise ArgumentError(f"{name} contains itself, or is nested too deeply") from None
            except ValueError as error:
                raise ArgumentError(str(error)) from None
            children.append(child)
        self.structure = Structure(dict, tuple(values), tuple(children))

    @cached_property
    def names(self) -> list[str]:
        return leaf_names(self.structure)

    def replace(self, position: int, leaf: Any) -> None:
        """Put another value in a leaf's place, in the caller's own containers."""
        nests.replace_leaf(self.values, nests.leaf_keys(self.structure)[position], leaf)


class MatchedCall(FlatCall):
    """A call whose `leaves` are in the forms that traces take.

    Raises `ArgumentError` if they do not match what is declared. `converts` and `is_traced` are
    the `Matcher`'s options, and `texts` has the frames' columns of text that the body reads.
    """

    def __init__(
        self,
        values: Values,
        declared: Declared,
        whole: Container[int] = (),
        *,
        converts: bool = True,
        is_traced: bool = False,
        texts: Container[UntracedPart] | None = None,
    ) -> None:
        self.unboxer = Unboxer(texts)
        super().__init__(values, declared, whole, None if is_traced else self.unboxer)
        if is_traced:
            self.values = _in_declared_form(values, declared)
        matcher = Matcher(converts=converts, is_traced=is_traced)
        self.leaves = list(map(matcher.convert, self.given, self.declared, self.names))
        self.sizes = matcher.sizes
        parameters = zip(values, self.structure.children, strict=True)
        self._rebuilt = {name for name, x in parameters if name in declared or x.has_proxies}

    @property
    def has_specs(self) -> bool:
        return any(isinstance(leaf, TensorSpec) for leaf in self.leaves)

    @property
    def examples(self) -> list[Any]:
        """The leaves to trace with. A variable is writable, so its read-only view is copied."""
        pairs = zip(self.leaves, self.given, strict=True)
        return [
            x.copy() if isinstance(given, ArrayBox) and type(x) is np.ndarray else x
            for x, given in pairs
        ]

    def converted(self) -> Values:
        """The arguments with their leaves converted. One that needs no change is not copied."""
        values = nests.unflatten(self.structure, self.leaves)
        triples = zip(nests.leaf_keys(self.structure), self.leaves, self.given, strict=True)
        changed = {keys[0] for keys, leaf, given in triples if leaf is not given} | self._rebuilt
        return {name: x if name in changed else self.values[name] for name, x in values.items()}

    @property
    def copies_containers(self) -> bool:
        """Whether any list, dict or dataclass is passed on as a copy."""
        pairs = zip(self.converted().values(), self.values.values(), strict=True)
        return any(new is not old and nests.children_of(new) for new, old in pairs)


def _in_declared_form(values: Values, declared: Declared) -> Values:
    """The arguments, with a declared one that holds a Series or a frame in its declared form."""
    for name, (structure, _) in declared.items():
        if nests.plain(given := values[name]) is not given:
            bare = nests.unflatten(structure, nests.flatten_like(structure, given))
            values = values | {name: bare}
    return values
