import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import (
    INT64,
    INTEGER,
    CheckFailed,
    Program,
    check,
    for_each_chunk,
    run_script,
    words,
    wrap,
)

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import threads
from traceonce._backends.cpu.runtime.entry import ResultSpec
from traceonce._backends.llvm.builder import I32, I64, PTR

PATIENCE = 30


@pytest.fixture(autouse=True)
def four_threads():
    before = threads.get_num_threads()
    threads.set_num_threads(4)
    yield
    threads.set_num_threads(before)


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize(("count", "chunk"), [(0, 1), (1, 5), (10, 3), (64, 1), (9, 2**63 - 1)])
def test_chunks_do_not_depend_on_the_threads(thread_count, count, chunk):
    threads.set_num_threads(thread_count)
    begins = []
    ends = for_each_chunk(begins.append, count, chunk)
    assert sorted(begins) == list(range(0, count, chunk))
    assert ends.tolist() == [min((i // chunk + 1) * chunk, count) for i in range(count)]


@pytest.mark.parametrize(("cap", "team"), [(0, 4), (1, 1), (2, 2), (9, 4)])
def test_each_thread_starts_on_its_own_share(cap, team):
    barrier, starts = threading.Barrier(team), {}

    def handler(begin):
        if starts.setdefault(threading.get_ident(), begin) == begin:
            barrier.wait(PATIENCE)

    for_each_chunk(handler, 40, threads=cap)
    assert sorted(starts.values()) == list(range(0, 40, 40 // team))
    assert starts[threading.get_ident()] == 0


@pytest.mark.parametrize("stuck", [0, 10])
def test_a_stuck_threads_share_is_stolen(stuck):
    others = threading.Semaphore(0)

    def handler(begin):
        if begin != stuck:
            others.release()
        else:
            assert all(others.acquire(timeout=PATIENCE) for _ in range(19))

    for_each_chunk(handler, 20, threads=2)


@functools.cache
def counter():
    """(rounds, n) adds 1 to each of n by 8 cells in each round, with nested jobs."""
    program = Program()
    code, rounds, count = program.code, program.integer(0), program.integer(1)
    cells = program.result(0, count, 8)
    code.call("memset", PTR, cells, code.constant(0, I32), count * 64)
    inner = program.module.function("inner", I32, **abi.TASK)
    cell = inner.arguments[1].at(I64, inner.arguments[2])
    cell.store(cell.load(I64) + 1)
    inner.ret(0)
    with code.loop(0, rounds), program.parallel(cells, count) as task:
        call, shared, row, _ = task.arguments
        check(abi.parallel(task, call, task.address_of("inner"), shared.at(I64, row * 8), 8, 1, 0))
    return wrap(program.finish(), [INTEGER] * 2, [ResultSpec(INT64, 2)])


def test_nested_and_concurrent_jobs_run_each_chunk_once():
    function = counter()
    with ThreadPoolExecutor(3) as executor:
        for (cells,) in executor.map(function, [500] * 12, [1, 2, 5, 33] * 3):
            assert (cells == 500).all()


def test_a_callback_on_a_worker_can_call_compiled_code():
    barrier, function, totals = threading.Barrier(4), counter(), []

    def handler(begin):
        barrier.wait(PATIENCE)
        totals.append(function(100, 5)[0].sum() + for_each_chunk(int, 3).sum())

    for_each_chunk(handler, 4)
    assert totals == [4006] * 4


def test_a_workers_exception_reaches_the_caller():
    barrier, caller = threading.Barrier(2), threading.get_ident()

    def handler(begin):
        barrier.wait(PATIENCE)
        if threading.get_ident() != caller:
            raise KeyError(begin)

    with pytest.raises(KeyError) as raised:
        for_each_chunk(handler, 2)
    assert raised.traceback[-1].name == "handler"


def test_the_first_failure_wins_and_no_more_chunks_start():
    program = Program()
    with program.parallel(program.input(0), 400) as task:
        call, started, begin, _ = task.arguments
        started.at(I64, begin).store(begin.like(1))
        with task.when(begin.differs(300)), task.forever() as stopped:
            task.jump_if(abi.poll(task, call).differs(0), stopped)
        task.ret(abi.fail(task, call, begin, words(task, begin + 1), 1))
    started = np.zeros(400, np.int64)
    with pytest.raises(CheckFailed) as raised:
        wrap(program.finish(), [INTEGER])(started[:1].reshape(()))
    assert raised.value.args == (300, (301,))
    assert set(np.flatnonzero(started)) <= {0, 100, 200, 300}


def test_the_gil_is_kept_until_the_call_polls_or_grows_long():
    program = Program()
    code, held = program.code, program.result(0, 4)

    def note(position):
        held.at(I64, position).store(code.call("PyGILState_Check", I32).cast(I64))

    with program.parallel(held, 1):
        pass
    note(0)
    check(abi.poll(code, program.call))
    note(1)
    program.result(1)
    note(2)
    with program.parallel(held, 100_000, threads=1):
        pass
    note(3)
    function = wrap(program.finish(), [], [ResultSpec(INT64, 1), ResultSpec(INT64, 0)])
    assert function()[0].tolist() == [1, 0, 1, 0]


@pytest.mark.skipif(os.name == "nt", reason="it needs POSIX signals and fork")
def test_interrupts_forks_and_exit():
    script = """
        import os, signal, threading
        from support.native_programs import *

        def threads_work():
            barrier = threading.Barrier(2)
            return for_each_chunk(lambda begin: barrier.wait(30), 2).tolist() == [1, 2]

        def endless(first_stuck_chunk, meet=None):
            program = Program()
            with program.parallel(0, 2) as task:
                call, _, begin, _ = task.arguments
                check(abi.callback(task, call, 0, 0))
                with task.when(begin >= first_stuck_chunk), task.forever():
                    check(abi.poll(task, call))
            return wrap(program.finish(), on_callback=lambda *_: meet.wait(30))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for first_stuck_chunk in (0, 1):
            timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
            try:
                endless(first_stuck_chunk, threading.Barrier(2, timer.start))()
            except KeyboardInterrupt:
                print("interrupted", threads_work(), flush=True)

        # The pool is busy from here on: in the fork, and at exit.
        running = threading.Barrier(3)
        threading.Thread(target=endless(0, running), daemon=True).start()
        running.wait(30)
        if os.fork() == 0:
            os._exit(0 if threads_work() else 1)
        print("child", os.wait()[1])
    """
    output = run_script(script, TRACEONCE_NUM_THREADS="2")
    assert output.splitlines() == ["interrupted True", "interrupted True", "child 0"]


@pytest.mark.parametrize(
    ("value", "error"),
    [(0, ValueError), (10**30, ValueError), (2.0, TypeError), ("2", TypeError), (True, TypeError)],
)
def test_bad_thread_counts_change_nothing(value, error):
    with pytest.raises(error, match="number of threads"):
        threads.set_num_threads(value)
    assert threads.get_num_threads() == 4


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5"])
def test_bad_thread_counts_in_the_environment(monkeypatch, text):
    monkeypatch.setenv("TRACEONCE_NUM_THREADS", text)
    threads.limit.value = 0
    with pytest.raises(ValueError, match="TRACEONCE_NUM_THREADS"):
        threads.get_num_threads()


@pytest.mark.parametrize(
    ("variable", "quota", "expected"),
    [("3", "max 100000", 3), ("", "max 100000", 5), ("", "150000 100000", 2)],
)
def test_the_default_thread_count(monkeypatch, tmp_path, variable, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(5), raising=False)
    monkeypatch.setenv("TRACEONCE_NUM_THREADS", variable)
    threads.limit.value = 0
    assert threads.get_num_threads() == expected
