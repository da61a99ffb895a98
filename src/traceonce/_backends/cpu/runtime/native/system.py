"""The C functions that the support library imports from CPython, NumPy and the system."""

from __future__ import annotations

import ctypes
import time

from traceonce._backends.cpu.abi import Service
from traceonce._backends.llvm.builder import (
    BOOL,
    F64,
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Type,
    Value,
)


def _function(name: str, returns: Type, *arguments: Type) -> Service:
    return Service(name, returns, {str(position): type for position, type in enumerate(arguments)})


malloc = _function("malloc", PTR, I64)
free = _function("free", VOID, PTR)
memcpy = _function("memcpy", PTR, PTR, PTR, I64)
madvise = _function("madvise", I32, PTR, I64, I32)

increment_references = _function("Py_IncRef", VOID, PTR)
decrement_references = _function("Py_DecRef", VOID, PTR)
new_integer = _function("PyLong_FromLongLong", PTR, I64)
read_integer = _function("PyLong_AsLongLongAndOverflow", I64, PTR, PTR)
new_bytes = _function("PyBytes_FromStringAndSize", PTR, PTR, I64)
new_str = _function("PyUnicode_FromStringAndSize", PTR, PTR, I64)
as_utf8 = _function("PyUnicode_AsUTF8AndSize", PTR, PTR, PTR)
new_tuple = _function("PyTuple_New", PTR, I64)
new_array = _function("PyArray_NewFromDescr", PTR, PTR, PTR, I32, PTR, PTR, PTR, I32, PTR)
wrap_array = _function("PyArray_New", PTR, PTR, I32, PTR, I32, PTR, PTR, I32, I32, PTR)
partition = _function("PyArray_Partition", I32, PTR, PTR, I32, I32)
argpartition = _function("PyArray_ArgPartition", PTR, PTR, PTR, I32, I32)
vectorcall = _function("PyObject_Vectorcall", PTR, PTR, PTR, I64, PTR)

pending_error = _function("PyErr_Occurred", PTR)
fetch_error = _function("PyErr_Fetch", VOID, PTR, PTR, PTR)
restore_error = _function("PyErr_Restore", VOID, PTR, PTR, PTR)
clear_error = _function("PyErr_Clear", VOID)
check_signals = _function("PyErr_CheckSignals", I32)
is_initialized = _function("Py_IsInitialized", I32)

save_thread = _function("PyEval_SaveThread", PTR)
restore_thread = _function("PyEval_RestoreThread", VOID, PTR)
ensure_gil = _function("PyGILState_Ensure", I32)
release_gil = _function("PyGILState_Release", VOID, I32)

new_lock = _function("PyThread_allocate_lock", PTR)
acquire_lock = _function("PyThread_acquire_lock_timed", I32, PTR, I64, I32)
release_lock = _function("PyThread_release_lock", VOID, PTR)

MICROSECOND = 1000
MILLISECOND = 1000 * MICROSECOND

_IS_MAIN_THREAD = "_PyOS_IsMainThread"
_APPLE_UPTIME_RAW = 8
"""macOS's `CLOCK_MONOTONIC` counts only whole microseconds."""


def _long(code: FunctionBuilder) -> Type:
    """C's `long`, the type of a thread's identifier."""
    return I32 if code.module.target.is_windows else I64


def this_thread(code: FunctionBuilder) -> Value:
    return code.call("PyThread_get_thread_ident", _long(code)).cast(I64)


def start_thread(code: FunctionBuilder, function: Value, argument: Value) -> Value:
    """Run `function(argument)` on a new thread, and say whether it started."""
    return code.call("PyThread_start_new_thread", _long(code), function, argument).differs(-1)


def yield_processor(code: FunctionBuilder) -> None:
    code.call("SwitchToThread" if code.module.target.is_windows else "sched_yield", I32)


def clock(code: FunctionBuilder) -> Value:
    """Monotonic nanoseconds, read without the GIL."""
    target, first = code.module.target, code.stack(I64, 2)
    second = first.at(I64, 1)
    if target.is_windows:
        code.call("QueryPerformanceCounter", I32, first)
        code.call("QueryPerformanceFrequency", I32, second)
        return (first.load(I64).cast(F64) * (1e9 / second.load(I64).cast(F64))).cast(I64)
    kind = _APPLE_UPTIME_RAW if target.is_apple else getattr(time, "CLOCK_MONOTONIC", 1)
    code.call("clock_gettime", I32, code.constant(kind, I32), first)
    return first.load(I64) * 10**9 + second.load(I64)


def may_handle_signals(code: FunctionBuilder) -> Value:
    """False on a thread that is known never to run signal handlers. The GIL must be held.

    CPython has no public test for that. Without its private one, every thread's long calls take
    the GIL now and then to look for signals.
    """
    if hasattr(ctypes.pythonapi, _IS_MAIN_THREAD):
        return code.call(_IS_MAIN_THREAD, I32).differs(0)
    return code.constant(True, BOOL)
