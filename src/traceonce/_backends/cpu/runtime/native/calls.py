"""The state of one call: its failure, its results, and whether it holds the GIL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native import layouts, system
from traceonce._backends.cpu.runtime.native.records import (
    Field,
    Record,
    address_as_integer,
    define,
    external,
)
from traceonce._backends.llvm.builder import I32, I64, PTR, FunctionBuilder, ModuleBuilder, Value

# The sites of failures that are not a program's own checks.
OUT_OF_MEMORY, RAISED, BROKEN = -1, -2, -3

SIGNAL_INTERVAL = 50 * system.MILLISECOND
_SHORT_CALL = 100 * system.MICROSECOND
"""Getting the GIL back from a busy thread takes 5 ms, so a call this short keeps it."""


class CallState(Record):
    """One call's state, on the calling thread's stack. Workers never use the time or GIL fields."""

    constants = Field(PTR)
    thread = Field(I64)
    failed = Field(I64)
    parent = Field(PTR)
    """The call of the program that invoked this one, or null. The root call holds the GIL."""
    on_callback = Field(PTR)
    result_types = Field(PTR)
    results = Field(PTR)
    released_state = Field(PTR)
    """The thread's state while it has let go of the GIL, and otherwise null."""
    first_chunk_time = Field(I64)
    next_signal_time = Field(I64)
    site = Field(I64)
    details = Field(I64, 1 + abi.MAX_DETAILS)
    """The count of the failure's details, then their values."""
    error_type = Field(PTR)
    error = Field(PTR)
    traceback = Field(PTR)

    def status(self) -> Value:
        return self.failed.load_acquire().cast(I32)

    def fail(self, site: int) -> None:
        abi.fail(self.address.code, self.address, site, 0, 0)

    def is_on_worker(self) -> Value:
        """Whether this code runs on a worker, not on the calling thread."""
        return system.this_thread(self.address.code).differs(self.thread.get())

    def defer_to_parent(self, service: abi.Service) -> None:
        """In an invoked program, return what the service gives for the caller, and fail with it."""
        code, parent = self.address.code, self.parent.get()
        with code.when(parent.differs(0)):
            with code.when(service(code, parent).differs(0)):
                self.fail(BROKEN)
            code.ret(self.status())

    def hold_gil(self) -> None:
        code, state = self.address.code, self.released_state.get()
        with code.when(state.differs(0), rarely=True):
            system.restore_thread(code, state)
            self.released_state.set(0)


class ResultType(Record):
    """What `abi.result` needs to allocate one result, besides its shape."""

    dtype = Field(PTR)
    rank = Field(I64)


call_handler = abi.Service("traceonce_call_handler", I32, {"handler": PTR, "site": I64, "at": PTR})
"""Call a Python function with two integers. A result of 1 means that an exception is set."""

capture_error = abi.Service("traceonce_capture_error", I32, {"call": PTR})
"""Make this thread's pending exception the failure of the call."""


@contextmanager
def gil(code: FunctionBuilder) -> Iterator[None]:
    """Hold the GIL on any thread, whether or not it has it already."""
    state = system.ensure_gil(code)
    yield
    system.release_gil(code, state)


@contextmanager
def calling_python(code: FunctionBuilder, address: Value) -> Iterator[None]:
    """Run the block with the GIL, unless the call has failed."""
    call = CallState(address)
    # A daemon thread's workers can outlive the interpreter.
    with code.when(call.is_on_worker() & system.is_initialized(code).equals(0)):
        call.fail(BROKEN)
    with code.when(call.status().equals(0)), gil(code):
        yield


def generate(module: ModuleBuilder) -> None:
    _fail(define(module, abi.fail))
    _capture(define(module, capture_error))
    _poll(define(module, abi.poll))
    _pace(define(module, abi.pace))
    _result(define(module, abi.result))
    _call_handler(define(module, call_handler))
    _callback(define(module, abi.callback))


def _fail(code: FunctionBuilder) -> None:
    address, site, details, count = code.arguments
    call = CallState(address)
    with code.when(call.failed.exchange(1).equals(0)):
        count = count.minimum(abi.MAX_DETAILS)
        call.fill(site=site, details=count)
        with code.loop(0, count) as i:
            call.details.address.at(I64, i + 1).store(details.at(I64, i).load(I64))
    code.ret(1)


def _capture(code: FunctionBuilder) -> None:
    call = CallState(code.arguments[0])
    call.defer_to_parent(capture_error)
    with code.when(call.failed.exchange(1).equals(0)):
        call.site.set(RAISED)
        system.fetch_error(
            code, call.error_type.address, call.error.address, call.traceback.address
        )
    system.clear_error(code)
    code.ret(1)


def _poll(code: FunctionBuilder) -> None:
    call = CallState(code.arguments[0])
    call.defer_to_parent(abi.poll)
    with code.when(call.is_on_worker()):
        code.ret(call.status())
    now = system.clock(code)
    # Even a failed call lets go, since a worker may be waiting for the GIL.
    with code.when(call.released_state.get().equals(0)):
        with code.when(call.next_signal_time.get().equals(0)):
            first = system.may_handle_signals(code).select(now + SIGNAL_INTERVAL, 2**63 - 1)
            call.next_signal_time.set(first)
        call.released_state.set(system.save_thread(code))
    with code.when((now >= call.next_signal_time.get()) & call.status().equals(0)):
        with gil(code), code.when(system.check_signals(code) < 0):
            capture_error(code, call.address)
        call.next_signal_time.set(system.clock(code) + SIGNAL_INTERVAL)
    code.ret(call.status())


def _pace(code: FunctionBuilder) -> None:
    call = CallState(code.arguments[0])
    call.defer_to_parent(abi.pace)
    with code.when(~call.is_on_worker()):
        now = system.clock(code)
        with code.when(call.first_chunk_time.get().equals(0)):
            call.first_chunk_time.set(now)
        with code.when(now - call.first_chunk_time.get() > _SHORT_CALL):
            abi.poll(code, call.address)
    code.ret(call.status())


def _result(code: FunctionBuilder) -> None:
    address, position, shape = code.arguments
    call = CallState(address)
    with code.when(call.parent.get().differs(0)):
        code.ret(call.results.get().at(PTR, position).load(PTR))
    call.hold_gil()
    wanted = ResultType(call.result_types.get())[position]
    dtype, rank = wanted.dtype.get(), wanted.rank.get().cast(I32)
    system.increment_references(code, dtype)  # NumPy takes over one reference.
    array = system.new_array(code, external(code, "ndarray"), dtype, rank, shape, 0, 0, 0, 0)
    with code.when(array.equals(0), rarely=True):
        capture_error(code, address)
        code.ret(0)
    call.results.get().at(PTR, position).store(array)
    code.ret(layouts.array_data(array))


def _call_handler(code: FunctionBuilder) -> None:
    handler, site, address = code.arguments
    numbers = [
        system.new_integer(code, site),
        system.new_integer(code, address_as_integer(address)),
    ]
    arguments = code.stack(PTR, len(numbers))
    for position, number in enumerate(numbers):
        arguments.at(PTR, position).store(number)
    returned = code.variable(code.constant(0, PTR))
    with code.when(numbers[0].differs(0) & numbers[1].differs(0)):
        returned.set(system.vectorcall(code, handler, arguments, len(numbers), 0))
    for reference in (*numbers, returned.get()):
        system.decrement_references(code, reference)
    code.ret(returned.get().equals(0).cast(I32))


def _callback(code: FunctionBuilder) -> None:
    address, site, words = code.arguments
    call = CallState(address)
    with calling_python(code, address):
        raised = call_handler(code, call.on_callback.get(), site, words)
        with code.when(raised.differs(0)):
            capture_error(code, address)
    code.ret(call.status())
