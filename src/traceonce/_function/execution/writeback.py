"""Passes a function's writes on to the caller's own arguments, where it ran on converted copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._function.arguments.calls import MatchedCall
from traceonce._function.arguments.leaves import accept
from traceonce._function.traces import FunctionTrace
from traceonce._ir.graph.types import Array
from traceonce._state.array_box import ArrayBox
from traceonce._state.device_array import DeviceArray, as_device_array
from traceonce._state.device_storage import is_foreign_cuda


def run_and_write_back(
    call: MatchedCall, trace: FunctionTrace, fast_path: Callable[..., Any]
) -> Any:
    """Run a fast path on the converted arguments, and copy its writes to the given ones."""
    copied = _written_copies(call, trace)
    for position in copied:
        if isinstance(call.given[position], ArrayBox):
            call.leaves[position] = call.leaves[position].copy()
    values, given = call.converted(), call.unboxer.given
    result = fast_path(*values.values(), **{"given": given} if given else {})
    if result is not NotImplemented:
        for position in copied:
            _write_back(call.given[position], call.leaves[position], call.names[position])
        for position in trace.replaced:
            keys = nests.holder_of(call.structure, position)
            if values[keys[0]] is not call.values[keys[0]]:
                part = nests.part_at(values, keys)
                part = part._box(given) if isinstance(part, Proxy) else part
                nests.replace_leaf(call.values, keys, part)
    return result


def _written_copies(call: MatchedCall, trace: FunctionTrace) -> list[int]:
    """The positions of the leaves that were converted and that the trace writes to."""
    return [
        position
        for position in trace.written
        if position < len(call.given) and call.leaves[position] is not call.given[position]
    ]


def check_overlaps(call: MatchedCall, trace: FunctionTrace) -> None:
    """Raise if the arguments overlap in a way that their conversion would hide."""
    if trace.replaced:
        check_apart(*_mutable_parts(call.values))
    if _written_copies(call, trace):
        given: list[Any] = [as_device_array(x) if is_foreign_cuda(x) else x for x in call.given]
        arrays = [at for at, x in enumerate(given) if issubclass(type(x), np.ndarray | DeviceArray)]
        check_writes(
            [given[position] for position in arrays],
            [call.names[position] for position in arrays],
            [arrays.index(position) for position in trace.written if position in arrays],
        )


def _write_back(given: Any, contents: Array, name: str) -> None:
    if isinstance(given, list):
        given[:] = contents.tolist()
    elif isinstance(given, np.ndarray | ArrayBox):
        given[...] = contents
    elif (own := as_device_array(given)) is not None:
        if not np.may_share_memory(own, contents):
            own[...] = contents
    elif contents.size and not np.may_share_memory(accept(given, name), contents):
        raise TraceError(
            f"the function writes to {name}, but a {type(given).__name__} gives only a copy of "
            "its data. Pass an ndarray"
        )


def _mutable_parts(nest: Any) -> Iterator[Any]:
    children = nests.children_of(nest)
    if children is not None:
        if not (nest is None or isinstance(nest, tuple)):
            yield nest
        for child in children.values():
            yield from _mutable_parts(child)


def check_apart(*containers: Any) -> None:
    """Raise if a container is passed twice. The body saw two copies, which do not share changes."""
    if len(set(map(id, containers))) < len(containers):
        raise TraceError(
            "the function changes a list, dict or dataclass among its arguments, and one of those "
            "is passed twice. Pass a copy"
        )


def check_writes(arrays: Sequence[Array], names: Sequence[str], written: Sequence[int]) -> None:
    """Raise, before anything changes, unless the `written` arrays can take new contents."""
    for position in written:
        array, name = arrays[position], names[position]
        if not array.flags.writeable:
            raise ValueError(f"assignment destination is read-only: the function writes to {name}")
        is_view = array.base is not None
        for index, other in enumerate(arrays):
            might = index != position and (is_view or other is array or other.base is not None)
            if might and np.may_share_memory(array, other) and np.shares_memory(array, other):
                raise TraceError(
                    f"the function writes to {name}, which overlaps {names[index]}. "
                    "Pass a copy of one of them"
                )
