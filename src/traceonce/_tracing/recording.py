"""The state of one running trace, beyond its nodes."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._graph.failures import located, user_line
from traceonce._graph.graph import ancestors
from traceonce._graph.interpreter import evaluate
from traceonce._graph.leaves import Parameter, constant
from traceonce._graph.node import Node, new_trace
from traceonce._graph.types import is_inexact
from traceonce._ops.elementwise import Fresh
from traceonce._tracing.aliases import Aliases
from traceonce._tracing.reads import Reads

if TYPE_CHECKING:
    from traceonce._tracing.tracer import Storage


class Recording:
    """What a body has needed, written and remarked so far."""

    def __init__(self) -> None:
        # Both report to a recording.
        from traceonce._tracing.state import State
        from traceonce._tracing.tracer import Kind, wrap

        self.known: dict[Node, Any] = {}
        """The value in this call of each parameter that the body may ask for."""
        self.guards: dict[Node, Any] = {}
        """The values that it did ask for. The trace serves only calls that agree on them."""
        self.needs: list[str] = []
        """What asked for each of those."""
        self.reads: Reads = {}
        """Tests on outer objects that came up while the body ran, beyond what its code shows."""
        self.has_asked_for_strides = False
        """If so, which writes a reshaped array sees may depend on the layout of the arguments."""
        self.notes: list[str] = []
        """Lines for `explain`."""
        self.token = wrap(constant(True), Kind.ARRAY)
        """Effects read and write this like any array, which keeps them in order."""
        self.aliases = Aliases()
        self.state = State()
        self._watchers: list[dict[Storage, Node]] = []

    def is_concrete(self, node: Node) -> bool:
        """Whether `concrete` has an answer."""
        needed = ancestors([node])
        if any(self._is_unknown(each) for each in needed):
            return False
        # A float that left for Python would take no derivative with it.
        variables = (each for each in needed if isinstance(each.op, Fresh))
        return not is_inexact(node.dtype) or not any(is_inexact(each.dtype) for each in variables)

    def _is_unknown(self, node: Node) -> bool:
        return node.op.has_effect or (isinstance(node.op, Parameter) and node not in self.known)

    def concrete(self, node: Node, why: str) -> Any:
        """The value of `node` in this call: a Python number, or an array if it has axes.

        `why` names what needs the value, such as "`if`" or "int()".
        """
        if node not in self.guards:
            if not self.is_concrete(node):
                raise TraceError(located(_UNKNOWN.format(why=why), user_line()))
            values = dict(self.known)
            with np.errstate(all="ignore"):
                for each in ancestors([node], known=self.known):
                    values[each] = evaluate(each, values)
            self.guards[node] = np.array(values[node], node.dtype)
            line = user_line()
            self.needs.append(f"{why} at {line.file}:{line.line}" if line else why)
        value = self.guards[node]
        return value.copy() if node.rank else value.item()

    def note_write(self, storage: Storage) -> None:
        """Called before each write, while the storage still holds its earlier node."""
        for written in self._watchers:
            written.setdefault(storage, storage.node)

    def write(self, storage: Storage, contents: Node) -> None:
        """Change an array, and any that a branch or a loop may have made share its memory."""
        for each, node in [(storage, contents), *self.aliases.consequences(storage, contents)]:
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


def active_recording() -> Recording | None:
    return _state.recording


def recording() -> Recording:
    if _state.recording is None:
        message = "a traced value was used after its function returned. Return it instead"
        raise TraceError(located(message, user_line()))
    return _state.recording
