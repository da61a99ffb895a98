"""The thread pool.

Each thread of a job has a seat, and the caller's is the first. A seat holds a contiguous share of
the chunks. A thread empties its own share, then its neighbours'. The caller only offers the job to
the workers, and takes back any offer that is still open when the chunks run out, so it never waits
for a thread to wake.
"""

from __future__ import annotations

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native import calls, system
from traceonce._backends.cpu.runtime.native.calls import Call
from traceonce._backends.cpu.runtime.native.records import Field, Record, define, external
from traceonce._backends.cpu.runtime.threads import MAX_THREADS
from traceonce._backends.llvm.builder import (
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
    Value,
)

POOL = "traceonce_pool"
"""A pointer to `POOL_BYTES` of zeros, which the loader supplies."""

_WORKER_SPIN = 100 * system.MICROSECOND
_CALLER_SPIN = system.MILLISECOND
_LOOKS_PER_YIELD = 128

# A worker's states. It is AWAITED when it is working and the caller sleeps until it has finished.
_IDLE, _ASLEEP, _OFFERED, _WORKING, _AWAITED = range(5)


class _Job(Record):
    call = Field(PTR)
    task = Field(PTR)
    shared = Field(PTR)
    count = Field(I64)
    chunk = Field(I64)
    seats = Field(PTR)
    team = Field(I64)


class _Seat(Record):
    state = Field(I64)
    job = Field(PTR)
    next_chunk = Field(I64)
    end_chunk = Field(I64)
    position = Field(I64)
    wake_lock = Field(PTR)
    finish_lock = Field(PTR)
    padding = Field(I64, 9)
    """Processors fetch cache lines in pairs, so each seat has 128 bytes to itself."""


class _Pool(Record):
    busy = Field(I64)
    workers = Field(I64)
    padding = Field(I64, _Seat.words - 2)
    seats = Field(I64, _Seat.words * MAX_THREADS)


POOL_BYTES = 8 * _Pool.words
POOL_ALIGNMENT = 8 * _Seat.words

_work = abi.Service("traceonce_work", VOID, {"job": PTR, "position": I64})
_worker = abi.Service("traceonce_worker", VOID, {"seat": PTR})


def generate(module: ModuleBuilder) -> None:
    module.data(POOL, "global ptr null")
    _parallel(define(module, abi.parallel))
    code = define(module, abi.threads)
    code.ret(external(code, "thread_limit").load(I64))
    _run_chunks(define(module, _work))
    _serve(define(module, _worker))


def _parallel(code: FunctionBuilder) -> None:
    call, task, shared, count, chunk, cap = code.arguments
    with code.when(count <= 0):
        code.ret(0)
    chunk = chunk.maximum(1)
    chunks = (count - 1) // chunk + 1
    limit = external(code, "thread_limit").load(I64)
    wanted = (cap > 0).select(cap, limit).minimum(limit).minimum(chunks)
    job = _Job.on_stack(code)
    job.fill(call=call, task=task, shared=shared, count=count, chunk=chunk)

    pool = _Pool(code.address_of(POOL).load(PTR))
    with (
        code.when(wanted > 1),
        code.when(system.is_initialized(code).differs(0)),
        code.when(pool.busy.exchange(1).equals(0)),
    ):
        _hire(code, pool, wanted - 1)
        job.fill(seats=pool.seats.address, team=wanted.minimum(pool.workers.get() + 1))
        _run_together(code, job, chunks)
        pool.busy.publish(0)
        code.ret(Call(call).status())

    seat = _Seat.on_stack(code)
    seat.fill(next_chunk=0, end_chunk=chunks)
    job.fill(seats=seat.address, team=1)
    _work(code, job.address, 0)
    code.ret(Call(call).status())


def _hire(code: FunctionBuilder, pool: _Pool, workers: Value) -> None:
    """Start threads until there are `workers` of them, or the system refuses."""
    with code.when(pool.workers.get() < workers, rarely=True), calls.gil(code):
        refused = code.label("refused")
        with code.loop(pool.workers.get() + 1, workers + 1) as position:
            seat = _Seat(pool.seats.address)[position]
            seat.position.set(position)
            for cell in (seat.wake_lock, seat.finish_lock):
                with code.when(cell.get().equals(0)):
                    cell.set(system.new_lock(code))
                code.jump_if(cell.get().equals(0), refused)
                system.acquire_lock(code, cell.get(), 0, 0)
            thread = system.start_thread(code, code.address_of(_worker.name), seat.address)
            code.jump_if(thread.equals(-1), refused)
            pool.workers.set(position)
        code.place(refused)


def _run_together(code: FunctionBuilder, job: _Job, chunks: Value) -> None:
    seats, team = _Seat(job.seats.get()), job.team.get()
    share, extra = chunks // team, chunks % team
    with code.loop(0, team) as position:
        first = position * share + position.minimum(extra)
        end = first + share + (position < extra).cast(I64)
        seats[position].fill(job=job.address, next_chunk=first, end_chunk=end)
    with code.loop(1, team) as position:
        seat = seats[position]
        with code.when(seat.state.exchange(_OFFERED).equals(_ASLEEP)):
            system.release_lock(code, seat.wake_lock.get())
    _work(code, job.address, 0)
    with code.loop(1, team) as position:
        seat = seats[position]
        with code.when(~seat.state.change(_OFFERED, _IDLE)):
            _wait_for(code, seat, job.call.get())


def _linger(code: FunctionBuilder, seat: _Seat, state: int) -> None:
    """Wait a moment for the seat to leave `state`. A yield can take microseconds, so look first."""
    changed = code.label("changed")
    with code.loop(0, _LOOKS_PER_YIELD):
        code.jump_if(seat.state.peek().differs(state), changed)
        if "sse2" in code.module.target.features:
            code.call("llvm.x86.sse2.pause", VOID)  # It lends the core to its other hyperthread.
    system.yield_processor(code)
    code.place(changed)


def _wait_for(code: FunctionBuilder, seat: _Seat, call: Value) -> None:
    """The worker may need the GIL, or be in a loop that only Ctrl-C ends, so keep polling."""
    deadline = system.clock(code) + _CALLER_SPIN
    with code.forever() as finished:
        _linger(code, seat, _WORKING)
        code.jump_if(seat.state.peek().differs(_WORKING), finished)
        abi.pace(code, call)
        with (
            code.when(system.clock(code) > deadline),
            code.when(seat.state.change(_WORKING, _AWAITED)),
            code.forever(),
        ):
            abi.poll(code, call)
            timeout = calls.SIGNAL_INTERVAL // system.MICROSECOND
            acquired = system.acquire_lock(code, seat.finish_lock.get(), timeout, 0)
            code.jump_if(acquired.equals(1), finished)


def _run_chunks(code: FunctionBuilder) -> None:
    job, position = _Job(code.arguments[0]), code.arguments[1]
    call, team, chunk = Call(job.call.get()), job.team.get(), job.chunk.get()
    with code.loop(position, position + team) as turn:
        seat = _Seat(job.seats.get())[(turn < team).select(turn, turn - team)]
        with code.forever() as empty:
            # Looking first leaves an empty seat's cache line with its owner.
            code.jump_if(seat.next_chunk.peek() >= seat.end_chunk.get(), empty)
            claimed = seat.next_chunk.fetch_add(1)
            code.jump_if(claimed >= seat.end_chunk.get(), empty)
            with code.when(abi.pace(code, call.address).differs(0)):
                code.ret()
            begin = claimed * chunk
            end = begin + chunk.minimum(job.count.get() - begin)
            status = code.call(job.task.get(), I32, call.address, job.shared.get(), begin, end)
            with code.when(status.differs(0), rarely=True):
                call.fail(calls.BROKEN)  # This counts only if the task recorded no failure.
                code.ret()


def _serve(code: FunctionBuilder) -> None:
    seat = _Seat(code.arguments[0])
    with code.forever():
        deadline = system.clock(code) + _WORKER_SPIN
        with code.forever() as roused:
            _linger(code, seat, _IDLE)
            with (
                code.when(seat.state.peek().equals(_OFFERED)),
                code.when(seat.state.change(_OFFERED, _WORKING)),
            ):
                _work(code, seat.job.get(), seat.position.get())
                with code.when(seat.state.exchange(_IDLE).equals(_AWAITED)):
                    system.release_lock(code, seat.finish_lock.get())
                code.jump(roused)
            with (
                code.when(system.clock(code) > deadline),
                code.when(seat.state.change(_IDLE, _ASLEEP)),
            ):
                system.acquire_lock(code, seat.wake_lock.get(), -1, 0)
                code.jump(roused)
