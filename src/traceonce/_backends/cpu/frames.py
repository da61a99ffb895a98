"""One generated function: how it fails, the memory that it owns, and the tasks that it starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from traceonce._backends.cpu import abi
from traceonce._backends.llvm.builder import I8, I32, I64, PTR, U64, Function, Operand, Type, Value
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.manifest import Manifest

_FUEL = 50 * GRAIN
"""The work between two polls."""
_MANY_TURNS = 1024
_STACK = 24 << 10
"""The most bytes of arrays that one function keeps on the stack, which saves it calls of malloc."""


class Task(NamedTuple):
    """A function, and the values that it took from its caller."""

    name: str
    shared: Value


class Frame:
    """A function whose first argument is the call, and which returns a status."""

    def __init__(self, code: Function, manifest: Manifest, *, threaded: bool) -> None:
        self.code, self.manifest, self.call = code, manifest, code.arguments[0]
        self.threaded = threaded
        """Whether it may share its work among threads."""
        self.slots: list[Value] = []
        self.busy: set[Value] = set()
        """The slots that hold something at this point in the code."""
        self._lent: dict[Value, int] = {}
        """How many bytes of the stack each slot starts with. They move on when slots swap."""
        self._brought: dict[tuple[Function, str], tuple[Value, Value]] = {}
        self._status = code.variable(code.constant(0, I32))
        self._fuel = code.variable(code.constant(_FUEL, I64))
        self._site, self._count = (code.variable(code.constant(0, I64)) for _ in range(2))
        self._details: Value | None = None
        self._failed, self._stopped, self._exit = map(code.label, ("failed", "stopped", "exit"))

    def finish(self) -> None:
        code = self.code
        code.jump(self._exit)
        code.place(self._stopped)
        self._status.set(1)
        if self._details is not None:
            code.jump(self._exit)
            code.place(self._failed)
            site, count = self._site.get(), self._count.get()
            self._status.set(abi.fail(code, self.call, site, self._details, count))
        code.place(self._exit)
        for slot in self.slots:
            abi.release(code, slot)
        code.ret(self._status.get())

    def fail(self, site: int, details: Sequence[Value] = ()) -> None:
        if self._details is None:
            self._details = self.code.stack(I64, abi.MAX_DETAILS)
        for position, detail in enumerate(details[: abi.MAX_DETAILS]):
            self._details.at(I64, position).store(detail)
        self._site.set(site)
        self._count.set(len(details))
        self.code.jump(self._failed)

    def stop_if(self, condition: Value) -> None:
        """Return, because a failure has been recorded."""
        self.code.jump_if(condition, self._stopped, rarely=True)

    def check(self, status: Value) -> None:
        self.stop_if(status.differs(0))

    def owe(self, work: Value) -> None:
        """Account for work that no loop has reckoned with."""
        self._fuel.set(self._fuel.get() - work)

    def spend(self, work: Value | int) -> None:
        """Account for work, and poll when enough has been done."""
        self.owe(self.code.operand(work, I64))
        with self.code.when(self._fuel.get() < 0, rarely=True):
            self._fuel.set(_FUEL)
            self.check(abi.poll(self.code, self.call))

    @contextmanager
    def polling_loop(self, begin: Value, end: Value, work: int) -> Iterator[Value]:
        """A loop whose turns each do so much work. Short turns go by the count and not by fuel."""
        stretch = 1 << (_FUEL // work).bit_length()
        if stretch > _MANY_TURNS:
            self.spend((end - begin).minimum(stretch) * work)
        with self.code.loop(begin, end) as turn:
            if stretch <= _MANY_TURNS:
                self.spend(work)
            yield turn
            if stretch > _MANY_TURNS:
                with self.code.when((turn + 1 & stretch - 1).equals(0), rarely=True):
                    self.check(abi.poll(self.code, self.call))

    def reserve(self, size: Value) -> Value:
        """A free slot, made to hold `size` bytes. Slots keep their memory until the return."""
        code = self.code
        # A negative size has overflowed, and no memory will be found for it.
        slot = self._free_slot(None if size.name.startswith(("%", "-")) else int(size.name))
        self.busy.add(slot)
        with code.when(size.cast(U64) > slot.at(I64, 1).load(U64)):
            self.check(abi.reserve(code, self.call, slot, size))
        return slot

    def borrow(self, address: Value) -> Value:
        """A busy slot with the caller's memory. Having no capacity, it holds nothing else later."""
        self.slots.append(slot := self.code.zeroed_stack(I64, 2))
        self.busy.add(slot)
        slot.store(address)
        return slot

    def is_borrowed(self, slot: Value) -> Value:
        return slot.at(I64, 1).load(I64).equals(0)

    def _free_slot(self, size: int | None) -> Value:
        """For a modest size that is known now, one that starts with memory on the stack."""
        code, free = self.code, [each for each in self.slots if each not in self.busy]
        if size is not None and (fitting := [s for s in free if self._lent.get(s, -1) >= size]):
            return min(fitting, key=self._lent.__getitem__)
        lends = size is not None and size < _STACK - sum(self._lent.values())
        if free and not lends:
            return free[0]
        self.slots.append(slot := code.zeroed_stack(I64, 2))
        if size is not None and lends:
            self._lent[slot] = size = (size // abi.ALIGNMENT + 1) * abi.ALIGNMENT
            with code.on_entry():
                block = code.emit(PTR, f"alloca i8, i64 {abi.ALIGNMENT + size}, align 64")
                block.store(code.constant(0, I8.times(abi.ALIGNMENT)))
                slot.store(block.at(I8, abi.ALIGNMENT))
                slot.at(I64, 1).store(code.constant(size, I64))
        return slot

    def constant_address(self, position: int) -> Value:
        with self.code.on_entry():
            return self.call.load(PTR).at(I64, position)

    def bring(self, value: Value) -> Value:
        """A scalar from a function that is running this one as a task, or from this one."""
        if value.code is self.code:
            return value
        if not value.name.startswith("%"):
            return Value(self.code, value.type, value.name)
        key = (value.code, value.name)
        if key not in self._brought:
            with self.code.on_entry():
                inside = self.code.arguments[1].at(I64, len(self._brought)).load(value.type)
            self._brought[key] = (value, inside)
        inside = self._brought[key][1]
        return Value(self.code, value.type, inside.name)

    def task(
        self,
        build: Callable[..., None],
        *,
        arguments: dict[str, Type] = abi.TASK,
        threaded: bool = False,
    ) -> Task:
        """Write `build(frame, begin, end)` as a function, or with other `arguments` at the end."""
        inner = Frame(Function(self.code.module, I32, arguments), self.manifest, threaded=threaded)
        build(inner, *inner.code.arguments[2:])
        inner.finish()
        shared = self.code.stack(I64, len(inner._brought))
        for position, (outside, _) in enumerate(inner._brought.values()):
            shared.at(I64, position).store(self.bring(outside))
        return Task(self.code.module.share("task", inner.code), shared)

    def run(self, task: Task, count: Value | int = 1) -> None:
        begin, end = self.code.constant(0, I64), self.code.operand(count, I64)
        self.check(self.code.call(task.name, I32, self.call, task.shared, begin, end))

    def share(self, task: Task, count: Value, chunk: Value, threads: int = 0) -> None:
        """Run a task on `chunk` turns at a time, on as many threads as are free."""
        function = self.code.address_of(task.name)
        self.check(abi.parallel(self.code, self.call, function, task.shared, count, chunk, threads))

    def distribute(self, task: Task, count: Value, work: Value, multiple: Operand = 1) -> None:
        """Run a task whose turns each take `work` sixteenths, on threads if that is worth it."""
        least = (work.like(16 * GRAIN) // work.maximum(1)).maximum(1)
        for is_short in self.code.cases(count < 4 * least):
            if is_short:
                self.run(task, count)
            else:
                # Many chunks balance the threads, and short ones let Ctrl-C in.
                chunk = (count >> 5).minimum(30 * least).maximum(least)
                self.share(task, count, (chunk + multiple - 1) // multiple * multiple)
