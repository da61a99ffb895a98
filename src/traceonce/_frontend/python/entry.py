"""Where the library calls into the user's code, and takes its results back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._frontend.capture.survey import Survey
from traceonce._frontend.python import hooks, text
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.resolving import as_plain, as_result, resolved
from traceonce._frontend.python.containers.string_lists import StringList
from traceonce._frontend.python.session import Session, session
from traceonce._frontend.python.statements import raising
from traceonce._frontend.python.statements.exits import Unreachable
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._frontend.tracer.user_calls import calls_users


@contextlib.contextmanager
def converting(is_on: bool) -> Iterator[None]:
    current = session()
    outer, current.converts = current.converts, is_on
    try:
        yield
    finally:
        current.converts = outer


def begin(survey: Survey, *, converts: bool) -> None:
    recording().conversion = Session(survey, converts=converts)


@calls_users
def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    current = session()
    if not current.converts:
        return fn(*args, **kwargs)
    plain = getattr(fn, "__func__", fn)
    if isinstance(module := getattr(plain, "__module__", None), str):
        current.packages.add(module.partition(".")[0])
    is_outermost, current.has_begun = not current.has_begun, True
    try:
        returned = hooks.callee(fn)(*args, **kwargs)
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
    if type(arguments) is StringList:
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
