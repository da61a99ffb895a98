"""Turns constants that a body left on outer objects back into ndarrays.

Converted code traces even the arrays that it makes from constants. One that it keeps, such as a
table that it builds on first use, has to outlive the trace.
"""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

import numpy as np

from traceonce._frontend.capture.places import MISSING
from traceonce._frontend.capture.survey import Survey
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.partial_eval import Needs
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of

_DEPTH = 4


def make_real(after: Survey, before: Survey) -> bool:
    """Returns whether there were any."""
    arrays: dict[int, tuple[Tracer, Any]] = {}
    for place, value in after.values.items() if active_recording() else ():
        is_new = value is not before.values.get(place, MISSING)
        found = _real(value, arrays, _DEPTH if is_new else 1 + isinstance(value, dict | list))
        if found is not value and place.parent is not None:
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                place.store(after.values[place.parent], found)
    return bool(arrays)


def _real(value: Any, arrays: dict[int, tuple[Tracer, Any]], depth: int) -> Any:
    """The value with ndarrays for its constants, changed in place as far as it can be."""
    kind = type(value)
    if kind is Tracer:
        if id(value) not in arrays and _is_constant_array(value):
            node = node_of(value)
            arrays[id(value)] = value, np.asarray(recording().concrete(node, ""), node.dtype)
        return arrays.get(id(value), (value, value))[1]
    if not depth or issubclass(kind, type | ModuleType):
        return value
    if issubclass(kind, tuple):
        parts = [_real(part, arrays, depth - 1) for part in value]
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else nests.assemble(kind, (), parts)
    holder = value if issubclass(kind, list | dict) else _attributes(value)
    for key, part in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if (
            type(part) not in (int, float, str)
            and (new := _real(part, arrays, depth - 1)) is not part
        ):
            holder[key] = new
    return value


def _attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _is_constant_array(value: Tracer) -> bool:
    if kind_of(value) is not Kind.ARRAY or not value._storage.node.scope.is_visible:
        return False
    return not recording().certainty.needs(node_of(value)) & ~Needs.LOOP
