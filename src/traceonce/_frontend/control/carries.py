"""What a loop hands from each iteration to the next.

That is the loop's variables, the outer arrays that the body writes, and flags for the memory that
they may share. None of it is known before the body has run, so the body runs again until a run
shows nothing new. A body that writes nothing outside and keeps its types runs once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.control.swaps import stays_held
from traceonce._frontend.control.values import (
    Form,
    Pair,
    can_be_equal,
    cast,
    describe,
    is_same,
    leaves_like,
    share_memory,
    shared_memory,
    show_shape,
    values_among,
)
from traceonce._frontend.tracer.aliases import Alias, either
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Storage,
    Tracer,
    node_of,
    refusal,
    storage_of,
    wrap,
)
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.leaves import Result, constant, literal, parameter
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import FLAG
from traceonce._ir.ops.control import Control, Nodes
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import Broadcast, Conform, Reshape, broadcast, conform

Key: TypeAlias = tuple[str, int]

_KEEP_SHAPE = "A traced loop keeps each shape: start with the final one, and write into it"


@dataclass
class Hints:
    """What a body is likely to show. Each that is right saves a run, and `Carries` updates them.

    Variables go by their names, with a count to tell equal names apart.
    """

    written: Sequence[Storage] = ()
    """The outer arrays that it writes."""
    forms: dict[Key, Form] = field(default_factory=dict)
    """All but their shapes are taken on trust, so they must come from the very same loop."""
    pairs: dict[tuple[Key, Key | Storage], bool] = field(default_factory=dict)


class Carries:
    """Call `run` until it returns True. The lists of nodes for that run then line up.

    `name` is for errors: that of the whole nest, or one for each leaf.
    """

    def __init__(self, initial: Any, name: str | list[str], hints: Hints | None = None) -> None:
        leaves, self._structure = flatten(initial)
        self._name = name if isinstance(name, str) else ""
        paths = self._structure.paths(name) if isinstance(name, str) else name
        self._names = [path.removeprefix(".") for path in paths]
        arrays = {id(leaf): leaf for leaf in leaves if issubclass(type(leaf), np.ndarray)}
        boxes = {key: wrap(node_of(array), Kind.ARRAY) for key, array in arrays.items()}
        self._leaves = [boxes.get(id(leaf), leaf) for leaf in leaves]
        self._values = values_among(leaves)
        self._forms = {position: value.form for position, value in self._values.items()}
        """The variables that are carried. The body is given the others as they are."""
        # A to.Variable stays itself, and so can be assigned, unless the body gives something else.
        # So does a string, which may be a setting.
        holders = [at for at, x in enumerate(leaves) if isinstance(x, Holder) or is_string(x)]
        self._holders = {position: self._forms.pop(position) for position in holders}
        self._narrowed: set[int] = set()
        self._shared = shared_memory(dict(enumerate(self._leaves)))
        self._pairs = {pair: alias.is_whole for pair, alias in self._shared.items()}
        # The token is carried on trial, so that a print or a check costs no second run.
        self._token = storage_of(recording().token)
        self._hints = hints or Hints()
        self._storages: dict[Storage, None] = dict.fromkeys([self._token, *self._hints.written])
        self._keys = {at: (x, self._names[:at].count(x)) for at, x in enumerate(self._names)}
        self._follow_hints()

    def _follow_hints(self) -> None:
        positions = {self._keys[position]: position for position in self._forms}
        for key, form in self._hints.forms.items():
            if (position := positions.get(key)) is not None:
                self._forms[position] = form._replace(shape=self._forms[position].shape)
        for (key, other), is_whole in self._hints.pairs.items():
            second = positions.get(other) if isinstance(other, tuple) else other
            is_gone = isinstance(second, Storage) and not second.scope.is_visible
            if key in positions and second is not None and not is_gone:
                pair = positions[key], second
                self._pairs[pair] = self._pairs.get(pair, True) and is_whole

    def _update_hints(self) -> None:
        keys = self._keys
        self._hints.forms = {keys[position]: form for position, form in self._forms.items()}
        self._hints.pairs = {
            (keys[position], keys[other] if isinstance(other, int) else other): is_whole
            for (position, other), is_whole in self._pairs.items()
        }

    def run(self, step: Callable[[Any], Any]) -> bool:
        """Trace `step`, from variables to variables. Returns whether that fits every iteration."""
        with staging(repeats=True) as self.stage:
            self._taken = {at: parameter(form.type) for at, form in self._forms.items()}
            self._boxes = {at: form.wrap(self._taken[at]) for at, form in self._forms.items()}
            self._contents = {each: parameter(each.node.array_type) for each in self._storages}
            self._flags = {pair: Alias(parameter(FLAG), each) for pair, each in self._pairs.items()}
            for storage, node in self._contents.items():
                store(storage, node)
            share_memory(self._boxes, self._flags)
            returned = step(self._nest(self._boxes))
            rule = "A loop's variables must keep their structure"
            self.stage.returns(leaves_like(self._structure, returned, self._name, rule))
        written = self.stage.written
        self.written = [each for each in written if written[each] is not self._contents.get(each)]
        """The outer storages that the body wrote."""
        # All three get their say, since each run that is saved is saved at every depth of nesting.
        if any([self._find_writes(), self._find_forms(), self._find_sharing()]):
            return False
        self._update_hints()
        return True

    def _nest(self, boxes: dict[int, Tracer]) -> Any:
        leaves = (boxes.get(position, leaf) for position, leaf in enumerate(self._leaves))
        return unflatten(self._structure, leaves)

    def _is_unchanged(self, position: int) -> bool:
        """A number that is held as an array has changed, even if it is only updated in place."""
        is_stretched = self._values[position].form.shape != self._forms[position].shape
        return self.stage.leaves[position] is self._boxes[position] and not is_stretched

    def _find_writes(self) -> bool:
        if self._storages.keys() >= set(self.written):
            return False
        self._storages.update(dict.fromkeys(self.written))
        # An array that is only ever updated in place is the outer array itself.
        for position in [*filter(self._is_unchanged, self._forms)]:
            if self._forms[position].kind is Kind.ARRAY:
                del self._forms[position]
        return True

    def _find_sharing(self) -> bool:
        pairs = dict(self._pairs)
        for pair, alias in self.stage.shared.items():
            pairs[pair] = pairs.get(pair, True) and alias.is_whole
        known, self._pairs = self._pairs, {pair: pairs[pair] for pair in filter(self._joins, pairs)}
        return any(known.get(pair) != is_whole for pair, is_whole in self._pairs.items())

    def _joins(self, pair: Pair) -> bool:
        return all(each in self._forms for each in pair if isinstance(each, int))

    def _find_forms(self) -> bool:
        if left := [
            at for at in self._holders if not is_same(self.stage.leaves[at], self._leaves[at])
        ]:
            self._forms |= {position: self._holders.pop(position) for position in left}
            return True
        for position, (first, last) in enumerate(zip(self._leaves, self.stage.leaves, strict=True)):
            if not (
                position in self.stage.values if position in self._boxes else is_same(first, last)
            ):
                raise refusal(
                    f"{self._names[position]} is {describe(first)} before the loop and "
                    f"{describe(last)} after an iteration. Only arrays and numbers can change"
                )
        changes = {at: new for at, old in self._forms.items() if (new := self._widened(at)) != old}
        if not changes:
            changes = {
                position: form._replace(dtype=self.stage.values[position].node.dtype)
                for position, form in self._forms.items()
                if self._narrows(position)
            }
            self._narrowed.update(changes)
        self._forms |= changes
        return bool(changes)

    def _widened(self, position: int) -> Form:
        form, returned = self._forms[position], self.stage.values[position].form
        is_number = form.shape == () and self._values[position].form.is_weak
        if is_number and not any(map(self.stage.makes, returned.shape)):
            form = form._replace(shape=returned.shape)
        if not can_be_equal(form.shape, returned.shape):
            raise self._changes_shape(position, form, returned)
        return form.promoted(returned)

    def _narrows(self, position: int) -> bool:
        """Whether every iteration leaves a smaller dtype than the one that the user began with."""
        returned = self.stage.values[position].form
        is_strong = not returned.is_weak and not self._values[position].form.is_weak
        differs = returned.dtype != self._forms[position].dtype
        return is_strong and differs and position not in self._narrowed

    def _changes_shape(self, position: int, before: Form, after: Form) -> Exception:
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
        values = [
            broadcast(cast(self._values[at].node, form.dtype, self._names[at]), form.shape)
            for at, form in self._forms.items()
        ]
        return [*values, *(each.node for each in self.storages), *self._when(self._shared)]

    def parameters(self) -> list[Node]:
        flags = (self._flags[pair].when for pair in self._pairs)
        return [*self._taken.values(), *(self._contents[each] for each in self.storages), *flags]

    def results(self, others: Nodes) -> list[Node]:
        """The next iteration's nodes. `others` is all else that the body gives."""
        with self.stage.reopened():
            values = []
            for position, form in self._forms.items():
                name = self._names[position]
                what = f"{name} must keep its shape in a loop"
                node = conform(self.stage.values[position].node, form.shape, what)
                values.append(cast(node, form.dtype, name))
            contents = [self.stage.written[each] for each in self.storages]
            self._check_stretched(values, [*contents, *others])
            return [*values, *contents, *self._when(self.stage.shared)]

    def _when(self, shared: dict[Pair, Alias]) -> list[Node]:
        return [shared[pair].when if pair in shared else constant(False) for pair in self._pairs]

    def _check_stretched(self, values: Nodes, others: Nodes) -> None:
        """A Python number may start an array, if the first iteration would only broadcast it."""
        stretched = {
            node: position
            for position, node in self._taken.items()
            if node.rank != self._values[position].node.rank
        }

        def reject(node: Node) -> Exception:
            position = stretched[node]
            return self._changes_shape(position, self._values[position].form, self._forms[position])

        for node in ancestors([*values, *others]) if stretched else ():
            arrays = [each for each in node.inputs if any(type.rank for type in each.types)]
            numbers = [each for each in arrays if each in stretched]
            if not numbers or isinstance(node.op, Control):
                continue
            if not isinstance(node.op, Pointwise | Broadcast | Conform | Reshape | Result):
                raise reject(numbers[0])
            if len(numbers) == len(arrays):
                stretched[node] = stretched[numbers[0]]
        for node in others:
            if node in stretched:
                raise reject(node)

    def finish(self, nodes: Sequence[Node]) -> Any:
        """The variables after the loop, from its last carries. Outer arrays are updated."""
        made = iter(nodes)
        values = {position: next(made) for position in self._forms}
        contents = {storage: next(made) for storage in self.storages}
        aliases = {pair: Alias(next(made), each) for pair, each in self._pairs.items()}
        for storage, node in contents.items():
            if holders := self._passed_among(storage):
                node = conform(values[holders[0]], node.shape, "an array")
                for position in holders[1:]:
                    node = either(aliases[position, storage].when, values[position], node)
            store(storage, node)
        boxes = {
            position: form.wrap(values[position])
            for position, form in self._forms.items()
            if not self._is_unchanged(position)
        }
        share_memory(boxes, aliases)
        return self._nest(boxes)

    def _passed_among(self, storage: Storage) -> list[int]:
        """Variables of which one is always this outer array itself, if there are such."""
        pairs = [pair for pair, is_whole in self._pairs.items() if is_whole and pair[1] is storage]
        held = (self._shared[pair].when for pair in pairs if pair in self._shared)
        after = {self.stage.shared[pair].when for pair in pairs if pair in self.stage.shared}
        is_held = bool(after) and any(literal(when) is True for when in held)
        if is_held and stays_held({self._flags[pair].when for pair in pairs}, after):
            return [position for position, _ in pairs]
        return []
