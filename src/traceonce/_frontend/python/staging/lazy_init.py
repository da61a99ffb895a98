"""Lazy initialisation: an `if` such as `if self.weight is None: self.weight = ...`.

If its body does nothing but prepare outer objects so that its test fails from then on, the trace is
the one that later calls would make. So the writes are committed at once and never replayed, and the
test is guarded as they leave it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import Capture, TraceMode, active_capture
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, Sentinel
from traceonce._frontend.python.containers.proxies import is_container_proxy
from traceonce._frontend.python.staging.blocks import Block
from traceonce._frontend.python.staging.branches import if_, to_bool
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.python.syntax.liveness import StatementSite
from traceonce._frontend.python.values.constants import concretize
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.partial_eval import DependsOn
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import now
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._ir.graph.core_ops import Parameter

_NOWHERE = StatementSite()


def lazy_init(test: Callable[[], Any], body: Block, site: StatementSite = _NOWHERE) -> Any:
    """`if test(): body()`, with the body's writes committed if they are lazy initialisation."""
    if (capture := active_capture()) is None:
        return body() if test() else None
    reads, journal, record = capture.reads, capture.journal, recording()
    mark, written = reads.mark(), set(journal.writes)
    choice = to_bool(test())
    if choice is not True or reads.mark() == mark or len(journal.writes) > len(written):
        return if_(choice, body, None, site)
    checkpoint, born = capture.checkpoint([body]), len(record.variables.slots)
    with record.writes.watching() as storages:
        began = now()
        body()
    made = [slot for slot in journal.writes if slot not in written]
    variables = {slot.storage for slot in record.variables.slots}
    if not made or any(x.created_at < began or x in variables for x in storages):
        return None
    changed = (x for x in checkpoint.changes() if x not in made and x.label not in site.assigned)
    if any(changed) or checkpoint.opaque_change(skips_iterators=True):
        return None
    if any(reads.was_read_before(mark, slot) for slot in made) or not _can_commit(capture, made):
        return None
    has_built = len(record.variables.slots) > born
    # An earlier check may end the call before it gets here.
    is_conditional = capture.speculations or not isinstance(record.token.node.op, Parameter)
    if is_conditional and not (has_built or _fills_caches(capture, made)):
        return None
    if to_bool(test()) is not False:
        return None
    _commit(capture, made)
    reads.roll_back(mark, made)
    test()
    record.set_up.variables.update(id(slot.variable()) for slot in record.variables.slots[born:])
    return None


def _fills_caches(capture: Capture, made: list[ObjectSlot]) -> bool:
    """Whether the writes would do no harm in a run that does not reach them."""
    writes = capture.journal.writes
    is_blank = (writes[x].original is None or writes[x].original is UNBOUND for x in made)
    is_state = (is_atom(x.get()) or isinstance(x.holder, defaultdict) for x in made)
    return capture.mode is TraceMode.GRAPH or (all(is_blank) and not all(is_state))


def commit_all_writes(capture: Capture) -> None:
    """Make every write now, for a trace that will run without its surroundings."""
    journal = capture.journal
    for target, items, _ in journal.appends.values():
        journal.record(whole := ObjectSlot(target, None, capture.reads.label(target)))
        whole.set([*target, *items])
    journal.appends.clear()
    for slot, write in journal.writes.items():
        if not _can_commit(capture, [slot]):
            message = (
                f"the function leaves a traced value in `{slot.label}`, which outlives it. "
                "Return the value, or keep it in a to.Variable"
            )
            raise refusal(message, write.line)
    _commit(capture, list(journal.writes))


def _commit(capture: Capture, made: list[ObjectSlot]) -> None:
    for slot in made:
        slot.set(_with_real_arrays(capture, slot.get()))
    capture.journal.keep(made)


def _can_commit(capture: Capture, made: list[ObjectSlot]) -> bool:
    """Whether what was stored depends on no input, and so can outlive the trace."""
    roots = [(slot.get(), slot.label) for slot in made]
    reached = ReachableSet(roots, capture.reads.is_outer).objects.values()
    if current_conversion().has_proxies and any(map(_is_trace_bound, reached)):
        return False
    traced = (x for x in reached if type(x) is Tracer)
    return not any(recording().evaluator.depends_on(node_of(x)) & ~DependsOn.LOOP for x in traced)


def _is_trace_bound(value: Any) -> bool:
    return is_container_proxy(value) or type(value) is Sentinel


def _with_real_arrays(capture: Capture, root: Any) -> Any:
    """Make concrete the constant arrays that an object holds, which converted code traces."""
    reach = ReachableSet([(root, "")], capture.reads.is_outer)
    arrays = {key: concretize(x, "") for key, x in reach.objects.items() if type(x) is Tracer}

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
