"""The support module: compiled once, shared by every program, and never unloaded."""

from __future__ import annotations

import ctypes
import functools
import json
import os
from collections.abc import Callable, Sequence

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import cache, link, symbols, threads
from traceonce._backends.cpu.runtime.native import calls, gateway, invoke, memory, partition, pool
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host

SERVICES = [value.name for value in vars(abi).values() if isinstance(value, abi.Service)]


def library() -> link.Library:
    """The loaded module. It exports `SERVICES` and `gateway.METHOD`."""
    with link.lock():
        return _load()


def extra(
    name: str, write: Callable[[ModuleBuilder], None], exports: Sequence[str]
) -> link.Library:
    """A module of functions that few processes need."""
    with link.lock():
        object_code, imports = _compile(name, write, level=2)
        return link.load(object_code, exports, imports)


def generate(module: ModuleBuilder) -> None:
    for part in (calls, memory, pool, invoke, partition, gateway):
        part.generate(module)


def _compile(
    name: str, write: Callable[[ModuleBuilder], None], level: int
) -> tuple[bytes, list[str]]:
    """The object code, and the names that it imports."""
    key = f"{name} {cache.fingerprint(host())}"
    payload = cache.read(key)
    if payload is None:
        write(module := ModuleBuilder(host()))
        object_code = link.compile_object(str(module), host(), level=level)
        payload = json.dumps(module.imports()).encode() + b"\n" + object_code
        cache.write(key, payload)
    imports, _, object_code = payload.partition(b"\n")
    return object_code, json.loads(imports)


@functools.cache
def _load() -> link.Library:
    threads.get_num_threads()
    # Level 2 takes four times as long, to save some tens of nanoseconds a call.
    object_code, imports = _compile("support", generate, level=0)
    data = {
        "ndarray": id(np.ndarray),
        "not_implemented": id(NotImplemented),
        "thread_limit": ctypes.addressof(threads.limit),
    }
    exports = [*SERVICES, gateway.METHOD, pool.POOL, memory.SPARES]
    loaded = link.Library(object_code, exports, symbols.resolve(imports) | data)
    _keep_for_ever((loaded, threads.limit))
    _start_afresh(loaded)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _start_afresh(loaded))
    return loaded


def _start_afresh(loaded: link.Library) -> None:
    """Give this process a pool with no workers yet, and forget what another thread had locked."""
    space = np.zeros(pool.POOL_BYTES + pool.POOL_ALIGNMENT, np.uint8)
    _keep_for_ever(space)
    start = space.ctypes.data + -space.ctypes.data % pool.POOL_ALIGNMENT
    ctypes.c_void_p.from_address(loaded[pool.POOL]).value = start
    spares = (ctypes.c_int64 * memory.Spares.words).from_address(loaded[memory.SPARES])
    locked, _ = spares
    if locked:
        ctypes.memset(spares, 0, ctypes.sizeof(spares))


def _keep_for_ever(thing: object) -> None:
    """Workers still run while the interpreter clears its modules at exit."""
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(thing)
