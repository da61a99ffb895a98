"""Writes reach the arrays that may alias the written one, and the watchers of writes."""

import numpy as np
import pytest

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.storage import Storage
from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.node import current_trace
from traceonce._ir.graph.types import FLAG


def storage(*values):
    return Storage(constant(np.array(values)))


def flag(record, value):
    """A bool that is not a constant, but that can be evaluated."""
    record.evaluator.known[node := parameter(FLAG)] = np.bool(value)
    return node


@pytest.mark.parametrize(
    ("is_shared", "is_whole", "expected"),
    [(True, True, [9]), (False, True, [2]), (False, False, [2]), (True, False, None)],
)
def test_a_write_reaches_an_alias_in_the_runs_that_share_memory(
    record, is_shared, is_whole, expected
):
    first, second = storage(1), storage(2)
    record.aliases.add(first, second, Alias(flag(record, is_shared), is_whole))
    record.writes.write(first, constant(np.array([9])))
    if expected is None:
        with pytest.raises(TraceError, match="cannot be kept in step"):
            record.evaluator.value(second.node)
    else:
        assert record.evaluator.value(second.node).tolist() == expected


def test_the_table_lists_only_what_can_still_alias(record):
    aliases, always = record.aliases, Alias(record.aliases.true, True)
    own, never, dropped, suspended, kept = (storage(each) for each in range(5))
    aliases.add(own, never, Alias(constant(False), True))
    for each in (dropped, suspended, kept):
        aliases.add(own, each, always)
    with current_trace().nested():
        aliases.add(own, inner := storage(5), always)
        assert inner in aliases.of(own)
    aliases.suspended.add(suspended)
    del dropped
    assert list(aliases.of(own)) == [kept]


def test_a_write_barrier_refuses_now_or_checks_at_run_time(record):
    sure, unsure, barrier = storage(1), storage(2), storage(0)
    record.aliases.write_barriers[barrier] = "it is in a list"
    record.aliases.add(sure, barrier, Alias(record.aliases.true, False))
    record.aliases.add(unsure, barrier, Alias(flag(record, True), False))
    with pytest.raises(Unsupported, match="it is in a list"):
        record.writes.write(sure, unsure.node)
    record.writes.write(unsure, sure.node)
    with pytest.raises(TraceError, match="it is in a list"):
        record.evaluator.value(record.token.node)


def test_watchers_get_the_node_from_before_the_first_write(record):
    seen, hidden = storage(1), storage(2)
    before = seen.node
    with record.writes.watching() as outer:
        for number in (3, 4):
            record.writes.write(seen, constant(np.array([number])))
        with record.writes.watching(alone=True) as inner:
            record.writes.write(hidden, before)
    assert outer == {seen: before}
    assert list(inner) == [hidden]
