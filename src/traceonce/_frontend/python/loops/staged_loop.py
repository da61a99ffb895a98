"""Traces a loop's body as one loop of the graph, and again until its carries are stable."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import ObjectSlot
from traceonce._frontend.control import scan_map
from traceonce._frontend.control.branch import possible_sizes
from traceonce._frontend.control.carries import CarryHints
from traceonce._frontend.control.loop import loop
from traceonce._frontend.control.ragged import find_ragged
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.control.values import BodyValue, is_traced_array, show_shape
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.lists import TracedList
from traceonce._frontend.python.containers.optionals import DEAD, LOST
from traceonce._frontend.python.containers.sequences import length_of
from traceonce._frontend.python.loops import int_overflow
from traceonce._frontend.python.loops.carry_cache import CarryCache
from traceonce._frontend.python.loops.growing_lists import GrowingList
from traceonce._frontend.python.staging import exits, layouts
from traceonce._frontend.python.staging.blocks import Restart, StagedStatement, StatementContext
from traceonce._frontend.python.staging.branches import all_true, not_
from traceonce._frontend.python.staging.exits import BROKE, CONTINUED, END, ENDED, Exit
from traceonce._frontend.python.staging.layouts import EMPTY, StaticLayout, ValueLayout
from traceonce._frontend.python.state.conversion import trace_local
from traceonce._frontend.python.values import union_types
from traceonce._frontend.python.values.constants import is_cheaply_known, require_equal_shapes
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal, storage_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node, Scope, current_trace, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import Require
from traceonce._numpy.values import python_int, size_of

_POSITION, _CODE, _VALUE = (
    ObjectSlot(None, key, "the result") for key in ("position", "code", "value")
)


class LoopSpec(NamedTuple):
    """A loop that has `count` iterations at most, or else goes on while `test` holds."""

    body: Callable[[Any], Exit | None]
    """Takes the number of iterations so far."""
    count: Any = None
    test: Callable[[], Any] | None = None
    start: Any = True
    """Whether a loop with a test has a first iteration."""
    watched: tuple[Any, ...] = ()
    """The lists that the loop goes over, whose lengths must not change."""
    is_peeled: bool = False
    """Whether the first iteration has been peeled off."""


class _CarriesChanged(Exception):
    """An iteration has shown that more must be carried."""


class _Assignments(NamedTuple):
    """What a loop's body has done to its variables, over all its runs in this trace."""

    written: set[str]
    """The names of the arrays that it has written in place."""
    rebound: set[str]


_assignments = trace_local(dict[int, _Assignments])
"""By the id of the loop's site."""


class StagedLoop(StagedStatement):
    """One attempt to stage a loop, which finds the carries by iterating to a fixed point.

    With `may_promote`, a variable whose dtype the body changes has the wider one throughout.
    """

    def __init__(
        self, spec: LoopSpec, context: StatementContext, *, can_fall_back: bool, may_promote: bool
    ) -> None:
        super().__init__(context, can_fall_back=can_fall_back)
        earlier = _assignments().setdefault(id(self.site), _Assignments(set(), set()))
        self._written, self._rebound = earlier
        self._is_stale = False
        self._spec, self._may_promote = spec, may_promote
        self._cache = CarryCache.of_next(self.site)
        self._start = self._cache.lookup(self.checkpoint, may_promote)
        self._preparations, self._growing = self._start.recall_lists(self.checkpoint)
        """The lists whose length the loop changes, unless an outer loop has them in buffers."""

    def attempt(self) -> Exit:
        if self._preparations:
            preparations, self._preparations = self._preparations, []
            raise Restart(*preparations)
        while True:
            outer = self.checkpoint
            self._start.note_lists(self._original, self._growing)
            self._buffered = [GrowingList(lists.current(home)) for home in self._growing]
            self.checkpoint = self.take_checkpoint() if self._buffered else outer
            try:
                exit_ = self._solve()
            except _CarriesChanged:
                outer.restore()
                continue
            finally:
                self.checkpoint = outer
            for items in self._buffered:
                items.finish()
            return exit_

    @property
    def _exact_count(self) -> Any:
        return None if self.site.may_stop else self._spec.count

    @property
    def _surely_runs(self) -> bool:
        return (self._spec.start if self._spec.count is None else self._spec.count > 0) is True

    def _solve(self) -> Exit:
        head = self.site.flow.after
        live = head.union(*self.site.flow)
        self._entry = {_POSITION: 0, _CODE: ENDED, _VALUE: DEAD}
        code = layouts.initial_layout(ENDED) if self.site.may_stop else StaticLayout(ENDED)
        self._layouts: dict[ObjectSlot, ValueLayout] = {
            _POSITION: layouts.initial_layout(0),
            _CODE: code,
        }
        self._layouts[_VALUE] = EMPTY
        for slot, name in self.variables.items():
            if name in live:
                self._entry[slot] = slot.get() if name in head else DEAD
                value = self._entry[slot]
                self._layouts[slot] = (
                    StaticLayout(value)
                    if self._is_in_place(slot)
                    else layouts.initial_layout(value)
                )
        for items in self._buffered:
            for slot, layout in items.layouts().items():
                self._entry[slot], self._layouts[slot] = slot.get(), layout
        carries = self._cache.lookup(self.checkpoint, self._may_promote)
        self._recall(carries.recall_layouts(self.checkpoint))
        while True:
            known = dict(self._layouts)
            try:
                exit_ = self._trace(carries.hints)
            except _CarriesChanged:
                self.checkpoint.restore()
                if known == self._layouts:
                    raise
            else:
                carries.note_layouts(self.checkpoint, self._layouts)
                return exit_

    def _recall(self, earlier: dict[ObjectSlot, ValueLayout]) -> None:
        """Start from the cached carries, except for arrays that are now updated in place."""
        for slot, layout in earlier.items():
            if slot not in self.variables:
                self._entry.setdefault(slot, slot.get())
            elif slot not in self._entry or type(layout) is StaticLayout or self._is_in_place(slot):
                continue
            value = self._entry[slot]
            self._layouts[slot] = layout.like(value).widen(
                value, slot.label, self.checkpoint.objects
            )

    def _is_in_place(self, slot: ObjectSlot) -> bool:
        is_only_written = self.variables[slot] in self._written - self._rebound
        return is_only_written and is_traced_array(self._entry[slot])

    def _trace(self, hints: CarryHints) -> Exit:
        first = self._pack(self._entry)
        self._first, self._ways = first, {ENDED}
        state = first.leaves
        hidden = self._hidden_aliases()
        before = {storage: storage.node for storage in hidden}
        aliases, count = recording().aliases, self._spec.count
        suspended = {other for others in hidden.values() for other in others}
        hints.written = self._arrays_written()
        aliases.suspended |= suspended
        try:
            if self._exact_count is None:
                start = self._spec.start if count is None else count > 0
                state = loop(start, self._iteration, state, first.names, hints)
            else:
                rows = scan_map.Rows(None, "", size_of(count))
                state = scan_map.scan(
                    self._counted_iteration,
                    state,
                    rows,
                    first.names,
                    reverse=False,
                    hints=hints,
                    preallocate=self._preallocated,
                )[0]
        finally:
            aliases.suspended -= suspended
        _catch_up(hidden, before, [x for x in state if id(x) not in self.checkpoint.objects])
        return self._finish(state)

    def _preallocated(self) -> dict[Node, Node]:
        count, position = size_of(self._exact_count), node_of(self._before[_POSITION])
        each = (
            items.preallocated(count, position, self._before, self._after)
            for items in self._buffered
        )
        return {buffer: array for arrays in each for buffer, array in arrays.items()}

    def _arrays_written(self) -> list[Storage]:
        """The arrays that the loop wrote when it last ran, which saves a run at each depth."""
        named = (key for key, label in self.checkpoint.labels.items() if label in self._written)
        storages = (storage_of(self.checkpoint.objects[key]) for key in named)
        return [each for each in storages if each.scope.is_visible]

    def _note_writes(self, writes: Container[Storage], taken: dict[ObjectSlot, Any]) -> None:
        for key, label in self.checkpoint.labels.items():
            if storage_of(self.checkpoint.objects[key]) in writes:
                self._written.add(label)
        self._rebound.update(x.label for x in self.variables if x.get() is not taken.get(x))

    def _hidden_aliases(self) -> dict[Storage, dict[Storage, Alias]]:
        """For each array that the loop can reach, the possible aliases that it cannot reach.

        Keeping the two in step would turn each write to an element into a pass over an array.
        """
        aliases = recording().aliases
        seen = {storage_of(x) for x in self.checkpoint.objects.values() if type(x) is Tracer}
        return {
            storage: others
            for storage in seen
            if (
                others := {
                    other: alias
                    for other, alias in aliases.of(storage).items()
                    if other not in seen and other not in aliases.write_barriers
                }
            )
        }

    def _pack(self, values: dict[ObjectSlot, Any]) -> layouts.FlatValues:
        out = layouts.flat_values()
        for slot, layout in self._layouts.items():
            layout.pack(values[slot], slot.label, out)
        return out

    def _unpack(self, leaves: list[Any]) -> tuple[dict[ObjectSlot, Any], dict[int, Any]]:
        remaining, copies = iter(leaves), dict[int, Any]()
        values = {
            slot: layout.unpack(remaining, slot.label, copies)
            for slot, layout in self._layouts.items()
        }
        return values, copies

    def _counted_iteration(self, taken: list[Any], row: None) -> tuple[list[Any], None]:
        return self._iteration(taken)[1], None

    def _iteration(self, taken: list[Any]) -> tuple[Any, list[Any]]:
        self._scope, self._avals = current_trace().scope, [BodyValue.of(x).aval for x in taken]
        values, copies = self._unpack(taken)
        try:
            self._enter(values)
            layouts.track_copies(self._first.sources, copies)
            going: Any = False

            def body() -> Exit | None:
                nonlocal going
                exit_ = self._spec.body(values[_POSITION]) or END
                going = self._goes_on(exit_, values[_POSITION] + 1)
                return exit_

            with self._cache.tracing_body(), recording().writes.watching() as writes:
                exit_ = self.run(body, can_fall_back=self.can_fall_back)
            self._note_writes(writes, values)
            is_endless = self._spec.count is None and going is True
            if is_endless and self.can_fall_back and recording().token not in writes:
                raise Unsupported("nothing that is traced ends this loop")
            self._before, self._after = values, self._collect(exit_, values)
            self._hold_numbers_as_arrays()
            given = self._pack(self._after)
        finally:
            self.checkpoint.restore()
        sources = [id(each.value) for each in given.sources.values()]
        if len(set(sources)) < len(sources):
            raise refusal("two variables of this loop hold one list, dict or object. Copy it")
        self._last, self._taken = given, taken
        self._check_forms(given)
        self._check_integers(writes)
        return going, given.leaves

    def _enter(self, values: dict[ObjectSlot, Any]) -> None:
        for slot in self.variables:
            slot.set(LOST)
        for slot, value in values.items():
            if slot.holder is not None:
                self.assign(slot, value)

    def _goes_on(self, exit_: Exit, position: Any) -> Any:
        spec = self._spec
        if self._exact_count is not None:
            return True
        test = spec.test or (lambda: position < spec.count)
        return all_true(not_(exit_.reaches(BROKE)), test)

    def _collect(self, exit_: Exit | None, taken: dict[ObjectSlot, Any]) -> dict[ObjectSlot, Any]:
        """What an iteration has left in each slot. Raises `_CarriesChanged` if it cannot fit."""
        if exit_ is None:
            return taken | {_POSITION: taken[_POSITION] + 1}
        changes, dead = self.changes(), exit_.dead(self.site)
        self._ways |= exit_.ways - {CONTINUED}
        code = (exits.without_continue(exit_) or END).code
        values = {_POSITION: taken[_POSITION] + 1, _CODE: code, _VALUE: exit_.value}
        for slot in self._layouts.keys() - values.keys():
            values[slot] = DEAD if self.variables.get(slot) in dead else slot.get()
        # What a variable's container went through no longer counts once that is carried.
        self._widen(values)
        others = {slot: now for slot, now in changes.items() if slot not in self.variables}
        self._prepare_lists(others)
        for slot in [slot for slot in others if slot not in self._layouts]:
            self._entry[slot] = self.checkpoint.saved[slot]
            self._layouts[slot], values[slot] = StaticLayout(self._entry[slot]), others[slot]
            self._is_stale = True
        self._widen(values)
        return values

    def _widen(self, values: dict[ObjectSlot, Any]) -> None:
        wider = {
            slot: layout.widen(values[slot], slot.label, self.checkpoint.objects)
            for slot, layout in self._layouts.items()
        }
        if wider != self._layouts or self._is_stale:
            self.checkpoint.restore()
            self._is_stale = False
            self._layouts = {
                slot: layout.widen(self._entry[slot], slot.label, self.checkpoint.objects)
                for slot, layout in wider.items()
            }
            raise _CarriesChanged

    def _prepare_lists(self, changes: dict[ObjectSlot, Any]) -> None:
        needed = [each for slot in changes if (each := self.preparation(slot, changes[slot]))]
        resized = [home for slot in changes if (home := self._resized(slot)) is not None]
        for home in resized:
            items = lists.current(home)
            name = items.name if lists.is_traced(home) else "a list"
            if any(lists.current(each) is items for each in self._spec.watched):
                raise refusal(f"this changes the length of {name} while going through it")
            if any(each is home for each in self._growing):
                raise refusal(f"a traced loop can only append to and pop from {name}")
            self._growing.append(home)
        if needed:
            raise Restart(*needed)
        if resized:
            raise _CarriesChanged

    def _resized(self, slot: ObjectSlot) -> list[Any] | None:
        """The list that a changed slot belongs to, if its length has changed outside buffers."""
        owner, earlier = self.checkpoint.owners.get(slot.address), self.checkpoint.saved[slot]
        length: Size
        if type(slot.holder) is list:
            home, length = slot.holder, len(earlier)
        elif type(owner) is TracedList and slot.key == "arrays" and not owner.is_buffered:
            home, length = owner.home, node_of(earlier[0]).shape[0]
        else:
            return None
        return None if size_of(length_of(home)) == length else home

    def _hold_numbers_as_arrays(self) -> None:
        """Hold a number as an array, if it becomes one even after the first iteration."""
        wider = {
            slot: layouts.with_numbers_as_arrays(
                layout, self._entry[slot], self._after[slot], self._scope
            )
            for slot, layout in self._layouts.items()
        }
        if self._spec.is_peeled and wider != self._layouts:
            self._layouts = wider
            raise _CarriesChanged

    def _check_forms(self, given: layouts.FlatValues) -> None:
        avals = [BodyValue.of(leaf).aval for leaf in given.leaves]
        ragged = find_ragged(
            {at: aval.shape for at, aval in enumerate(self._avals)},
            {at: aval.shape for at, aval in enumerate(avals)},
            self._scope,
        )
        if ragged and self.can_fall_back:
            # A view of a carry cannot be written, where an unrolled loop would have kept it a view.
            capture = current_capture()
            capture.remedy = Hint.UNROLL, "a loop that filters its arrays"
            ragged = set() if capture.remedy in capture.hints else ragged
        for at, (before, after) in enumerate(zip(self._avals, avals, strict=True)):
            name = given.names[at]
            began_weak = BodyValue.of(self._first.leaves[at]).aval.is_weak
            may_wrap = after.dtype.kind in "iu" and after.dtype != INT64
            if began_weak and may_wrap and not self._may_promote:
                raise Unsupported(f"the first iteration makes {name} a narrower integer")
            if began_weak and after.shape:
                raise refusal(
                    f"{name} is a Python number before a traced loop, and an array after an "
                    "iteration. Start it as an array, such as np.zeros(shape)"
                )
            if at in given.padding or (before.is_weak and at not in self._first.padding):
                continue
            is_changed = before.dtype != after.dtype and not (after.is_weak or before.is_weak)
            if is_changed and not self._may_promote:
                raise Unsupported(f"the first iteration changes the dtype of {name}")
            message = (
                f"{name} has shape {show_shape(before.shape)} before an iteration of the loop and "
                f"{show_shape(after.shape)} after it. A traced loop keeps each shape: start "
                "with the final one, and write into it or mask it"
            )
            kept = slice(int(at in ragged), None)
            shape = tuple(map(_settled, before.shape[kept], after.shape[kept]))
            for test in require_equal_shapes(
                before.shape[kept], shape, message, can_fall_back=self.can_fall_back
            ):
                emit_effect(Require(TraceError, message), test)

    def _check_integers(self, writes: Iterable[Storage]) -> None:
        count = self._exact_count
        if not self.can_fall_back or type(count) is not int or count > int_overflow.MOST_ITERATIONS:
            return
        starts, following = {}, {}
        for first, taken, given in zip(
            self._first.leaves, self._taken, self._last.leaves, strict=True
        ):
            if type(first) is taken.__class__ is given.__class__ is int:
                starts[node_of(taken)], following[node_of(taken)] = first, node_of(given)
        results = [BodyValue.of(each).node for each in self._last.leaves]
        if int_overflow.overflows_within(
            count, starts, following, results + [x.node for x in writes]
        ):
            raise Unsupported("a Python int in it needs more than 64 bits, or becomes a float")

    def _finish(self, leaves: list[Any]) -> Exit:
        leaves = [self._closed_form(at, leaf) for at, leaf in enumerate(leaves)]
        for at, leaf in enumerate(leaves):
            sides = [self._last] if self._surely_runs else [self._first, self._last]
            known = (side.leaves[at] for side in sides if at not in side.padding)
            union_types.note_union(leaf, map(union_types.types_of, known))
        values, copies = self._unpack(leaves)
        code, value = values.pop(_CODE), values.pop(_VALUE)
        del values[_POSITION]
        self._enter(values)
        for side in (self._first, self._last):
            layouts.track_copies(side.sources, copies)
        return exits.exit_of(code, frozenset(self._ways), value)

    def _closed_form(self, at: int, leaf: Any) -> Any:
        """The last value of an induction variable or a constant flag, or else the loop's result."""
        first, taken, given = self._first.leaves[at], self._taken[at], self._last.leaves[at]
        count, surely_runs = self._exact_count, self._surely_runs
        if type(given) is bool and leaf.__class__ is bool and (surely_runs or first is given):
            return given
        if count is None or any(each.__class__ is not int for each in (first, taken, given)):
            return leaf
        step = size_of(given) - size_of(taken)
        if not _mentions(step, self._scope):
            return first + count * python_int(step)
        (position,) = symbols_of([size_of(self._taken[0])])
        last = sizes.substitute(
            size_of(given), lambda each: size_of(count) - 1 if each is position else sizes.of(each)
        )
        return python_int(last) if surely_runs and not _mentions(last, self._scope) else leaf


def _settled(before: Size, after: Size) -> Size:
    """`before`, if branches choose `after` from sizes that all equal it in this call."""
    tests = [python_int(each) == python_int(before) for each in possible_sizes(after)]
    return before if all(map(is_cheaply_known, tests)) and all(tests) else after


def _mentions(size: Size, scope: Scope) -> bool:
    return any(symbol.scope is scope for symbol in symbols_of([size]))


def _catch_up(
    hidden: dict[Storage, dict[Storage, Alias]], before: dict[Storage, Any], leaves: list[Any]
) -> None:
    """Pass a loop's writes on to the hidden aliases, and link its results to them."""
    record = recording()
    for storage, others in hidden.items():
        if storage.node is not before[storage]:
            record.writes.write(storage, storage.node)
        for leaf in filter(is_traced_array, leaves):
            if (link := record.aliases.of(storage_of(leaf)).get(storage)) is not None:
                for other, (when, is_whole) in others.items():
                    record.aliases.add(
                        storage_of(leaf), other, Alias(link.when & when, link.is_whole and is_whole)
                    )
