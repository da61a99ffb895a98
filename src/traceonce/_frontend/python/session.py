"""What conversion keeps for the length of one trace."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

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
from traceonce._graph.leaves import constant
from traceonce._graph.node import Node, Scope, current_trace
from traceonce._graph.sizes import Shape
from traceonce._numpy.values import python_int

if TYPE_CHECKING:
    from traceonce._frontend.python.containers.lists import TracedList
    from traceonce._graph.failures import Origin

_FREE_ROUNDS = 5000
_MOST_NODES = 6000
"""How many nodes unrolling may make, which take a few seconds to compile."""
_MOST_NODES_OF_A_GRAPH = 200_000
"""The same where Python cannot take over."""
_MOST_STEPS = {Mode.REGION: 2000, Mode.CALL: 30_000, Mode.GRAPH: math.inf}
"""How many calls and iterations Python may run for one trace. 30,000 take a second or two."""


class Staged(NamedTuple):
    """A branch or a loop whose body is being traced apart."""

    instruction: object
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
        capture = current_capture()
        if self.steps + 5 * len(capture.reads.guards) > _MOST_STEPS[_budget()]:
            raise refusal(
                "this unrolls to too many calls, iterations and reads of outer objects. "
                "Loop over a range or an array, and keep each variable's shape"
            )

    def check_size(self, began: int) -> None:
        """Refuse to go on with what has been unrolled since the trace had `began` nodes."""
        is_needed = _budget() is Mode.GRAPH
        if current_trace().added - began > (_MOST_NODES_OF_A_GRAPH if is_needed else _MOST_NODES):
            raise refusal(
                "this unrolls to too much code to compile. Loop over a range or an array, "
                "and keep each variable's shape"
            )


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
