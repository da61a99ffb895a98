"""The work-stealing thread pool.

A job's chunks are dealt out in contiguous ranges, one for each thread, and the caller's is the
first. A thread runs its own range, and then steals from the others'. The caller only offers the job
to the workers, and takes back any offer that is still open when the chunks run out, so it never
waits for a thread to wake.
"""

from __future__ import annotations

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native import calls, system
from traceonce._backends.cpu.runtime.native.calls import CallState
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
_LOADS_PER_YIELD = 128

# A worker's states. It is AWAITED when it is working and the caller sleeps until it has finished.
_IDLE, _ASLEEP, _OFFERED, _WORKING, _AWAITED = range(5)


class _Job(Record):
    """One `abi.parallel` call, on the stack of the thread that made it."""

    call = Field(PTR)
    task = Field(PTR)
    shared = Field(PTR)
    count = Field(I64)
    chunk = Field(I64)
    workers = Field(PTR)
    threads = Field(I64)


class _Worker(Record):
    """One thread's state and its range of chunks. The first record is the caller's."""

    state = Field(I64)
    job = Field(PTR)
    next_chunk = Field(I64)
    end_chunk = Field(I64)
    position = Field(I64)
    wake_lock = Field(PTR)
    finish_lock = Field(PTR)
    padding = Field(I64, 9)
    """Processors fetch cache lines in pairs, so each worker has 128 bytes to itself."""


class _Pool(Record):
    """The process's one pool. It runs one job at a time."""

    busy = Field(I64)
    started = Field(I64)
    padding = Field(I64, _Worker.words - 2)
    workers = Field(I64, _Worker.words * MAX_THREADS)


POOL_BYTES = 8 * _Pool.words
POOL_ALIGNMENT = 8 * _Worker.words

_work = abi.Service("traceonce_work", VOID, {"job": PTR, "position": I64})
_worker_main = abi.Service("traceonce_worker", VOID, {"worker": PTR})


def generate(module: ModuleBuilder) -> None:
    module.data(POOL, "global ptr null")
    _parallel(define(module, abi.parallel))
    code = define(module, abi.threads)
    code.ret(external(code, "thread_limit").load(I64))
    _run_chunks(define(module, _work))
    _worker_loop(define(module, _worker_main))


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
        _start_workers(code, pool, wanted - 1)
        job.fill(workers=pool.workers.address, threads=wanted.minimum(pool.started.get() + 1))
        _fork_join(code, job, chunks)
        pool.busy.store_release(0)
        code.ret(CallState(call).status())

    worker = _Worker.on_stack(code)
    worker.fill(next_chunk=0, end_chunk=chunks)
    job.fill(workers=worker.address, threads=1)
    _work(code, job.address, 0)
    code.ret(CallState(call).status())


def _start_workers(code: FunctionBuilder, pool: _Pool, wanted: Value) -> None:
    """Start threads until there are `wanted` of them, or the system refuses."""
    with code.when(pool.started.get() < wanted, rarely=True), calls.gil(code):
        refused = code.label("refused")
        with code.loop(pool.started.get() + 1, wanted + 1) as position:
            worker = _Worker(pool.workers.address)[position]
            worker.position.set(position)
            for lock in (worker.wake_lock, worker.finish_lock):
                with code.when(lock.get().equals(0)):
                    lock.set(system.new_lock(code))
                code.jump_if(lock.get().equals(0), refused)
                system.acquire_lock(code, lock.get(), 0, 0)
            main = code.address_of(_worker_main.name)
            code.jump_if(~system.start_thread(code, main, worker.address), refused)
            pool.started.set(position)
        code.place(refused)


def _fork_join(code: FunctionBuilder, job: _Job, chunks: Value) -> None:
    workers, threads = _Worker(job.workers.get()), job.threads.get()
    share, extra = chunks // threads, chunks % threads
    with code.loop(0, threads) as position:
        first = position * share + position.minimum(extra)
        end = first + share + (position < extra).cast(I64)
        workers[position].fill(job=job.address, next_chunk=first, end_chunk=end)
    with code.loop(1, threads) as position:
        worker = workers[position]
        with code.when(worker.state.exchange(_OFFERED).equals(_ASLEEP)):
            system.release_lock(code, worker.wake_lock.get())
    _work(code, job.address, 0)
    with code.loop(1, threads) as position:
        worker = workers[position]
        with code.when(~worker.state.compare_exchange(_OFFERED, _IDLE)):
            _wait_for(code, worker, job.call.get())


def _spin(code: FunctionBuilder, worker: _Worker, state: int) -> None:
    """Spin until the worker leaves `state`, or else yield once, which can take microseconds."""
    changed = code.label("changed")
    with code.loop(0, _LOADS_PER_YIELD):
        code.jump_if(worker.state.load_acquire().differs(state), changed)
        if "sse2" in code.module.target.features:
            code.call("llvm.x86.sse2.pause", VOID)  # It lends the core to its other hyperthread.
    system.yield_processor(code)
    code.place(changed)


def _wait_for(code: FunctionBuilder, worker: _Worker, call: Value) -> None:
    """Join a worker, polling: it may need the GIL, or be in a loop that only Ctrl-C ends."""
    deadline = system.clock(code) + _CALLER_SPIN
    with code.forever() as finished:
        _spin(code, worker, _WORKING)
        code.jump_if(worker.state.load_acquire().differs(_WORKING), finished)
        abi.pace(code, call)
        with (
            code.when(system.clock(code) > deadline),
            code.when(worker.state.compare_exchange(_WORKING, _AWAITED)),
            code.forever(),
        ):
            abi.poll(code, call)
            timeout = calls.SIGNAL_INTERVAL // system.MICROSECOND
            acquired = system.acquire_lock(code, worker.finish_lock.get(), timeout, 0)
            code.jump_if(acquired.equals(1), finished)


def _run_chunks(code: FunctionBuilder) -> None:
    job, position = _Job(code.arguments[0]), code.arguments[1]
    call, threads, chunk = CallState(job.call.get()), job.threads.get(), job.chunk.get()
    with code.loop(position, position + threads) as index:
        worker = _Worker(job.workers.get())[(index < threads).select(index, index - threads)]
        with code.forever() as empty:
            # Loading first leaves an empty range's cache line with its owner.
            code.jump_if(worker.next_chunk.load_acquire() >= worker.end_chunk.get(), empty)
            claimed = worker.next_chunk.fetch_add(1)
            code.jump_if(claimed >= worker.end_chunk.get(), empty)
            with code.when(abi.pace(code, call.address).differs(0)):
                code.ret()
            begin = claimed * chunk
            end = begin + chunk.minimum(job.count.get() - begin)
            status = code.call(job.task.get(), I32, call.address, job.shared.get(), begin, end)
            with code.when(status.differs(0), rarely=True):
                call.fail(calls.BROKEN)  # This counts only if the task recorded no failure.
                code.ret()


def _worker_loop(code: FunctionBuilder) -> None:
    worker = _Worker(code.arguments[0])
    with code.forever():
        deadline = system.clock(code) + _WORKER_SPIN
        with code.forever() as woken:
            _spin(code, worker, _IDLE)
            with (
                code.when(worker.state.load_acquire().equals(_OFFERED)),
                code.when(worker.state.compare_exchange(_OFFERED, _WORKING)),
            ):
                _work(code, worker.job.get(), worker.position.get())
                with code.when(worker.state.exchange(_IDLE).equals(_AWAITED)):
                    system.release_lock(code, worker.finish_lock.get())
                code.jump(woken)
            with (
                code.when(system.clock(code) > deadline),
                code.when(worker.state.compare_exchange(_IDLE, _ASLEEP)),
            ):
                system.acquire_lock(code, worker.wake_lock.get(), -1, 0)
                code.jump(woken)
