"""Small hand-built programs for the runtime's tests."""

import functools
import gc
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import codegen, support
from traceonce._backends.cpu.runtime.entry import ArrayParameter, ResultSpec, native_function
from traceonce._backends.llvm.builder import I8, I32, I64, PTR, ModuleBuilder
from traceonce._backends.llvm.target import host

INT64 = np.dtype(np.int64)
INTEGER = ArrayParameter(INT64, ())


class CheckFailed(Exception):
    pass


def load(module, *exports):
    return support.load([codegen.compile_object(str(module), host())], exports, module.imports())


class Program:
    """A module whose `run` is under construction."""

    def __init__(self):
        self.module = ModuleBuilder(host())
        self.code = self.module.function(abi.ENTRY, I32, call=PTR, inputs=PTR)
        self.call, self.inputs = self.code.arguments

    def input(self, position):
        return self.inputs.at(PTR, position).load(PTR)

    def integer(self, position):
        return self.input(position).load(I64)

    def result(self, position, *sizes):
        data = abi.result(self.code, self.call, position, words(self.code, *sizes))
        with self.code.when(data.equals(0)):
            self.code.ret(1)
        return data

    @contextmanager
    def parallel(self, shared, count, chunk=1, threads=0):
        """The body builds the task."""
        name = self.code.label("task")
        task = self.module.function(name, I32, **abi.TASK)
        yield task
        task.ret(0)
        address = self.code.address_of(name)
        check(abi.parallel(self.code, self.call, address, shared, count, chunk, threads))

    def finish(self):
        self.code.ret(0)
        return load(self.module, abi.ENTRY)


def words(code, *values):
    address = code.stack(I64, max(len(values), 1))
    for position, value in enumerate(values):
        address.at(I64, position).store(code.operand(value, I64))
    return address


def check(status):
    with status.code.when(status.differs(0)):
        status.code.ret(status)


def wrap(library, parameters=(), results=(), on_callback=None, keep_alive=None, constants=0):
    return native_function(
        library, parameters, results, constants, CheckFailed, on_callback, keep_alive
    )


def copy_bytes(code, target, source, count):
    with code.loop(0, count) as i:
        target.at(I8, i).store(source.at(I8, i).load(I8))


@functools.cache
def _chunk_library():
    program = Program()
    count, chunk, threads = map(program.integer, range(3))
    with program.parallel(program.result(0, count), count, chunk, threads) as task:
        call, output, begin, end = task.arguments
        check(abi.callback(task, call, begin, output))
        with task.loop(begin, end) as i:
            output.at(I64, i).store(end)
    return program.finish()


def for_each_chunk(handler, count, chunk=1, threads=0):
    """Call `handler(begin)` from each chunk. Each element of the result is its chunk's end."""
    function = wrap(
        _chunk_library(), [INTEGER] * 3, [ResultSpec(INT64, 1)], lambda begin, _: handler(begin)
    )
    return function(count, chunk, threads)[0]


def run_script(script, **environment):
    """The output of a new interpreter, which must exit cleanly."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    finished = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
    return finished.stdout.strip()


def resident_megabytes():
    """This needs Linux."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
