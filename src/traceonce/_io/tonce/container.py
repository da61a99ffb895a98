"""The zip file, with a manifest and arrays. It is written atomically."""

from __future__ import annotations

import hashlib
import json
import math
import os
import stat
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from traceonce._files import replacing
from traceonce._io.tonce import limits
from traceonce._io.tonce.records import Record, Refused, expect, field
from traceonce._ir.graph.types import DTYPES, Array
from traceonce._version import __version__

FORMAT, VERSION = "traceonce", 1
MANIFEST, CHECKSUM = "manifest.json", "checksum"
_CHUNK = 2**20


def write(path: str, contents: Record, arrays: Sequence[Array]) -> None:
    manifest = {"format": FORMAT, "version": VERSION, "writer": __version__, **contents}
    _check_depth(manifest)
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False)
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_entry(MANIFEST), text, zipfile.ZIP_DEFLATED)
            for number, array in enumerate(arrays):
                with archive.open(_entry(_array_name(number)), "w", force_zip64=True) as member:
                    npy.write_array(member, little_endian(array), (1, 0), allow_pickle=False)
            archive.writestr(_entry(CHECKSUM), _checksum(archive))
        _check_members(archive, file.tell())


class Reader:
    """An open file whose manifest is of a known version and within the limits."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise Refused("it is not a zip file, or it is truncated") from None
        _check_members(self._archive, os.fstat(file.fileno()).st_size)
        entry = self._find(MANIFEST)
        with self._archive.open(entry) as member:
            self.manifest: Record = expect(json.loads(member.read(entry.file_size)), dict, MANIFEST)
        if self.manifest.get("format") != FORMAT:
            raise Refused("it was not saved by traceonce")
        if not 1 <= (version := field(self.manifest, "version", int)) <= VERSION:
            raise Refused(
                f"it has format version {version}, and traceonce {__version__} reads "
                f"versions up to {VERSION}; a newer file needs a newer traceonce"
            )
        _check_depth(self.manifest)
        self._arrays: dict[int, Array] = {}

    def array(self, number: int) -> Array:
        """A read-only array in C order. Each is read once, however often it is used."""
        if number not in self._arrays:
            entry = self._find(_array_name(number))
            with self._archive.open(entry) as member:
                self._arrays[number] = _read_array(member, entry)
        return self._arrays[number]

    def require_unedited(self) -> None:
        """Check the checksum. It notices accidents only, since anyone can compute it."""
        expected = _checksum(self._archive)
        with self._archive.open(self._find(CHECKSUM)) as member:
            if member.read(len(expected) + 1) != expected:
                raise Refused("it was edited after it was saved: its checksum does not match")

    def _find(self, name: str) -> zipfile.ZipInfo:
        try:
            return self._archive.getinfo(name)
        except KeyError:
            raise Refused(f"it holds no {name}") from None


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)


def from_bytes(data: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """A read-only array over little-endian bytes. It may change `data`, and shares its memory."""
    if dtype.kind == "b":  # Native code counts on a bool being 0 or 1.
        np.minimum(data, 1, out=data)
    array = data.view(dtype.newbyteorder("<")).astype(dtype, copy=False).view(dtype).reshape(shape)
    array.flags.writeable = False
    return array


def _checksum(archive: zipfile.ZipFile) -> bytes:
    """A hash of the zip's own CRCs. Reading a member verifies those, so it needs no second pass."""
    entries = (each for each in archive.infolist() if each.filename != CHECKSUM)
    lines = sorted(f"{each.filename} {each.CRC:08x}\n" for each in entries if not each.is_dir())
    return hashlib.sha256("".join(lines).encode()).hexdigest().encode()


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _entry(name: str) -> zipfile.ZipInfo:
    """An entry with no time in it, so that equal contents give equal files."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    return entry


def _read_array(member: IO[bytes], entry: zipfile.ZipInfo) -> Array:
    """Read a .npy member. Unlike `np.load`, this checks the header before it allocates."""
    if npy.read_magic(member) != (1, 0):
        raise Refused(f"{entry.filename} is not a .npy file of version 1.0")
    shape, fortran_order, stored = npy.read_array_header_1_0(member)
    dtype = DTYPES.get(stored.name)
    if dtype is None or stored != dtype.newbyteorder("<") or fortran_order:
        raise Refused(f"{entry.filename} does not hold little-endian numbers in C order")
    length = entry.file_size - member.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != length:
        raise Refused(f"{entry.filename} has the wrong length for its shape")
    data = np.empty(length, np.uint8)
    for start in range(0, length, _CHUNK):
        data.data[start : start + _CHUNK] = member.read(_CHUNK)
    return from_bytes(data, dtype, shape)


def _check_members(archive: zipfile.ZipFile, file_bytes: int) -> None:
    """Hold the members' declared sizes to the limits. None is unpacked past its declaration."""
    entries = archive.infolist()
    total = sum(entry.file_size for entry in entries)
    limits.within(total, limits.unpacked_bytes(file_bytes), "its unpacked size in bytes")
    for entry in entries:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Refused(f"{entry.filename!r} is neither stored nor deflated")
        if entry.filename == MANIFEST:
            limits.within(entry.file_size, limits.MANIFEST_BYTES, "the manifest's size in bytes")


def _check_depth(manifest: Record) -> None:
    level: list[Any] = [manifest]
    depth = 0
    while level:
        depth += 1
        limits.within(depth, limits.MANIFEST_DEPTH, "the nesting of the manifest")
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
