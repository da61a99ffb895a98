"""Maps a linked image into this process, on Linux. No page is writable and executable at once."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any

from traceonce._backends.cpu.runtime import elf, symbols

_ADDRESS, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_POINTER = struct.Struct("<Q")
_MAP_FAILED = _ADDRESS(-1).value
_PYBUF_WRITE = 0x200


def is_available() -> bool:
    """Whether this system's objects are ones that `elf` links and this file loads."""
    return _system() is not None


def load(image: elf.Image, addresses: Mapping[str, int]) -> tuple[int, Callable[[], object]]:
    """The image's address, and the function that unloads it.

    Imports that are not among the `addresses` are the process's own, such as `memcpy`.
    """
    if (system := _system()) is None:
        raise symbols.NativeUnavailable("this system cannot load an image of machine code")
    found = symbols.resolve({name for _, name, _ in image.pointers} - {"", *addresses})
    found |= addresses
    size, flags = image.size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    base = found[""] = system.mmap(None, size, elf.READ | elf.WRITE, flags, -1, 0)
    if base == _MAP_FAILED:
        raise MemoryError(f"cannot map {size:,} bytes for machine code")
    unload = functools.partial(system.munmap, base, size)
    try:
        memory = system.view(base, size, _PYBUF_WRITE)
        for place, _, contents in image.segments:
            memory[place : place + len(contents)] = contents
        for place, name, addend in image.pointers:
            _POINTER.pack_into(memory, place, found[name] + addend)
        memory.release()
        for place, protection, contents in image.segments:
            if system.mprotect(base + place, len(contents), protection):
                reason = os.strerror(ctypes.get_errno())
                raise symbols.NativeUnavailable(f"machine code cannot be made to run ({reason})")
            if protection & elf.EXECUTE and system.clear_cache:
                system.clear_cache(base + place, base + place + len(contents))
    except BaseException:
        unload()
        raise
    return base, unload


class _System:
    """The C functions that loading needs. They are brief, so they keep the GIL."""

    def __init__(self, *, is_arm: bool) -> None:
        process = ctypes.PyDLL(None, use_errno=True)
        self.mmap = _typed(process.mmap, _ADDRESS, _ADDRESS, _SIZE, _INT, _INT, _INT, _SIZE)
        self.munmap = _typed(process.munmap, _INT, _ADDRESS, _SIZE)
        self.mprotect = _typed(process.mprotect, _INT, _ADDRESS, _SIZE, _INT)
        self.view = _typed(process.PyMemoryView_FromMemory, ctypes.py_object, _ADDRESS, _SIZE, _INT)
        self.clear_cache = None
        if is_arm:  # Its instruction cache does not follow writes.
            function = ctypes.PyDLL("libgcc_s.so.1")["__clear_cache"]
            self.clear_cache = _typed(function, None, _ADDRESS, _ADDRESS)


def _typed(function: Any, returns: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = returns, arguments
    return function


@functools.cache
def _system() -> _System | None:
    if sys.platform != "linux" or (machine := os.uname().machine) not in ("x86_64", "aarch64"):
        return None
    try:
        return _System(is_arm=machine == "aarch64")
    except (OSError, AttributeError):
        return None
