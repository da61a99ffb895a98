"""Where the library calls into the user's code, and takes its results back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._frontend.capture.context import (
    Capture,
    Mode,
    active_capture,
    capturing,
    current_capture,
)
from traceonce._frontend.capture.retracing import TraceHints
from traceonce._frontend.python import hooks, text  # noqa: F401
from traceonce._frontend.python.arrays import made
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.list_inputs import ListInput
from traceonce._frontend.python.containers.resolving import as_plain, as_result, resolved
from traceonce._frontend.python.session import Session, session
from traceonce._frontend.python.statements import raising
from traceonce._frontend.python.statements.exits import Unreachable
from traceonce._frontend.python.statements.set_up import let_all_stand
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._frontend.tracer.user_calls import calls_users
from traceonce._user_code import claim


@contextlib.contextmanager
def converting(is_on: bool) -> Iterator[None]:
    current = session()
    outer, current.converts = current.converts, is_on
    try:
        yield
    finally:
        current.converts = outer


def begin(*, converts: bool) -> None:
    recording().conversion = Session(converts=converts)


def end(*, lets_writes_stand: bool) -> None:
    """After the outermost body has returned."""
    capture = current_capture()
    session().twins.look_at_all(capture.reads.is_outer)
    if lets_writes_stand:
        let_all_stand(capture)


@calls_users
def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if active_capture() is None:  # A rule of the user's is traced apart from any function.
        with capturing(Capture(Mode.GRAPH, TraceHints(), lambda source, value: None)) as capture:
            returned = _call(fn, args, kwargs)
        capture.journal.flush()
        return returned
    current = session()
    claim(getattr(getattr(fn, "__func__", fn), "__module__", None))
    is_outermost, current.has_begun = not current.has_begun, True
    try:
        returned = made(callee(fn, takes_defaults=not is_outermost)(*args, **kwargs))
    except Unreachable:
        if is_outermost:
            return None
        raise refusal("this function raises whichever way it goes, so it has no result") from None
    except NameError as error:
        if not raising.is_unbound(error):
            raise
        raise UnboundLocalError(*error.args).with_traceback(error.__traceback__) from None
    if current.has_stand_ins:
        _hand_back((args, kwargs))
        returned = resolved(returned, as_result if is_outermost else as_plain)
    if is_outermost and current.spelled:
        _check_text(returned)
    return returned


def _hand_back(arguments: Any) -> None:
    """Make plain again the lists that the caller still holds."""
    if type(arguments) is ListInput:
        return
    if lists.is_traced(arguments):
        arguments = lists.current(arguments).plain()
    session().twins.look_at(arguments)
    for part in (nests.children_of(arguments) or {}).values():
        _hand_back(part)


def _check_text(returned: Any) -> None:
    if any(
        type(leaf) in (str, text.Draft) and text.MARK.search(leaf)
        for leaf in nests.flatten(returned)[0]
    ):
        raise refusal(
            "the function returns text made from a traced value, which is not known until it "
            "runs. Return the value, and format it outside"
        )
