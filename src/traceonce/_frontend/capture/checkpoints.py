"""Finds what a stretch of code changes in Python's objects, and undoes it.

Both sides of a traced branch run, and a loop's body runs once for all its iterations. Any variable,
attribute or item that they assign must therefore become a result of the branch or the loop.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from traceonce._frontend.capture import snapshots
from traceonce._frontend.capture.classify import WRAPPERS, is_plain, is_users_function
from traceonce._frontend.capture.journal import Journal
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, own_dict
from traceonce._frontend.capture.snapshots import Snapshot, differ_in_items
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable
from traceonce._frontend.tracer.tracer import Tracer


class PreexistingObjects(dict[int, Any]):
    """By id, the objects that a checkpoint reached. `in` is also true of any outer object's id."""

    def __init__(self, objects: dict[int, Any], is_outer: Callable[[int], bool]) -> None:
        super().__init__(objects)
        self._is_outer = is_outer

    def __contains__(self, address: Any) -> bool:
        return super().__contains__(address) or self._is_outer(address)


class Checkpoint:
    """The state of some reachable objects at one time, to compare with or go back to.

    Outer objects need not be among them, since the journal reports the writes to those.
    """

    def __init__(
        self,
        reachable: ReachableSet,
        journal: Journal,
        is_outer: Callable[[int], bool],
        is_saved: Callable[[Any], bool] = lambda value: True,
    ) -> None:
        self.objects = PreexistingObjects(reachable.objects, is_outer)
        self.saved: dict[ObjectSlot, Any] = {}
        """What each slot held. A dict's slots are entered only once they have changed."""
        self.owners: dict[int, Any] = {}
        """For each `__dict__` that was found, its object."""
        self.labels = {
            k: reachable.labels[k] for k, x in reachable.objects.items() if type(x) is Tracer
        }
        """What the user would call each traced value."""
        self.has_data = any(
            issubclass(type(x), Tracer | BaseVariable | BaseModule)
            for x in reachable.objects.values()
        )
        self._journal, self._position = journal, journal.mark()
        self._by_name = reachable.by_name
        self._logged: set[ObjectSlot] = set()
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any], str]] = []
        self._snapshots: list[tuple[str, Snapshot]] = []
        self._foreign: dict[int, str] = {}
        """By id, the label of each library's object and of its `__dict__`."""
        for address, slots in reachable.slots.items():
            if is_saved(reachable.objects[address]):
                self._save(
                    reachable.objects[address],
                    reachable.labels[address],
                    slots,
                    address in reachable.foreign,
                )

    def _save(self, value: Any, label: str, slots: list[ObjectSlot], is_foreign: bool) -> None:
        kind = type(value)
        if snapshot := snapshots.snapshot_of(value):
            self._snapshots.append((label, snapshot))
        holders = [value]
        if issubclass(kind, list):
            self.saved[ObjectSlot(value, None, label)] = tuple(list.__iter__(value))
        elif issubclass(kind, dict):
            self._dicts.append((value, earlier := dict(dict.items(value)), f"{label}[\0]"))
            if len(earlier) > 1:
                self._snapshots.append((label, snapshots.of_order(value, earlier)))
        # A layer that builds itself in a branch stays built, so our own objects are not saved.
        if (is_plain(kind) or is_foreign or is_users_function(value)) and (
            own := own_dict(value)
        ) is not None:
            self._dicts.append((own, dict(own), f"{label}.\0"))
            self.owners[id(own)] = value
            holders.append(own)
        for slot in slots if kind not in WRAPPERS else ():
            is_native = type(slot.key) is str and not issubclass(type(slot.holder), dict)
            is_in_namespace = kind is ModuleType or (self._by_name and issubclass(kind, BaseModule))
            if is_native or is_in_namespace:
                self.saved[slot] = slot.get()
        if kind is FunctionType and self._by_name and is_users_function(value):
            self._dicts.append((value.__globals__, dict(value.__globals__), "\0"))
        if is_foreign:
            self._foreign |= dict.fromkeys(map(id, holders), label)

    @property
    def can_restore(self) -> bool:
        """False if there is an iterator, which cannot be wound back."""
        return all(each.restore for _, each in self._snapshots)

    def _all_changes(self, *, with_caches: bool = False) -> dict[ObjectSlot, Any]:
        for slot, old in self._journal.since(self._position):
            if slot not in self._logged:
                self._logged.add(slot)
                self.saved[slot] = old
        found = {
            slot: now for slot, old in self.saved.items() if _differ(now := slot.get(), old, slot)
        }
        for holder, earlier, pattern in self._dicts:
            values = dict.values(holder)
            if differ_in_items(dict.keys(holder), earlier) or differ_in_items(
                values, earlier.values()
            ):
                for key in earlier | dict(dict.items(holder)):
                    if (now := dict.get(holder, key, UNBOUND)) is not earlier.get(key, UNBOUND):
                        spelled = repr(key) if pattern.endswith("]") else str(key)
                        slot = ObjectSlot(holder, key, pattern.replace("\0", spelled))
                        found[slot] = now
                        self.saved.setdefault(slot, earlier.get(key, UNBOUND))
        # A library that sets an attribute which was None or missing is taken to keep a cache.
        return {
            slot: now
            for slot, now in found.items()
            if with_caches
            or slot.address not in self._foreign
            or slot.address not in self.owners
            or not (self.saved[slot] is None or self.saved[slot] is UNBOUND)
        }

    def changes(self) -> dict[ObjectSlot, Any]:
        """The slots that have changed since, with their values now."""
        return {x: now for x, now in self._all_changes().items() if x.address not in self._foreign}

    def opaque_change(self, *, skips_iterators: bool = False) -> str | None:
        """The label of something that has changed in a way that no slot describes."""
        for label, each in self._snapshots:
            if (each.restore or not skips_iterators) and each.has_changed():
                return label
        changed = self._all_changes() if self._foreign else ()
        return next((self._foreign[x.address] for x in changed if x.address in self._foreign), None)

    def restore(self) -> None:
        # A cache may describe what is being undone, such as that some indices are sorted.
        is_stale = bool(self._foreign) and self.opaque_change(skips_iterators=True) is not None
        for slot in self._all_changes(with_caches=is_stale):
            slot.set(self.saved[slot])
        self.restore_opaque()

    def restore_opaque(self) -> None:
        """Restore only the state that no slot describes."""
        for _, each in self._snapshots:
            if each.restore and each.has_changed():
                each.restore()


def _differ(now: Any, earlier: Any, slot: ObjectSlot) -> bool:
    return differ_in_items(now, earlier) if slot.is_whole_list else now is not earlier
