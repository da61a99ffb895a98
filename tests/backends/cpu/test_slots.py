"""The memory plan: which arrays share a slot, and how many slots a program needs."""

import numpy as np
import pytest
from support.node_programs import prepared

import traceonce as to
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.program import generate
from traceonce._backends.cpu.slots import SlotPool
from traceonce._backends.llvm.builder import PTR, VOID, ModuleBuilder
from traceonce._backends.llvm.target import host
from traceonce._backends.manifest import Manifest


@pytest.fixture
def code():
    return ModuleBuilder(host()).function("f", VOID, address=PTR)


def test_a_slot_is_reused_only_once_it_is_released(code):
    slots = SlotPool(code)
    first, second = slots.acquire(None), slots.acquire(None)
    assert first is not second
    slots.release(first)
    assert slots.acquire(None) is first
    assert slots.live == {first, second}


def test_a_known_size_takes_the_smallest_free_slot_that_fits(code):
    slots = SlotPool(code)
    large, small = slots.acquire(4000), slots.acquire(200)
    slots.release(large, small)
    assert slots.acquire(5000) not in (large, small)
    assert slots.acquire(100) is small
    assert slots.acquire(100) is large


@pytest.mark.parametrize(
    ("sizes", "on_stack"), [([None], 0), ([1 << 20], 0), ([1000, 1000], 2), ([10_000] * 5, 2)]
)
def test_the_stack_has_a_budget(code, sizes, on_stack):
    slots = SlotPool(code)
    for size in sizes:
        slots.acquire(size)
    assert code.text().count("alloca i8") == on_stack


def chain(x):
    for _ in range(6):
        x = np.sort(-x)
    return x.max()


def patched(x):
    y = np.sort(x)
    y[:100] = 0
    y[-100:] = 1
    return np.sort(y)


def keeps_the_old(x):
    old = np.sort(x)
    new = old.copy()
    new[:100] = 0
    return np.sort(new) + old


def loop(x):
    return to.while_loop(lambda y: y[0] < 9, lambda y: (y + 1,), (x,))[0][0]


@pytest.mark.parametrize(
    ("fn", "count"),
    [
        (lambda x: np.tanh(x * 2), 0),  # A result is computed where the caller wants it.
        (lambda x: np.sort(np.tanh(x)), 1),
        (chain, 2),
        (patched, 1),
        (keeps_the_old, 3),
        (loop, 2),
    ],
)
def test_a_program_has_as_many_slots_as_arrays_are_live_at_once(fn, count):
    text = str(generate(Manifest(prepared(fn, (10_000,))), ModuleBuilder(host())))
    entry = text[text.index(f"@{abi.ENTRY}(") :]
    assert entry.count(f"call void @{abi.release.name}") == count
