"""What staging a branch and staging a loop have in common."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, variable
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.optionals import DEAD, LOST, TracedOptional
from traceonce._frontend.python.staging import raising
from traceonce._frontend.python.staging.exits import END, Exit, Unreachable
from traceonce._frontend.python.state.budget import MOST_RECURSIVE_NODES, unroll_budget
from traceonce._frontend.python.state.stack import OpenStatement, staging_stack
from traceonce._frontend.python.syntax.converter import cells_of
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.source_info import user_frame
from traceonce._ir.ops.elementwise import Require
from traceonce._user_code import is_ours

Block = Callable[[], Exit | None]

_FAILURE_COST = 50
"""How many steps of the budget an attempt costs that has to be undone."""
_OVERFLOW_COST = 30_000
"""The cost of an attempt that ran out of stack, which each level around it would do again."""
TOO_DEEP = (
    "this function calls itself under a traced condition, and went deeper than it was traced for. "
    "Write the recursion as a loop"
)


class Restart(Exception):
    """Staging must start over, after `preparations` have made some lists traced or wider."""

    def __init__(self, *preparations: Callable[[], Any]) -> None:
        self.preparations = preparations


class StatementContext(NamedTuple):
    """A statement's site, and the roots of all that it can reach. The user's blocks come first."""

    site: StatementSite
    functions: tuple[Any, ...]

    def variables(self) -> dict[ObjectSlot, str]:
        """The slot and the name of each local variable that the statement may assign."""
        found: dict[str, Any] = {}
        for function in self.functions:
            if type(function) is FunctionType and not is_ours(function.__globals__.get("__name__")):
                found = cells_of(function) | found
        return {
            variable(found[name], name): name for name in sorted(self.site.assigned & found.keys())
        }


class StagedStatement:
    """A branch or a loop, with a checkpoint of the objects that it can reach.

    `can_fall_back` says that its condition or count is known, so that Python can still run it if
    staging fails.
    """

    def __init__(self, context: StatementContext, *, can_fall_back: bool) -> None:
        self.site, self.can_fall_back = context.site, can_fall_back
        self._functions, self.variables = context.functions, context.variables()
        self.checkpoint = self._original = self.take_checkpoint()
        self._counts = len(lists.traced_lists()), len(copy_tracker())
        self._guard_count, self._began = len(recording().evaluator.guards), current_trace().added

    def take_checkpoint(self) -> Checkpoint:
        return current_capture().checkpoint(self._functions)

    def stage(self, attempt: Callable[[], Exit], choice: Node | None = None) -> Exit:
        """Run `attempt` until it needs no restart. If it fails, undo all its effects.

        `choice` is the condition of a branch.
        """
        stack, budget, frame = staging_stack(), unroll_budget(), user_frame()
        place = (frame.f_code, frame.f_lineno) if frame else None
        callers = {each.frame for each in stack if each.place == place} - {id(frame)}
        capture = current_capture()
        if callers and self.can_fall_back:
            raise refusal(TOO_DEEP)
        if len(callers) >= capture.hints.recursion:
            emit_effect(Require(TraceError, TOO_DEEP), constant(False))
            raise Unreachable
        if callers:
            first = next(each for each in stack if each.frame in callers)
            budget.check_size(first.began, MOST_RECURSIVE_NODES)
        budget.check_nesting()
        scope = current_trace().scope
        stack.append(
            OpenStatement(place, id(frame), scope, choice, self.can_fall_back, self._began)
        )
        capture.speculations += 1
        written: dict[Storage, Node] = {}
        try:
            while True:
                try:
                    with recording().writes.watching() as written:
                        return attempt()
                except Restart as restart:
                    self.checkpoint.restore()
                    for prepare in restart.preparations:
                        prepare()
                    self.checkpoint = self.take_checkpoint()
        except Exception as error:
            for storage, node in written.items():  # It may fail after its results are stored.
                storage.node = node
            self.undo()
            self._drop_guards()
            budget.charge_steps(_OVERFLOW_COST if type(error) is RecursionError else _FAILURE_COST)
            raise raising.as_unsupported(error)  # noqa: B904
        finally:
            capture.speculations -= 1
            stack.pop()
            budget.charge_nested(self._began)

    def undo(self) -> None:
        """Put Python's objects back as they were."""
        self.checkpoint.restore()
        self._original.restore()
        traced, (list_count, link_count) = lists.traced_lists(), self._counts
        for dropped in traced[list_count:]:
            dropped.barrier.release()
        del traced[list_count:]
        copy_tracker().truncate(link_count)

    def _drop_guards(self) -> None:
        record = recording()
        while len(record.evaluator.guards) > self._guard_count:
            record.evaluator.guards.popitem()
            record.evaluator.guard_reasons.pop()

    def run(self, block: Block | None, *, can_fall_back: bool) -> Exit | None:
        """Run a block and return its exit, or None if it raises in every run."""
        try:
            return (block and block()) or END
        except Unreachable:
            return None
        except SystemExit:
            if can_fall_back:
                raise Unsupported("this ends the program") from None
            raising.defer_exit()
            return None
        except Exception as error:
            if not raising.is_deferrable(error, can_fall_back=can_fall_back):
                raise
            raising.defer(error)
            return None

    def changes(self) -> dict[ObjectSlot, Any]:
        """The slots that a block has assigned. A change that is no assignment is refused."""
        if (label := self.checkpoint.opaque_change()) is not None:
            raise refusal(
                f"this changes `{label}` in a way that cannot depend on a traced condition or be "
                "repeated by a traced loop. Use arrays that the function makes or is passed, "
                "lists, and to.random.Generator"
            )
        return self.checkpoint.changes()

    def preparation(self, slot: ObjectSlot, now: Any) -> Callable[[], Any] | None:
        """What must be done to a list before the statement, given a block's change to `slot`."""
        owner = self.checkpoint.owners.get(slot.address)
        if isinstance(owner, lists.TracedList) and slot.key == "item_type":
            return lambda: owner.refit(_expect_visible(now, slot.label))
        home = slot.holder
        if type(home) is not list:
            return None
        if _was_traced(self.checkpoint.saved[slot], home):
            raise _unsupported_change(slot.label)
        if len(now) == len(self.checkpoint.saved[slot]) and not lists.is_traced(home):
            return None
        if current_capture().reads.is_outer(home):
            raise refusal(
                f"this changes `{slot.label}`, a list that outlives the function, under a traced "
                "condition or in a traced loop. Make the list in the function, and return it"
            )
        item_type = lists.item_type_of(home or self.checkpoint.saved[slot], slot.label)
        return lambda: lists.make_traced(home, slot.label, _expect_visible(item_type, slot.label))

    def assign(self, slot: ObjectSlot, value: Any) -> None:
        """Store one of the statement's results."""
        is_variable = slot.key == "cell_contents"
        if isinstance(value, TracedOptional) and value.otherwise is UNBOUND and not is_variable:
            raise refusal(
                f"`{slot.label}` exists only under a traced condition, or after a traced loop's "
                "first iteration. Give it a value before that"
            )
        if value is not DEAD or is_variable:
            if (capture := current_capture()).reads.is_outer(slot.holder):
                capture.will_write(slot)
            slot.set(LOST if value is DEAD else value)


def _was_traced(items: tuple[Any, ...], home: list[Any]) -> bool:
    return len(items) == 1 and type(items[0]) is lists.TracedList and items[0].home is home


def _unsupported_change(label: str) -> Exception:
    return refusal(
        f"a traced branch or loop can append to `{label}`, pop from its ends and assign its "
        "items, and this does something else to it. Use an array of a fixed size, and a count"
    )


def _expect_visible(item_type: Any, label: str) -> Any:
    if not item_type.is_visible:
        raise refusal(
            f"the size of what is appended to `{label}` is computed inside a traced branch or "
            "loop. Append values of one shape"
        )
    return item_type
