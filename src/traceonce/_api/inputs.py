"""Checks and conversions of what users pass to the transforms."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.protocols import Proxy, Stackable
from traceonce._frontend.tracer.tracer import Kind, holds_tracer, node_of, wrap
from traceonce._function.arguments.data_lists import is_string_list
from traceonce._ir.graph.strings import as_strings
from traceonce._pandas import as_plain


def expect_callable(**functions: Any) -> None:
    """Raise TypeError, with the keyword as its name, for a value that cannot be called."""
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, not a {type(function).__name__}")


def as_arrays(nest: Any) -> Any:
    """The nest with ranges and lists of numbers or strings as arrays, so that they have rows."""
    leaves, structure = flatten(nest, lambda part: isinstance(part, Proxy) or _is_array(part))
    return unflatten(structure, (_as_array(x) if _is_array(x) else as_plain(x) for x in leaves))


def _is_array(part: Any) -> bool:
    """Whether a sequence is meant as one array, and not as a nest."""
    if isinstance(part, Stackable) or is_string_list(part):
        return True
    if type(part) is not list:
        return type(part) is range
    return all(isinstance(x, int | float | complex | np.generic) or _is_array(x) for x in part)


def _as_array(items: Any) -> Any:
    if is_string_list(items):
        return np.fromiter(items, object, len(items))
    if holds_tracer(items):
        return wrap(node_of(items), Kind.ARRAY)
    has_strings = any(map(is_string_list, flatten(items, is_string_list)[0]))
    return as_strings(items) if has_strings else np.array(items)
