"""The disk cache: payloads by key. Any trouble here is only a miss.

Every key also covers the versions of Python, NumPy and traceonce, and the state of our source.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from traceonce._user_code import PACKAGE_FOLDER
from traceonce._version import __version__

VARIABLE = "TRACEONCE_CACHE_DIR"
MAX_BYTES = 512 << 20
_GROUPS = 64
"""Entries are spread over this many folders, each with its part of the limit, so that eviction has
only a few files to look through."""
_EVICTIONS_PER_FILL = 16
"""How often a group is looked through, on average, while its whole part is written."""

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_GROUP_NAME = r"code-\d\d"
_FILE_NAME = r"[0-9a-f]{64}(\.[0-9a-f]{16})?"
"""An entry, or the draft of one."""


def is_enabled() -> bool:
    """Whether the user has left the cache on. Its folder may still prove unusable."""
    return os.environ.get(VARIABLE) != ""


def folder() -> str | None:
    """Where the cache is, or None if it is off."""
    chosen = os.environ.get(VARIABLE)
    if chosen is not None:
        return os.path.expanduser(chosen) or None
    if sys.platform == "linux":  # platformdirs says the same, and is slow to import.
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        if os.path.isabs(caches):
            return os.path.join(caches, "traceonce")
    import platformdirs

    return platformdirs.user_cache_dir("traceonce", appauthor=False)


def read(key: str) -> bytes | None:
    """The payload last written under `key`, if it is still there and whole."""
    digest = _digest(key)
    try:
        path = _path(digest, create=False)
        if path is None:
            return None
        with open(path, "rb", buffering=0) as file:
            checksum, payload = file.read(_CHECKSUM_BYTES), file.readall()
    except OSError:
        return None
    if checksum != _checksum(digest, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # The entries that were used longest ago are the first to go.
    return payload


def write(key: str, payload: bytes) -> None:
    """Keep `payload` if that is possible."""
    digest, room = _digest(key), MAX_BYTES // _GROUPS
    with suppress(OSError):
        if len(payload) > room or (path := _path(digest, create=True)) is None:
            return
        noise = os.urandom(8)
        draft = f"{path}.{noise.hex()}"
        try:
            with open(draft, "xb", opener=_open_private) as file:
                file.write(_checksum(digest, payload) + payload)
            os.replace(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        # Processes share no count of what they have written, so chance stands in for one.
        if int.from_bytes(noise) % room < max(len(payload), _BLOCK_BYTES) * _EVICTIONS_PER_FILL:
            _evict(os.path.dirname(path), room)


def why_unusable() -> str | None:
    """Why entries cannot be both read and written, if they cannot."""
    if (root := folder()) is None:
        return f"{VARIABLE} is empty"
    nearest = root = os.path.abspath(root)
    while not os.path.lexists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    try:
        if not stat.S_ISDIR(os.stat(nearest).st_mode):
            return f"{nearest} is not a folder"
        for each in [root, *_groups()] if nearest == root else []:
            if not _is_private(os.stat(each)):
                return f"another user owns {each}, or can write to it"
    except OSError as error:
        return str(error)
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is read-only"


def sizes() -> list[int]:
    """The bytes in each entry."""
    return [status.st_size for group in _groups() for _, status in _files(group)]


def clear() -> list[int]:
    """Remove every entry and nothing else, and give their sizes. Raises `OSError` if one stays."""
    removed = []
    for group in _groups():
        for path, status in _files(group):
            with suppress(FileNotFoundError):
                os.unlink(path)
                removed.append(status.st_size)
        with suppress(OSError):  # It holds something else, or a new entry.
            os.rmdir(group)
    return removed


def _digest(key: str) -> bytes:
    python = sys.version, getattr(sys, "abiflags", ""), object.__basicsize__
    software = python, np.__version__, __version__, _source_stamp(PACKAGE_FOLDER)
    return hashlib.sha256(f"{software} {key}".encode(errors="surrogatepass")).digest()


def _checksum(digest: bytes, payload: bytes) -> bytes:
    checksum = hashlib.sha256(digest)
    checksum.update(payload)
    return checksum.digest()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _path(digest: bytes, *, create: bool) -> str | None:
    """Where the entry belongs, or None if the cache is off or cannot be trusted."""
    if (root := folder()) is None:
        return None
    group = f"{root}{os.sep}code-{digest[0] % _GROUPS:02}"
    for each in (root, group):
        if create and not os.path.exists(each):
            os.makedirs(each, mode=0o700, exist_ok=True)
        if not _is_private(os.stat(each)):
            return None
    return f"{group}{os.sep}{digest.hex()}"


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a folder. Whoever can may run code in this process.

    Windows has no such mode bits, and the default folder there is private by its inherited ACL.
    """
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _named(parent: str | None, pattern: str) -> list[os.DirEntry[str]]:
    if parent is None or not os.path.isdir(parent):
        return []
    with os.scandir(parent) as entries:
        return [each for each in entries if re.fullmatch(pattern, each.name)]


def _groups() -> list[str]:
    found = _named(folder(), _GROUP_NAME)
    return [each.path for each in found if each.is_dir(follow_symlinks=False)]


def _files(group: str) -> Iterator[tuple[str, os.stat_result]]:
    for each in _named(group, _FILE_NAME):
        with suppress(FileNotFoundError):  # Another process may be evicting.
            if each.is_file(follow_symlinks=False):
                yield each.path, each.stat()


def _evict(group: str, room: int) -> None:
    for path, status in sorted(_files(group), key=lambda file: -file[1].st_mtime_ns):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            with suppress(FileNotFoundError):
                os.unlink(path)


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
