"""`load`, which tells our own files from TensorFlow's folders."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from traceonce._errors import LoadError
from traceonce._foreign_files import recognise
from traceonce._io.tonce import files
from traceonce._ir.ops.effects.host_calls import HOST_LIBRARIES, HostFunction
from traceonce._state.device_storage import device_name


def _tensorflow_host_functions() -> Mapping[str, HostFunction]:
    from traceonce._io.tensorflow.hosted import HOST_FUNCTIONS

    return HOST_FUNCTIONS


# A SavedModel that was saved again, or pickled, may still call these.
HOST_LIBRARIES["tensorflow"] = _tensorflow_host_functions


def load(
    path: str | os.PathLike[str], tags: str | Iterable[str] | None = None, *, device: str = "cpu"
) -> Any:
    """Load what `save` wrote, or a TensorFlow SavedModel folder.

    The result also has `.signatures`, a dict of functions by name. `tags` chooses among the graphs
    of a SavedModel that has several. What is damaged or of another kind raises `LoadError`.
    All its functions run on `device`, as for `function`.
    """
    path, device = os.fsdecode(path), device_name(device)
    if os.path.isdir(path):
        from traceonce._io.tensorflow.loading import load_saved_model

        return load_saved_model(path, tags, device)
    try:
        return files.load(path, device)
    except LoadError:
        if kind := recognise(path):
            raise LoadError(f"cannot load {path}: it is {kind}") from None
        raise
