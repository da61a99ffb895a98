"""The ops on growing buffers, also where no list would take them."""

import numpy as np
import pytest
from support.oracle import MODES, assert_same

import traceonce as to
from traceonce._errors import GraphError
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph.checker import check_program
from traceonce._ir.graph.core_ops import parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT64, UNBOUNDED, ArrayType
from traceonce._ir.ops.buffers import ReadBuffer, WriteBuffer, add_buffers, to_buffer
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.shaping import EmptyBuffer, full
from traceonce._numpy.values import size_of

ROWS = np.arange(1.0, 13).reshape(4, 3)


def write_and_read(rows, places):
    row, column, start = (size_of(places[at]) for at in range(3))
    first = to_buffer(node_of(rows))
    second = WriteBuffer((row, column), "set")(first, node_of(rows[0, :2]))
    both = WriteBuffer((row + 3,), "add")(add_buffers(first, second), node_of(rows))
    return wrap(ReadBuffer((start,), 20)(both), Kind.ARRAY)


@pytest.mark.parametrize("mode", MODES)
def test_a_buffer_is_zero_wherever_it_was_not_written(mode):
    traced = to.function(write_and_read, jit_compile=mode == "compiled")
    for row, column, start in [(0, 0, 0), (9, 1, 2), (500, 1, 490), (2, 0, 300)]:
        first = np.concatenate([ROWS, np.zeros((600, 3))])
        second = first.copy()
        second[row, column : column + 2] = ROWS[0, :2]
        second[row + 3 : row + 7] += ROWS
        found = traced(ROWS, np.array([row, column, start]))
        assert_same(found, (first + second)[start : start + 20])
    for places in [(-1, 0, 0), (0, 2, 0), (0, 0, -1)]:
        with pytest.raises(to.TraceError, match="outside its buffer"):
            traced(ROWS, np.array(places))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda buffer: buffer + buffer,
        lambda buffer: full((UNBOUNDED,), 0, FLOAT64),
        lambda buffer: ReadBuffer((0,), UNBOUNDED)(buffer),
        lambda buffer: ReadBuffer((0,), 1)(full((3,), 0, FLOAT64)),
        lambda buffer: scan(lambda carries, rows: [buffer], [], [], 3),
        lambda buffer: check_program(Graph([], [buffer])),
        lambda buffer: check_program(Graph([parameter(ArrayType(FLOAT64, (UNBOUNDED, 0)))], [])),
    ],
)
def test_buffers_and_arrays_cannot_be_confused(misuse):
    with new_trace(), pytest.raises(GraphError):
        misuse(EmptyBuffer(FLOAT64, ())())
