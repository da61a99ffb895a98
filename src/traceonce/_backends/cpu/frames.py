"""One generated function: its failure paths, its polls for signals, and the tasks that it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.report import Report
from traceonce._backends.cpu.slots import SlotPool
from traceonce._backends.llvm.builder import (
    I32,
    I64,
    PTR,
    U64,
    FunctionBuilder,
    Operand,
    Type,
    Value,
)
from traceonce._backends.manifest import Manifest
from traceonce._schedule.costs import GRAIN

_FUEL = 50 * GRAIN
"""The work between two polls, in the cost model's units."""
_MANY_ITERATIONS = 1024


def work_of(count: Value, work: int, lanes: int) -> Value:
    """Roughly the work in `count` elements, if `lanes` of them take `work`. It is never 0."""
    if work >= lanes:
        return count * (work // lanes) + 1
    return (count >> (lanes // work).bit_length() - 1) + 1


class Task(NamedTuple):
    """A closure: a generated function, and the address of the values that it captured."""

    name: str
    shared: Value


class Frame:
    """A function under construction that takes the runtime's call record, and returns a status."""

    def __init__(self, code: FunctionBuilder, manifest: Manifest, *, threaded: bool) -> None:
        self.code, self.manifest, self.call = code, manifest, code.arguments[0]
        self.threaded = threaded
        """Whether it may share its work among threads."""
        self.report: Report | None = None
        self.is_cold = False
        self.is_glue = False
        """Whether it leaves all loops to its tasks, so that LLVM need take no care over it."""
        self.cancel: Callable[[], None] = lambda: None
        """Emits a test, after each poll, of whether a task's work is still wanted."""
        self.slots = SlotPool(code)
        self._captured: dict[tuple[FunctionBuilder, str], tuple[Value, Value]] = {}
        self._status = code.variable(code.constant(0, I32))
        self._fuel = code.variable(code.constant(_FUEL, I64))
        self._site, self._count = (code.variable(code.constant(0, I64)) for _ in range(2))
        self._details: Value | None = None
        self._failed, self._stopped, self._exit = map(code.label, ("failed", "stopped", "exit"))

    @contextmanager
    def cold(self) -> Iterator[None]:
        """Write code in which loops run as they are written, and that is not reported."""
        before = self.is_cold, self.report
        self.is_cold, self.report = True, None
        yield
        self.is_cold, self.report = before

    def finish(self) -> None:
        """Write the exits, which report any failure and free the function's memory."""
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
        self.slots.emit_frees()
        code.ret(self._status.get())

    def fail(self, site: int, details: Sequence[Value] = ()) -> None:
        """Report that the check `site` failed, with integers for its message, and return."""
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
        """Return if the status of a service or a task says that the call has failed."""
        self.stop_if(status.differs(0))

    def charge(self, work: Value) -> None:
        """Count work towards the next poll."""
        self._fuel.set(self._fuel.get() - work)

    def charge_and_poll(self, work: Value | int) -> None:
        """Count work, and poll when enough has been done."""
        self.charge(self.code.operand(work, I64))
        with self.code.when(self._fuel.get() < 0, rarely=True):
            self._refuel()

    def _refuel(self) -> None:
        self._fuel.set(_FUEL)
        self.check(abi.poll(self.code, self.call))
        self.cancel()

    @contextmanager
    def polling_loop(self, begin: Value, end: Value, work: int) -> Iterator[Value]:
        """A loop that polls, given the work in an iteration. A cheap one polls by its counter."""
        stretch = 1 << (_FUEL // work).bit_length()
        if stretch > _MANY_ITERATIONS:
            self.charge_and_poll((end - begin).minimum(stretch) * work)
        with self.code.loop(begin, end) as iteration:
            if stretch <= _MANY_ITERATIONS:
                self.charge_and_poll(work)
            yield iteration
            if stretch > _MANY_ITERATIONS:
                with self.code.when((iteration + 1 & stretch - 1).equals(0), rarely=True):
                    self.check(abi.poll(self.code, self.call))

    @contextmanager
    def polling_stretches(
        self, begin: Value, end: Value, work: int, lanes: int = 1
    ) -> Iterator[tuple[Value, Value]]:
        """Go through a range by stretches of a power of two, and poll between them.

        That keeps the call out of the caller's own loop. `lanes` elements take `work`.
        """
        code, again = self.code, self.code.label("stretch")
        position = code.variable(begin)
        code.place(again)
        first = position.get()
        last = end.minimum(first + max(1 << (_FUEL * lanes // work).bit_length(), _MANY_ITERATIONS))
        yield first, last
        self.charge(work_of(last - first, work, lanes))
        with code.when((self._fuel.get() < 0) | (last < end), rarely=True):
            self._refuel()
            position.set(last)
            code.jump_if(last < end, again)

    def reserve(self, size: Value) -> Value:
        """A free slot, made to hold `size` bytes. Slots keep their memory until the return."""
        code = self.code
        # A negative size has overflowed, and no memory will be found for it.
        slot = self.slots.acquire(None if size.name.startswith(("%", "-")) else int(size.name))
        with code.when(size.cast(U64) > slot.at(I64, 1).load(U64)):
            self.check(abi.reserve(code, self.call, slot, size))
        return slot

    def constant_address(self, position: int) -> Value:
        """The address of a word in the program's constant pool."""
        with self.code.on_entry():
            return self.call.load(PTR).at(I64, position)

    def capture(self, value: Value) -> Value:
        """A scalar as this function sees it. One from an enclosing function is captured."""
        if value.code is self.code:
            return value
        if not value.name.startswith("%"):
            return Value(self.code, value.type, value.name)
        key = (value.code, value.name)
        if key not in self._captured:
            with self.code.on_entry():
                inside = self.code.arguments[1].at(I64, len(self._captured)).load(value.type)
            self._captured[key] = (value, inside)
        inside = self._captured[key][1]
        return Value(self.code, value.type, inside.name)

    def task(
        self,
        build: Callable[..., None],
        *,
        arguments: dict[str, Type] = abi.TASK,
        threaded: bool = False,
    ) -> Task:
        """Outline `build(frame, begin, end)` as a function. `arguments` may replace the bounds."""
        inner = Frame(
            FunctionBuilder(self.code.module, I32, arguments), self.manifest, threaded=threaded
        )
        inner.report, inner.is_cold = self.report, self.is_cold
        build(inner, *inner.code.arguments[2:])
        inner.finish()
        shared = self.code.stack(I64, len(inner._captured))
        for position, (outside, _) in enumerate(inner._captured.values()):
            shared.at(I64, position).store(self.capture(outside))
        return Task(self.code.module.add_private("task", inner.code), shared)

    def run(self, task: Task, count: Value | int = 1) -> None:
        """Run a task's iterations on this thread."""
        begin, end = self.code.constant(0, I64), self.code.operand(count, I64)
        self.check(self.code.call(task.name, I32, self.call, task.shared, begin, end))

    def run_parallel(self, task: Task, count: Value, chunk: Value, threads: int = 0) -> None:
        """Run a task on `chunk` iterations at a time, on as many threads as are free."""
        function = self.code.address_of(task.name)
        self.check(abi.parallel(self.code, self.call, function, task.shared, count, chunk, threads))

    def run_by_cost(self, task: Task, count: Value, work: Value, multiple: Operand = 1) -> None:
        """Run a task, on threads if that pays. `work` is 16 times the cost of an iteration."""
        per_grain = work.like(16 * GRAIN) // work.maximum(1)
        least = per_grain.maximum(1)
        for is_short in self.code.cases(count < (4 * per_grain).maximum(2)):
            if is_short:
                self.run(task, count)
            else:
                # Many chunks balance the threads, and short ones let Ctrl-C in.
                chunk = (count >> 5).minimum(30 * least).maximum(least)
                self.run_parallel(task, count, (chunk + multiple - 1) // multiple * multiple)
