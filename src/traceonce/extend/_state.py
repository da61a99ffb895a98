"""A library's own state: guards on it, and its variables."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture import context, guards
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.tracer.recording import active_recording
from traceonce._state.device_storage import on_host
from traceonce._state.module import Module
from traceonce._state.module_contents import contents_of
from traceonce._state.transactions import Transaction
from traceonce._state.variable import Variable
from traceonce.extend._values import error

_UNSEEDED = guards.never("a random generator without a seed")


def guard(subject: Any, label: str, holds: Callable[[Any], bool]) -> None:
    """Let the running trace serve only the calls in which `holds(subject)`.

    `label` names what has changed when there is a new trace. Outside a trace this does nothing.
    """
    context.assume(subject, label, holds)


def mark_unseeded(owner: Any = None) -> None:
    """Say that the running trace has taken unseeded randomness, which a later call must not repeat.

    Pass the object that was seeded, and the trace is reused if that outlives the call. A variable
    has to. With no owner, every call is traced anew.
    """
    if isinstance(owner, Variable):
        if record := active_recording():
            record.variables.mark_data_dependent(owner)
    elif capture := active_capture():
        if owner is None:
            capture.reads.add(_UNSEEDED)
        else:
            weakref.finalize(owner, capture.reads.add, _UNSEEDED).atexit = False


def named_variables(module: Module) -> dict[str, Variable]:
    """A module's variables by their paths, as its saved weights name them."""
    contents = contents_of(module)
    return dict(zip(contents.paths, contents.variables, strict=True))


def transact(variables: Sequence[Variable], work: Callable[..., Sequence[Any]]) -> Any:
    """Update variables in one step, outside a trace, and return the first of what `work` gives.

    `work` gets read-only arrays and gives `(result, *new_arrays)`. It holds no lock, and runs again
    if another thread has assigned to one of them meanwhile.
    """
    if active_recording():
        raise error(TraceError, "transact cannot be traced. In a trace, assign to the variables")
    access = Transaction(variables, variables)
    while True:
        before = access.snapshot()
        shown = list(map(_read_only, before))
        result, *arrays = work(*shown)
        pairs = zip(before, shown, arrays, strict=True)
        after = [old if new is view else _like(old, new) for old, view, new in pairs]
        if access.run(_if_unchanged, before, after) is not NotImplemented:
            return result


def _read_only(array: Any) -> Any:
    view = array.view()
    view.setflags(write=False)
    return view


def _like(old: Any, new: Any) -> Any:
    array = np.array(new, old.dtype, order="C")
    if array.shape != old.shape:
        raise ValueError(f"a variable of shape {old.shape} cannot take shape {array.shape}")
    return array


def _if_unchanged(before: list[Any], after: list[Any], *now: Any) -> Any:
    return after if all(map(operator.is_, before, map(on_host, now))) else NotImplemented
