"""An `if` that only sets things up, such as `if self.weight is None: self.weight = ...`.

If its body does nothing but prepare outer objects so that its test fails from then on, the trace is
the one that later calls would make. So the writes stand, and the test is guarded as they leave it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import Capture, Mode, active_capture
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.reach import Reach
from traceonce._frontend.capture.slots import UNBOUND, Slot
from traceonce._frontend.python.session import real, session
from traceonce._frontend.python.statements.blocks import Block
from traceonce._frontend.python.statements.branches import decide, if_
from traceonce._frontend.python.syntax.liveness import Site
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.partial_eval import Needs
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of, now, refusal
from traceonce._ir.graph.leaves import Parameter

_NOWHERE = Site()


def set_up(test: Callable[[], Any], body: Block, site: Site = _NOWHERE) -> Any:
    """`if test(): body()`."""
    if (capture := active_capture()) is None:
        return body() if test() else None
    reads, journal, record = capture.reads, capture.journal, recording()
    mark, written = reads.mark(), set(journal.writes)
    choice = decide(test())
    if choice is not True or reads.mark() == mark or len(journal.writes) > len(written):
        return if_(choice, body, None, site)
    checkpoint, born = capture.checkpoint([body]), len(record.state.slots)
    with record.watching_writes() as storages:
        began = now()
        body()
    made = [slot for slot in journal.writes if slot not in written]
    variables = {slot.storage for slot in record.state.slots}
    if not made or any(x.born < began or x in variables for x in storages):
        return None
    changed = (x for x in checkpoint.changes() if x not in made and x.label not in site.assigned)
    if any(changed) or checkpoint.opaque_change(skips_iterators=True):
        return None
    if any(reads.was_read_before(mark, slot) for slot in made) or not _can_stand(capture, made):
        return None
    has_built = len(record.state.slots) > born
    # An earlier check may end the call before it gets here.
    is_conditional = capture.speculations or not isinstance(node_of(record.token).op, Parameter)
    if is_conditional and not (has_built or _fills_caches(capture, made)):
        return None
    if decide(test()) is not False:
        return None
    _let_stand(capture, made)
    reads.roll_back(mark, made)
    test()
    record.set_up.update(id(slot.holder()) for slot in record.state.slots[born:])
    return None


def _fills_caches(capture: Capture, made: list[Slot]) -> bool:
    """Whether the writes would do no harm in a run that does not reach them."""
    writes = capture.journal.writes
    is_blank = (writes[x].original is None or writes[x].original is UNBOUND for x in made)
    is_state = (is_atom(x.get()) or isinstance(x.holder, defaultdict) for x in made)
    return capture.mode is Mode.GRAPH or (all(is_blank) and not all(is_state))


def let_all_stand(capture: Capture) -> None:
    """Make every write now, for a trace that will run without its surroundings."""
    journal = capture.journal
    for target, items, _ in journal.tails.values():
        journal.record(whole := Slot(target, None, capture.reads.label(target)))
        whole.set([*target, *items])
    journal.tails.clear()
    for slot, write in journal.writes.items():
        if not _can_stand(capture, [slot]):
            message = (
                f"the function leaves a traced value in `{slot.label}`, which outlives it. "
                "Return the value, or keep it in a to.Variable"
            )
            raise refusal(message, write.line)
    _let_stand(capture, list(journal.writes))


def _let_stand(capture: Capture, made: list[Slot]) -> None:
    for slot in made:
        slot.set(_with_real_arrays(capture, slot.get()))
    capture.journal.keep(made)


def _can_stand(capture: Capture, made: list[Slot]) -> bool:
    """Whether what was stored depends on no input, and so can outlive the trace."""
    if session().has_stand_ins and any(map(_has_stand_in, _reach(capture, made).objects.values())):
        return False
    traced = (x for x in _reach(capture, made).objects.values() if type(x) is Tracer)
    return not any(recording().certainty.needs(node_of(x)) & ~Needs.LOOP for x in traced)


def _has_stand_in(value: Any) -> bool:
    return type(value).__module__.startswith("traceonce._frontend") and type(value) is not Tracer


def _reach(capture: Capture, made: list[Slot]) -> Reach:
    return Reach([(slot.get(), slot.label) for slot in made], capture.reads.is_outer)


def _with_real_arrays(capture: Capture, root: Any) -> Any:
    """Converted code traces even the arrays that it makes from constants. This turns them back."""
    reach = Reach([(root, "")], capture.reads.is_outer)
    arrays = {key: real(x, "") for key, x in reach.objects.items() if type(x) is Tracer}

    def replaced(value: Any) -> Any:
        if type(value) is Tracer or not issubclass(type(value), tuple):
            return arrays.get(id(value), value)
        parts = list(map(replaced, value))
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else nests.assemble(type(value), (), parts)

    for slots in reach.slots.values() if arrays else ():
        for slot in slots:
            if (
                not isinstance(slot.holder, tuple)
                and (new := replaced(slot.get())) is not slot.get()
            ):
                slot.set(new)
    return replaced(root)
