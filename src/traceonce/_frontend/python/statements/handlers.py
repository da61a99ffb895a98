"""`try` around work that fails in some runs only.

A handler runs while tracing, so it can only catch what is raised then. Where the body meets a check
that a handler would take, the whole statement starts again as a branch on that check: one side
passes it, and the other raises there and then. Where that cannot be done, as inside a loop, the
check is made to raise `TraceError`, so that only the runs that need the handler are refused.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.retracing import Retrace
from traceonce._frontend.control.stage import in_order
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.members import class_member
from traceonce._frontend.python.session import active_session, is_at_hand, session
from traceonce._frontend.python.statements import hazards, raising
from traceonce._frontend.python.statements.blocks import Block, Context, Statement
from traceonce._frontend.python.statements.branches import choose
from traceonce._frontend.python.statements.exits import Exit, Unreachable
from traceonce._frontend.python.statements.hazards import Hazard
from traceonce._frontend.python.syntax.liveness import Site
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, refusal, wrap
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.ops.elementwise import Require
from traceonce._user_code import package_of

_MOST_FORKS = 8
"""Each costs two more runs of the statement, and more code."""


class _Fork(BaseException):
    def __init__(self, statement: _Try, flag: Node) -> None:
        self.statement, self.flag = statement, flag


class _Try:
    def __init__(self, block: Block, site: Site) -> None:
        self._block, self._context = block, Context(site, (block,))
        self.forks_left = _MOST_FORKS

    def run(self) -> Exit | None:
        start = Statement(self._context, is_guess=False)
        if not start.heap.can_restore:
            self.forks_left = 0
        capture = current_capture()
        with recording().watching_writes() as before:
            try:
                capture.speculations += 1
                session().trying = self
                return self._block()
            except _Fork as fork:
                if fork.statement is not self:
                    raise
                flag = fork.flag
            finally:
                capture.speculations -= 1
        start.undo()
        for storage, node in before.items():
            storage.node = node
        self.forks_left -= 1
        if_true, if_false = (
            functools.partial(self._assuming, flag, each) for each in (True, False)
        )
        try:
            return choose(wrap(flag, Kind.PYTHON), if_true, if_false, self._context)
        except TraceError:  # What the handler leaves need not fit what the body does.
            self.forks_left = 0
        return self.run()

    def _assuming(self, flag: Node, outcome: bool) -> Exit | None:
        current = session()
        outer, current.assumed = current.assumed, current.assumed | {flag: outcome}
        try:
            return self.run()
        finally:
            current.assumed = outer


def try_(block: Block, site: Site) -> Exit | None:
    """`block` is the whole statement, with `catching` around its body."""
    return _Try(block, site).run() if active_session() else block()


@dataclass
class _Watch:
    """Sees each new node in the body of a `try`."""

    kinds: tuple[Any, ...]
    statement: _Try | None

    def __post_init__(self) -> None:
        trace = current_trace()
        self._scope, self._depth, self._outer = trace.scope, len(session().staged), trace.rewrite

    def __call__(self, node: Node) -> Node:
        trace = current_trace()
        installed, trace.rewrite = trace.rewrite, None
        try:
            checked = node
            for hazard in hazards.of(node, self.kinds):
                if not self._passes(hazard, node):
                    checked = self._refusing(checked, hazard)
        except BaseException:
            # It has to be seen again the next time that it is made.
            trace._nodes.pop((node.op, node.inputs), None)
            raise
        finally:
            trace.rewrite = installed
        return self._outer(checked) if self._outer else checked

    def _passes(self, hazard: Hazard, node: Node) -> bool:
        """Whether no run fails there. It raises if every run does, or to start again."""
        current, flag = session(), hazard.passes
        is_direct = current_trace().scope is self._scope
        outcome = current.assumed.get(flag)
        if outcome is None and is_at_hand(wrap(flag, Kind.PYTHON)):
            outcome = recording().concrete(flag, "`try`")
        if outcome:
            return True
        if is_direct and outcome is not None:
            raise raising.raised(hazard.exception(node.origin))
        if not is_direct:
            inside = current.staged[self._depth : self._depth + 1]
            flag = inside[0].choice if inside and inside[0].scope is self._scope else None  # type: ignore[assignment]
        if self.statement and self.statement.forks_left and flag is not None and not _draws(flag):
            raise _Fork(self.statement, flag)
        if outcome is not None and current.guesses and current.staged[-1].is_guess:
            raise Unsupported("an `except` would catch what this raises")
        return False

    def _refusing(self, node: Node, hazard: Hazard) -> Node:
        if self.statement:
            self.statement.forks_left = 0  # Starting again would lose the check.
        check = Require(
            TraceError,
            f"this raised {hazard.failure.error.__name__} at a point from which the `except` "
            "around it cannot be reached. Test for that case with `if`, or move the `try` closer",
        )
        inside = session().staged[self._depth :]
        depth = inside[-1].scope.depth + 1 if inside else self._scope.depth
        if current_trace().scope.depth == depth:  # It must raise even if nothing uses the node.
            in_order(check, hazard.passes)
        if isinstance(node.op, Require):
            return check(*node.inputs)
        if not node.inputs:
            return node
        first, *others = node.inputs
        return node.op(check(first, hazard.passes), *others)


def _draws(flag: Node) -> bool:
    """Whether it depends on random draws, which starting again would make a second time."""
    streams = recording().streams
    return streams is not None and streams.address in ancestors([flag])


@contextlib.contextmanager
def catching(handled: Callable[[], Any]) -> Iterator[None]:
    """Around the body of a `try`."""
    if (current := active_session()) is None:
        yield
        return
    statement, current.trying = current.trying, None
    watch, trace = _Watch(tuple(nests.flatten(handled())[0]), statement), current_trace()
    outer, trace.rewrite = trace.rewrite, watch
    current.handlers.append(watch.kinds)
    try:
        yield
    finally:
        trace.rewrite = outer
        current.handlers.pop()


def is_uncatchable(error: BaseException | None) -> bool:
    """Whether it comes from tracing and not from the program, even if a library has wrapped it."""
    if active_session() is None or error is None:
        return False
    if isinstance(error, TraceError | Unreachable | _Fork | Retrace):
        return True
    return isinstance(error.__cause__ or error.__context__, TraceError)


def uncatchable() -> Any:
    """The type for a first handler, which passes such an exception on."""
    return BaseException if is_uncatchable(sys.exception()) else ()


def pass_on() -> None:
    """Before a `finally` whose `return` or `break` would swallow it."""
    if is_uncatchable(sys.exception()):
        raise


def entered(manager: Any) -> Any:
    """A context manager may be a handler too."""
    kind = type(manager)
    if active_session() is None or not hasattr(kind, "__enter__") or not hasattr(kind, "__exit__"):
        return manager
    return _Manager(manager)


def _refuse_traps(manager: np.errstate) -> None:
    with np.errstate(all="ignore"), copy.copy(manager):
        if {"raise", "call"} & set(np.geterr().values()):
            raise refusal(
                "compiled code does not trap floating-point errors. "
                "Test the result with np.isfinite, or with to.check"
            )


_SAFE_MANAGERS = frozenset({"traceonce", "numpy", "contextlib", "warnings", "_pytest"})
"""The packages whose context managers leave the user's objects alone."""
_REDIRECTS = (contextlib.redirect_stdout, contextlib.redirect_stderr)


class _Manager:
    def __init__(self, manager: Any) -> None:
        self._manager, self._watch = manager, contextlib.ExitStack()

    def __enter__(self) -> Any:
        manager = self._manager
        if type(manager) is contextlib.suppress:
            self._watch.enter_context(catching(lambda: vars(manager)["_exceptions"]))
        if type(manager) is np.errstate:
            _refuse_traps(manager)
        return self._method("__enter__")()

    def _method(self, name: str) -> Any:
        kind = type(self._manager)
        bound = class_member(kind, name).__get__(self._manager, kind)
        capture = current_capture()
        if kind in _REDIRECTS:
            capture.inexact("this redirects output. Do that outside the function")
        if package_of(kind.__module__) in ("_thread", "threading", "multiprocessing"):
            capture.inexact("compiled code cannot hold a lock. Take it outside the function")
        is_safe = package_of(kind.__module__) in _SAFE_MANAGERS
        is_outer_generator = hasattr(self._manager, "gen") and capture.reads.is_outer(self._manager)
        return bound if is_safe and not is_outer_generator else callee(bound)

    def __exit__(self, *failure: Any) -> bool:
        self._watch.close()
        is_swallowed = self._method("__exit__")(*failure)
        return bool(is_swallowed) and not is_uncatchable(failure[1])
