"""Runs a body on real values, with the conversions and tapes that a compiled call would have.

That serves `run_functions_eagerly`, and a fallback that has a signature or takes derivatives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.tracer import nests
from traceonce._function.arguments.calls import Declared, FlatCall, MatchedCall, Values
from traceonce._state import call_log
from traceonce._state.array_box import ArrayBox
from traceonce._state.call_log import FAST_PATH_BLOCKERS, LoggedValue
from traceonce._state.transactions import value_of
from traceonce._state.watched_array import WatchedArray, is_inexact

_EAGERLY = object()


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Make every decorated function, in every thread, run its body as plain Python.

    Loaded and concrete functions stay compiled, and maps and derivatives still trace theirs.
    """
    if run_eagerly and not functions_run_eagerly():
        FAST_PATH_BLOCKERS.append(_EAGERLY)
    elif not run_eagerly and functions_run_eagerly():
        FAST_PATH_BLOCKERS.remove(_EAGERLY)


def functions_run_eagerly() -> bool:
    """What `run_functions_eagerly` was last given."""
    return _EAGERLY in FAST_PATH_BLOCKERS


def run_body(fn: Any, body: Callable[[Values], Any], values: Values, declared: Declared) -> Any:
    """MatchedCall `body` as a compiled function would be called, and pass its writes on."""
    parts = nests.flatten(values, _is_frame)[0]
    flat = FlatCall(values, declared, {id(part) for part in parts if _is_frame(part)})
    leaves = list(flat.given)
    if declared:
        call = MatchedCall({name: values[name] for name in declared}, declared)
        converted = dict(zip(call.names, call.leaves, strict=True))
        triples = zip(flat.given, flat.names, flat.declared, strict=True)
        leaves = [
            x if p is None or isinstance(x, ArrayBox) else converted[n] for x, n, p in triples
        ]
    if takes_derivatives(fn, leaves):
        leaves = list(map(_as_watched, leaves))
    if all(new is old for new, old in zip(leaves, flat.given, strict=True)):
        return _without_variables(body(values))
    contents = [leaf.value if isinstance(leaf, WatchedArray) else None for leaf in leaves]
    given = nests.unflatten(flat.structure, leaves)
    result = body(dict(given))
    for position, now in enumerate(nests.flatten_like(flat.structure, given)):
        leaf, original = leaves[position], flat.given[position]
        if leaf is not original and isinstance(original, np.ndarray):
            is_boxed = isinstance(leaf, WatchedArray)
            if leaf.value is not contents[position] if is_boxed else _differs(leaf, original):
                original[...] = leaf
        if now is not leaf:
            flat.replace(position, _without_variables(now))
    return _without_variables(result)


def _is_frame(part: Any) -> bool:
    return nests.is_frame(type(part))


def _differs(converted: Any, original: Any) -> bool:
    return bool(converted.tobytes() != original.astype(converted.dtype).tobytes())


def takes_derivatives(fn: Any, leaves: list[Any]) -> bool:
    """Whether the code that the body can reach has a tape, which may watch the arguments."""
    reached = (each for each in (fn, *leaves) if not isinstance(each, np.ndarray))
    names = ReachableSet(((each, "") for each in reached), by_name=True).names
    return not {"GradientTape", "ForwardAccumulator"}.isdisjoint(names)


def _as_watched(leaf: Any) -> Any:
    value = np.float64(leaf) if type(leaf) is float else leaf
    is_plain = is_inexact(value) and not isinstance(value, WatchedArray)
    return WatchedArray(LoggedValue(value.copy())) if is_plain else leaf


def _without_variables(result: Any) -> Any:
    """A result with a copy of its value in the place of each variable or watched array."""

    def plain(leaf: Any) -> Any:
        if not isinstance(leaf, ArrayBox):
            return leaf
        return leaf.copy() if call_log.open_call_logs() else value_of(leaf).copy()

    has_holders = any(isinstance(leaf, ArrayBox) for leaf in nests.flatten(result)[0])
    return nests.map_leaves(plain, result) if has_holders else result
