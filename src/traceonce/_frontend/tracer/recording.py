"""The state of one running trace, beyond its nodes."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from traceonce._errors import NeedsValue, Unsupported
from traceonce._frontend.tracer.aliases import Aliases
from traceonce._frontend.tracer.partial_eval import Certainty, Needs
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Node, Op, Scope, new_trace
from traceonce._ir.graph.types import DType, is_inexact

if TYPE_CHECKING:
    from traceonce._frontend.tracer.streams import Streams
    from traceonce._frontend.tracer.tracer import Storage, Tracer


class Draws(enum.Enum):
    """What a trace may do with NumPy's and Python's generators."""

    LIVE = enum.auto()
    """The program may draw from them."""
    CONSTANT = enum.auto()
    """Every draw is made while tracing, even if that unrolls a loop."""
    DETACHED = enum.auto()
    """The same, and the program does not even set an outer generator that the body seeds."""


class Recording:
    """What a body has needed, written and remarked so far."""

    def __init__(self) -> None:
        # Both report to a recording.
        from traceonce._frontend.tracer.tracer import Kind, wrap
        from traceonce._frontend.tracer.variables import State

        self.known: dict[Node, Any] = {}
        """The value in this call of each parameter that the body may ask for."""
        self.guards: dict[Node, Any] = {}
        """The values that it did ask for. The trace serves only calls that agree on them."""
        self.needs: list[str] = []
        """What asked for each of those."""
        self.failed_guard: Exception | None = None
        """What asking last raised, if a call with other values might not."""
        self.certainty = Certainty(self.known)
        self.last_refusal: Unsupported | None = None
        """It is kept in case a library's handler takes it."""
        self.has_asked_for_strides = False
        """If so, which writes a reshaped array sees may depend on the layout of the arguments."""
        self.has_reinterpreted_bytes = False
        """If so, the byte order of the arguments matters, which a graph does not know."""
        self.notes: list[str] = []
        """Lines for `explain`."""
        self.promotions: list[DType] = []
        """The common dtype of each value that had another in each branch of a choice."""
        self.widths: dict[Op, DType] = {}
        """The dtype that each constant of strings came in."""
        self.writes_given_strings = False
        """If so, the trace serves only arguments whose strings have no fixed width."""
        self.true = constant(True)
        """A node that can be seen from every scope."""
        self.token = wrap(self.true, Kind.ARRAY)
        """Effects read and write this like any array, which keeps them in order."""
        self.loop: Scope | None = None
        """The body of the innermost loop or map that is being traced."""
        self.aliases = Aliases()
        self.state = State()
        self.streams: Streams | None = None
        """The NumPy and Python generators, once the body has used one."""
        self.draws = Draws.LIVE
        self.conversion: Any = None
        """What source conversion, which lies above this layer, keeps for one trace."""
        self.spell: Callable[[Tracer, str], str] | None = None
        """Formats traced values, while converted code makes text."""
        self.set_up: set[int] = set()
        """The ids of the variables that were made once, and that later calls will find."""
        self.is_setting_up = False
        self.set_up_writes: set[Storage] = set()
        self._watchers: list[dict[Storage, Node]] = []

    def is_concrete(self, node: Node) -> bool:
        """Whether `concrete` has an answer."""
        needs = self.certainty.needs(node)
        # A float that left for Python would take no derivative with it.
        return not (needs & Needs.DATA or (needs & Needs.VARIABLE and is_inexact(node.dtype)))

    def concrete(self, node: Node, why: str) -> Any:
        """The value of `node` in this call: a Python number, or an array if it has axes.

        `why` names what needs the value, such as "`if`" or "int()".
        """
        if not self.is_concrete(node) and not self.is_concrete(node := self.certainty.pruned(node)):
            self.last_refusal = NeedsValue(located(_UNKNOWN.format(why=why), user_line()))
            raise self.last_refusal
        is_guarded = self.certainty.needs(node) & Needs.CALL
        try:
            value = self.certainty.value(node)
        except Exception as error:
            self.failed_guard = error if is_guarded else None
            raise
        if is_guarded and node not in self.guards:
            self.guards[node] = value.copy()
            line = user_line()
            self.needs.append(f"{why} at {line.file}:{line.line}" if line else why)
        return value if node.rank else value.item()

    def note_write(self, storage: Storage) -> None:
        """Called before each write, while the storage still holds its earlier node."""
        for written in self._watchers:
            written.setdefault(storage, storage.node)

    def write(self, storage: Storage, contents: Node) -> None:
        """Change an array, and any that a branch or a loop may have made share its memory."""
        changes = self.aliases.consequences(storage, contents, self.token._storage)
        for each, node in [(storage, contents), *changes]:
            self.note_write(each)
            each.node = node

    @contextmanager
    def watching_writes(self, *, alone: bool = False) -> Iterator[dict[Storage, Node]]:
        """Yields a dict that gathers each storage written meanwhile, with its node before that.

        A watcher that will undo the writes watches `alone`, so that no other hears of them.
        """
        outer = self._watchers
        self._watchers = [{}] if alone else [*outer, {}]
        try:
            yield self._watchers[-1]
        finally:
            self._watchers = outer


_UNKNOWN = (
    "{why} needs the value of a traced array, which is not known until the function runs. "
    "Choose with np.where or to.cond, loop with to.while_loop or to.scan, "
    "and use NumPy's functions in place of Python's"
)


class _State(threading.local):
    recording: Recording | None = None


_state = _State()


@contextmanager
def new_recording() -> Iterator[Recording]:
    """Record the user's code in a trace of its own."""
    outer = _state.recording
    with new_trace(recording=True):
        _state.recording = started = Recording()
        try:
            yield started
        finally:
            _state.recording = outer


@contextmanager
def setting_up() -> Iterator[None]:
    """For work that later calls would skip anyway, such as a layer's making its weights.

    The variables that it makes are made once, so they cost no second trace.
    """
    if (record := _state.recording) is None:
        yield
        return
    known, outer, record.is_setting_up = len(record.state.slots), record.is_setting_up, True
    try:
        with record.watching_writes() as written:
            yield
    finally:
        record.is_setting_up = outer
    record.set_up_writes.update(written)
    record.set_up.update(id(slot.holder()) for slot in record.state.slots[known:])


def active_recording() -> Recording | None:
    return _state.recording


def recording() -> Recording:
    if _state.recording is None:
        message = "a traced value was used after its function returned. Return it instead"
        raise Unsupported(located(message, user_line()))
    return _state.recording
