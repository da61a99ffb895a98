"""What staging a branch and staging a loop have in common."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.slots import UNBOUND, Slot, variable
from traceonce._frontend.control.stage import in_order
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import DEAD, LOST, Partial
from traceonce._frontend.python.session import MOST_RECURSIVE_NODES, Staged, session
from traceonce._frontend.python.statements import raising
from traceonce._frontend.python.statements.exits import END, Exit, Unreachable
from traceonce._frontend.python.syntax.converter import cells_of
from traceonce._frontend.python.syntax.liveness import Site
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Storage, refusal
from traceonce._ir.graph.failures import user_frame
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Node, current_trace, symbols_of
from traceonce._ir.ops.elementwise import Require
from traceonce._user_code import is_ours

Block = Callable[[], Exit | None]

_FAILURE_COST = 50
"""How many steps of the budget an attempt costs that has to be undone."""
_OVERFLOW_COST = 30_000
"""The same if it ran out of stack, which each level around it would do again."""
TOO_DEEP = (
    "this function calls itself under a traced condition, and went deeper than it was traced for. "
    "Write the recursion as a loop"
)


class Again(Exception):
    """Staging must start over, once the lists that it met have been made ready."""

    def __init__(self, *preparations: Callable[[], Any]) -> None:
        self.preparations = preparations


class Context(NamedTuple):
    """A statement's source, and all that its blocks start from. The user's blocks come first."""

    site: Site
    functions: tuple[Any, ...]

    def variables(self) -> dict[Slot, str]:
        """Those of the function's own that the statement may assign."""
        found: dict[str, Any] = {}
        for function in self.functions:
            if type(function) is FunctionType and not is_ours(function.__globals__.get("__name__")):
                found = cells_of(function) | found
        return {
            variable(found[name], name): name for name in sorted(self.site.assigned & found.keys())
        }


class Statement:
    """A branch or a loop, and the objects around it as they were when it began.

    With `is_guess`, Python can still run it if staging fails.
    """

    def __init__(self, context: Context, *, is_guess: bool) -> None:
        self.site, self.is_guess = context.site, is_guess
        self._functions, self.variables = context.functions, context.variables()
        self.heap = self._original = self.survey()
        self._counts = len(session().lists), len(session().twins)
        self._guard_count, self._began = len(recording().guards), current_trace().added

    def survey(self) -> Checkpoint:
        return current_capture().checkpoint(self._functions)

    def stage(self, attempt: Callable[[], Exit], choice: Node | None = None) -> Exit:
        """If it fails, everything is as it was."""
        current, frame = session(), user_frame()
        place = (frame.f_code, frame.f_lineno) if frame else None
        callers = {each.frame for each in current.staged if each.place == place} - {id(frame)}
        capture = current_capture()
        if callers and self.is_guess:
            raise refusal(TOO_DEEP)
        if len(callers) >= capture.hints.recursion:
            in_order(Require(TraceError, TOO_DEEP), constant(False))
            raise Unreachable
        if callers:
            first = next(each for each in current.staged if each.frame in callers)
            current.check_size(first.began, MOST_RECURSIVE_NODES)
        current.check_nesting()
        current.staged.append(
            Staged(place, id(frame), current_trace().scope, choice, self.is_guess, self._began)
        )
        current.guesses += self.is_guess
        capture.speculations += 1
        written: dict[Storage, Node] = {}
        try:
            while True:
                try:
                    with recording().watching_writes() as written:
                        return attempt()
                except Again as again:
                    self.heap.restore()
                    for prepare in again.preparations:
                        prepare()
                    self.heap = self.survey()
        except Exception as error:
            for storage, node in written.items():  # It may fail after its results are stored.
                storage.node = node
            self.undo()
            self._drop_guards()
            current.steps += _OVERFLOW_COST if type(error) is RecursionError else _FAILURE_COST
            raise raising.as_unsupported(error)  # noqa: B904
        finally:
            capture.speculations -= 1
            current.staged.pop()
            if len(current.staged) == 1:
                current.nested_nodes += current_trace().added - self._began
            current.guesses -= self.is_guess

    def undo(self) -> None:
        """Put Python's objects back as they were."""
        self.heap.restore()
        self._original.restore()
        current, (list_count, link_count) = session(), self._counts
        for dropped in current.lists[list_count:]:
            dropped.keeper.release()
        del current.lists[list_count:]
        current.twins.truncate(link_count)

    def _drop_guards(self) -> None:
        record = recording()
        while len(record.guards) > self._guard_count:
            record.guards.popitem()
            record.needs.pop()

    def run(self, block: Block | None, *, can_guess: bool) -> Exit | None:
        """How a block ended, or None if it raises in every run."""
        try:
            return (block and block()) or END
        except Unreachable:
            return None
        except SystemExit:
            if can_guess:
                raise Unsupported("this ends the program") from None
            raising.defer_exit()
            return None
        except Exception as error:
            if not raising.is_deferrable(error, can_guess=can_guess):
                raise
            raising.defer(error)
            return None

    def changes(self) -> dict[Slot, Any]:
        """What a block has assigned. It refuses the changes that no result could stand for."""
        if (label := self.heap.opaque_change()) is not None:
            raise refusal(
                f"this changes `{label}` in a way that cannot depend on a traced condition or be "
                "repeated by a traced loop. Use arrays that the function makes or is passed, "
                "lists, and to.random.Generator"
            )
        return self.heap.changes()

    def preparation(self, slot: Slot, now: Any) -> Callable[[], Any] | None:
        """What a list needs before the statement, for the change that a block has made to it."""
        owner = self.heap.owners.get(slot.address)
        if isinstance(owner, lists.TracedList) and slot.key == "shape":
            return lambda: owner.refit(_seen_from_here(now, slot.label))
        home = slot.holder
        if type(home) is not list:
            return None
        if _was_taken_over(self.heap.saved[slot], home):
            raise _unsupported_change(slot.label)
        if len(now) == len(self.heap.saved[slot]) and not lists.is_traced(home):
            return None
        if current_capture().reads.is_outer(home):
            raise refusal(
                f"this changes `{slot.label}`, a list that outlives the function, under a traced "
                "condition or in a traced loop. Make the list in the function, and return it"
            )
        shape = lists.shape_of(home or self.heap.saved[slot], slot.label)
        return lambda: lists.take_over(home, slot.label, _seen_from_here(shape, slot.label))

    def assign(self, slot: Slot, value: Any) -> None:
        is_variable = slot.key == "cell_contents"
        if isinstance(value, Partial) and value.otherwise is UNBOUND and not is_variable:
            raise refusal(
                f"`{slot.label}` exists only under a traced condition, or after a traced loop's "
                "first round. Give it a value before that"
            )
        if value is not DEAD or is_variable:
            if (capture := current_capture()).reads.is_outer(slot.holder):
                capture.will_write(slot)
            slot.set(LOST if value is DEAD else value)


def _was_taken_over(items: tuple[Any, ...], home: list[Any]) -> bool:
    return len(items) == 1 and type(items[0]) is lists.TracedList and items[0].home is home


def _unsupported_change(label: str) -> Exception:
    return refusal(
        f"a traced branch or loop can append to `{label}`, pop from its ends and assign its "
        "items, and this does something else to it. Use an array of a fixed size, and a count"
    )


def _seen_from_here(shape: Any, label: str) -> Any:
    sizes = (size for column in shape.columns for size in column.form.shape)
    if not all(symbol.scope.is_visible for symbol in symbols_of(sizes)):
        raise refusal(
            f"the size of what is appended to `{label}` is computed inside a traced branch or "
            "loop. Append values of one shape"
        )
    return shape
