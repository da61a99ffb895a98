"""The journal undoes a trace's writes to outer objects, and a checkpoint those of one branch."""

import io
import random
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from traceonce._frontend.capture.context import Capture, TraceMode
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, variable


class WithSlots:
    __slots__ = ("k",)


@pytest.fixture
def capture():
    return Capture(TraceMode.CALL, TraceHints(), lambda source, value: None)


def outer(capture, holder, key):
    capture.reads.pin(holder, "x")
    return ObjectSlot(holder, key, f"x[{key!r}]")


SLOTS = {
    "a key": lambda: ({"k": 1}, "k"),
    "a new key": lambda: ({}, "k"),
    "a whole list": lambda: ([1, 2], None),
    "a class's member": lambda: (type("Own", (), {"k": 1}), "k"),
    "an empty native attribute": lambda: (WithSlots(), "k"),
    "a cell": lambda: (
        variable((lambda k: lambda: k)(1).__closure__[0], "k").holder,
        "cell_contents",
    ),
}


@pytest.mark.parametrize("make", SLOTS.values(), ids=SLOTS)
def test_writes_are_made_in_place_and_undone(capture, make):
    slot = outer(capture, *make())
    before = slot.get()
    for value in [(7,), (8,)]:
        capture.store(slot, value)
        assert slot.get() == value
    assert capture.journal.is_written(slot)
    capture.journal.undo()
    assert slot.get() == before


def test_undoing_a_deletion_restores_the_order_of_keys(capture):
    capture.store(outer(capture, table := {"a": 1, "b": 2}, "a"), UNBOUND)
    assert capture.journal.original_keys(table) == ("a", "b")
    capture.journal.undo()
    assert list(table.items()) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(("speculations", "guards"), [(0, 0), (1, 1)])
def test_only_a_conditional_write_guards_the_old_value(capture, speculations, guards):
    capture.speculations = speculations
    capture.store(slot := outer(capture, {"k": 1}, "k"), 2)
    assert capture.reads.load(slot) == 2
    assert len(capture.reads.guards) == guards


def test_a_kept_write_stands_unless_the_trace_is_abandoned(capture):
    capture.store(slot := outer(capture, {"k": None}, "k"), 2)
    capture.journal.keep([slot])
    capture.journal.undo()
    assert slot.get() == 2
    capture.journal.abandon()
    assert slot.get() is None


def test_a_counter_advances_when_flushed_and_must_not_be_read(capture):
    capture.journal.counts[slot := outer(capture, {"calls": 5}, "calls")] = 2
    with pytest.raises(Retrace) as caught:
        capture.reads.load(slot)
    assert caught.value.hint is Hint.STATE
    capture.journal.flush()
    assert slot.get() == 7


# An object, a change to it, what shows its state, and the slot that changes if there is one.
CHANGES = {
    "an attribute": (lambda: SimpleNamespace(k=1), lambda x: setattr(x, "k", 2), repr, ".k"),
    "a new key": (dict, lambda x: x.update(k=1), repr, "['k']"),
    "a nested list": (lambda: {"k": [1]}, lambda x: x["k"].append(2), repr, "['k']"),
    "the keys' order": (lambda: {1: 0, 2: 0}, lambda x: x.update({1: x.pop(1)}), repr, None),
    "a set": (lambda: {1}, lambda x: x.add(2), sorted, None),
    "a deque": (lambda: deque([1, 2]), deque.rotate, repr, None),
    "an array": (lambda: np.zeros(2), lambda x: x.fill(1), repr, None),
    "a file": (lambda: io.StringIO("ab"), lambda x: x.read(1), io.StringIO.tell, None),
    "a generator": (lambda: random.Random(1), random.Random.random, random.Random.getstate, None),
}


@pytest.mark.parametrize("row", CHANGES.values(), ids=CHANGES)
def test_a_checkpoint_finds_and_undoes_a_change(capture, row):
    make, change, show, label = row
    before, checkpoint = show(value := make()), capture.checkpoint([value])
    assert (checkpoint.changes(), checkpoint.opaque_change()) == ({}, None)
    change(value)
    assert [slot.label for slot in checkpoint.changes()] == [label] * (label is not None)
    assert (checkpoint.opaque_change() is None) == (label is not None)
    checkpoint.restore()
    assert show(value) == before


def test_nested_checkpoints_learn_of_outer_writes_from_the_journal(capture):
    slot, checkpoints = outer(capture, {"k": 0}, "k"), []
    for value in (1, 2):
        checkpoints.append(capture.checkpoint([]))
        capture.store(slot, value)
    for value in (2, 1):
        assert checkpoints[-1].changes() == {slot: value}
        checkpoints.pop().restore()
    assert slot.get() == 0


def test_an_iterator_cannot_be_restored(capture):
    checkpoint = capture.checkpoint([items := iter([1, 2])])
    next(items)
    assert not checkpoint.can_restore
    assert checkpoint.opaque_change() is not None
    assert checkpoint.opaque_change(skips_iterators=True) is None
