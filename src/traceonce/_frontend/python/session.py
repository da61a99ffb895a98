"""What conversion keeps for the length of one trace."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.usage import is_installed, is_settled
from traceonce._frontend.python.containers.copies import Twins
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.partial_eval import Needs
from traceonce._frontend.tracer.recording import active_recording, recording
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
from traceonce._graph.node import Node, Scope
from traceonce._graph.sizes import Shape
from traceonce._numpy.values import python_int

if TYPE_CHECKING:
    from traceonce._frontend.capture.survey import Survey
    from traceonce._frontend.python.containers.lists import TracedList
    from traceonce._graph.failures import Origin

_FREE_ROUNDS = 5000
_CAPTURED = (
    "this writes to an array that the function captured, and did not make. "
    "Pass that array as an argument, keep it in a to.Variable, or write to a copy"
)


class Staged(NamedTuple):
    """A branch or a loop whose body is being traced apart."""

    instruction: object
    frame: int
    scope: Scope
    """The one around it."""
    choice: Node | None
    """The condition, for a branch."""
    is_guess: bool


class Session:
    def __init__(self, survey: Survey | None = None, *, converts: bool = True) -> None:
        self.survey = survey
        self.outside: tuple[set[Any], set[Any]] | None = None
        """What the survey found, as the heap needs it."""
        self.converts = converts
        """False while a function with `autograph=False` is running."""
        self.packages: set[str] = set()
        """Installed packages that count as the user's, since a traced function is in them."""
        self.staged: list[Staged] = []
        self.guesses = 0
        """How many of those could still be run by Python, should staging them fail."""
        self.handlers: list[tuple[Any, ...]] = []
        """What each `try` around the running code catches."""
        self.trying: Any = None
        """The `try` statement that is about to begin its body."""
        self.assumed: dict[Node, bool] = {}
        """The conditions that a `try` around the running code has branched on."""
        self.escaped: BaseException | None = None
        """What last broke out of a traced branch or loop, though not every run would raise it."""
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
        self.generators: dict[int, tuple[Any, Scope | None]] = {}
        """By id, each random generator that the body has made, and the loop that it was made in."""
        self.twins = Twins()
        self.has_stand_ins = False
        """Whether any object has been made that only converted code understands."""
        self.has_begun = False

    @functools.cached_property
    def captured(self) -> Keeper:
        return Keeper(_CAPTURED)

    def is_users(self, module: Any) -> bool:
        """Whether code from a module is converted, and its objects are looked into."""
        if not isinstance(module, str):
            return True
        if is_fixed(module):
            return False
        return not is_installed(module) or module.partition(".")[0] in self.packages


def is_fixed(module: str) -> bool:
    return module.partition(".")[0] == "traceonce" or is_settled(module)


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

    def __init__(self, reason: str) -> None:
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
