"""The arguments of one call, and how a function's writes get back to them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import ArgumentError, TraceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import StandIn, snapshot
from traceonce._function.leaves import Sizes, accept, cast, matches, pattern_of, show
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import Data, FunctionTrace, Outer, Pattern
from traceonce._ir.graph.types import Array
from traceonce._locks import cached_property
from traceonce._pandas import Given, Unboxer
from traceonce._state.arraylike import ArrayLike
from traceonce._state.watched import Watched

Values: TypeAlias = dict[str, Any]
"""A value for each of a function's parameters: a tuple for `*args`, and a dict for `**kwargs`."""


class Declaration(NamedTuple):
    """What one parameter must be."""

    structure: Structure
    patterns: tuple[Pattern, ...]


Declared: TypeAlias = Mapping[str, Declaration]


def declared_by(trace: FunctionTrace) -> dict[str, Declaration]:
    patterns = iter(trace.patterns)
    return {
        name: Declaration(child, tuple(next(patterns) for _ in child.paths()))
        for name, child in zip(trace.structure.keys, trace.structure.children, strict=True)
    }


def data_lists(
    values: Values, declared: Declared, is_wanted: Callable[[Any], bool]
) -> dict[str, list[Any]]:
    """Those among the arguments that nothing is declared for, by name."""
    found: dict[str, list[Any]] = {}
    for name in values.keys() - declared.keys():
        with contextlib.suppress(RecursionError, ValueError):  # `Flat` reports these.
            leaves, structure = nests.flatten(
                values[name], lambda part: is_wanted(part) or nests.is_frame(type(part))
            )
            found |= {
                k: x for k, x in zip(structure.paths(name), leaves, strict=True) if type(x) is list
            }
    return found


def leaf_names(structure: Structure) -> list[str]:
    pairs = zip(structure.keys, structure.children, strict=True)
    return [path for name, child in pairs for path in child.paths(name)]


class Flat:
    """The leaves of a call as they were given, each with its declared pattern or None.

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
        nests.replace_leaf(self.values, nests.leaf_keys(self.structure)[position], leaf)


class Call(Flat):
    """A call whose leaves are in the forms that traces take. Raises if they are not as declared."""

    def __init__(
        self,
        values: Values,
        declared: Declared,
        whole: Container[int] = (),
        *,
        converts: bool = True,
        texts: Container[Given] | None = None,
    ) -> None:
        self._unboxer = Unboxer(texts)
        super().__init__(values, declared, whole, self._unboxer)
        self.leaves: list[Any] = []
        parameters = zip(values, self.structure.children, strict=True)
        self._reshaped = {name for name, x in parameters if name in declared or x.has_stand_ins}
        sizes = Sizes()
        for given, pattern, name in zip(self.given, self.declared, self.names, strict=True):
            is_data = isinstance(pattern, Data) or isinstance(given, Watched)
            leaf = came = accept(snapshot(given) if is_data else given, name)
            if isinstance(leaf, TensorSpec):
                self._check_spec(leaf, pattern, name)
                self.leaves.append(leaf)
                continue
            if converts and isinstance(pattern, Data):
                leaf = cast(leaf, pattern, name)
                came = leaf if type(given) in (list, tuple) else came
            if pattern is not None and not matches(leaf, pattern, sizes, name):
                raise ArgumentError(
                    f"{name} is {show(pattern_of(came, name))}, "
                    f"but {sizes.describe(pattern, name)} was expected"
                )
            self.leaves.append(leaf)

    def _check_spec(self, spec: TensorSpec, pattern: Pattern | None, name: str) -> None:
        if pattern is None:
            return
        if not (
            isinstance(pattern, Data)
            and (spec.dtype, len(spec.shape)) == (pattern.dtype, len(pattern.shape))
            and all(
                isinstance(size, str) or size == own
                for size, own in zip(pattern.shape, spec.shape, strict=True)
            )
        ):
            raise ArgumentError(f"{name} is {spec}, but {show(pattern)} was expected")

    @property
    def has_specs(self) -> bool:
        return any(isinstance(leaf, TensorSpec) for leaf in self.leaves)

    @property
    def examples(self) -> list[Any]:
        """The leaves to trace with. A variable gives a read-only view, though it can be written."""
        pairs = zip(self.leaves, self.given, strict=True)
        return [
            x.copy() if isinstance(given, ArrayLike) and type(x) is np.ndarray else x
            for x, given in pairs
        ]

    def converted(self) -> Values:
        """The arguments with their leaves converted. One that needs no change is itself."""
        values = nests.unflatten(self.structure, self.leaves)
        triples = zip(nests.leaf_keys(self.structure), self.leaves, self.given, strict=True)
        changed = {keys[0] for keys, leaf, given in triples if leaf is not given} | self._reshaped
        return {name: x if name in changed else self.values[name] for name, x in values.items()}

    @property
    def is_converted(self) -> bool:
        """Whether any list, dict or dataclass is passed on as a copy."""
        pairs = zip(self.converted().values(), self.values.values(), strict=True)
        return any(new is not old and nests.children_of(new) for new, old in pairs)

    def _copied(self, trace: FunctionTrace) -> list[int]:
        return [
            position
            for position in trace.written
            if position < len(self.given) and self.leaves[position] is not self.given[position]
        ]

    def check(self, trace: FunctionTrace) -> None:
        """Raise if the arguments overlap in a way that their conversion would hide."""
        if trace.replaced:
            check_apart(*_mutable_parts(self.values))
        if self._copied(trace):
            arrays = [at for at, x in enumerate(self.given) if issubclass(type(x), np.ndarray)]
            check_writes(
                [self.given[position] for position in arrays],
                [self.names[position] for position in arrays],
                [arrays.index(position) for position in trace.written if position in arrays],
            )

    def run(self, trace: FunctionTrace, attempt: Callable[..., Any]) -> Any:
        """Call `attempt` on the converted arguments, and pass its writes on to the given ones."""
        copied = self._copied(trace)
        for position in copied:
            if isinstance(self.given[position], ArrayLike):
                self.leaves[position] = self.leaves[position].copy()
        values = self.converted()
        given = self._unboxer.given
        result = attempt(*values.values(), **{"given": given} if given else {})
        if result is not NotImplemented:
            for position in copied:
                _write_back(self.given[position], self.leaves[position], self.names[position])
            for position in trace.replaced:
                keys = nests.holder_of(self.structure, position)
                if values[keys[0]] is not self.values[keys[0]]:
                    part = nests.part_at(values, keys)
                    part = part._box(given) if isinstance(part, StandIn) else part
                    nests.replace_leaf(self.values, keys, part)
        return result


def _write_back(given: Any, contents: Array, name: str) -> None:
    if isinstance(given, list):
        given[:] = contents.tolist()
    elif isinstance(given, np.ndarray | ArrayLike):
        given[...] = contents
    elif contents.size and not np.may_share_memory(accept(given, name), contents):
        raise TraceError(
            f"the function writes to {name}, but a {type(given).__name__} gives only a copy of "
            "its data. Pass an ndarray"
        )


def _mutable_parts(nest: Any) -> Iterator[Any]:
    children = nests.children_of(nest)
    if children is not None:
        if not (nest is None or isinstance(nest, tuple)):
            yield nest
        for child in children.values():
            yield from _mutable_parts(child)


def check_apart(*containers: Any) -> None:
    """The body saw a copy of each, so its change to one would not have shown in the other."""
    if len(set(map(id, containers))) < len(containers):
        raise TraceError(
            "the function changes a list, dict or dataclass among its arguments, and one of those "
            "is passed twice. Pass a copy"
        )


def check_writes(arrays: Sequence[Array], names: Sequence[str], written: Sequence[int]) -> None:
    """Raise, before anything changes, unless the `written` arrays can take new contents."""
    for position in written:
        array, name = arrays[position], names[position]
        if not array.flags.writeable:
            raise ValueError(f"assignment destination is read-only: the function writes to {name}")
        is_view = array.base is not None
        for index, other in enumerate(arrays):
            might = index != position and (is_view or other is array or other.base is not None)
            if might and np.may_share_memory(array, other) and np.shares_memory(array, other):
                raise TraceError(
                    f"the function writes to {name}, which overlaps {names[index]}. "
                    "Pass a copy of one of them"
                )
