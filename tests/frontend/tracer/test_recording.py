"""Partial evaluation, variables, and how a trace calls the user's code."""

import numpy as np
import pytest

from traceonce._errors import NeedsValue
from traceonce._frontend.tracer.partial_eval import DependsOn
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import call_user, new_recording, recording, setting_up
from traceonce._frontend.tracer.tracer import node_of, string_width_of
from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.shaping import concatenate


class Cell(BaseVariable):
    def __init__(self, value):
        self._value = np.array(value)


@pytest.mark.parametrize(
    ("make", "bits", "expected", "guards"),
    [
        (lambda known: constant(2) * 3, 0, 6, 0),
        (lambda known: known + 1, DependsOn.CALL, 5, 1),
        (lambda known: Fresh()(constant(2.0)) > 1, DependsOn.VARIABLE, True, 0),
        (lambda known: Fresh()(constant(2.0)), DependsOn.VARIABLE, None, 0),
        (lambda known: known + parameter(SIZE), DependsOn.CALL | DependsOn.DATA, None, 0),
    ],
)
def test_python_gets_a_value_only_if_a_guard_can_cover_it(record, make, bits, expected, guards):
    evaluator = record.evaluator
    evaluator.known[known := parameter(SIZE)] = np.int64(4)
    node = make(known)
    assert evaluator.depends_on(node) == bits
    if expected is None:
        with pytest.raises(NeedsValue, match=r"int\(\) needs the value") as caught:
            evaluator.concrete(node, "int()")
        assert record.diagnostics.last_refusal is caught.value
    else:
        assert [evaluator.concrete(node, "int()") for _ in range(2)] == [expected] * 2
    assert len(evaluator.guards) == len(evaluator.guard_reasons) == guards


def test_each_open_watcher_puts_an_anchor_on_a_read(record):
    table, read, unread = record.variables, Cell(1.0), Cell(2.0)
    with table.watching() as outer, table.watching() as inner:
        node = table.read(read)
    assert node is inner.anchor_of(read)
    assert node.inputs == (outer.anchor_of(read),)
    assert inner.variables == [read]
    assert inner.anchor_of(unread) is None
    assert table.read(read) is table.find(read).parameter


def test_a_variable_that_dies_with_the_body_becomes_a_constant(record):
    table, kept, local = record.variables, Cell(1), Cell(2)
    with setting_up():
        table.add_created(kept, is_from_data=False)
    table.add_created(local, is_from_data=False)
    table.assign(kept, table.read(local))
    del local
    live, constants = table.finish(record.set_up.variables)
    assert [(slot.is_assigned, each) for slot, each in live.items()] == [(True, kept)]
    assert list(constants.values()) == [2]
    assert record.set_up.variables == {id(kept)}


@pytest.mark.parametrize(("dtypes", "expected"), [(["U2", "U5"], "U5"), (["S3", "O"], "O")])
def test_joined_strings_have_numpys_width(dtypes, expected):
    parts = [node_of(np.array([text], dtype)) for text, dtype in zip("ab", dtypes, strict=True)]
    assert string_width_of(concatenate(parts, 0)) == (np.dtype(expected), frozenset())


def test_each_trace_calls_the_user_through_its_own_caller(record):
    with new_recording(lambda fn, args, kwargs: (fn, args, kwargs)):
        assert call_user(max, 1, 2, key=abs) == (max, (1, 2), {"key": abs})
    assert recording() is record
    assert call_user(max, 1, 2, key=abs) == 2
