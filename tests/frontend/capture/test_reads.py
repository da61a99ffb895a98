"""Each read adds the guards that fail when, and only when, what was read has changed."""

from types import SimpleNamespace

import numpy as np
import pytest

import traceonce as to
from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.context import Capture, TraceMode
from traceonce._frontend.capture.guards import GuardEvaluator, same_value
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.retracing import TraceHints
from traceonce._frontend.capture.slots import ObjectSlot
from traceonce._frontend.capture.sources import Accessor, Source


def capture_of(argument, lift=lambda source, value: None):
    capture = Capture(TraceMode.CALL, TraceHints(), lift)
    capture.reads.observe(Source(None, Accessor.LEAF, 0, "x"), argument)
    return capture


def failures(capture, argument):
    guards = [*capture.reads.guards.values(), *capture.reads.distinctness_guards()]
    return [guard.label for guard in GuardEvaluator([argument], []).failed(guards)]


def loads(*keys):
    def read(reads, value):
        for key in keys:
            is_attribute = type(value) is SimpleNamespace
            label = reads.label(value) + (f".{key}" if is_attribute else f"[{key!r}]")
            value = reads.load(ObjectSlot(vars(value) if is_attribute else value, key, label))

    return read


def all_items(reads, value):
    reads.items(value)


SHARED, LONG = [], list(range(40))
TABLE = [[each] for each in LONG]
# What is read of an argument, another that passes the guards, one that fails, and what fails.
READS = {
    "an item": ({"a": 1, "b": 2}, loads("a"), {"a": 1}, {"a": True}, "x['a']"),
    "an absent item": ({}, loads("a"), {"b": 1}, {"a": 1}, "x['a']"),
    "an item of an item": ([[0.0, 1]], loads(0, 0), [[0.0]], [[-0.0, 1]], "x[0][0]"),
    "a parent that has gone": ({0: [1]}, loads(0, 0), {0: [1], 1: 2}, {}, "x[0]"),
    "an attribute": (
        SimpleNamespace(k=1),
        loads("k"),
        SimpleNamespace(k=1, j=2),
        SimpleNamespace(k=2),
        "x.k",
    ),
    "an array": ([np.ones(2)], loads(0), [np.ones(2)], [np.ones(2, np.float32)], "x[0]"),
    "membership": ({"a": 1}, lambda reads, x: reads.has(x, "a"), {"a": 2}, {}, "x['a']"),
    "a length": ([1, 2], lambda reads, x: reads.length(x), [3, 4], [1], "x"),
    "the keys' order": (
        {1: 0, 2: 0},
        lambda reads, x: reads.keys(x),
        {1: 5, 2: 5},
        {2: 0, 1: 0},
        "x",
    ),
    "a long list": (LONG, all_items, [*LONG], [*LONG[:-1], 39.0], "x"),
    "a long table": (TABLE, all_items, [[each] for each in LONG], [*TABLE[:-1], [0]], "x"),
    "one object twice": ([SHARED, SHARED], all_items, [[]] * 2, [[], []], "x[1]"),
    "two objects": (([], []), all_items, ([], []), (SHARED, SHARED), "x[0]"),
}


@pytest.mark.parametrize("row", READS.values(), ids=READS)
def test_a_guard_covers_what_was_read_and_no_more(row):
    argument, read, alike, different, label = row
    read((capture := capture_of(argument)).reads, argument)
    assert failures(capture, argument) == failures(capture, alike) == []
    assert failures(capture, different) == [label]
    assert len(capture.reads.guards) <= 4


def test_a_lifted_value_has_no_guard():
    argument, tracer = [2.0], object()
    capture = capture_of(argument, lambda source, value: tracer if source.parent else None)
    assert capture.reads.load(ObjectSlot(argument, 0, "x[0]")) is tracer
    assert capture.reads.origin(tracer).value == 2.0
    assert failures(capture, [3.0]) == []


def test_rolling_back_drops_the_later_guards():
    capture = capture_of(argument := [1, 2])
    loads(0)(capture.reads, argument)
    mark = capture.reads.mark()
    loads(1)(capture.reads, argument)
    capture.reads.roll_back(mark, [])
    assert failures(capture, [5, 6]) == ["x[0]"]


def test_unconverted_code_is_guarded_by_the_names_in_it():
    def scaled(x):
        return x * settings.rate

    settings = SimpleNamespace(rate=2, unused=1)
    deep_guards.guard_reachable(capture := capture_of(scaled), [scaled])
    settings.unused = 5
    assert failures(capture, scaled) == []
    settings.rate = 3
    assert failures(capture, scaled) == ["settings.rate"]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: to.nn.Dense(2), "units"),
        (lambda: to.nn.optimizers.SGD(0.1), "momentum"),
        (lambda: to.nn.losses.Huber(), "delta"),
        (lambda: to.nn.initializers.RandomNormal(), "stddev"),
    ],
)
def test_the_settings_of_our_own_objects_are_reachable(make, name):
    reachable = ReachableSet([(value := make(), "x")], is_for_library=True)
    assert name in [slot.key for slot in reachable.slots[id(value)]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (1, True, False),
        (1, 1.0, False),
        (0.0, -0.0, False),
        (float("nan"), float("nan"), True),
        ((1, (2.0, "a")), (1, (float(2), "a")), True),
        ((1, (2,)), (1, (2.0,)), False),
        (np.float32(1), np.float64(1), False),
        (range(0), range(2, 2), False),
    ],
)
def test_values_are_the_same_only_if_no_code_could_tell(first, second, expected):
    assert same_value(first, second) is expected
