"""Interning, scopes, closing, the checker, the printer and the interpreter."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.rewrites import graph_of

from traceonce._errors import GraphError, TraceError
from traceonce._ir.graph.checker import check, check_program
from traceonce._ir.graph.cloning import inline, rebuild
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import as_size, constant, dimension, from_size, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT32, FLOAT64, ArrayType
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import Fresh, sin
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import reshape

SCALAR = ArrayType(FLOAT64)
X = np.arange(3.0)


@pytest.fixture
def x():
    with new_trace():
        yield parameter(SCALAR)


def test_equal_work_is_one_node(x):
    assert sin(x) * x is x * sin(x)
    assert x - 1 is not 1 - x


def test_constants_are_interned_by_their_bits(x):
    assert constant(np.nan) is constant(np.nan)
    assert constant(np.arange(20)) is constant(np.arange(20))
    assert len({constant(0.0), constant(-0.0), constant(0), constant(False), constant([0])}) == 5


def test_a_constant_is_a_copy(x):
    array = np.ones(3)
    node = constant(array)
    array[0] = 2
    assert node.op.value.tolist() == [1, 1, 1]


def test_parameters_and_fresh_nodes_are_unique(x):
    assert parameter(SCALAR) is not x
    assert Fresh()(x) is not Fresh()(x)


def test_a_body_shares_outer_nodes_and_keeps_its_own(x):
    outer = sin(x)
    body = trace_body((), lambda _: [sin(x), -x])
    assert body.results[0] is outer
    assert -x is not body.results[1]
    with pytest.raises(TraceError, match="used outside"):
        sin(body.results[1])


def test_a_node_is_invisible_to_other_traces_and_threads(x):
    with new_trace(), pytest.raises(TraceError, match="used outside"):
        sin(x)
    with ThreadPoolExecutor(1) as pool, pytest.raises(TraceError, match="used outside"):
        pool.submit(sin, x).result()


def test_an_exception_closes_the_scope(x):
    with pytest.raises(ZeroDivisionError):
        trace_body((), lambda _: 1 / 0)
    assert sin(x).scope is x.scope


def test_closing_captures_values_and_their_sizes_but_not_literals(x):
    n = dimension()
    vector, two = parameter(ArrayType(FLOAT64, (as_size(n),))), constant(2.0)
    bodies = [trace_body([SCALAR], lambda own, v=v: [v * own[0] * two]) for v in (vector, x)]
    graphs, captured = close(*bodies)
    assert captured == [x, n, vector]
    for graph in graphs:
        check(graph)
        assert len(graph.parameters) == 4


def test_graphs_are_equal_by_content():
    def scaled(factor):
        return graph_of(lambda x: sin(x) * factor, X, symbolic=True)

    assert scaled(0.0) == scaled(0.0)
    assert hash(scaled(0.0)) == hash(scaled(0.0))
    assert scaled(0.0) != scaled(-0.0)


def test_a_type_error_names_the_op_and_its_inputs(x):
    with pytest.raises(GraphError, match=r"add: expected one dtype.*float64\[\], float32\[\]"):
        x + parameter(ArrayType(FLOAT32))


def test_the_checker_refuses_broken_graphs(x):
    with pytest.raises(GraphError, match="parameters in the graph's own list"):
        check(Graph([], [sin(x)]))
    with pytest.raises(GraphError, match="one definition"):
        check(Graph([x, x], [x]))
    with pytest.raises(GraphError, match="must be a dimension"):
        check_program(Graph([dimension(), x], [x]))
    sin(x).type = ArrayType(FLOAT32)
    with pytest.raises(GraphError, match="the type that its rule gives"):
        check(Graph([x], [sin(x)]))


def test_printing_and_counting_include_sub_graphs():
    def build(x):
        return cond(from_size(x.shape[0]) > 1, lambda: [-x], lambda: [x])

    graph = graph_of(build, X, symbolic=True)
    assert len(graph) == 5
    assert repr(graph).splitlines() == [
        "graph(n0: int64[], v1: float64[n0]):",
        "    v2: int64[] = constant(1)",
        "    v3: bool[] = less(v2, n0)",
        "    v4: (float64[n0]) = cond(n0, v1, v3)",
        "        if_true(n5: int64[], v6: float64[n5]):",
        "            v7: float64[n5] = negative(v6)",
        "            return v7",
        "        if_false(n8: int64[], v9: float64[n8]):",
        "            return v9",
        "    v10: float64[n0] = result(v4, position=0)",
        "    return v10",
    ]


def test_results_never_alias_arguments():
    (result,) = interpret(graph_of(lambda x: x, X), X)
    assert not np.shares_memory(result, X)


@pytest.mark.parametrize("other", [np.ones(2), np.ones((3, 1)), np.ones(3, np.float32)])
def test_arguments_must_fit(other):
    with pytest.raises(ValueError, match="argument 1"):
        interpret(graph_of(lambda x, y: x + y, X, X, symbolic=True), X, other)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: reshape(x, (2, 2)), ValueError, r"shape \(3,\) into shape \(2, 2\)"),
        (lambda x: Gather((0,))(x, constant(-4)), IndexError, "index -4 .* size 3"),
        (lambda x: from_size(x.shape[0] * 2**62), OverflowError, "64 bits"),
        (lambda x: from_size(1 // (x.shape[0] - 3)), ZeroDivisionError, "by zero"),
    ],
)
def test_failures_at_run_time(build, error, message):
    with pytest.raises(error, match=message):
        interpret(graph_of(build, X, symbolic=True), X)


def test_a_failure_names_the_line_that_was_recorded():
    with new_trace(recording=True):
        vector = parameter(ArrayType(FLOAT64, (3,)))
        graph = Graph([vector], [Gather((0,))(vector, constant(7))])
    copied = rebuild(graph, lambda parameters: inline(graph, parameters))
    with pytest.raises(IndexError, match=r"test_graph\.py.*\n.*constant\(7\)"):
        interpret(copied, X)


@pytest.mark.parametrize("length", [5_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_long_chain_meets_no_recursion_limit(length):
    def build(x):
        for _ in range(length):
            x = -x
        return x

    graph = graph_of(build, X)
    check(graph)
    assert len(repr(graph).splitlines()) == length + 2
    assert interpret(graph, X)[0].tolist() == X.tolist()
