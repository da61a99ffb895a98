"""Gives a body that runs as Python ndarrays for its device arrays, as a traced one sees them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._function.arguments.patterns import as_data
from traceonce._function.execution.placement import device_for
from traceonce._state.device_array import DeviceArray, as_device_array, checked_out, placed

_MOST_PARTS, _DEEPEST = 2000, 32
"""A search of the arguments ends here, or it could cost more than the call. A device array that
it misses still works, by a host copy for each use."""


def with_host_copies(
    run: Callable[..., Any], given: Iterable[Any], device: str | None
) -> Callable[..., Any]:
    """`run` itself, or if the `given` arguments have device arrays, what runs it on copies.

    Its writes then go back to those arrays, and its results to the `device`.
    """
    if not _device_arrays(given):
        return run

    def run_on_copies(*values: Any) -> Any:
        if not (found := _device_arrays(values)):
            return run(*values)
        with checked_out() as check_out:
            copies = {address: check_out(array) for address, (_, array) in found.items()}
            originals = {id(copies[address]): leaf for address, (leaf, _) in found.items()}
            # The caller's own containers are lent the copies, since the body may change those.
            lent = _LeafReplacer(lambda leaf: copies.get(id(leaf), leaf)).replace(values)
            try:
                result = run(*lent)
            finally:
                back = _LeafReplacer(lambda leaf: originals.get(id(leaf), leaf), most=sys.maxsize)
                back.replace(lent)
        target = device_for(device, (array for _, array in found.values()))
        placing = _LeafReplacer(lambda leaf: _placed(leaf, target), copies=True)
        placing.seen = back.seen  # Those of the caller stay its own.
        return placing.replace(result)

    return run_on_copies


def _placed(leaf: Any, device: str) -> Any:
    is_numpy = type(leaf) is np.ndarray or issubclass(type(leaf), np.generic)
    return placed(leaf, device) if is_numpy and as_data(leaf) else leaf


def _device_arrays(values: Iterable[Any]) -> dict[int, tuple[Any, DeviceArray]]:
    """By id, each leaf that is on a device, and the same as a device array."""
    found = {}

    def note(leaf: Any) -> Any:
        if (array := as_device_array(leaf)) is not None:
            found[id(leaf)] = leaf, array
        return leaf

    _LeafReplacer(note).replace(tuple(values))
    return found


class _LeafReplacer:
    """Replaces the leaves of any nest, even a cyclic one. It works in place unless it `copies`."""

    def __init__(
        self, change: Callable[[Any], Any], *, copies: bool = False, most: int = _MOST_PARTS
    ) -> None:
        self._change, self._copies, self._left = change, copies, most
        self.seen: dict[int, Any] = {}
        """By the id of each container that was entered, what takes its place."""

    def replace(self, nest: Any, depth: int = 0) -> Any:
        if id(nest) in self.seen:
            return self.seen[id(nest)]
        kind = type(nest)
        is_long = issubclass(kind, list | tuple | dict) and len(nest) > self._left
        if is_long or depth > _DEEPEST or nests.is_frame(kind) or issubclass(kind, Proxy):
            return nest
        if (children := nests.children_of(nest)) is None:
            return self._change(nest)
        self._left -= len(children)
        self.seen[id(nest)] = result = nest
        new = {key: self.replace(child, depth + 1) for key, child in children.items()}
        changed = [key for key in new if new[key] is not children[key]]
        if changed and self._copies:
            result = nests.assemble(kind, new, new.values())
        else:
            for key in changed:
                result = nests.replace_leaf(result, (key,), new[key])
        self.seen[id(nest)] = result
        return result
