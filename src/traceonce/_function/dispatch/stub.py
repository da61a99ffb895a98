"""Generates the Python function that a caller enters, which tries the fast paths in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.tracer.recording import active_recording
from traceonce._function.arguments.calls import Values
from traceonce._function.codegen import PythonWriter, commas
from traceonce._function.execution.fast_path import FastPath
from traceonce._function.execution.rollback import Undone
from traceonce._function.fallback.routing import Route
from traceonce._state.call_log import FAST_PATH_BLOCKERS
from traceonce._state.device_array import DEVICE_ARRAYS_IN_USE


def make_stub(
    name: str,
    signature: Signature,
    fast_paths: Sequence[FastPath],
    call: Callable[[Values, Undone | None], Any],
    inline: Callable[[Values], Any],
    *,
    routes: Sequence[Route] = (),
    defaults_of: Callable[..., Any] | None = None,
) -> FunctionType:
    """A function with this signature, so that Python itself binds the arguments.

    While tracing it calls `inline`. Otherwise it tries the `fast_paths` and the `routes` to Python,
    both of which may change later, and then `call`, which gets any failure that was undone.
    Defaults are read from `defaults_of` anew in each call.
    """
    writer = PythonWriter()
    header = _write_defaults(writer, signature, defaults_of)
    values = commas(signature.parameters)
    named = f"{{{commas(f'{each!r}: {each}' for each in signature.parameters)}}}"
    with writer.block(f"if {writer.name(active_recording)}() is not None:"):
        writer.add(f"return {writer.name(inline)}({named})")
    writer.add("_to_failure = None")
    with writer.block(f"if not {writer.name(FAST_PATH_BLOCKERS)}:"):
        with writer.block("try:"), writer.block(f"for _to_path in {writer.name(fast_paths)}:"):
            writer.add(f"_to_result = _to_path({values})")
            writer.add(f"if _to_result is not {writer.name(NotImplemented)}: return _to_result")
        writer.add(f"except {writer.name(Undone)} as _to_undone: _to_failure = _to_undone")
        with (
            writer.block("else:"),
            writer.block(f"for _to_test, _to_run in {writer.name(routes)}:"),
        ):
            # The dispatcher takes a route for a call that may have device arrays.
            applies = f"not {writer.name(DEVICE_ARRAYS_IN_USE)} and _to_test({values})"
            writer.add(f"if {applies}: return _to_run({values})")
    writer.add(f"return {writer.name(call)}({named}, _to_failure)")
    stub = writer.define(header)
    stub.__name__ = stub.__qualname__ = name
    vars(stub)["__signature__"] = signature  # Its own defaults are only marks.
    return stub


def _write_defaults(
    writer: PythonWriter, signature: Signature, fn: Callable[..., Any] | None
) -> str:
    """Write what fills in the omitted arguments, and return the stub's list of parameters."""
    plain = fn.__func__ if isinstance(fn, MethodType) else fn
    is_live = type(plain) is FunctionType and not hasattr(plain, "__signature__")
    parameters, omitted = list(signature.parameters.values()), _Unquoted(writer.name(object()))
    header = []
    for position, parameter in enumerate(parameters):
        has_default = parameter.default is not Parameter.empty
        mark = omitted if has_default else Parameter.empty
        header.append(Parameter(parameter.name, parameter.kind, default=mark))
        if not has_default:
            continue
        if not is_live:
            default = writer.name(parameter.default)
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            default = f"{writer.name(plain)}.__kwdefaults__[{parameter.name!r}]"
        else:
            later = sum(
                each.kind <= Parameter.POSITIONAL_OR_KEYWORD for each in parameters[position:]
            )
            default = f"{writer.name(plain)}.__defaults__[{-later}]"
        writer.add(f"if {parameter.name} is {omitted}: {parameter.name} = {default}")
    return str(Signature(header))[1:-1]


class _Unquoted(str):
    """A default that a signature prints without quotes."""

    __repr__ = str.__str__
