"""Finds the side effects that a traced body had, and writes a recipe for each object in them."""

from __future__ import annotations

import copy
from types import FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.classify import attributes_of
from traceonce._frontend.capture.context import Capture, TraceMode
from traceonce._frontend.capture.guards import Check, Guard, is_atom
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.retracing import Hint, Retrace
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.optionals import OneOf, TracedOptional
from traceonce._frontend.python.containers.proxies import as_result
from traceonce._frontend.python.values import formatting, union_types
from traceonce._frontend.python.values.arrays import trace_result
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import (
    BaseModule,
    BaseVariable,
    Proxy,
    Stackable,
)
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_view,
    kind_of,
    node_of,
    refusal,
    storage_of,
    wrap,
)
from traceonce._function.arguments.patterns import as_data
from traceonce._function.execution.recipes import (
    BoxRecipe,
    CallRecipe,
    ConstantRecipe,
    ObjectRecipe,
    OutputRecipe,
    Recipe,
    SideEffects,
    Store,
    is_in_argument_container,
)
from traceonce._function.tracing.inputs import ArgumentCopies, TraceInputs
from traceonce._ir.graph.core_ops import from_size, literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.ops.elementwise import Require
from traceonce._state.array_box import snapshots
from traceonce._user_code import is_ours


class SideEffectFinder:
    """Makes the recipes of one trace. `leaves` gathers the traced values that they need."""

    def __init__(self, capture: Capture, inputs: TraceInputs, copies: ArgumentCopies) -> None:
        self._capture, self._reads, self._copies = capture, capture.reads, copies
        self.leaves: list[Any] = []
        self._known: dict[int, tuple[Any, Recipe]] = {}
        self._arrays: dict[Storage, tuple[Tracer, Recipe]] = {}
        """The arrays that the caller will hold, by their memory."""
        for each in inputs.leaves:
            if type(each) is Tracer and (known := self._reads.origin(each)):
                self._arrays[storage_of(each)] = each, known.source
        self._name, self._line, self._is_exact = "", None, True

    def side_effects(self, result: Any) -> SideEffects | None:
        """The body's writes and the recipe for its result, or None if a plain nest will do."""
        journal, origin = self._capture.journal, self._reads.origin
        stores, extensions = [], []
        for slot in _in_order_of_keys(list(journal.writes)):
            value = list(slot.get()) if slot.is_whole_list else slot.get()
            recipe = self._of_root(value, f"`{slot.label}`", journal.writes[slot].line)
            holder = self._reads.source_of(slot).parent
            assert holder is not None
            stores.append(Store(holder, slot.key, recipe, slot in journal.removed, slot.label))
        for holder, key, value, label in self._copies.take_rebindings(self._is_captured):
            stores.append(
                Store(holder, key, self._of_root(value, f"`{label}`", None), False, label)
            )
        for target, items, line in journal.appends.values():
            known = origin(target)
            assert known is not None
            extensions.append((known.source, self._of_root(items, f"`{known.source.label}`", line)))
        if not (stores or extensions or self._needs_recipe(result)):
            return None
        self._is_exact = self._capture.mode is TraceMode.REGION
        result = result if self._is_exact else snapshots(result)
        recipe = self._of_root(result, "the result", None)
        if self._is_exact:
            self._expect_no_copies()
        return SideEffects(recipe, (*stores,), (*extensions,))

    def _expect_no_copies(self) -> None:
        """Refuse a region that copies an object: the Python after it would miss the original."""
        copies = copy_tracker()
        for value, _ in self._known.values():
            for original in () if isinstance(value, tuple) else copies.originals(value):
                is_outer = self._reads.is_outer(original.value)
                if (
                    id(value) not in copies.identities
                    if is_outer
                    else id(original.value) in self._known
                ):
                    raise refusal(f"a traced branch or loop has copied a {type(value).__name__}")

    def _needs_recipe(self, result: Any) -> bool:
        """Whether a result has objects in it, or parts whose identity the caller could see."""
        if self._capture.mode is TraceMode.REGION:
            return True
        sees_identity, seen, pending = self._capture.mode is TraceMode.CALL, set(), [result]
        while pending:
            if is_atom(part := pending.pop()) or isinstance(part, BaseVariable):
                continue
            is_number = type(part) is Tracer and kind_of(part) is not Kind.ARRAY
            known = self._reads.origin(part)
            is_seen = sees_identity or not isinstance(part, np.ndarray | tuple | list | dict)
            if not is_number and is_seen and (id(part) in seen or self._is_captured(part)):
                return True
            seen.add(id(part))
            if nests.is_frame(type(part)) or id(part) in copy_tracker().identities:
                return True
            if sees_identity and (self._is_returned_as_it_is(part) or _is_from_list(part)):
                return True
            if (children := nests.children_of(part)) is not None:
                pending += children.values()
            elif known is None and attributes_of(part) is not None:
                return True
        return False

    def _is_returned_as_it_is(self, value: Any) -> bool:
        """Whether a result is an argument's container, which the caller gets back uncopied.

        Such a container is copied only to keep its arrays out of the result.
        """
        if self._capture.mode is not TraceMode.CALL or not self._copies.is_container(value):
            return False
        has_arrays = any(isinstance(x, np.ndarray) for x in nests.flatten(value)[0])
        return not has_arrays or self._copies.has_changed(value)

    def _is_captured(self, value: Any) -> bool:
        """Whether a value is, or is a view of, an outer object that is not an argument's leaf."""
        if (known := self._reads.origin(value)) is not None and not _is_argument(known.source):
            return True
        if type(value) is np.ndarray:
            return bool(self._reads.arrays_behind(value))
        if type(value) is not Tracer:
            return False
        storages = [storage_of(value), *recording().aliases.of(storage_of(value))]
        if kind_of(value) is Kind.ARRAY and self._capture.mode is TraceMode.CALL:
            self._expect_inputs(storages)
        sources = (self._arrays[each][1] for each in storages if each in self._arrays)
        return any(type(each) is Source and not _is_argument(each) for each in sources)

    def _of_root(self, value: Any, name: str, line: Origin | None) -> Any:
        self._name, self._line = name, line  # type: ignore[assignment]
        return self._of(value)

    def _refusal(self, message: str) -> Exception:
        return refusal(message, self._line)

    def _of(self, value: Any) -> Recipe:
        value = lists.current(value)
        if isinstance(value, str) and formatting.PLACEHOLDER.search(value):
            raise self._refusal(
                f"{self._name} has text made from a traced value. Format it outside"
            )
        if is_atom(value) or value is UNBOUND:
            return ConstantRecipe(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, self._describe(value)
        return self._known[id(value)][1]

    def _describe(self, value: Any) -> Recipe:
        known = self._reads.origin(value)
        if type(value) is Tracer:
            return self._of_traced(value)
        if known is not None and (
            self._is_exact
            or not is_in_argument_container(known.source)
            or self._is_returned_as_it_is(value)
        ):
            if is_in_argument_container(known.source) and nests.flatten(value)[1].has_proxies:
                raise self._refusal(f"{self._name} gets a Series or a frame that is an argument")
            return known.source
        if isinstance(value, Proxy):
            leaves, structure = nests.flatten(value)
            structure.expect_boxes()
            return BoxRecipe(structure, list(map(self._result, leaves)))
        if nests.is_frame(type(value)):
            return self._of_constant(value)
        if issubclass(type(value), Stackable | TracedOptional | OneOf):
            if type(value) is TracedOptional and value.otherwise is UNBOUND:
                return self._of(nests.ChosenOption(value.is_present, (UNBOUND, value.value)))
            return self._of(as_result(value))
        if type(value) is np.ndarray and as_data(value):
            return self._of_real(value)
        if (parts := nests.children_of(value)) is None:
            parts = attributes_of(value)
        if parts is None:
            return self._of_constant(value)
        built = ObjectRecipe(nests.container_of(value))
        if not isinstance(value, tuple):
            self._known[id(value)] = value, built
        if not all(map(is_atom, parts)):
            self._of_constant([key for key in parts if not self._is_fixed(key)])
        built.parts.update((key, self._of(part)) for key, part in parts.items())
        if (identity := copy_tracker().identities.get(id(value))) is None:
            return built
        options = map(self._of, (identity.position, *identity.outers))
        return CallRecipe(_chosen, (*options, built))

    def _is_fixed(self, key: Any) -> bool:
        self._reads.fix_identity(key)
        return is_atom(key) or self._reads.is_outer(key)

    def _result(self, value: Any) -> OutputRecipe:
        if type(value) is Tracer and not node_of(value).scope.is_visible:
            raise self._refusal(
                f"the body of a map, to.scan or to.cond leaves a traced value in {self._name}, "
                "which outlives it. Return the value, or keep it in a to.Variable"
            )
        self.leaves.append(value)
        return OutputRecipe(len(self.leaves) - 1)

    def _of_traced(self, value: Tracer) -> Recipe:
        if kind_of(value) is not Kind.ARRAY:
            if self._capture.mode is TraceMode.REGION and self._capture.hints.inspects_types:
                union_types.ask_type(value, lambda kind: kind)
            return self._result(value)
        storage, record = storage_of(value), recording()
        holder, recipe = self._arrays.get(storage, (None, None))
        if self._may_be_copied(recipe):
            return self._result(value)
        if holder is value and recipe is not None:
            return recipe
        if is_view(value) and (self._is_exact or holder is not None):
            if (taken := self._of_view(value)) is not None:
                return taken
            if self._is_exact and holder is not None:
                raise self._view_refusal()
        own: Recipe = self._result(value)
        is_faithful = self._is_exact or self._capture.mode is not TraceMode.GRAPH
        if is_faithful and _is_from_list(value):
            own = CallRecipe(_untyped_if_empty, (own,))
        for other, (when, is_whole) in record.aliases.of(storage).items():
            self._expect_inputs([other] if is_faithful else [])
            earlier, recipe = self._arrays.get(other, (None, None))
            if earlier is None or recipe is None or self._may_be_copied(recipe):
                continue
            if is_whole and not is_view(value) and not is_view(earlier):
                own = CallRecipe(_either, (self._result(wrap(when, Kind.PYTHON)), recipe, own))
            elif is_faithful:
                if literal(when):
                    raise self._view_refusal()
                emit_effect(Require(TraceError, self._view_message()), ~when)
        self._arrays.setdefault(storage, (value, own))
        return own

    @staticmethod
    def _expect_inputs(storages: list[Storage]) -> None:
        """Retrace if a storage stands for an outer array that was taken for a constant."""
        for reason in map(recording().aliases.write_barriers.get, storages):
            if isinstance(reason, Retrace):
                raise reason

    def _may_be_copied(self, recipe: Recipe | None) -> bool:
        """Whether a recipe is an array argument, with which a result may not share memory."""
        return type(recipe) is Source and _is_argument(recipe) and not self._is_exact

    def _of_view(self, view: Tracer) -> Recipe | None:
        if view._parent is None or (found := view._view.in_numpy()) is None:
            return None
        numbers = (x if isinstance(x, Node) else from_size(x) for x in found[1])
        given = (self._of(trace_result(wrap(node, Kind.PYTHON))) for node in numbers)
        return CallRecipe(found[0], (self._of(view._parent), *given), is_view=True)

    def _of_real(self, array: Any) -> Recipe:
        """The recipe for a constant array, which may be a view of an outer one."""
        for source, base, _ in self._reads.arrays_behind(array)[:1]:
            offset = array.ctypes.data - base.ctypes.data
            if (
                base.flags.c_contiguous
                and np.lib.array_utils.byte_bounds(array)[0] >= base.ctypes.data
            ):
                self._reads.add(Guard(source, Check.HOLDS, (_is_contiguous,)))
                layout = map(
                    ConstantRecipe,
                    (array.shape, array.dtype, offset, array.strides, array.flags.writeable),
                )
                return CallRecipe(_strided_view, (source, *layout))
            if self._capture.mode is not TraceMode.GRAPH or self._is_exact:
                raise self._view_refusal()
        return self._result(array)

    def _view_refusal(self) -> Exception:
        return self._refusal(self._view_message())

    def _view_message(self) -> str:
        return f"{self._name} gets a view of an array that also outlives the function. Keep a copy"

    def _of_constant(self, value: Any) -> ConstantRecipe:
        """The recipe for an opaque object, which must have nothing traced in it."""
        kind, reads = type(value), self._reads
        inside = ReachableSet([(value, "")], reads.is_outer).objects.values()
        if any(type(each) is Tracer for each in inside) or kind is GeneratorType:
            raise self._refusal(
                f"{self._name} is a {kind.__name__} that holds traced values. "
                "Use a tuple, list or dict, or an object of your own class"
            )
        if is_ours(kind.__module__) or issubclass(kind, BaseModule | BaseVariable | type):
            return ConstantRecipe(value)
        if any(reads.is_outer(x) or type(x) in (FunctionType, MethodType) for x in inside):
            self._capture.prefer_python(
                f"{self._name} is a {kind.__name__}, which cannot be made anew for each call. "
                "Make it outside the function"
            )
        try:
            return ConstantRecipe(copy.deepcopy(value), is_copied=True)
        except (TypeError, copy.Error):
            raise self._refusal(
                f"{self._name} is a {kind.__name__}, which cannot be copied for each call. "
                "Use arrays and numbers, in a tuple, list or dict"
            ) from None


def require_exact_counters(capture: Capture) -> None:
    """Retrace with a counter as state, if other attributes of its object are state."""
    updated = {slot.address for slot in capture.journal.writes if not is_atom(slot.get())}
    for slot in capture.journal.counts:
        if slot.address in updated and "." in slot.label:
            capture.require_hint(Hint.STATE, slot.label)


def _is_from_list(value: Any) -> bool:
    return type(value) is Tracer and storage_of(value).is_from_list and not is_view(value)


def _untyped_if_empty(array: Any) -> Any:
    return array if len(array) else np.array([])


def _either(flag: bool, earlier: Any, own: Any) -> Any:
    return earlier if flag else own


def _chosen(position: int, *options: Any) -> Any:
    return options[position]


def _is_contiguous(array: Any) -> Any:
    return array.flags.c_contiguous


def _strided_view(
    base: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool
) -> Any:
    view = np.ndarray(shape, dtype, base, offset, strides)
    view.flags.writeable &= is_writeable
    return view


def _is_argument(source: Source) -> bool:
    return source.accessor is Accessor.LEAF


def _in_order_of_keys(written: list[ObjectSlot]) -> list[ObjectSlot]:
    """The slots, with those of each dict in the order that their keys have ended in."""
    orders: dict[int, dict[Any, int]] = {}

    def position(slot: ObjectSlot) -> int:
        if not isinstance(slot.holder, dict):
            return -1
        if slot.address not in orders:
            orders[slot.address] = {key: at for at, key in enumerate(dict.keys(slot.holder))}
        return orders[slot.address].get(slot.key, -1)

    return sorted(written, key=position)
