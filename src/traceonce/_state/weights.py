"""Saves and loads a module's variables as a safetensors file, named by their paths."""

from __future__ import annotations

import collections
import os
from collections.abc import Collection
from typing import Any

import numpy as np

from traceonce._errors import LoadError, SaveError
from traceonce._files import replacing
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._state.module_contents import ModuleContents
from traceonce._state.transactions import Transaction
from traceonce._state.variable import Variable

_LISTED = 5
"""How many names an error shows."""


def save(contents: ModuleContents, path: str) -> None:
    from safetensors import SafetensorError, numpy

    try:
        named = _by_name(contents, SaveError)
        data = numpy.save(dict(zip(named, Transaction(named.values()).snapshot(), strict=True)))
        with replacing(path) as file:
            file.write(data)
    except (SaveError, SafetensorError) as cause:
        raise SaveError(f"cannot save {path}: {cause}") from None


def load(contents: ModuleContents, path: str) -> None:
    from safetensors import SafetensorError, safe_open

    os.stat(path)  # A missing file is an OSError with its name, as elsewhere.
    try:
        named = _by_name(contents, LoadError)
        if not os.path.isfile(path):
            raise LoadError("it is a folder or a device, not a file")
        with safe_open(path, framework="numpy") as file:
            _check_names(named, set(file.keys()))
            for name, variable in named.items():
                if (shape := tuple(file.get_slice(name).get_shape())) != variable.shape:
                    raise LoadError(
                        f"{name!r} has shape {shape} in the file, and {variable.shape} here"
                    )
            arrays = [_read(file, name, variable) for name, variable in named.items()]
    except LoadError as cause:
        raise LoadError(f"cannot load {path}: {cause}") from None
    except SafetensorError as cause:
        raise LoadError(f"cannot load {path}: it is no whole safetensors file ({cause})") from None
    Transaction(named.values(), named.values()).run(lambda *_: arrays)


def _by_name(contents: ModuleContents, error: type[Exception]) -> dict[str, Variable]:
    if active_recording():
        raise refusal("weights cannot be saved or loaded inside a traced function. Do it outside")
    if twice := [name for name, count in collections.Counter(contents.paths).items() if count > 1]:
        raise error(f"two variables would both be named {twice[0]!r}")
    return dict(zip(contents.paths, contents.variables, strict=True))


def _check_names(named: dict[str, Variable], stored: set[str]) -> None:
    causes = []
    if missing := [name for name in named if name not in stored]:
        causes.append(f"the file lacks {_listed(missing)}")
    if unknown := sorted(stored - named.keys()):
        advice = "" if missing else ". A model makes its variables in its first call"
        causes.append(f"the module has no variable for {_listed(unknown)}{advice}")
    if causes:
        raise LoadError(", and ".join(causes))


def _listed(names: Collection[str]) -> str:
    rest = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, list(names)[:_LISTED])) + rest


def _read(file: Any, name: str, variable: Variable) -> Any:
    try:
        array = file.get_tensor(name)
    except (TypeError, AttributeError):  # NumPy has no bfloat16 or float8.
        array = None
    if array is None or not (
        array.dtype == variable.dtype or array.dtype.kind == variable.dtype.kind in "fc"
    ):
        stored = file.get_slice(name).get_dtype() if array is None else array.dtype
        raise LoadError(f"{name!r} has dtype {stored} in the file, and {variable.dtype} here")
    # Native code counts on a bool being 0 or 1.
    array = array.view(np.uint8) if array.dtype.kind == "b" else array
    return np.require(array, variable.dtype, ["C", "A"])
