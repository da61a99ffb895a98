"""Machine code kept on disk between processes. Any trouble here only costs a compile."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from traceonce._backends.llvm.target import Target
from traceonce._user_code import PACKAGE_FOLDER
from traceonce._version import __version__

ObjectCode: TypeAlias = tuple[bytes, list[str]]
"""An object file, and the names that it imports."""

_MAX_BYTES = 512 << 20
_GROUPS = 64
"""Entries are spread over this many folders, each with its part of the limit, so that a write has
only a few files to look through."""

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
_PACKAGE = Path(PACKAGE_FOLDER)


def is_enabled() -> bool:
    """Whether the user has left the cache on. Its folder may still prove unusable."""
    return os.environ.get("TRACEONCE_CACHE_DIR") != ""


def read(key: str) -> bytes | None:
    """The payload last written under `key`, if it is still there and whole."""
    try:
        path = _path(key, create=False)
        if path is None:
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    payload = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(key, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # The entries that were used longest ago are the first to go.
    return payload


def write(key: str, payload: bytes) -> None:
    """Keep `payload` if that is possible."""
    with suppress(OSError):
        path = _path(key, create=True)
        if path is None or len(payload) > _MAX_BYTES // _GROUPS:
            return
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_checksum(key, payload) + payload)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _evict(path.parent)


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
    import llvmlite.binding as llvm

    python = (sys.implementation.cache_tag, getattr(sys, "abiflags", ""), object.__basicsize__)
    versions = (llvm.llvm_version_info, np.__version__, __version__)
    facts = (target, versions, python, _source_stamps())
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _source_stamps() -> list[tuple[str, int, int]]:
    """Each source file's size and time, since the source can change while the version does not."""
    stamps = []
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in names:
            with suppress(OSError):
                status = os.stat(os.path.join(folder, name))
                stamps.append((name, status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(_digest(key) + payload).digest()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _path(key: str, *, create: bool) -> Path | None:
    """Where the entry belongs, or None if the cache is off or cannot be trusted."""
    root = os.environ.get("TRACEONCE_CACHE_DIR")
    if root is None:
        import platformdirs

        root = platformdirs.user_cache_dir("traceonce", appauthor=False)
    if not root:
        return None
    digest = _digest(key)
    group = Path(os.path.expanduser(root), f"code-{digest[0] % _GROUPS:02}")
    for folder in (group.parent, group):
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return None
    return group / digest.hex()


def _is_private(folder: Path) -> bool:
    """Whether only this user can write to a folder. Whoever can may run code in this process.

    Windows has no such mode bits, and the default folder there is private by its inherited ACL.
    """
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _evict(group: Path) -> None:
    entries = []
    for path in group.iterdir():
        if _OUR_FILES.fullmatch(path.name):
            with suppress(OSError):  # Another process may be evicting too.
                status = path.stat()
                entries.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), path))
    room = _MAX_BYTES // _GROUPS
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
