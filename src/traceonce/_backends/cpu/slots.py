"""The memory plan: which arrays of a generated function share memory, one after another.

A slot is a `{ptr data, i64 capacity}` on the stack. It is assigned at compile time, like a
register, and grown at run time by `abi.reserve`. It keeps its memory until the function returns,
so the arrays of a loop's body are allocated once and not in every iteration.
"""

from __future__ import annotations

from traceonce._backends.cpu import abi
from traceonce._backends.llvm.builder import I8, I64, PTR, FunctionBuilder, Value

_STACK = 24 << 10
"""The most bytes of arrays that one function keeps on the stack, which saves it calls of malloc."""


class SlotPool:
    """The slots of one function."""

    def __init__(self, code: FunctionBuilder) -> None:
        self._code = code
        self._slots: list[Value] = []
        self.live: set[Value] = set()
        """The slots that hold an array at this point in the code."""
        self._stack_bytes: dict[Value, int] = {}
        """How much of the stack a slot starts with. That memory moves on when slots swap."""

    def acquire(self, size: int | None) -> Value:
        """A slot that was not live. For a modest size that is known now, it starts on the stack."""
        self.live.add(slot := self._choose(size))
        return slot

    def borrow(self, address: Value) -> Value:
        """A live slot with the caller's memory. Having no capacity, it holds nothing else later."""
        self.live.add(slot := self._new())
        slot.store(address)
        return slot

    def release(self, *slots: Value | None) -> None:
        """Let later arrays reuse these slots. This emits no code."""
        self.live.difference_update(slots)

    def emit_frees(self) -> None:
        """Free the memory of every slot, on the way out of the function."""
        for slot in self._slots:
            abi.release(self._code, slot)

    def _new(self) -> Value:
        self._slots.append(slot := self._code.zeroed_stack(I64, 2))
        return slot

    def _choose(self, size: int | None) -> Value:
        free, room = [slot for slot in self._slots if slot not in self.live], self._stack_bytes
        if size is not None:
            if fitting := [slot for slot in free if room.get(slot, -1) >= size]:
                return min(fitting, key=room.__getitem__)
            if size < _STACK - sum(room.values()):
                return self._new_on_stack(size)
        return free[0] if free else self._new()

    def _new_on_stack(self, size: int) -> Value:
        code, slot = self._code, self._new()
        self._stack_bytes[slot] = size = (size // abi.ALIGNMENT + 1) * abi.ALIGNMENT
        with code.on_entry():
            block = code.emit(PTR, f"alloca i8, i64 {abi.ALIGNMENT + size}, align 64")
            block.store(
                code.constant(0, I8.with_lanes(abi.ALIGNMENT))
            )  # So that it is never freed.
            slot.store(block.at(I8, abi.ALIGNMENT))
            slot.at(I64, 1).store(code.constant(size, I64))
        return slot


def is_borrowed(slot: Value) -> Value:
    """Whether, at run time, a slot holds memory that came from `SlotPool.borrow`."""
    return slot.at(I64, 1).load(I64).equals(0)


def swap_slots(first: Value, second: Value) -> None:
    """Exchange the memory of two slots at run time."""
    for position, type in enumerate((PTR, I64)):
        one, other = first.at(I64, position), second.at(I64, position)
        held = one.load(type)
        one.store(other.load(type))
        other.store(held)
