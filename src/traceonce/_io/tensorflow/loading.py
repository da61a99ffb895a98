"""From a folder to a module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from traceonce._errors import LoadError
from traceonce._io.tensorflow import ops  # noqa: F401
from traceonce._io.tensorflow.bundle import Bundle
from traceonce._io.tensorflow.folder import Folder
from traceonce._io.tensorflow.graphs import Library
from traceonce._io.tensorflow.objects import ObjectGraph
from traceonce._io.tensorflow.resources import Model
from traceonce._io.tensorflow.sessions import Session


def load_saved_model(path: str, tags: str | Iterable[str] | None) -> Any:
    try:
        folder = Folder(path)
        graph = folder.meta_graph(tags)
        model = Model(folder, Library(graph.graph_def.library))
        reader = ObjectGraph if graph.object_graph_def.nodes else Session
        root = reader(model, graph, Bundle(folder)).restore()
    except LoadError as cause:
        raise LoadError(f"cannot load {path}: {cause}") from None
    except OSError:
        raise
    except Exception as cause:  # A message can parse, and still refer to what is not there.
        message = f"cannot load {path}: it is damaged ({type(cause).__name__}: {cause})"
        raise LoadError(message) from cause
    vars(root).setdefault("tensorflow_version", graph.meta_info_def.tensorflow_version)
    return root
