"""Machine code kept on disk between processes, and what its keys must cover."""

from __future__ import annotations

import functools
import hashlib
import mmap
import os
import sys
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from traceonce._backends.cache_files import is_enabled, read, write
from traceonce._backends.llvm.target import Target, llvmlite_stamp
from traceonce._user_code import PACKAGE_FOLDER
from traceonce._version import __version__

__all__ = ["ObjectCode", "fingerprint", "is_enabled", "object_code", "read", "write"]

ObjectCode: TypeAlias = tuple[bytes, list[str]]
"""An object file, and the names that it imports."""


def object_code(key: str, compile: Callable[[], ObjectCode]) -> tuple[ObjectCode, bool]:
    """The code kept under `key`, or else compiled and kept now, and whether it was there."""
    if (payload := read(key)) is not None:
        imports, _, data = payload.partition(b"\n")
        return (data, imports.decode().split()), True
    data, names = compile()
    write(key, " ".join(names).encode() + b"\n" + data)
    return (data, names), False


@functools.cache
def fingerprint(target: Target) -> str:
    """A digest of everything besides the program that decides its machine code."""
    python = (sys.version, getattr(sys, "abiflags", ""), object.__basicsize__)
    versions = (llvmlite_stamp(), np.__version__, __version__)
    facts = (target, mmap.PAGESIZE, versions, python, _source_stamp(PACKAGE_FOLDER))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@functools.cache
def _source_stamp(package: str) -> bytes:
    """A digest of each file's size and time, since source can change while the version does not."""
    folders, stamps = [package], []
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_file():
                        status = entry.stat()
                        stamps.append(f"{entry.name} {status.st_size} {status.st_mtime_ns}")
                    elif entry.is_dir() and entry.name != "__pycache__":
                        folders.append(entry.path)
        except OSError:
            if os.path.isdir(package):  # A file has gone meanwhile, so match no other process.
                return os.urandom(16)
    return hashlib.sha256(os.fsencode("/".join(sorted(stamps)))).digest()


if is_enabled():
    # If the package is upgraded before the first call, the old code must not get the new stamp.
    _source_stamp(PACKAGE_FOLDER)
