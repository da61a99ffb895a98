"""Loads the support library, which is shared and never unloaded, and links programs against it."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import codegen, disk_cache, link, symbols, threads
from traceonce._backends.cpu.runtime.compile_queue import CompileQueue
from traceonce._backends.cpu.runtime.native import (
    call_wrapper,
    calls,
    invoke,
    layouts,
    memory,
    partition,
    pool,
)
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host
from traceonce._locks import ForkSafeLock

SERVICES = [value.name for value in vars(abi).values() if isinstance(value, abi.Service)]

_lock = ForkSafeLock()


def library() -> link.JitLibrary:
    """The support library. It exports `SERVICES` and `call_wrapper.METHOD`."""
    with _lock:
        return _load_support()


@contextmanager
def loading() -> Iterator[None]:
    """Have another core compile the library during a block, if that is still to be done."""
    with CompileQueue(min(threads.get_num_threads(), 2)) as queue:
        if not _load_support.cache_info().currsize:
            queue.put(library, 0, at_once=True)
        yield
        queue.results()


def load(
    objects: bytes | Sequence[bytes], exports: Iterable[str], imports: Iterable[str] = ()
) -> link.JitLibrary:
    """Link a program, from one object file or from several that refer to each other.

    `imports` are the names that none of them defines. Raises `NativeUnavailable` if one cannot be
    found.
    """
    objects = [objects] if isinstance(objects, bytes) else objects
    shared = library()
    services = {name: shared[name] for name in SERVICES}
    others = symbols.resolve(name for name in imports if name not in services)
    return link.JitLibrary(objects, exports, symbols.libcalls(objects) | services | others)


def extra(
    name: str, write: Callable[[ModuleBuilder], None], exports: Sequence[str]
) -> link.JitLibrary:
    """Load a further library, of functions that few processes need."""
    object_code, imports = _compile(name, write, level=2)
    return load(object_code, exports, imports)


def generate(module: ModuleBuilder) -> None:
    for part in (calls, memory, pool, invoke, partition, call_wrapper):
        part.generate(module)


def _compile(
    name: str, write: Callable[[ModuleBuilder], None], level: int
) -> disk_cache.ObjectCode:
    def compile() -> disk_cache.ObjectCode:
        write(module := ModuleBuilder(host()))
        (code,) = link.prelink([codegen.compile_object(str(module), host(), level=level)])
        return code, module.imports()

    return disk_cache.object_code(f"{name} {disk_cache.fingerprint(host())}", compile)[0]


@functools.cache
def _load_support() -> link.JitLibrary:
    if mismatch := layouts.first_mismatch():
        raise symbols.NativeUnavailable(
            f"compiled code does not know the memory layout of {mismatch} "
            f"(Python {sys.version.split()[0]}, NumPy {np.__version__})"
        )
    threads.get_num_threads()
    # Level 2 takes four times as long, to save some tens of nanoseconds a call.
    object_code, imports = _compile("support", generate, level=0)
    data = {
        "ndarray": id(np.ndarray),
        "not_implemented": id(NotImplemented),
        "thread_limit": ctypes.addressof(threads.limit),
    }
    exports = [*SERVICES, call_wrapper.METHOD, pool.POOL, memory.FREE_LIST]
    addresses = symbols.libcalls([object_code]) | symbols.resolve(imports) | data
    loaded = link.JitLibrary([object_code], exports, addresses)
    _make_immortal((loaded, threads.limit))
    _reset(loaded)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _reset(loaded))
    return loaded


def _reset(loaded: link.JitLibrary) -> None:
    """Give this process a pool with no workers yet, and forget what another thread had locked."""
    space = np.zeros(pool.POOL_BYTES + pool.POOL_ALIGNMENT, np.uint8)
    _make_immortal(space)
    start = ctypes.addressof(ctypes.c_char.from_buffer(space.data))
    ctypes.c_void_p.from_address(loaded[pool.POOL]).value = start + -start % pool.POOL_ALIGNMENT
    free_list = loaded[memory.FREE_LIST]
    if ctypes.c_int64.from_address(free_list + memory.FreeList.offset("locked")).value:
        ctypes.memset(free_list, 0, 8 * memory.FreeList.words)


def _make_immortal(thing: object) -> None:
    """Leak a reference, since workers still run while Python clears its modules at exit."""
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(thing)
