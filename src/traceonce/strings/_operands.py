"""How the functions of strings take their arguments, in a trace and outside one."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import holds_tracer, node_of
from traceonce._ir.graph.strings import as_strings, holds_strings, is_string
from traceonce._numpy.values import as_array, as_objects, error, new_array


def as_string_array(value: Any, name: str) -> Any:
    """An array, traced or real. Its elements are checked when they are read."""
    if holds_tracer(value):
        if node_of(value).is_string:
            return new_array(as_objects(node_of(value)))
    elif is_string(value) or type(value) in (list, tuple):
        try:
            return as_strings(value)
        except TraceError:
            raise error(TypeError, f"{name} is ragged, or holds more than bytes and str") from None
    elif hasattr(value, "__array__") and holds_strings(array := np.asarray(value)):
        return array
    found = f"of dtype {value.dtype}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise error(TypeError, f"{name} must hold strings, and is {found}")


def as_integer_array(value: Any, name: str) -> Any:
    value = snapshot(value)
    array = as_array(value) if holds_tracer(value) else np.asarray(value)
    if array.dtype.kind not in "iu" and (holds_tracer(value) or array.size):
        raise error(TypeError, f"{name} must hold integers, and is of dtype {array.dtype}")
    return array if array.dtype.kind in "iu" else array.astype(np.int64)
