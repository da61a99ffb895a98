"""Loads the support library, which is shared and never unloaded, and links programs against it."""

from __future__ import annotations

import ctypes
import functools
import marshal
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from traceonce._backends import disk_cache
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import codegen, link, symbols, threads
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
from traceonce._backends.llvm.target import code_key, host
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
    objects: Sequence[bytes], exports: Iterable[str], imports: Iterable[str] = ()
) -> link.JitLibrary:
    """Link a program, from object files that may refer to each other.

    `imports` are the names that none of them defines. Raises `NativeUnavailable` if one cannot be
    found.
    """
    shared = library()
    services = {name: shared[name] for name in SERVICES}
    others = symbols.resolve(name for name in imports if name not in services)
    return link.JitLibrary(objects, exports, symbols.libcalls(objects) | services | others)


def extra(
    name: str, write: Callable[[ModuleBuilder], None], exports: Sequence[str]
) -> link.JitLibrary:
    """Load a further library, of functions that few processes need."""
    objects, imports = _compile(name, write, level=2)
    return load(objects, exports, imports)


def generate(module: ModuleBuilder) -> None:
    for part in (calls, memory, pool, invoke, partition, call_wrapper):
        part.generate(module)


def _compile(
    name: str, write: Callable[[ModuleBuilder], None], level: int
) -> tuple[list[bytes], list[str]]:
    """A library's objects, from the disk cache if they are there, and the names they import."""
    key = f"{name} {code_key(host())}"
    if (payload := disk_cache.read(key)) is None:
        write(module := ModuleBuilder(host()))
        objects = link.prelink([codegen.compile_object(str(module), host(), level=level)])
        disk_cache.write(key, payload := marshal.dumps((objects, module.imports())))
    objects, imports = marshal.loads(payload)
    return objects, imports


@functools.cache
def _load_support() -> link.JitLibrary:
    if mismatch := layouts.first_mismatch():
        raise symbols.NativeUnavailable(
            f"compiled code does not know the memory layout of {mismatch} "
            f"(Python {sys.version.split()[0]}, NumPy {np.__version__})"
        )
    threads.get_num_threads()
    # Level 2 takes four times as long, to save some tens of nanoseconds a call.
    objects, imports = _compile("support", generate, level=0)
    data = {
        "ndarray": id(np.ndarray),
        "not_implemented": id(NotImplemented),
        "thread_limit": ctypes.addressof(threads.limit),
    }
    exports = [*SERVICES, call_wrapper.METHOD, pool.POOL, memory.FREE_LIST]
    addresses = symbols.libcalls(objects) | symbols.resolve(imports) | data
    loaded = link.JitLibrary(objects, exports, addresses)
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
