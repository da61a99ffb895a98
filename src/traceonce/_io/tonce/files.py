"""`save` and `load`."""

from __future__ import annotations

import os
import stat
import warnings
from typing import Any

from traceonce._errors import GraphError, LoadError, SaveError
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._function.compiled import is_function
from traceonce._io.tonce import container
from traceonce._io.tonce.arrays import ArrayWriter
from traceonce._io.tonce.graphs import GraphWriter
from traceonce._io.tonce.records import Refused, brief, field, pick
from traceonce._io.tonce.restored import Signature, Signatures
from traceonce._io.tonce.traversal import as_nest, attributes_of, has_attributes

DEFAULT_SIGNATURE = "serving_default"


def save(obj: Any, path: str | os.PathLike[str], signatures: Any = None) -> None:
    """Save a function, a module or a dict of them to one file that loads without their source.

    `signatures` is a dict of functions by name, or one function to be named "serving_default".
    The file at `path` is replaced only once the new one is whole.
    """
    from traceonce._io.tonce.object_writer import ObjectWriter  # It would slow `import traceonce`.

    path = os.fsdecode(path)
    arrays = ArrayWriter()
    graphs = GraphWriter(arrays.add)
    try:
        _check_root(obj)
        named = _signatures(obj, signatures)
        objects = ObjectWriter(arrays, graphs, [obj, *(named or {}).values()])
        root = objects.add(obj, "the object")
        if named is None:
            functions = objects.functions()
            numbers = {DEFAULT_SIGNATURE: functions[0]} if len(functions) == 1 else {}
        else:
            numbers = {name: objects.add(f, f"the signature {name!r}") for name, f in named.items()}
        contents = {"root": root, "signatures": numbers, "objects": objects.finish()}
        container.write(path, {**contents, "graphs": graphs.records()}, arrays.arrays)
    except (Refused, SaveError) as cause:
        raise SaveError(f"cannot save {path}: {cause}") from None


def load(path: str | os.PathLike[str], device: str = "cpu") -> Any:
    """Load what `save` wrote. The result also has `.signatures`, a dict of functions by name.

    A file that is damaged, edited, too large or of a newer format raises `LoadError`.
    """
    path = os.fsdecode(path)
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise LoadError(f"cannot load {path}: it is a folder or a device, not a file")
    with open(path, "rb") as file:
        try:
            return _read(container.Reader(file), device)
        except (Refused, GraphError) as cause:
            raise LoadError(f"cannot load {path}: {cause}") from None
        except MemoryError:
            raise LoadError(f"cannot load {path}: it does not fit in memory") from None
        except Exception as cause:  # The zip, JSON and .npy parsers raise errors of many types.
            message = f"cannot load {path}: it is damaged ({type(cause).__name__}: {cause})"
            raise LoadError(message) from cause


def _check_root(obj: Any) -> None:
    """Refuse to save inside a trace, or an object that could not take `signatures` on loading."""
    if active_recording():
        raise refusal("to.save cannot be called inside a traced function. Call it outside")
    if has_attributes(obj) and "signatures" in attributes_of(obj):
        raise Refused("the object has an attribute `signatures`, which loading sets. Rename it")
    if not isinstance(obj, dict) and (isinstance(obj, BaseVariable) or as_nest(obj)):
        raise Refused(f"the object is of type {type(obj).__name__}. Put it in a dict or a module")


def _signatures(obj: Any, signatures: Any) -> dict[str, Any] | None:
    if signatures is None and isinstance(getattr(obj, "signatures", None), Signatures):
        signatures = _runnable(obj.signatures)
    if signatures is None:
        return None
    named = signatures if isinstance(signatures, dict) else {DEFAULT_SIGNATURE: signatures}
    functions = {}
    for name, entry in named.items():
        functions[name] = entry.function if isinstance(entry, Signature) else entry
        if not isinstance(name, str) or not is_function(functions[name]):
            raise Refused(
                "a signature needs a string for its name and a to.function or a concrete "
                f"function for its value, not {brief(name)} and {brief(entry)}"
            )
    return functions


def _runnable(signatures: Signatures) -> dict[str, Any]:
    """The signatures that can run, with a warning for those of a SavedModel that cannot."""
    reasons = {name: each.why_it_cannot_run() for name, each in signatures.items()}
    runnable = {name: signatures[name] for name in reasons if reasons[name] is None}
    if lost := sorted(reasons.keys() - runnable.keys()):
        if not runnable:
            raise Refused(f"none of its signatures can run. {reasons[lost[0]]}")
        warnings.warn(f"signatures that cannot run are left out: {', '.join(lost)}", stacklevel=4)
    return runnable


def _read(file: container.Reader, device: str) -> Any:
    from traceonce._io.tonce.object_reader import read_objects  # It would slow `import traceonce`.

    objects = read_objects(file, device)
    root = pick(objects, field(file.manifest, "root", int), "object")
    root.signatures = Signatures()
    for name, number in field(file.manifest, "signatures", dict).items():
        if not is_function(function := pick(objects, number, "object")):
            raise Refused(f"the signature {name!r} is not a function")
        root.signatures[name] = Signature(function)
    file.require_unedited()  # Last, since any other refusal says more about what is wrong.
    return root
