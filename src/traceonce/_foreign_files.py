"""Recognises files that are mistaken for a loadable model, and says what to do with each."""

from __future__ import annotations

import os
import zipfile

LFS_ADVICE = "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository"
_EXPORT = (
    "which holds no graph. Where Keras is installed, write a SavedModel with "
    "keras.models.load_model(path).export(folder), and load that folder"
)


def is_lfs_pointer(start: bytes) -> bool:
    return start.startswith(b"version https://git-lfs")


def recognise(path: str) -> str | None:
    """What a file is and what to do about it, or None if its kind is not known."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        start = file.read(64)
    if is_lfs_pointer(start):
        return LFS_ADVICE
    if start.startswith(b"\x89HDF") or path.endswith((".h5", ".hdf5")):
        return f"a Keras HDF5 (.h5) file, {_EXPORT}"
    members = _members(path)
    if "model.weights.h5" in members or path.endswith(".keras"):
        return f"a Keras archive (.keras), {_EXPORT}"
    if "saved_model.pb" in members or path.endswith((".tar", ".tar.gz", ".tgz")):
        return "an archive. Unpack it, and load the folder that has saved_model.pb"
    if start[4:8] == b"TFL3":
        return "a TensorFlow Lite model. Load the SavedModel that it was converted from"
    if os.path.basename(path).startswith("saved_model.pb"):
        return f"one file of a SavedModel. Load its folder, {os.path.dirname(path) or '.'}"
    if path.endswith(".pb"):
        return "a bare graph, which names no inputs or outputs. Export it as a SavedModel folder"
    return None


def _members(path: str) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {os.path.basename(name) for name in archive.namelist()}
    except Exception:  # A damaged zip raises errors of many types, and is none of those above.
        return set()
