"""The budget on unrolling, which keeps any first call from taking minutes."""

from __future__ import annotations

import itertools
import math
import sys
from traceback import walk_stack

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import TraceMode, active_capture, current_capture
from traceonce._frontend.python.state.conversion import trace_local
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.streams import DrawPolicy
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.node import current_trace
from traceonce._ir.graph.source_info import user_frame

_MOST_NODES = 6000
"""How many nodes unrolling may make, which take a few seconds to compile."""
MOST_RECURSIVE_NODES = 2000
"""The limit for a recursion, which is all branches and may be traced once for each depth."""
_MOST_NESTED_NODES = 15_000
"""How many the nests of branches and loops may make in all, since each traces its inside anew."""
_MOST_NODES_OF_A_GRAPH = 200_000
"""The limit on unrolling where Python cannot take over."""
_MOST_STEPS = {TraceMode.REGION: 2000, TraceMode.CALL: 30_000, TraceMode.GRAPH: math.inf}
"""How many calls and iterations Python may run for one trace. 30,000 take a second or two."""
_SAMPLE = 7
"""The stack is searched for a recursion once in so many steps."""
_RECURSIVE = 5
"""Code that is running so many times over is taken for a recursion, and not for nested layers."""
_RECURSIVE_STEP = 10
"""The extra cost of a step in a recursion, since each level tests its arguments under a guard."""


class TooLarge(Unsupported):
    """A trace has run out of budget."""

    lines: frozenset[tuple[str, int]] = frozenset()
    """The running lines that had each cost too much, by file and number."""


class UnrollBudget:
    """Counts the steps that Python runs for one trace, and the nodes that they make."""

    def __init__(self) -> None:
        self._steps = self._spendings = self._recursive_nodes = 0
        self._nested_nodes = 0
        """How many nodes were made in the statements that have been staged inside others."""
        self._sampled: int | None = None
        """How many nodes there were at the last sample, if that found a recursion."""
        self._blamed = frozenset[tuple[str, int]]()

    def spend(self) -> None:
        """Count a call or an iteration that is unrolled. Each guard costs about as much."""
        self._steps += 1
        self._spendings += 1
        capture = current_capture()
        if not self._spendings % _SAMPLE and _mode() is not TraceMode.GRAPH:
            self._sample_recursion()
        if self._steps + 5 * len(capture.reads.guards) > _MOST_STEPS[_mode()]:
            raise self._too_large("many calls, iterations and reads of outer objects", _culprit())

    def charge_steps(self, count: int) -> None:
        """Count wasted work. The next `spend` raises if it was too much."""
        self._steps += count

    def charge_nested(self, began: int) -> None:
        """Count the nodes of a statement that has ended, if it lay directly inside another."""
        if len(staging_stack()) == 1:
            self._nested_nodes += current_trace().added - began

    def check_size(self, began: int, most: int = _MOST_NODES) -> None:
        """Refuse to go on with what has been unrolled since the trace had `began` nodes."""
        most = _MOST_NODES_OF_A_GRAPH if _mode() is TraceMode.GRAPH else most
        if current_trace().added - began > most:
            raise self._too_large("much code to compile", id(sys._getframe()))

    def check_nesting(self) -> None:
        """Refuse to stage one more statement inside others, once such nests have cost too much."""
        if len(stack := staging_stack()) > 1 and _mode() is not TraceMode.GRAPH:
            running = current_trace().added - stack[1].began
            if self._nested_nodes + running > _MOST_NESTED_NODES:
                raise self._too_large("much code to compile", _culprit())

    def _sample_recursion(self) -> None:
        """Charge the latest steps to a recursion, if one is running. No loop's budget sees it."""
        began, self._sampled, now = self._sampled, None, current_trace().added
        frame = user_frame()
        if frame and sum(x.f_code is frame.f_code for x, _ in walk_stack(frame)) >= _RECURSIVE:
            self._steps += _SAMPLE * _RECURSIVE_STEP
            self._sampled = now
            self._recursive_nodes += 0 if began is None else now - began
            self.check_size(now - self._recursive_nodes, MOST_RECURSIVE_NODES)

    def _too_large(self, what: str, culprit: int | None) -> TooLarge:
        """The error to raise. It blames the frame whose id is `culprit`, and all its callers."""
        advice = "Loop over a range or an array, and keep each variable's shape"
        error = TooLarge(*refusal(f"this unrolls to too {what}. {advice}").args)
        stack = itertools.dropwhile(lambda x: id(x[0]) != culprit, walk_stack(sys._getframe()))
        self._blamed |= {(frame.f_code.co_filename, line) for frame, line in stack}
        error.lines, recording().diagnostics.last_refusal = self._blamed, error
        return error


unroll_budget = trace_local(UnrollBudget)


def _culprit() -> int | None:
    """The id of the frame of the innermost staged statement that is too large by itself."""
    since = current_trace().added - _MOST_NODES
    return next((each.frame for each in reversed(staging_stack()) if each.began < since), None)


def _mode() -> TraceMode:
    """The mode whose limits on unrolling hold."""
    capture = active_capture()
    return capture.mode if capture and recording().draws is DrawPolicy.LIVE else TraceMode.GRAPH
