"""Loads a SavedModel folder as a module, with the reader for its version of TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from traceonce._errors import LoadError
from traceonce._io.tensorflow import ops  # noqa: F401
from traceonce._io.tensorflow.conversion.resources import ModelState
from traceonce._io.tensorflow.format.checkpoint import TensorBundle
from traceonce._io.tensorflow.format.folder import ModelFolder
from traceonce._io.tensorflow.format.graphs import FunctionLibrary
from traceonce._io.tensorflow.tf1_model import MetaGraphReader
from traceonce._io.tensorflow.tf2_model import ObjectGraphReader


def load_saved_model(path: str, tags: str | Iterable[str] | None, device: str = "cpu") -> Any:
    try:
        folder = ModelFolder(path)
        graph = folder.meta_graph(tags)
        model = ModelState(folder, FunctionLibrary(graph.graph_def.library), device)
        reader = ObjectGraphReader if graph.object_graph_def.nodes else MetaGraphReader
        root = reader(model, graph, TensorBundle(folder)).restore()
    except LoadError as cause:
        raise LoadError(f"cannot load {path}: {cause}") from None
    except OSError:
        raise
    except Exception as cause:  # A message can parse, and still refer to what is not there.
        message = f"cannot load {path}: it is damaged ({type(cause).__name__}: {cause})"
        raise LoadError(message) from cause
    vars(root).setdefault("tensorflow_version", graph.meta_info_def.tensorflow_version)
    return root
