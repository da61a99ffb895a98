"""What conversion keeps for the length of one trace."""

from __future__ import annotations

import itertools
import math
import sys
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import Mode, active_capture, current_capture
from traceonce._frontend.python.containers.copies import Twins
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.partial_eval import Needs
from traceonce._frontend.tracer.recording import Draws, active_recording, recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Storage,
    Tracer,
    kind_of,
    node_of,
    refusal,
    storage_of,
    wrap,
)
from traceonce._ir.graph.failures import user_frame
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Node, Scope, current_trace
from traceonce._ir.graph.sizes import Shape
from traceonce._numpy.values import python_int

if TYPE_CHECKING:
    from traceonce._frontend.python.containers.lists import TracedList
    from traceonce._ir.graph.failures import Origin

_FREE_ROUNDS = 5000
_MOST_NODES = 6000
"""How many nodes unrolling may make, which take a few seconds to compile."""
MOST_RECURSIVE_NODES = 2000
"""The same for a recursion, which is all branches and may be traced once for each depth."""
_MOST_NESTED_NODES = 15_000
"""How many the nests of branches and loops may make in all, since each traces its inside anew."""
_MOST_NODES_OF_A_GRAPH = 200_000
"""The same where Python cannot take over."""
_MOST_STEPS = {Mode.REGION: 2000, Mode.CALL: 30_000, Mode.GRAPH: math.inf}
"""How many calls and iterations Python may run for one trace. 30,000 take a second or two."""
_SAMPLE = 7
"""The stack is searched for a recursion once in so many steps."""
_RECURSIVE = 5
"""Code that is running so many times over is taken for a recursion, and not for nested layers."""
_RECURSIVE_STEP = 10
"""What a step costs there besides, since each level tests its arguments under a guard."""


class TooLarge(Unsupported):
    """A trace has run out of budget."""

    lines: frozenset[tuple[str, int]] = frozenset()
    """Those that were running and had each cost too much, by file and number."""


class Staged(NamedTuple):
    """A branch or a loop whose body is being traced apart."""

    place: object
    """Its code and line."""
    frame: int
    scope: Scope
    """The one around it."""
    choice: Node | None
    """The condition, for a branch."""
    is_guess: bool
    began: int
    """How many nodes the trace had made by then."""


class Session:
    def __init__(self, *, converts: bool = True) -> None:
        self.converts = converts
        """False while a function with `autograph=False` is running."""
        self.loops = 0
        """How many loops of the user's are running."""
        self.steps = 0
        self._spendings = self._recursive_nodes = 0
        self._sampled: int | None = None
        """How many nodes there were at the last sample, if that found a recursion."""
        self._blamed = frozenset[tuple[str, int]]()
        self.nested_nodes = 0
        """How many nodes were made in the statements that have been staged inside others."""
        self.blends: dict[Node, frozenset[type[Any]]] = {}
        """The types that each number may have in Python, where there are several."""
        self.newest: tuple[Any, list[Any]] | None = None
        """The result of the latest operation on real arrays, and the memory that it was given."""
        self.keepers: dict[str, Keeper] = {}
        self.staged: list[Staged] = []
        self.guesses = 0
        """How many of those could still be run by Python, should staging them fail."""
        self.handlers: list[tuple[Any, ...]] = []
        """What each `try` around the running code catches."""
        self.trying: Any = None
        """The `try` statement that is about to begin its body."""
        self.assumed: dict[Node, bool] = {}
        """The conditions that a `try` around the running code has branched on."""
        self.free_rounds = _FREE_ROUNDS
        """How many more rounds Python may run of loops that touch nothing traced."""
        self.raised: tuple[BaseException, Origin | None] | None = None
        """What a `raise` statement raised last."""
        self.spelled: list[tuple[Tracer, str]] = []
        """The values that marks in text stand for, each with its format."""
        self.is_in_message = False
        self.lists: list[TracedList] = []
        self.lessons: dict[int, tuple[set[str], set[str]]] = {}
        """For each loop, the names of the arrays that it has written, and that it has rebound."""
        self.loop_memo: Any = None
        """That of the innermost loop whose body is being traced."""
        self.large_loops: set[Any] = set()
        """The code of the short loops that have proved too large to unroll."""
        self.twins = Twins()
        self.has_stand_ins = False
        """Whether any object has been made that only converted code understands."""
        self.has_begun = False

    def spend(self, steps: int = 1) -> None:
        """Count a call or an iteration that is unrolled. Each guard costs about as much."""
        self.steps += steps
        self._spendings += 1
        capture = current_capture()
        if not self._spendings % _SAMPLE and _budget() is not Mode.GRAPH:
            self._sample_recursion()
        if self.steps + 5 * len(capture.reads.guards) > _MOST_STEPS[_budget()]:
            raise self._too_large(
                "many calls, iterations and reads of outer objects", self._culprit()
            )

    def check_size(self, began: int, most: int = _MOST_NODES) -> None:
        """Refuse to go on with what has been unrolled since the trace had `began` nodes."""
        most = _MOST_NODES_OF_A_GRAPH if _budget() is Mode.GRAPH else most
        if current_trace().added - began > most:
            raise self._too_large("much code to compile", id(sys._getframe()))

    def check_nesting(self) -> None:
        """Refuse to stage one more statement inside others, once such nests have cost too much."""
        if len(self.staged) > 1 and _budget() is not Mode.GRAPH:
            running = current_trace().added - self.staged[1].began
            if self.nested_nodes + running > _MOST_NESTED_NODES:
                raise self._too_large("much code to compile", self._culprit())

    def _sample_recursion(self) -> None:
        """Charge the latest steps to a recursion, if one is running. No loop's budget sees it."""
        began, self._sampled, now = self._sampled, None, current_trace().added
        frame = user_frame()
        if frame and sum(x.f_code is frame.f_code for x, _ in walk_stack(frame)) >= _RECURSIVE:
            self.steps += _SAMPLE * _RECURSIVE_STEP
            self._sampled = now
            self._recursive_nodes += 0 if began is None else now - began
            self.check_size(now - self._recursive_nodes, MOST_RECURSIVE_NODES)

    def _too_large(self, what: str, culprit: int | None) -> TooLarge:
        """`culprit` is the id of a frame. It is to blame, and so are all its callers."""
        advice = "Loop over a range or an array, and keep each variable's shape"
        error = TooLarge(*refusal(f"this unrolls to too {what}. {advice}").args)
        stack = itertools.dropwhile(lambda x: id(x[0]) != culprit, walk_stack(sys._getframe()))
        self._blamed |= {(frame.f_code.co_filename, line) for frame, line in stack}
        error.lines, recording().last_refusal = self._blamed, error
        return error

    def _culprit(self) -> int | None:
        """The frame of the innermost staged statement that is too large by itself."""
        since = current_trace().added - _MOST_NODES
        return next((each.frame for each in reversed(self.staged) if each.began < since), None)


def _budget() -> Mode:
    """The mode whose limits on unrolling hold."""
    capture = active_capture()
    return capture.mode if capture and recording().draws is Draws.LIVE else Mode.GRAPH


def session() -> Session:
    record = recording()
    if record.conversion is None:
        record.conversion = Session()
    return record.conversion  # type: ignore[no-any-return]


def active_session() -> Session | None:
    """None if converted code has outlived its trace, as a callback does."""
    record = active_recording()
    return None if record is None else record.conversion or session()


class Keeper:
    """Refuses writes to the arrays that it is given, since a copy of them would miss those."""

    def __init__(self, reason: str | BaseException) -> None:
        record = recording()
        self._storage = Storage(constant(True))
        self._storage.scope = storage_of(record.token).scope
        record.aliases.keepers[self._storage] = reason

    def keep(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = value if isinstance(value, Tracer) else wrap(node_of(value), Kind.ARRAY)
            aliases, own = recording().aliases, storage_of(value)
            always = Alias(recording().true, False)
            for other, alias in {own: always, **aliases.of(own)}.items():
                if other not in aliases.keepers and self._storage not in aliases.of(other):
                    is_lasting = alias.when.scope.depth <= other.scope.depth
                    aliases.add(
                        other, self._storage, Alias(alias.when, False) if is_lasting else always
                    )
        return value

    def release(self) -> None:
        recording().aliases.forget(self._storage)


def is_constant(value: Tracer) -> bool:
    """Whether a traced value is the same in every call, and quick to compute now."""
    return not recording().certainty.needs(node_of(value))


def is_known(value: Any) -> bool:
    """Whether a value can be had while tracing, if need be under a guard."""
    return not isinstance(value, Tracer) or recording().is_concrete(node_of(value))


def is_at_hand(value: Any) -> bool:
    """Whether it is known, and no loop has to run to find it."""
    if not isinstance(value, Tracer):
        return True
    return is_known(value) and not recording().certainty.needs(node_of(value)) & Needs.LOOP


def equal_shapes(first: Shape, second: Shape, message: str, *, can_guess: bool) -> list[Node]:
    """Refuse shapes that differ. Gives the conditions that only a run can test.

    With `can_guess`, it refuses in that case too, since Python can then take over.
    """
    open_questions = []
    for one, other in zip(first, second, strict=False):
        is_equal = one == other or python_int(one) == python_int(other)
        if not is_at_hand(is_equal) and not can_guess:
            open_questions.append(node_of(is_equal))
        elif not (is_at_hand(is_equal) and is_equal):
            raise refusal(message)
    return open_questions


def real(value: Tracer, why: str) -> Any:
    """The array or number that a known value stands for."""
    node, kind = node_of(value), kind_of(value)
    found = recording().concrete(node, why)
    if kind is Kind.PYTHON:
        return found
    array = np.asarray(found, node.dtype)
    return array if kind is Kind.ARRAY else array[()]
