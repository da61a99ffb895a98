"""Finds a loop's carries, by tracing its body to a fixed point.

The carries are the loop's variables, the outer arrays that the body writes, and flags for which of
them alias. None of that is known before the body has run, so the body runs again until a run shows
nothing new. A body that writes nothing outside and keeps its types runs once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from traceonce._frontend.control.buffer_swaps import flag_stays_set
from traceonce._frontend.control.ragged import RaggedCarries, find_ragged
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.control.values import (
    AbstractValue,
    AliasKey,
    can_be_equal,
    cast,
    describe,
    find_aliases,
    is_same,
    leaves_like,
    record_aliases,
    show_shape,
    values_among,
)
from traceonce._frontend.tracer.aliases import Alias, select_if_aliased
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, refusal, wrap
from traceonce._ir.graph.core_ops import Result, constant, literal, parameter
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import FLAG
from traceonce._ir.ops.control import Control, Nodes
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import Broadcast, Conform, Reshape, broadcast, conform

CarryKey: TypeAlias = tuple[str, int]
"""A variable's name, and a count that tells equal names apart."""

_KEEP_SHAPE = "A traced loop keeps each shape: start with the final one, and write into it"


@dataclass
class CarryHints:
    """A first guess at the fixed point, from an earlier trace of the loop. `Carries` updates it."""

    written: Sequence[Storage] = ()
    """The outer arrays that the body writes."""
    avals: dict[CarryKey, AbstractValue] = field(default_factory=dict)
    """All but their shapes are used unchecked, so they must come from the very same loop."""
    pairs: dict[tuple[CarryKey, CarryKey | Storage], bool] = field(default_factory=dict)
    """The arrays that may alias, each pair with its `Alias.is_whole`."""
    ragged: set[CarryKey] | None = None
    """The variables whose first size varies, or None if the loop must keep every shape."""


class Carries:
    """The carries of one loop. Call `run` until it returns True.

    `initial`, `parameters` and `results` then give matching lists of nodes for a loop op, and
    `finish` takes that op's results. `name` is for errors: that of the whole nest, or one for each
    leaf.
    """

    def __init__(
        self, initial: Any, name: str | list[str], hints: CarryHints | None = None
    ) -> None:
        leaves, self._structure = flatten(initial)
        self._name = name if isinstance(name, str) else ""
        paths = self._structure.paths(name) if isinstance(name, str) else name
        self._names = [path.removeprefix(".") for path in paths]
        arrays = {id(leaf): leaf for leaf in leaves if issubclass(type(leaf), np.ndarray)}
        tracers = {key: wrap(node_of(array), Kind.ARRAY) for key, array in arrays.items()}
        self._leaves = [tracers.get(id(leaf), leaf) for leaf in leaves]
        self._values = values_among(leaves)
        self._avals = {position: value.aval for position, value in self._values.items()}
        """By position, the leaves that are carried. The body is given the others as they are."""
        # A to.Variable is not carried unless the body replaces it, so that it can be assigned.
        # Nor is a string, which may be a setting.
        positions = [
            at for at, x in enumerate(leaves) if isinstance(x, BaseVariable) or is_string(x)
        ]
        self._uncarried = {position: self._avals.pop(position) for position in positions}
        self._narrowed: set[int] = set()
        """Those whose dtype has been narrowed. That happens only once, so the runs end."""
        self._shared = find_aliases(dict(enumerate(self._leaves)))
        self._pairs = {pair: alias.is_whole for pair, alias in self._shared.items()}
        """The aliases whose flags are carried. `_shared` has those from before the loop."""
        # The token is presumed to be written, so that a print or a check costs no second run.
        self._token = recording().token
        self._hints = hints or CarryHints()
        self._storages: dict[Storage, None] = dict.fromkeys([self._token, *self._hints.written])
        self._keys = {at: (x, self._names[:at].count(x)) for at, x in enumerate(self._names)}
        self._ragged = RaggedCarries()
        self._follow_hints()

    def _follow_hints(self) -> None:
        positions = {self._keys[position]: position for position in self._avals}
        for key, aval in self._hints.avals.items():
            if (position := positions.get(key)) is not None:
                self._avals[position] = aval._replace(shape=self._avals[position].shape)
        ragged = (positions[key] for key in self._hints.ragged or () if key in positions)
        self._ragged.regroup({at: rows for at in ragged if (rows := self._avals[at].shape[:1])})
        for (key, other), is_whole in self._hints.pairs.items():
            second = positions.get(other) if isinstance(other, tuple) else other
            is_gone = isinstance(second, Storage) and not second.scope.is_visible
            if key in positions and second is not None and not is_gone:
                pair = positions[key], second
                self._pairs[pair] = self._pairs.get(pair, True) and is_whole

    def _update_hints(self) -> None:
        keys = self._keys
        self._hints.avals = {keys[position]: aval for position, aval in self._avals.items()}
        if self._hints.ragged is not None:
            self._hints.ragged = {keys[position] for position in self._ragged}
        self._hints.pairs = {
            (keys[position], keys[other] if isinstance(other, int) else other): is_whole
            for (position, other), is_whole in self._pairs.items()
        }

    def run(self, step: Callable[[Any], Any]) -> bool:
        """Trace `step`, from variables to variables. Returns whether this is the fixed point."""
        with staging(is_loop=True) as self.stage:
            self._parameters = self._ragged.parameters(
                {at: aval.type for at, aval in self._avals.items()}
            )
            self._taken = self._ragged.unpack(self._avals, iter(self._parameters))
            self._tracers = {at: aval.wrap(self._taken[at]) for at, aval in self._avals.items()}
            self._contents = {each: parameter(each.node.array_type) for each in self._storages}
            self._flags = {pair: Alias(parameter(FLAG), each) for pair, each in self._pairs.items()}
            for storage, node in self._contents.items():
                store(storage, node)
            record_aliases(self._tracers, self._flags)
            returned = step(self._nest(self._tracers))
            rule = "A loop's variables must keep their structure"
            self.stage.returns(leaves_like(self._structure, returned, self._name, rule))
        written = self.stage.written
        self.written = [each for each in written if written[each] is not self._contents.get(each)]
        """The outer storages that the body wrote."""
        # No short circuit: a run that is saved here is saved at every depth of nesting.
        if any(
            [self._find_ragged(), self._find_writes(), self._find_avals(), self._find_aliases()]
        ):
            return False
        self._update_hints()
        return True

    def _nest(self, tracers: dict[int, Tracer]) -> Any:
        leaves = (tracers.get(position, leaf) for position, leaf in enumerate(self._leaves))
        return unflatten(self._structure, leaves)

    def _is_unchanged(self, position: int) -> bool:
        """Whether the body returned a variable itself, and that is no number made an array."""
        is_broadcast = self._values[position].aval.shape != self._avals[position].shape
        return self.stage.leaves[position] is self._tracers[position] and not is_broadcast

    def _find_ragged(self) -> bool:
        """Carry a count for each array whose rows the body filters. Returns whether any is new."""
        if self._hints.ragged is None:
            return False
        before = {at: node.shape for at, node in self._taken.items()}
        after = {at: value.node.shape for at, value in self.stage.values.items()}
        ragged = find_ragged(before, before | after, self.stage.scope)
        return self._ragged.regroup(
            {at: (self._avals[at].shape[0], after.get(at, ())[:1]) for at in ragged}
        )

    def _shape_after(self, position: int) -> Shape:
        """The shape that an iteration must leave a variable in."""
        shape, returned = self._avals[position].shape, self.stage.values[position].node.shape
        return (returned[0], *shape[1:]) if position in self._ragged and returned else shape

    def _find_writes(self) -> bool:
        """Carry the outer arrays that the body wrote. Returns whether any is new."""
        if self._storages.keys() >= set(self.written):
            return False
        self._storages.update(dict.fromkeys(self.written))
        # An array that is only ever updated in place is the outer array itself.
        for position in [*filter(self._is_unchanged, self._avals)]:
            if self._avals[position].kind is Kind.ARRAY and position not in self._ragged:
                del self._avals[position]
        return True

    def _find_aliases(self) -> bool:
        """Carry a flag for each alias that the body left. Returns whether any is new."""
        pairs = dict(self._pairs)
        for pair, alias in self.stage.shared.items():
            pairs[pair] = pairs.get(pair, True) and alias.is_whole
        known, self._pairs = (
            self._pairs,
            {pair: pairs[pair] for pair in filter(self._is_carried, pairs)},
        )
        return any(known.get(pair) != is_whole for pair, is_whole in self._pairs.items())

    def _is_carried(self, pair: AliasKey) -> bool:
        return all(each in self._avals for each in pair if isinstance(each, int))

    def _find_avals(self) -> bool:
        """Widen the variables' types to hold the body's results. Returns whether any changed."""
        if left := [
            at for at in self._uncarried if not is_same(self.stage.leaves[at], self._leaves[at])
        ]:
            self._avals |= {position: self._uncarried.pop(position) for position in left}
            return True
        for position, (first, last) in enumerate(zip(self._leaves, self.stage.leaves, strict=True)):
            if not (
                position in self.stage.values if position in self._tracers else is_same(first, last)
            ):
                raise refusal(
                    f"{self._names[position]} is {describe(first)} before the loop and "
                    f"{describe(last)} after an iteration. Only arrays and numbers can change"
                )
        changes = {at: new for at, old in self._avals.items() if (new := self._widened(at)) != old}
        if not changes:
            changes = {
                position: aval._replace(dtype=self.stage.values[position].node.dtype)
                for position, aval in self._avals.items()
                if self._narrows(position)
            }
            self._narrowed.update(changes)
        self._avals |= changes
        return bool(changes)

    def _widened(self, position: int) -> AbstractValue:
        """The type that holds a variable both before and after an iteration."""
        aval, returned = self._avals[position], self.stage.values[position].aval
        is_number = aval.shape == () and self._values[position].aval.is_weak
        if is_number and not any(map(self.stage.makes, returned.shape)):
            aval = aval._replace(shape=returned.shape)
        elif not can_be_equal(self._shape_after(position), returned.shape):
            raise self._changes_shape(position, aval, returned)
        return aval.promoted(returned)

    def _narrows(self, position: int) -> bool:
        """Whether every iteration leaves a smaller dtype than the one that the user began with."""
        returned = self.stage.values[position].aval
        is_strong = not returned.is_weak and not self._values[position].aval.is_weak
        differs = returned.dtype != self._avals[position].dtype
        return is_strong and differs and position not in self._narrowed

    def _changes_shape(
        self, position: int, before: AbstractValue, after: AbstractValue
    ) -> Exception:
        return refusal(
            f"{self._names[position]} has shape {show_shape(before.shape)} before an iteration "
            f"of the loop and {show_shape(after.shape)} after it. {_KEEP_SHAPE}"
        )

    @property
    def storages(self) -> list[Storage]:
        """The outer storages that are carried."""
        return [each for each in self._storages if each is not self._token or each in self.written]

    def may_hold(self, storage: Storage) -> bool:
        """Whether a variable may share memory with an outer storage."""
        return any(other is storage for _, other in self._pairs)

    def initial(self) -> list[Node]:
        values = {
            at: broadcast(cast(self._values[at].node, aval.dtype, self._names[at]), aval.shape)
            for at, aval in self._avals.items()
        }
        contents = (each.node for each in self.storages)
        return [*self._ragged.pack(values), *contents, *self._alias_flags(self._shared)]

    def parameters(self) -> list[Node]:
        flags = (self._flags[pair].when for pair in self._pairs)
        return [*self._parameters, *(self._contents[each] for each in self.storages), *flags]

    def results(self, others: Nodes) -> list[Node]:
        """The carries for the next iteration. `others` are the body's other results."""
        with self.stage.reopened():
            values = {}
            for position, aval in self._avals.items():
                name = self._names[position]
                what = f"{name} must keep its shape in a loop"
                node = conform(self.stage.values[position].node, self._shape_after(position), what)
                values[position] = cast(node, aval.dtype, name)
            contents = [self.stage.written[each] for each in self.storages]
            self._check_broadcast([*values.values()], [*contents, *others])
            return [*self._ragged.pack(values), *contents, *self._alias_flags(self.stage.shared)]

    def _alias_flags(self, shared: dict[AliasKey, Alias]) -> list[Node]:
        return [shared[pair].when if pair in shared else constant(False) for pair in self._pairs]

    def _check_broadcast(self, values: Nodes, others: Nodes) -> None:
        """Refuse a Python number that becomes an array, unless the body would only broadcast it."""
        broadcasts = {
            node: position
            for position, node in self._taken.items()
            if node.rank != self._values[position].node.rank
        }

        def reject(node: Node) -> Exception:
            position = broadcasts[node]
            return self._changes_shape(position, self._values[position].aval, self._avals[position])

        for node in ancestors([*values, *others]) if broadcasts else ():
            arrays = [each for each in node.inputs if any(type.rank for type in each.types)]
            numbers = [each for each in arrays if each in broadcasts]
            if not numbers or isinstance(node.op, Control):
                continue
            if not isinstance(node.op, Pointwise | Broadcast | Conform | Reshape | Result):
                raise reject(numbers[0])
            if len(numbers) == len(arrays):
                broadcasts[node] = broadcasts[numbers[0]]
        for node in others:
            if node in broadcasts:
                raise reject(node)

    def finish(self, nodes: Sequence[Node]) -> Any:
        """The variables after the loop, from its last carries. Outer arrays are updated."""
        made = iter(nodes)
        values = self._ragged.unpack(self._avals, made)
        contents = {storage: next(made) for storage in self.storages}
        aliases = {pair: Alias(next(made), each) for pair, each in self._pairs.items()}
        for storage, node in contents.items():
            if positions := self._swapped_among(storage):
                node = conform(values[positions[0]], node.shape, "an array")
                for position in positions[1:]:
                    node = select_if_aliased(
                        aliases[position, storage].when, values[position], node
                    )
            store(storage, node)
        tracers = {
            position: aval.wrap(values[position])
            for position, aval in self._avals.items()
            if not self._is_unchanged(position)
        }
        record_aliases(tracers, aliases)
        return self._nest(tracers)

    def _swapped_among(self, storage: Storage) -> list[int]:
        """The variables of which one is always this outer array itself, if there are such."""
        pairs = [pair for pair, is_whole in self._pairs.items() if is_whole and pair[1] is storage]
        held = (self._shared[pair].when for pair in pairs if pair in self._shared)
        after = {self.stage.shared[pair].when for pair in pairs if pair in self.stage.shared}
        is_held = bool(after) and any(literal(when) is True for when in held)
        if is_held and flag_stays_set({self._flags[pair].when for pair in pairs}, after):
            return [position for position, _ in pairs]
        return []
