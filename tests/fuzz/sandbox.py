"""A child process with caps on memory and time, so that a crash or a hang is a finding."""

import faulthandler
import gc
import multiprocessing
import os
import signal

MEMORY_BYTES = 3 * 2**30
CALLS_PER_CHILD = 1000
PATIENCE = 30
"""Seconds on the clock for each second of processor time, before a child counts as deadlocked."""


class Died(Exception):
    """The child ended in the middle of a call. `stage` is what it last announced."""

    def __init__(self, cause, stage):
        super().__init__(f"{cause} while {stage}")
        self.cause, self.stage = cause, stage


class Sandbox:
    def __init__(self):
        self._child, self._calls = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def run(self, function, *args):
        """`function(*args)` in the child. It should `announce` its stages, and not raise."""
        if self._child is None or self._calls >= CALLS_PER_CHILD:
            self._start()
        self._calls += 1
        self._pipe.send((function, args))
        stage, seconds = "starting", 30
        try:
            while self._pipe.poll(PATIENCE * seconds):
                is_result, message = self._pipe.recv()
                if is_result:
                    return message
                stage, seconds = message
            cause = "deadlock"
        except (EOFError, ConnectionError):
            self._child.join()
            code = self._child.exitcode
            cause = signal.Signals(-code).name if code < 0 else f"exit {code}"
        self._stop()
        raise Died("timeout" if cause == "SIGPROF" else cause, stage)

    def _start(self):
        self._stop()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._child, self._calls = context.Process(target=_serve, args=[theirs], daemon=True), 0
        self._child.start()
        theirs.close()

    def _stop(self):
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._pipe.close()
            self._child = None


_parent = None


def announce(stage, seconds):
    """Name what comes next, and give it this much processor time. No-op outside a sandbox."""
    if _parent is not None:
        _parent.send((False, (stage, seconds)))
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(pipe):
    import resource  # Tests on Windows import this file too.

    global _parent
    _parent = pipe
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    gc.set_threshold(50_000)  # At the usual threshold, collecting takes a fifth of the time.
    if os.environ.get("FUZZ_STACKS"):
        faulthandler.enable()
        faulthandler.register(signal.SIGPROF, chain=True)
    while True:
        function, args = pipe.recv()
        result = function(*args)
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send((True, result))
