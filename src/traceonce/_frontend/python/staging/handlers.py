"""`try` around work that fails in some runs only.

A handler runs while tracing, so it can only catch what is raised then. Where the body meets a check
that a handler would take, the whole statement starts again as a branch on that check: one arm
passes it, and the other raises there and then. Where that cannot be done, as inside a loop, the
check is made to raise `TraceError`, so that only the runs that need the handler are refused.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.retracing import Retrace
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.staging import raising, runtime_checks
from traceonce._frontend.python.staging.blocks import Block, StagedStatement, StatementContext
from traceonce._frontend.python.staging.branches import assumptions, branch_on
from traceonce._frontend.python.staging.exits import Exit, Unreachable
from traceonce._frontend.python.staging.runtime_checks import RuntimeCheck
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.python.values.constants import is_cheaply_known
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, wrap
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.ops.elementwise import Require

_MOST_FORKS = 8
"""Each costs two more runs of the statement, and more code."""


class _Fork(BaseException):
    """Unwinds to a `try`, which starts again as a branch on `flag`."""

    def __init__(self, statement: _Try, flag: Node) -> None:
        self.statement, self.flag = statement, flag


class _Try:
    """Runs a `try` statement, and runs it again under a branch for each fork."""

    def __init__(self, block: Block, site: StatementSite) -> None:
        self._block, self._context = block, StatementContext(site, (block,))
        self.forks_left = _MOST_FORKS

    def run(self) -> Exit | None:
        start = StagedStatement(self._context, can_fall_back=False)
        if not start.checkpoint.can_restore:
            self.forks_left = 0
        capture = current_capture()
        with recording().writes.watching() as before:
            try:
                capture.speculations += 1
                _entering().statement = self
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
            return branch_on(wrap(flag, Kind.PYTHON), if_true, if_false, self._context)
        except TraceError:  # What the handler leaves need not fit what the body does.
            self.forks_left = 0
        return self.run()

    def _assuming(self, flag: Node, outcome: bool) -> Exit | None:
        assumed = assumptions()
        outer, assumed[flag] = assumed.copy(), outcome
        try:
            return self.run()
        finally:
            assumed.clear()
            assumed.update(outer)


class _Entering:
    """Hands a `try` statement to the `catching` that is about to enclose its body."""

    statement: _Try | None = None


_entering = trace_local(_Entering)


def try_(block: Block, site: StatementSite) -> Exit | None:
    """Run a whole `try` statement, which `block` holds with `catching` around its body."""
    return _Try(block, site).run() if active_conversion() else block()


@dataclass
class _CheckInterceptor:
    """Sees each new node in the body of a `try`, and deals with checks that it would catch."""

    kinds: tuple[Any, ...]
    statement: _Try | None

    def __post_init__(self) -> None:
        trace = current_trace()
        self._scope, self._depth, self._outer = trace.scope, len(staging_stack()), trace.rewrite

    def __call__(self, node: Node) -> Node:
        trace = current_trace()
        installed, trace.rewrite = trace.rewrite, None
        try:
            checked = node
            for check in runtime_checks.checks_in(node, self.kinds):
                if not self._passes(check, node):
                    checked = self._refusing(checked, check)
        except BaseException:
            # It has to be seen again the next time that it is made.
            trace._nodes.pop((node.op, node.inputs), None)
            raise
        finally:
            trace.rewrite = installed
        return self._outer(checked) if self._outer else checked

    def _passes(self, check: RuntimeCheck, node: Node) -> bool:
        """Whether the check passes in every run. Raises its error if none does, or else a fork."""
        stack, flag = staging_stack(), check.passes
        is_direct = current_trace().scope is self._scope
        outcome = assumptions().get(flag)
        if outcome is None and is_cheaply_known(wrap(flag, Kind.PYTHON)):
            outcome = recording().evaluator.concrete(flag, "`try`")
        if outcome:
            return True
        if is_direct and outcome is not None:
            raise raising.note_raise(check.exception(node.origin))
        if not is_direct:
            inside = stack[self._depth : self._depth + 1]
            flag = inside[0].condition if inside and inside[0].scope is self._scope else None  # type: ignore[assignment]
        if self.statement and self.statement.forks_left and flag is not None and not _draws(flag):
            raise _Fork(self.statement, flag)
        if outcome is not None and stack and stack[-1].can_fall_back:
            raise Unsupported("an `except` would catch what this raises")
        return False

    def _refusing(self, node: Node, check: RuntimeCheck) -> Node:
        """The node, made to raise `TraceError` in the runs that fail the check."""
        if self.statement:
            self.statement.forks_left = 0  # Starting again would lose the check.
        require = Require(
            TraceError,
            f"this raised {check.failure.error.__name__} at a point from which the `except` "
            "around it cannot be reached. Test for that case with `if`, or move the `try` closer",
        )
        inside = staging_stack()[self._depth :]
        depth = inside[-1].scope.depth + 1 if inside else self._scope.depth
        if current_trace().scope.depth == depth:  # It must raise even if nothing uses the node.
            emit_effect(require, check.passes)
        if isinstance(node.op, Require):
            return require(*node.inputs)
        if not node.inputs:
            return node
        first, *others = node.inputs
        return node.op(require(first, check.passes), *others)


def _draws(flag: Node) -> bool:
    """Whether a flag depends on random draws, which starting again would make a second time."""
    streams = recording().streams
    return streams is not None and streams.address in ancestors([flag])


@contextlib.contextmanager
def catching(handled: Callable[[], Any]) -> Iterator[None]:
    """Enclose the body of a `try`. `handled()` gives the classes that its handlers catch."""
    if active_conversion() is None:
        yield
        return
    entering, exceptions = _entering(), raising.exception_state()
    statement, entering.statement = entering.statement, None
    watch, trace = _CheckInterceptor(tuple(nests.flatten(handled())[0]), statement), current_trace()
    outer, trace.rewrite = trace.rewrite, watch
    exceptions.handled.append(watch.kinds)
    try:
        yield
    finally:
        trace.rewrite = outer
        exceptions.handled.pop()


def is_uncatchable(error: BaseException | None) -> bool:
    """Whether an error comes from tracing and not the program, even if a library has wrapped it."""
    if active_conversion() is None or error is None:
        return False
    if isinstance(error, TraceError | Unreachable | _Fork | Retrace):
        return True
    return isinstance(error.__cause__ or error.__context__, TraceError)


def uncatchable() -> Any:
    """The class for an added first handler, which matches and re-raises only such an error."""
    return BaseException if is_uncatchable(sys.exception()) else ()


def reraise_uncatchable() -> None:
    """Re-raise such an error, before a `finally` whose `return` or `break` would swallow it."""
    if is_uncatchable(sys.exception()):
        raise
