"""Calls a library's function that takes the user's functions, which may hold the traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.python.calls.opaque import call_opaque
from traceonce._frontend.python.containers.proxies import as_array, replace_proxies
from traceonce._frontend.python.values import arrays
from traceonce._frontend.python.values.constants import is_constant, is_known
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable, Proxy, Stackable
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._numpy import registry

_DATA = (Tracer, BaseVariable, BaseModule, Proxy, Stackable)


def call_solver(
    capture: Capture, function: Any, rule: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Apply a `higher_order` rule. A problem that is the same in every call is solved now."""
    reach = ReachableSet([((args, kwargs), "")], _is_data, by_name=True)
    data = list(filter(_is_data, reach.objects.values()))
    args, kwargs = replace_proxies((args, kwargs), as_array)

    def opaque(*args: Any, **kwargs: Any) -> Any:
        return call_opaque(capture, function, args, kwargs, is_pure=True)

    def on_values() -> Any:
        return arrays.call_on_values(opaque, args, kwargs)

    def by_rule() -> Any:
        return registry.invoke(registry.name_of(function), rule, args, kwargs)

    if all(type(each) is Tracer and is_constant(each) for each in data):
        diagnostics = recording().diagnostics
        known = diagnostics.last_refusal
        try:
            return on_values()
        except Exception:  # The library may have met a traced value, and wrapped the refusal.
            if not data and diagnostics.last_refusal is known:
                raise
        return by_rule()
    try:
        return by_rule()
    except Unsupported as refused:
        if not all(type(each) is Tracer and is_known(each) for each in data):
            raise
        try:
            return on_values()
        except Unsupported:
            raise refused from None


def _is_data(value: Any) -> bool:
    return issubclass(type(value), _DATA)
