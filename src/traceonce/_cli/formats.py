"""Values to and from .npy, .npz and JSON."""

from __future__ import annotations

import base64
import collections
import io
import json
import os
import sys
import zipfile
from typing import IO, Any

import numpy as np

from traceonce._cli import BadInput
from traceonce._files import replacing
from traceonce._foreign_files import LFS_ADVICE, is_lfs_pointer
from traceonce._ir.graph.types import Array

SUFFIXES = (".json", ".npy", ".npz")


def read(source: str) -> Any:
    """The value of JSON text, of the file that it names, or for `-` of standard input."""
    if source == "-":
        return _read_file(sys.stdin.buffer, "standard input")
    try:
        return _parse_json(source)
    except ValueError as error:
        path = os.path.expanduser(source)
        if not os.path.exists(path) and not source.lower().endswith(SUFFIXES):
            shown = source if len(source) <= 60 else f"{source[:57]}..."
            raise BadInput(f"{shown!r} is neither a file nor JSON ({error})") from None
    with open(path, "rb") as file:
        return _read_file(file, source)


def _read_file(file: IO[bytes], name: str) -> Any:
    """The value in a file, whose first bytes tell its format. Nothing is ever unpickled."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    place, start = file.tell(), file.read(64)
    file.seek(place)
    is_numpy = start.startswith((b"\x93NUMPY", b"PK"))
    if not start or is_lfs_pointer(start):
        raise BadInput(f"{name} is {LFS_ADVICE if start else 'empty'}")
    try:
        return _parse_numpy(file) if is_numpy else _parse_json(file.read())
    except MemoryError:
        raise BadInput(f"{name} does not fit in memory") from None
    except Exception as error:  # The zip and .npy parsers raise errors of many types.
        if "allow_pickle" in str(error):
            advice = "Save numbers, or strings as dtype=bytes or dtype=str"
            raise BadInput(f"{name} holds pickled objects, which are not read. {advice}") from None
        expected = "a sound .npy or .npz file" if is_numpy else ".npy, .npz or valid JSON"
        raise BadInput(f"{name} is not {expected}: {error}") from None


def _parse_numpy(file: IO[bytes]) -> Any:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        if file.read(1):
            raise ValueError("more data follows its array")
        return loaded
    arrays = _unique(list(loaded.items()))
    if others := [name for name, each in arrays.items() if not isinstance(each, np.ndarray)]:
        raise ValueError(f"{others[0]} in it is not an array")
    return arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays


def _parse_json(text: str | bytes) -> Any:
    def as_object(pairs: list[tuple[str, Any]]) -> Any:
        if len(pairs) == 1 and pairs[0][0] == "b64" and isinstance(pairs[0][1], str):
            return base64.b64decode(pairs[0][1], validate=True)
        return _unique(pairs)

    try:
        return json.loads(text, object_pairs_hook=as_object)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in collections.Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"it has the key {key!r} twice")
    return dict(pairs)


def check_destination(path: str) -> None:
    """Refuse a path that `write` could not use, before any work is done."""
    if not path.lower().endswith(SUFFIXES):
        raise BadInput(f"the name of the output must end in {', '.join(SUFFIXES)}: {path}")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise BadInput(f"cannot write {path}: there is no folder {folder}")
    if os.path.isdir(path):
        raise BadInput(f"cannot write {path}: it is a folder")


def write(outputs: dict[str, Any], path: str) -> None:
    """Write in the format that the suffix names. A failure leaves any old file as it was."""
    suffix = path[path.rindex(".") :].lower()
    if suffix == ".npy" and len(outputs) != 1:
        raise BadInput(f"a .npy file holds one array, and there are {len(outputs)}. Use .npz")
    with replacing(path) as file:
        if suffix == ".json":
            file.write(as_json(outputs).encode() + b"\n")
        elif suffix == ".npy":
            np.save(file, _storable(*outputs.popitem()), allow_pickle=False)
        else:
            with zipfile.ZipFile(file, "w") as archive:  # `np.savez` cannot take every name.
                for name, value in outputs.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(name, value), allow_pickle=False)


def _storable(name: str, value: Any) -> Array:
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    if not array.dtype.hasobject:
        return array
    fixed = np.array(array.tolist()).reshape(array.shape) if array.size else array.astype(bytes)
    if fixed.dtype.hasobject or fixed.tolist() != array.tolist():
        raise BadInput(f"NumPy's files cannot hold the output {name} exactly. Write to .json")
    return fixed


def as_json(outputs: dict[str, Any]) -> str:
    """An object with a line for each output."""
    lines = [f"\n  {json.dumps(k)}: {json.dumps(x, default=_plain)}" for k, x in outputs.items()]
    return f"{{{','.join(lines)}\n}}"


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic):
        is_narrow = value.dtype.kind == "f" and value.dtype.itemsize < 8
        # By way of text, a float32 keeps only the digits that tell it from its neighbours.
        return (np.asarray(value).astype(str).astype(float) if is_narrow else value).tolist()
    return repr(value)
