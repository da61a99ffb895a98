"""The files of a SavedModel, and what to say when a folder is not one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from traceonce._errors import LoadError
from traceonce._foreign_files import LFS_ADVICE, is_lfs_pointer
from traceonce._io.tensorflow.format import schema
from traceonce._io.tensorflow.format.schema import Message

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


class ModelFolder:
    """A SavedModel's folder. Every file of a model is opened through it."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.abspath(path))
        self.graph_digest: tuple[bytes, int] | None = None
        """A hash of the file that `meta_graph` has read, and which of its graphs that gave."""

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def open(self, name: str) -> BinaryIO:
        if not self.has(name):
            raise LoadError(f"{name} is missing. Copy the whole folder, with all its subfolders")
        file = (self.path / name).open("rb")
        if is_lfs_pointer(file.peek()):
            file.close()
            raise LoadError(f"{name} is {LFS_ADVICE}")
        return file

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def asset(self, name: str) -> str:
        """The full path of an asset, which must lie in the folder, also once links are followed."""
        path = self.path / "assets" / name
        if "\0" in name or not self._holds(path):
            raise LoadError(
                f"the asset {name!r} lies outside the model's folder, so it is refused. "
                "If it is a link, put a copy of the file in its place"
            )
        return os.path.normpath(path)

    def read_asset(self, path: str) -> bytes:
        """Read a file that a graph names, which must be one of the model's assets."""
        name = os.path.relpath(self.path / "assets" / path, self.path / "assets")
        return self.read(os.path.relpath(self.asset(name), self.path))

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path))

    def meta_graph(self, tags: str | Iterable[str] | None) -> Message:
        """The graph that has exactly these tags. With None, there must be just one."""
        name = next(filter(self.has, _GRAPH_FILES), None)
        if name is None:
            raise LoadError(self._why_it_is_no_model())
        data = self.read(name)
        text = data.decode(errors="replace") if name.endswith("txt") else data
        graphs = schema.parse("SavedModel", text, name).meta_graphs
        if not graphs:
            raise LoadError(f"{name} holds no graph. It is empty, or not a SavedModel's")
        if tags is None and len(graphs) == 1:
            tags = graphs[0].meta_info_def.tags
        offered = [sorted(set(graph.meta_info_def.tags)) for graph in graphs]
        listed = " or ".join(f"tags={each}" for each in offered)
        if tags is None:
            raise LoadError(f"it holds {len(graphs)} graphs. Choose one with {listed}")
        wanted = sorted({tags} if isinstance(tags, str) else set(tags))
        if wanted not in offered:
            raise LoadError(f"it has no graph with the tags {wanted}. Use {listed}")
        self.graph_digest = hashlib.sha256(data).digest(), offered.index(wanted)
        return graphs[offered.index(wanted)]

    def _why_it_is_no_model(self) -> str:
        inside = [found.parent for name in _GRAPH_FILES for found in self.path.glob(f"*/{name}")]
        if versions := [each for each in inside if each.name.isdecimal()]:
            newest = max(versions, key=lambda each: int(each.name))
            return f"it is the parent of numbered version folders. Load one, such as {newest}"
        if inside:
            return f"it has no saved_model.pb, but a folder in it does. Load {min(inside)}"
        if self.has("checkpoint") or any(self.path.glob("*.index")):
            return (
                "it is a checkpoint, which has weights but no saved_model.pb with a graph. "
                "Load the folder that tf.saved_model.save or model.export wrote"
            )
        return "it is a folder with no saved_model.pb, so it is not a TensorFlow SavedModel"
