"""What the support module uses of CPython, NumPy and the C library."""

from __future__ import annotations

import ctypes
import os
import sys

from traceonce._backends.cpu.abi import Service
from traceonce._backends.llvm.builder import (
    BOOL,
    I8,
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
yield_processor = _function("SwitchToThread" if os.name == "nt" else "sched_yield", I32)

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

fetch_error = _function("PyErr_Fetch", VOID, PTR, PTR, PTR)
restore_error = _function("PyErr_Restore", VOID, PTR, PTR, PTR)
clear_error = _function("PyErr_Clear", VOID)
check_signals = _function("PyErr_CheckSignals", I32)
is_initialized = _function("Py_IsInitialized", I32)

save_thread = _function("PyEval_SaveThread", PTR)
restore_thread = _function("PyEval_RestoreThread", VOID, PTR)
ensure_gil = _function("PyGILState_Ensure", I32)
release_gil = _function("PyGILState_Release", VOID, I32)

# Thread identifiers are C longs.
_LONG = I32 if os.name == "nt" else I64
this_thread = _function("PyThread_get_thread_ident", _LONG)
start_thread = _function("PyThread_start_new_thread", _LONG, PTR, PTR)
new_lock = _function("PyThread_allocate_lock", PTR)
acquire_lock = _function("PyThread_acquire_lock_timed", I32, PTR, I64, I32)
release_lock = _function("PyThread_release_lock", VOID, PTR)

MICROSECOND = 1000
MILLISECOND = 1000 * MICROSECOND


def clock(code: FunctionBuilder) -> Value:
    """Monotonic nanoseconds. It needs no GIL."""
    if sys.version_info < (3, 13):
        return code.call("_PyTime_GetMonotonicClock", I64)
    time = code.stack(I64)
    code.call("PyTime_MonotonicRaw", I32, time)
    return time.load(I64)


def may_handle_signals(code: FunctionBuilder) -> Value:
    """False on a thread that is known never to run signal handlers. It needs the GIL."""
    if hasattr(ctypes.pythonapi, "_PyOS_IsMainThread"):
        return code.call("_PyOS_IsMainThread", I32).differs(0)
    return code.constant(True, BOOL)


def contents(instance: Value) -> Value:
    """What follows an object's header: the value of a scalar, or the fields of an array."""
    return instance.at(I8, object.__basicsize__)


def type_of(instance: Value) -> Value:
    return contents(instance).at(PTR, -1).load(PTR)


def tuple_items(instance: Value) -> Value:
    return instance.at(I8, tuple.__basicsize__)


def bytes_data(instance: Value) -> Value:
    return instance.at(I8, bytes.__basicsize__ - 1)  # The size counts a closing zero.


def number(address: Value) -> Value:
    return address.code.emit(I64, f"ptrtoint {address} to i64")
