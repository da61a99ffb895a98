"""The objects in something loaded, each under the shortest path that leads to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from traceonce._cli import BadInput
from traceonce._function.loaded import LoadedFunction
from traceonce._io.tonce.files import DEFAULT_SIGNATURE
from traceonce._io.tonce.restored import Signature
from traceonce._io.tonce.traversal import as_nest, attributes_of, has_attributes


def children_of(value: Any) -> dict[str, Any]:
    nest = None if has_attributes(value) else as_nest(value)
    found = attributes_of(value) if has_attributes(value) else nest[1] if nest else {}
    return {str(key): child for key, child in found.items()}


def paths_in(root: Any) -> dict[tuple[str, ...], Any]:
    """Each object that `root` leads to, by its path. A parent comes just before its children."""
    pending: list[tuple[tuple[int, ...], tuple[str, ...], Any]] = [((), (), root)]
    seen = {id(root)}
    for order, path, value in pending:
        for position, (name, child) in enumerate(children_of(value).items()):
            if id(child) not in seen or isinstance(child, int | float | str | bytes | None):
                seen.add(id(child))
                pending.append(((*order, position), (*path, name), child))
    return {path: value for _, path, value in sorted(pending, key=lambda each: each[0])}


def is_keras_helper(value: Any) -> bool:
    """Whether a value is one of the functions that Keras saves only to rebuild its layers."""
    return isinstance(value, LoadedFunction) and getattr(value, "is_keras_helper", False)


def signatures_of(root: Any) -> dict[str, LoadedFunction]:
    named = root.signatures.items()
    return {name: each.function if isinstance(each, Signature) else each for name, each in named}


def choose_function(root: Any, signature: str | None, path: str | None) -> LoadedFunction:
    """The signature or the attribute that was asked for, or else the obvious one."""
    signatures = signatures_of(root)
    if path is None and (signature or DEFAULT_SIGNATURE) in signatures:
        return signatures[signature or DEFAULT_SIGNATURE]
    functions = {
        ".".join(keys): value
        for keys, value in paths_in(root).items()
        if isinstance(value, LoadedFunction) and not is_keras_helper(value)
    }
    if path is not None:
        if found := _follow(root, path):
            return found
        problem = f"there is no function {path!r}"
    elif signature is not None:
        problem = f"there is no signature {signature!r}"
    elif len(candidates := signatures or functions) == 1:
        return next(iter(candidates.values()))
    else:
        problem = "there is no default signature"
    options = {"--signature": _listed(signatures), "--function": _listed(filter(None, functions))}
    advice = ", or ".join(f"{option} {names}" for option, names in options.items() if names)
    raise BadInput(f"{problem}. Use {advice}" if advice else f"{problem}, nor any other function")


def _follow(value: Any, path: str) -> LoadedFunction | None:
    """The function at a dotted path, or None. A key may itself have dots."""
    for name, child in children_of(value).items():
        if path == name and isinstance(child, LoadedFunction):
            return child
        if path.startswith(f"{name}.") and (found := _follow(child, path[len(name) + 1 :])):
            return found
    return None


def _listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return " | ".join(names[:most] + ["..."] * (len(names) > most))
