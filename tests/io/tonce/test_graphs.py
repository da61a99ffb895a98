"""Any graph comes back from a file as the same graph."""

import dataclasses

import pytest
from support.node_programs import programs

from traceonce._io.tonce import container
from traceonce._io.tonce.arrays import ArrayWriter
from traceonce._io.tonce.graphs import GraphWriter, read_graphs
from traceonce._io.tonce.op_attributes import codecs_of
from traceonce._ir.graph.core_ops import as_size, dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Op, new_trace
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.effects.callbacks import PythonOp

PROGRAMS = programs(random=8)


@pytest.mark.parametrize("name", PROGRAMS)
def test_round_trip(name, tmp_path):
    with new_trace():
        size = dimension()
        vectors = [parameter(ArrayType(FLOAT64, (as_size(size),))) for _ in range(2)]
        graph = Graph([size, *vectors], [PROGRAMS[name](*vectors)])
    arrays = ArrayWriter()
    library = GraphWriter(arrays.add)
    number = library.add(graph)
    container.write(path := str(tmp_path / "graph"), {"graphs": library.records()}, arrays.arrays)
    with open(path, "rb") as file:
        assert read_graphs(container.Reader(file))[number] == graph


def test_every_attribute_has_a_saved_form():
    for op in Op.kinds.values():
        if op.__module__.startswith("traceonce") and not issubclass(op, PythonOp):
            assert codecs_of(op, False).keys() == {each.name for each in dataclasses.fields(op)}
